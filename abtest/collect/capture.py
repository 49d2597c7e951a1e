"""Ask one server for a case's completion, in the way that the arm captures it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

import msgspec

from abtest.collect.client import Client, whole
from abtest.runtimes.chat import ChatReply, chat_body, conversation_fields
from abtest.runtimes.engine import Engine
from abtest.runtimes.wire import Completion, SamplingValues, completions_body, read_completion
from abtest.spec.arm import Capture
from abtest.workloads.prompter import Question

_EVENTS_BEFORE_HANGING_UP = 3


@dataclass
class Asker:
    client: Client
    model: str
    capture: Capture
    engine: Engine
    effort: str | None
    takes_seeds: bool
    timeout: float
    inspect_prompt: Callable[[Question, ChatReply], tuple[str, ...]]
    sent: int = 0
    """Requests of every kind so far."""
    cache_salt: str | None = None

    async def ask(self, question: Question, sampling: SamplingValues, seed: int, *, cold: bool = False) -> Completion:
        began, first_token, reply = time.monotonic(), None, ChatReply()
        async with self._sending(*self._request(question, sampling, seed, self._cache_fields(cold))) as chunks:
            if self.capture == "tokens":
                return read_completion(await whole(chunks), question.prompt)
            if self.capture == "chat":
                reply.add(await whole(chunks))
            async for chunk in chunks:
                reply.feed(chunk)
                if first_token is None and reply.has_output:
                    first_token = round(time.monotonic() - began, 6)
        completion = reply.completion(question.prompt)
        completion.first_token = first_token
        if completion.server_prompt:
            completion.render_faults = self.inspect_prompt(question, reply)
        return completion

    async def abandon(self, question: Question, sampling: SamplingValues, seed: int, *, cold: bool) -> None:
        """Hang up while the server is generating."""
        fields = {"stream": True, "ignore_eos": True} | self._cache_fields(cold)
        async with self._sending(*self._request(question, sampling, seed, fields)) as chunks:
            events = 0
            async for chunk in chunks:
                if (events := events + chunk.count(b"data:")) >= _EVENTS_BEFORE_HANGING_UP:
                    return

    async def prefill(self, question: Question) -> None:
        await self.ask(replace(question, grammar=None), SamplingValues(max_tokens=1), 0)

    async def prefill_ids(self, ids: list[int]) -> None:
        body = msgspec.json.encode(
            {"model": self.model, "prompt": ids, "max_tokens": 1} | self._cache_fields(cold=True)
        )
        async with self._sending("completions", body) as chunks:
            await whole(chunks)

    def _cache_fields(self, cold: bool) -> dict[str, Any]:
        # A salt of its own keeps a request from every cached block, and leaves other people's alone.
        salt = uuid4().hex if cold else self.cache_salt
        return {"cache_salt": salt} if salt else {}

    def _request(
        self, question: Question, sampling: SamplingValues, seed: int, extra: dict[str, Any]
    ) -> tuple[str, bytes]:
        seeded = seed if self.takes_seeds else None
        return request_for(question, self.model, self.capture, self.engine, self.effort, sampling, seeded, extra)

    @asynccontextmanager
    async def _sending(self, route: str, body: bytes) -> AsyncIterator[AsyncIterator[bytes]]:
        self.sent += 1
        async with (
            asyncio.timeout(self.timeout),
            self.client.send("POST", f"{self.client.api}/{route}", body) as chunks,
        ):
            yield chunks


def request_for(
    question: Question,
    model: str,
    capture: Capture,
    engine: Engine,
    effort: str | None,
    sampling: SamplingValues,
    seed: int | None,
    extra: dict[str, Any],
) -> tuple[str, bytes]:
    """The route and the body."""
    if capture == "tokens":
        grammar = engine.grammar_fields(question.grammar) if question.grammar else {}
        return "completions", completions_body(model, question.prompt, sampling, seed, grammar | extra)
    fields = conversation_fields(question, effort) | dict(engine.chat_fields) | extra
    return "chat/completions", chat_body(model, fields, sampling, seed, stream=capture == "chat-stream")
