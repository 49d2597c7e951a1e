"""The least that a user of the openai package would write. Usage: openai_sdk.py URL TEXTS"""

import asyncio
import json
import sys
from pathlib import Path

from openai import AsyncOpenAI


async def main(url, texts):
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="none")

    async def fill_slot():
        for line in texts:
            messages = [{"role": "user", "content": json.loads(line)["text"]}]
            stream = await client.chat.completions.create(model="mock", messages=messages, stream=True)
            assert "".join([event.choices[0].delta.content or "" async for event in stream if event.choices])

    await asyncio.gather(*(fill_slot() for _ in range(64)))


with Path(sys.argv[2]).open() as lines:
    asyncio.run(main(sys.argv[1], lines))
