"""What a server is asked before its trials."""

import asyncio
import dataclasses

import msgspec

from abtest.collect.capture import Asker
from abtest.collect.client import FAILURES, Client, HttpError
from abtest.errors import InputError
from abtest.runtimes.engine import Engine, Gauges
from abtest.runtimes.wire import BadReplyError, Completion, SamplingValues
from abtest.workloads.prompter import Question

_RESET_ATTEMPTS = 20
_GAUGE_SECONDS = 5


class Model(msgspec.Struct):
    id: str
    max_model_len: int | None = None
    owned_by: str | None = None


class _Models(msgspec.Struct):
    data: list[Model]


async def served_model(client: Client, wanted: str | None) -> Model:
    try:
        models = msgspec.json.decode(await client.control("GET", f"{client.api}/models"), type=_Models).data
    except ValueError as error:
        raise BadReplyError(f"unreadable list of models: {error}") from None
    matching = [model for model in models if wanted in (None, model.id)]
    if len(matching) != 1:
        names = ", ".join(model.id for model in models[:10]) or "no model"
        raise InputError(f"{client.api} serves {names}\n  Name one of them as the arm's served_model.")
    return matching[0]


async def honours_seeds(asker: Asker, question: Question, sampling: SamplingValues) -> bool | None:
    """None if it cannot be told: the server failed, or says the same whatever the seed."""
    if not asker.takes_seeds:
        return False
    # Hot, so that two samples agree only through their seed. The first also warms the cache for the other two.
    hot = SamplingValues(max_tokens=min(8, sampling.max_tokens), temperature=2.0)
    question = dataclasses.replace(question, grammar=None)
    try:
        other, first, again = [await asker.ask(question, hot, seed) for seed in (1, 2, 2)]
    except FAILURES:
        return None
    if _output(first) != _output(again):
        return False
    return True if _output(first) != _output(other) else None


def _output(completion: Completion) -> object:
    message = completion.message
    return completion.ids or completion.text or (message and (message.reasoning, message.content))


async def reset_cache(client: Client, route: str) -> bool:
    """Both engines decline while the last request's blocks are still held."""
    for _ in range(_RESET_ATTEMPTS):
        try:
            if b"false" not in await client.control("POST", client.root + route):
                return True
        except FAILURES as failure:
            if not (isinstance(failure, HttpError) and failure.status == 400):
                return False
        await asyncio.sleep(0.5)
    return False


async def read_gauges(client: Client, engine: Engine) -> Gauges | None:
    try:
        async with asyncio.timeout(_GAUGE_SECONDS):
            return engine.gauges(await client.control("GET", client.root + engine.gauges_route))
    except (*FAILURES, ValueError, OverflowError):
        return None
