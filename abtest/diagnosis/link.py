"""A way to talk to the server under diagnosis, whether it is an endpoint or was launched on some node."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from abtest.collect.client import FAILURES, Client, describe
from abtest.collect.probes import served_model
from abtest.collect.relay import Relayed, relay
from abtest.dsml.vocabulary import END_TOKENS, Vocabulary
from abtest.errors import AbtestError
from abtest.locking.lock import ArmPin
from abtest.runtimes.engine import Engine
from abtest.runtimes.engines import ENGINES
from abtest.secrets import scrub

Send = Callable[[str, Sequence[dict[str, Any]], int], Awaitable[list[Relayed]]]
"""Takes a path from the server's root, bodies, and how many to have in flight."""

_TIMEOUT_SECONDS = 3600


class _Detokenized(msgspec.Struct):
    prompt: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Link:
    send: Send
    engine: Engine
    vocabulary: Vocabulary | None
    version: str | None = None
    pin: ArmPin | None = None

    async def text_of(self, ids: Sequence[int] | None) -> str | None:
        """Without a tokenizer at hand, the server is asked. None if it will not say."""
        if not ids or self.vocabulary:
            return self.vocabulary.decode(ids) if ids and self.vocabulary else None
        (reply,) = await self.send("/detokenize", [{"tokens": list(ids), "skip_special_tokens": False}], 1)
        try:
            found = msgspec.json.decode(reply, type=_Detokenized) if isinstance(reply, bytes) else _Detokenized()
        except ValueError:
            return None
        return found.text if found.prompt is None else found.prompt

    async def raw_output(self, ids: Sequence[int] | None) -> str | None:
        text = await self.text_of(ids)
        return text and next((text.removesuffix(end) for end in END_TOKENS if text.endswith(end)), text)


@asynccontextmanager
async def endpoint_link(
    url: str, api_key: str | None, model: str | None, vocabulary: Vocabulary | None
) -> AsyncIterator[Link]:
    client, secrets = Client(url, api_key), [api_key] if api_key else []
    try:
        try:
            served = await served_model(client, model)
        except FAILURES as failure:
            raise AbtestError(scrub(f"{url}/models: {describe(failure)}", secrets)) from None

        async def send(path: str, bodies: Sequence[dict[str, Any]], concurrency: int) -> list[Relayed]:
            replies = await relay(
                client, path, [body | {"model": served.id} for body in bodies], concurrency, _TIMEOUT_SECONDS
            )
            return [scrub(reply, secrets) if isinstance(reply, str) else reply for reply in replies]

        version = (await client.optional_json("/version")).get("version")
        yield Link(send, ENGINES.get(str(served.owned_by), ENGINES["vllm"]), vocabulary, version and str(version))
    finally:
        await client.close()
