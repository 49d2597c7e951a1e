"""Requests and replies on the routes that engines share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from abtest.dsml.conversation import Message
from abtest.dsml.prompt import Prompt, pack, unpack

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Amount = Annotated[float, msgspec.Meta(ge=0, lt=9e9)]
"""A time, a duration or a mean, which fits wherever a record's figures go."""


class SamplingValues(msgspec.Struct, frozen=True):
    """All are sent with every request, so that no server's defaults take part."""

    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0


class Completion(msgspec.Struct, omit_defaults=True, gc=False):
    text: str | None
    """The raw output, before any parser, without the end-of-sequence token. None if the server withholds it."""
    finish_reason: str
    ids: list[int] | None = None
    cached_tokens: int | None = None
    server_prompt: str | None = None
    """The hash of the prompt ids that the server used, if they are not the ones that abtest rendered."""
    message: Message | None = None
    """What the server's parser made of it, on the chat route."""
    first_token: Amount | None = None
    """Seconds until it came, in a stream."""
    render_faults: tuple[str, ...] = ()
    """What that other prompt had lost or moved."""
    begun: str = ""
    """What a forced call put in the model's mouth, ahead of `text`."""

    @property
    def shown(self) -> str:
        """The text within which its faults' offsets count."""
        if self.text is None:
            return self.message.content if self.message else ""
        return self.begun + self.text


class BadReplyError(Exception):
    """The server answered, but not with a completion."""


class _TokenDetails(msgspec.Struct):
    cached_tokens: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class _Choice(msgspec.Struct):
    text: str
    finish_reason: str | None = None
    token_ids: list[TokenId] | None = None
    prompt_token_ids: msgspec.Raw = msgspec.Raw(b"null")


class _Reply(msgspec.Struct):
    choices: list[_Choice] = []
    usage: Usage | None = None


_decode_reply = msgspec.json.Decoder(_Reply).decode
_FINISHED = frozenset({"stop", "length", "tool_calls"})


def sampling_fields(sampling: SamplingValues, seed: int | None) -> dict[str, Any]:
    return msgspec.structs.asdict(sampling) | ({} if seed is None else {"seed": seed})


@contextmanager
def unreadable_as_bad_reply() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadReplyError(f"unreadable reply: {error}") from None


def completions_body(
    model: str, prompt: Prompt, sampling: SamplingValues, seed: int | None, extra: Mapping[str, Any]
) -> bytes:
    return msgspec.json.encode(
        {
            "model": model,
            "prompt": msgspec.Raw(_ids_json(prompt)),
            **sampling_fields(sampling, seed),
            "skip_special_tokens": False,
            "return_token_ids": True,
            **extra,
        }
    )


def read_completion(body: bytes, prompt: Prompt) -> Completion:
    with unreadable_as_bad_reply():
        reply = _decode_reply(body)
        if not reply.choices:
            raise BadReplyError(error_message(body))
        choice = reply.choices[0]
        return Completion(
            choice.text,
            finished(choice.finish_reason),
            choice.token_ids,
            reply.usage.cached_tokens if reply.usage else None,
            other_prompt(choice.prompt_token_ids, prompt),
        )


def finished(reason: str | None) -> str:
    """An aborted request comes back with HTTP 200 and part of its output."""
    if reason not in _FINISHED:
        raise BadReplyError(f"the generation ended with finish_reason {reason}")
    return reason


def other_prompt(echoed: msgspec.Raw, prompt: Prompt) -> str | None:
    # Comparing the JSON text spares decoding tens of thousands of numbers for each reply.
    if bytes(echoed) in (b"null", _ids_json(prompt)):
        return None
    used = Prompt.of([pack(msgspec.json.decode(echoed, type=list[int]))])
    return None if used.hash == prompt.hash else used.hash


def error_message(body: bytes) -> str:
    """Engines wrap an error's message in several ways."""
    try:
        error: Any = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        error = body.decode(errors="replace")
    for key in ("error", "message", "detail"):
        if isinstance(error, dict):
            error = error.get(key, error)
    return str(error)[:2000]


def _ids_json(prompt: Prompt) -> bytes:
    return b"[" + b",".join(map(_chunk_json, prompt.chunks)) + b"]"


@lru_cache(maxsize=8192)
def _chunk_json(chunk: bytes) -> bytes:
    return msgspec.json.encode(unpack(chunk))[1:-1]
