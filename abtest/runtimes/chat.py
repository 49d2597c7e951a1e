"""The chat route: the server renders and parses, and we take the ids and the message of the same generation."""

from collections.abc import Mapping
from typing import Any

import msgspec

from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.prompt import Prompt
from abtest.runtimes.wire import (
    BadReplyError,
    Completion,
    SamplingValues,
    TokenId,
    Usage,
    error_message,
    finished,
    other_prompt,
    sampling_fields,
    unreadable_as_bad_reply,
)
from abtest.workloads.prompter import Question

_NO_IDS = msgspec.Raw(b"null")


def conversation_fields(question: Question, effort: str | None) -> dict[str, Any]:
    """tool_choice and strict switch on a grammar that hides the faults we measure, so only a mitigation sets them."""
    fields: dict[str, Any] = {
        "messages": [message.as_openai() for message in question.messages],
        **thinking_fields(question.thinking, effort),
    }
    if tools := [tool.as_openai() for tool in question.case.tools]:
        fields["tools"] = tools
    if isinstance(question.forced, str):
        fields["tool_choice"] = {"type": "function", "function": {"name": question.forced}}
    elif question.forced:
        fields["tool_choice"] = "required"
    for tool in tools if question.grammar else ():
        tool["function"]["strict"] = True
    return fields


def thinking_fields(thinking: bool, effort: str | None) -> dict[str, Any]:
    # SGLang takes an effort as a request to think.
    return {"chat_template_kwargs": {"thinking": thinking}} | (
        {"reasoning_effort": effort or "low"} if thinking else {}
    )


def chat_body(
    model: str, fields: Mapping[str, Any], sampling: SamplingValues, seed: int | None, *, stream: bool
) -> bytes:
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return msgspec.json.encode({"model": model, **sampling_fields(sampling, seed), **streaming, **fields})


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _CallPart(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_CallPart] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    token_ids: list[TokenId] | None = None


class _SglangIds(msgspec.Struct, gc=False):
    input_ids: msgspec.Raw = _NO_IDS
    output_ids: list[list[TokenId]] | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    prompt_token_ids: msgspec.Raw = _NO_IDS
    sglext: _SglangIds | None = None
    usage: Usage | None = None
    error: Any = None
    object: str | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ChatReply:
    """Assembles a reply as a client would, from one JSON body or from a stream's bytes."""

    def __init__(self) -> None:
        self.has_output = False
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, tuple[list[str], list[str], list[str]]] = {}
        self._ids: list[int] = []
        self._prompt_ids = _NO_IDS
        self._finish_reason: str | None = None
        self._usage: Usage | None = None
        self._unfinished_line: list[bytes] = []

    @classmethod
    def of(cls, body: bytes, *, streamed: bool) -> "ChatReply":
        reply = cls()
        (reply.feed if streamed else reply.add)(body)
        return reply

    @property
    def prompt_ids(self) -> list[int] | None:
        with unreadable_as_bad_reply():
            ids: list[int] | None = msgspec.json.decode(self._prompt_ids, type=list[TokenId] | None)
        return ids

    def feed(self, chunk: bytes) -> None:
        """Server-sent events, cut anywhere. Engines put each event on one line."""
        self._unfinished_line.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(self._unfinished_line).split(b"\n")
            self._unfinished_line = [rest]
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"[DONE]", b""):
                    self.add(data)

    def add(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except (ValueError, RecursionError) as error:
            raise BadReplyError(f"unreadable reply: {error}") from None
        if event.error or event.object == "error":  # a stream reports failure under HTTP 200
            raise BadReplyError(error_message(data))
        if event.choices:
            self._add_choice(event.choices[0])
        if event.usage:
            self._usage = event.usage
        if event.prompt_token_ids != _NO_IDS:
            self._prompt_ids = event.prompt_token_ids
        if ids := event.sglext:
            self._prompt_ids = self._prompt_ids if ids.input_ids == _NO_IDS else ids.input_ids
            self._ids = ids.output_ids[0] if ids.output_ids else self._ids
            self.has_output |= bool(self._ids)

    def _add_choice(self, choice: _Choice) -> None:
        if choice.token_ids:
            self._ids += choice.token_ids
            self.has_output = True
        if choice.finish_reason:
            self._finish_reason = choice.finish_reason
        if (delta := choice.delta or choice.message) is None:
            return
        if delta.content:
            self._content.append(delta.content)
            self.has_output = True
        if reasoning := delta.reasoning or delta.reasoning_content:
            self._reasoning.append(reasoning)
            self.has_output = True
        for position, part in enumerate(delta.tool_calls or ()):
            index = position if choice.message or part.index is None else part.index
            ids, names, arguments = self._calls.setdefault(index, ([], [], []))
            ids.append(part.id or "")
            names.append(part.function.name or "" if part.function else "")
            arguments.append(part.function.arguments or "" if part.function else "")
            self.has_output = True

    def completion(self, prompt: Prompt) -> Completion:
        """Its text is for the caller to decode from the ids."""
        self.feed(b"\n")
        calls = (
            PastCall(next(filter(None, ids), ""), "".join(names), "".join(arguments))
            for _, (ids, names, arguments) in sorted(self._calls.items())
        )
        with unreadable_as_bad_reply():
            return Completion(
                None,
                finished(self._finish_reason),
                self._ids or None,
                self._usage.cached_tokens if self._usage else None,
                other_prompt(self._prompt_ids, prompt),
                Message("assistant", "".join(self._content), "".join(self._reasoning) or None, tuple(calls)),
            )
