"""Check and record the turns that pass the proxy, after their replies have gone out."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from abtest.collect.client import FAILURES, describe
from abtest.collect.relay import Relayed
from abtest.diagnosis.history import Histories
from abtest.diagnosis.link import Link
from abtest.diagnosis.turn import Turn, checked
from abtest.diagnosis.upstream import Upstream
from abtest.dsml.prompt import Prompt
from abtest.dsml.scan import MARKER
from abtest.errors import AbtestError, InputError
from abtest.progress import Progress
from abtest.records.lines import Appender
from abtest.runtimes.chat import ChatReply
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.wire import BadReplyError, Completion, error_message
from abtest.secrets import is_secret, redacted, scrub
from abtest.workloads.case import Case
from abtest.workloads.har import reply_called
from abtest.workloads.requests import read_request, without_labels

HUNG_UP = "the client hung up"

_CONVERSATION = ("messages", "input", "instructions", "tools", "functions")
_LINE_START = b'{"custom_id":"turn-'


class Recorded(msgspec.Struct, omit_defaults=True):
    """What the proxy keeps beside a request."""

    completion: Completion | None = None
    """As the server gave it."""
    prompt: str | None = None
    error: str | None = None
    status: int = 200
    returned: Completion | None = None
    """What the client got instead, after a mitigation."""

    def check(self, case: Case, body: dict[str, Any], histories: Histories) -> tuple[Turn | None, list[str]]:
        """The reply at each of the server's boundaries, and the client's faults in the request."""
        reply = self.returned or self.completion
        faults = histories.follow(case.messages, reply.message if reply else None, failed=bool(self.error))
        return checked(case, self.completion, self.prompt, body) if self.completion else None, faults


def storable(body: dict[str, Any]) -> dict[str, Any]:
    """Without credentials. The conversation stays as it is, or it would be another request."""
    stored = {k: v if k in _CONVERSATION else redacted(v) for k, v in body.items() if not is_secret(k, v)}
    if isinstance(tools := body.get("tools"), list):  # one that the provider runs may come with its credentials
        stored["tools"] = [tool if _is_for_the_model(tool) else redacted(tool) for tool in tools]
    return stored


def _is_for_the_model(tool: Any) -> bool:
    return isinstance(tool, dict) and str(tool.get("type", "function")).lower() in ("function", "custom", "namespace")


def open_recording(path: Path) -> Appender:
    """Appending drops a last line that was cut short, which must not happen to some other file."""
    path.touch(mode=0o600)
    with path.open("rb") as file:
        if not _LINE_START.startswith(file.read(len(_LINE_START))):
            raise InputError(f"{path}: it exists and is not a recording, so it was left alone")
    return Appender(path)


class Recorder:
    def __init__(self, recording: Appender, progress: Progress, *, sees_prompts: bool) -> None:
        """After a mitigation, the server's prompt is rightly not the request's, and so is not looked at."""
        self._recording, self._progress, self._sees_prompts = recording, progress, sees_prompts
        self._histories = Histories()
        self._pending: set[asyncio.Task[None]] = set()
        self._in_order = asyncio.Lock()

    def add(self, upstream: Upstream, body: bytes, reply: bytes | ChatReply, recorded: Recorded) -> None:
        async def record() -> None:
            async with self._in_order:
                id = f"turn-{uuid4().hex[:8]}"
                try:
                    problems = await self._record(id, upstream, body, reply, recorded)
                except (AbtestError, ValueError, RecursionError) as error:
                    problems = [f"not recorded: {error}"]
                self._progress.say(f"{id}: {'; '.join(problems) or 'ok'}")

        self._pending.add(task := asyncio.create_task(record()))
        task.add_done_callback(self._pending.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._pending)

    async def _record(
        self, id: str, upstream: Upstream, body: bytes, reply: bytes | ChatReply, recorded: Recorded
    ) -> list[str]:
        # A field of the agent's own must not be read back as a label.
        fields = without_labels(storable(msgspec.json.decode(body, type=dict[str, Any])))
        streamed, called = bool(fields.get("stream")), None
        try:
            if isinstance(reply, bytes) and recorded.status != 200:
                raise BadReplyError(f"HTTP {recorded.status}: {error_message(reply)}")
            if "messages" in fields and fields.get("n") in (None, 1):
                reply = ChatReply.of(reply, streamed=streamed) if isinstance(reply, bytes) else reply
                called = await self._read(recorded, reply, upstream, fields.get("model"))
                recorded.error = None  # the client had its whole reply before it hung up
            elif isinstance(reply, bytes) and "messages" not in fields and not recorded.error:
                called = reply_called(reply.decode(errors="replace"))
        except BadReplyError as error:
            recorded.error = recorded.error or scrub(str(error), upstream.credentials)
        line = {"custom_id": id, "body": fields, "called": called}
        case = read_request(line, id).case
        self._recording.append([line | {"recorded": recorded}])
        turn, faults = recorded.check(case, fields, self._histories)
        problems = [*filter(None, [recorded.error]), *(f"client: {fault}" for fault in faults)]
        return problems + ([f"{turn.boundary}: {turn.problem}"] if turn and turn.boundary else [])

    async def _read(self, recorded: Recorded, reply: ChatReply, upstream: Upstream, model: Any) -> bool | None:
        """Returns whether the reply shows that a call was due."""

        async def send(path: str, bodies: Sequence[dict[str, Any]], concurrency: int) -> list[Relayed]:
            try:
                return [await upstream.post(path, bodies[0] | {"model": model})]
            except FAILURES as failure:
                return [describe(failure)]

        link = Link(send, ENGINES["vllm"], None)
        completion = recorded.completion = reply.completion(Prompt.of([]))
        completion.text = await link.raw_output(completion.ids)
        recorded.prompt = await link.text_of(reply.prompt_ids) if self._sees_prompts else None
        message = completion.message
        if message is None or message.calls or MARKER.search(completion.text or message.content):
            return True
        return False if completion.finish_reason == "stop" and message.content.strip() else None
