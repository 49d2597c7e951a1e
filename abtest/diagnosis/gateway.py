"""The mitigations, applied to an agent's live request. They are the functions that experiments use."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.delivered import judge_message
from abtest.dsml.prompt import Prompt
from abtest.dsml.tools import toolbox
from abtest.runtimes.chat import ChatReply, conversation_fields
from abtest.runtimes.wire import Completion
from abtest.spec.mitigations import Mitigations
from abtest.workloads.case import Case
from abtest.workloads.episode import Episode
from abtest.workloads.prompter import for_a_server


def defended(body: dict[str, Any], case: Case, mitigations: Mitigations) -> dict[str, Any]:
    """Whatever the mitigations do not change stays as the client wrote it."""
    question = for_a_server(case, mitigations)
    fields = conversation_fields(question, None)
    fields["messages"] = _as_written(question.messages, list(zip(case.messages, body["messages"], strict=True)))
    changed = ["messages"] * (question.messages != case.messages) + ["tools"] * bool(question.grammar)
    changed += ["tool_choice"] * (bool(question.forced) and body.get("tool_choice", "auto") == "auto")
    return body | {key: fields[key] for key in changed}


def _as_written(messages: list[Message], read: list[tuple[Message, dict[str, Any]]]) -> list[dict[str, Any]]:
    """In the client's own objects, which may hold images, names and tools."""

    def kind(message: Message) -> object:
        """Calls and results may be dropped, so they are known by what they say. The others may gain some text."""
        return message if message.role in ("assistant", "tool") else message.role

    originals = defaultdict(list)
    for message, written in read:
        originals[kind(message)].append((message, written))
    # From the end, as a system message may have been put first.
    return [
        _with_text(*alike.pop(), message.content) if (alike := originals[kind(message)]) else message.as_openai()
        for message in reversed(messages)
    ][::-1]


def _with_text(read: Message, written: dict[str, Any], text: str) -> dict[str, Any]:
    """`text` is the message's own, with something before or after it."""
    if text == read.content:
        return written
    if not isinstance(parts := written.get("content"), list):
        return written | {"content": text}
    if text.startswith(read.content):
        return written | {"content": [*parts, {"type": "text", "text": text.removeprefix(read.content)}]}
    return written | {"content": [{"type": "text", "text": text.removesuffix(read.content)}, *parts]}


async def repaired(
    body: dict[str, Any], case: Case, mitigations: Mitigations, post: Callable[[dict[str, Any]], Awaitable[bytes]]
) -> tuple[ChatReply, Completion, bytes]:
    """The first attempt, what the client gets, and that as the body that it asked for.

    A call can be repaired only once it is whole, so this does not stream as it comes.
    """
    tools = toolbox(case.tools)
    episode, replies = Episode(case, tools, mitigations), []
    request = {key: value for key, value in body.items() if not key.startswith("stream")}
    while True:
        data = await post(defended(request, episode.case, mitigations))
        replies.append(ChatReply.of(data, streamed=False))
        completion = replies[-1].completion(Prompt.of([]))
        message = completion.message or Message("assistant")
        judgment = judge_message(message, tools, case.expect, truncated=completion.finish_reason == "length")
        if not episode.advance(judgment, message):
            break
        request["messages"] = body["messages"] + [
            new.as_openai() for new in episode.case.messages[len(case.messages) :]
        ]
    if episode.calls and episode.calls != judgment.calls:
        calls = tuple(PastCall.of(old.id, new) for old, new in zip(message.calls, episode.calls, strict=True))
        completion.message = message = msgspec.structs.replace(message, calls=calls)
    return replies[0], completion, _as_asked(msgspec.json.decode(data), message, stream=bool(body.get("stream")))


def _as_asked(reply: dict[str, Any], message: Message, *, stream: bool) -> bytes:
    choice = reply["choices"][0]
    if message.calls:
        choice["message"]["tool_calls"] = [
            {"index": n, **call} for n, call in enumerate(message.as_openai()["tool_calls"])
        ]
    if not stream:
        return msgspec.json.encode(reply)
    choice["delta"] = choice.pop("message")
    return b"data: %b\n\ndata: [DONE]\n\n" % msgspec.json.encode(reply | {"object": "chat.completion.chunk"})
