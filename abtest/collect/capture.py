"""Ask one server for a case's completion, in the way that the arm captures it."""

import asyncio
import time
from dataclasses import dataclass

from abtest.collect.client import Client, whole
from abtest.runtimes.chat import ChatReply, chat_body, conversation_fields
from abtest.runtimes.engine import Engine
from abtest.runtimes.wire import Completion, SamplingValues, completions_body, read_completion
from abtest.spec.arm import Capture
from abtest.workloads.prompter import Question


@dataclass(frozen=True)
class Asker:
    client: Client
    model: str
    capture: Capture
    engine: Engine
    effort: str | None
    takes_seeds: bool
    timeout: float

    async def ask(self, question: Question, sampling: SamplingValues, seed: int) -> Completion:
        async with asyncio.timeout(self.timeout):
            ask = self._complete if self.capture == "tokens" else self._chat
            return await ask(question, sampling, seed if self.takes_seeds else None)

    async def _complete(self, question: Question, sampling: SamplingValues, seed: int | None) -> Completion:
        grammar = self.engine.grammar_fields(question.grammar) if question.grammar else {}
        body = completions_body(self.model, question.prompt, sampling, seed, grammar)
        async with self.client.send("POST", f"{self.client.api}/completions", body) as chunks:
            return read_completion(await whole(chunks), question.prompt)

    async def _chat(self, question: Question, sampling: SamplingValues, seed: int | None) -> Completion:
        stream, began, first_token = self.capture == "chat-stream", time.monotonic(), None
        fields = conversation_fields(question, self.effort) | dict(self.engine.chat_fields)
        body = chat_body(self.model, fields, sampling, seed, stream=stream)
        reply = ChatReply()
        async with self.client.send("POST", f"{self.client.api}/chat/completions", body) as chunks:
            if stream:
                async for chunk in chunks:
                    reply.feed(chunk)
                    if first_token is None and reply.has_output:
                        first_token = round(time.monotonic() - began, 6)
            else:
                reply.add(await whole(chunks))
        completion = reply.completion(question.prompt)
        completion.first_token = first_token
        return completion
