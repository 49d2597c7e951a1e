"""The client boundary: does an agent replay the history as the server returned it?"""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence

from abtest.dsml.calls import json_value
from abtest.dsml.conversation import Message
from abtest.dsml.judge import same_json
from abtest.environments.cache import digest

_KEYS_KEPT = 20_000
_REPLIES_KEPT = 16


class Histories:
    def __init__(self) -> None:
        self._replies: OrderedDict[str, list[Message]] = OrderedDict()
        """By call id, and by the conversation that they answered."""

    def follow(self, messages: Sequence[Message], reply: Message | None, *, failed: bool) -> list[str]:
        """Takes in a turn, and gives the faults in how its request replays the one before."""
        faults = self._faults(messages)
        if not failed:
            self._remember(messages, reply)
        return faults

    def _remember(self, messages: Sequence[Message], reply: Message | None) -> None:
        """None is a reply that was not read, against which any history is right."""
        reply = reply or Message("assistant")
        for key in (_key(messages), *(call.id for call in reply.calls[:1] if call.id)):
            self._replies[key] = [*self._replies.pop(key, []), reply][-_REPLIES_KEPT:]
        while len(self._replies) > _KEYS_KEPT:
            self._replies.popitem(last=False)

    def _faults(self, messages: Sequence[Message]) -> list[str]:
        """Of the latest turn that this request replays. Nothing, if the server is not known to have said it."""
        for end in range(len(messages) - 1, 0, -1):
            turn, begins = messages[end:], messages[end - 1].role != "assistant"
            if begins and turn[0].role in ("assistant", "tool"):
                keys = [_key(messages[:end]), *(call.id for message in turn for call in message.calls)]
                if returned := [reply for key in keys for reply in self._replies.get(key, ())]:
                    # The same request may have been answered several times.
                    return min((list(_differences(reply, turn)) for reply in returned), key=len)
            if begins and turn[0].role == "assistant":
                break
        return []


def _key(messages: Sequence[Message]) -> str:
    # Not the system prompt, which agents refresh, nor the turns that are under test.
    return digest([message.content for message in messages if message.role in ("user", "tool")])


def _differences(returned: Message, rest: Sequence[Message]) -> Iterator[str]:
    if not returned.calls:
        return
    turn = [message for message in rest if message.role == "assistant"]
    calls = [call for message in turn for call in message.calls]
    if len(calls) != len(returned.calls):
        yield f"the server returned {len(returned.calls)} calls, and the history has {len(calls)}"
    for theirs, ours in zip(returned.calls, calls, strict=False):
        if ours.name != theirs.name:
            yield f'the tool name "{theirs.name}" became "{ours.name}"'
        if ours.arguments != theirs.arguments and not same_json(
            *(json_value(c.arguments or "{}") for c in (ours, theirs))
        ):
            yield f'the arguments of "{theirs.name}" were changed'
        if ours.id != theirs.id:
            yield f'the call id "{theirs.id}" became "{ours.id}"'
    results = Counter(message.call_id for message in rest if message.role == "tool")
    for id, count in Counter(call.id for call in calls).items():
        if results[id] != count:
            yield f'the call "{id}" has {results[id]} results'
    # V4 is prompted with its earlier reasoning only on turns that made a call.
    if (returned.reasoning or "").strip() not in "".join(message.reasoning or "" for message in turn):
        yield "the reasoning of a turn with a tool call was dropped"
