"""Ask one server for a case's completion, in the way that the arm captures it."""

import asyncio
from dataclasses import dataclass

from abtest.collect.client import Client, whole
from abtest.dsml.prompt import Prompt
from abtest.runtimes.wire import Completion, SamplingValues, completions_body, read_completion


@dataclass(frozen=True)
class Question:
    """A case as it is put to one arm."""

    case: str
    prompt: Prompt


@dataclass(frozen=True)
class Asker:
    client: Client
    model: str
    takes_seeds: bool
    timeout: float

    async def ask(self, question: Question, sampling: SamplingValues, seed: int) -> Completion:
        body = completions_body(self.model, question.prompt, sampling, seed if self.takes_seeds else None)
        url = f"{self.client.api}/completions"
        async with asyncio.timeout(self.timeout), self.client.send("POST", url, body) as chunks:
            return read_completion(await whole(chunks), question.prompt)
