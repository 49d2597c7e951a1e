"""What the fork estimator would save over counting, on prompts that it was not tuned on. Real vLLM, on the CPU.

Up to the first place in the markup where a sample leaves the likeliest token, it adds up the chance of the other
tokens. Those that are invalid at once count whole. One of the rest is forced, and the model finishes from there.
"""

import asyncio
import json
import math
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import numpy as np

from abtest.artifacts.locate import locate
from abtest.dsml.judge import judge
from abtest.dsml.scan import END_BLOCK, PARAMETER, scan
from abtest.dsml.tools import toolbox
from abtest.locking.pinned import checked
from abtest.progress import SILENT
from abtest.runtimes.engine import Settings
from abtest.spec.file import ExperimentFile
from abtest.text import table
from tests.engines.conftest import MODEL, installed_for_the_cpu, running

TRIALS = 400
MAX_TOKENS = 128
END = 2
# A fork that could add less than this is made only now and then, and weighs more.
WORTH_A_FORK = 0.1
TEMPERATURE = 0.4
WORKLOAD = [
    {"suite": "coding-agent", "size": "small"},
    {"suite": "grounding", "size": "small", "axes": {"history": "fresh"}},
    {"requests": str(Path(__file__).parents[1] / "experiments/quickstart.jsonl")},
]
# Of each source, the first prompts that fail at most once in a pilot on other seeds.
PROMPTS_A_SOURCE = 2
PILOT = 32


class Forker:
    def __init__(self, session, url, question, vocabulary):
        self.session, self.url, self.question, self.decode = session, url, question, vocabulary.decode
        self.tools = toolbox(question.case.tools)
        names = ["tool_calls", *(f'invoke name="{name}"' for name in self.tools.schemas)]
        names += [
            f'parameter name="{name}" string="{string}"'
            for schema in self.tools.schemas.values()
            for name in schema.declared
            for string in ("true", "false")
        ]
        self.tags = [f"<｜DSML｜{name}>" for name in names]
        self.tags += [f"</｜DSML｜{name}>" for name in ("tool_calls", "invoke", "parameter")]

    async def finish(self, begun, seed, **fields):
        body = {
            "model": "stand-in",
            "prompt": self.question.prompt.ids + begun,
            "temperature": TEMPERATURE,
            "seed": seed,
        }
        body |= {"max_tokens": MAX_TOKENS - len(begun), "return_token_ids": True, "return_tokens_as_token_ids": True}
        async with self.session.post(f"{self.url}/completions", json=body | fields) as response:
            return (await response.json())["choices"][0]

    def fails(self, ids):
        text = self.decode(ids[:-1] if ids[-1] == END else ids)
        return not judge(text, self.tools, self.question.case.expect, thinking=False, truncated=ids[-1] != END).valid

    def place(self, ids):
        """Whether the text ends where only markup may stand, and what follows its last whole tag."""
        text = self.decode(ids).rstrip("\ufffd")
        tags = scan(text, "v4")
        rest = text[tags[-1].end if tags else 0 :].lstrip()
        return bool(tags) and tags[-1].kind != PARAMETER, rest, bool(tags) and tags[-1].kind == END_BLOCK

    def is_structural(self, ids):
        return ids[-1] == END or re.search(r"^$|<[^>]*$", self.place(ids)[1]) is not None

    def is_fatal(self, ids):
        between_tags, rest, ended = self.place(ids)
        if not between_tags:
            rest = rest[rest.rfind("<") :] if "｜DSML｜" in rest else ""
        return bool(rest) and (ended or not any(tag.startswith(rest) for tag in self.tags))

    async def trial(self, seed):
        """The count, the estimate, and the tokens that each took."""
        choice, draw = await self.finish([], seed, logprobs=20), random.Random(seed)
        ids, estimate, legal = choice["token_ids"], 0.0, []
        for at, listed in enumerate(choice["logprobs"]["top_logprobs"]):
            ranked = sorted(
                ((math.exp(value), int(key.partition(":")[2])) for key, value in listed.items()), reverse=True
            )
            # What lies outside the list is left to the sample itself.
            (_, likeliest), *others = [item for item in ranked[:20] if item[0] > 1e-5]
            if not self.is_structural([*ids[:at], likeliest]):
                continue
            for chance, token in others:
                forced = [*ids[:at], token]
                if token == END or len(forced) == MAX_TOKENS:
                    estimate += chance * self.fails(forced)
                elif self.is_fatal(forced):
                    estimate += chance
                else:
                    legal.append((chance, forced))
            if ids[at] in [token for _, token in others]:
                break
        else:
            estimate += self.fails(ids)
        mass, more = sum(chance for chance, _ in legal), []
        if draw.random() < mass / WORTH_A_FORK:
            forced = draw.choices([forced for _, forced in legal], [chance for chance, _ in legal])[0]
            more = (await self.finish(forced, seed + 10**6))["token_ids"]
            estimate += max(mass, WORTH_A_FORK) * self.fails(forced + more)
        return self.fails(ids), estimate, len(ids), len(ids) + len(more)


async def measure(url, resolved, trials):
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(), connector=aiohttp.TCPConnector(limit=32)
    ) as session:
        taken = Counter()
        for question in resolved.questions["a"]:
            if taken[source := question.case.id.rpartition("/")[0].partition("/")[0]] == PROMPTS_A_SOURCE:
                continue
            forker = Forker(session, url, question, resolved.prompters["a"].vocabulary)
            pilot = await asyncio.gather(*(forker.finish([], -seed - 2) for seed in range(PILOT)))
            if sum(forker.fails(choice["token_ids"]) for choice in pilot) > 1:
                continue
            taken[source] += 1
            counted, estimated, tokens, with_forks = np.array(await asyncio.gather(*map(forker.trial, range(trials)))).T
            rate, cost = estimated.mean(), with_forks.sum() / tokens.sum()
            gain = rate * (1 - rate) / estimated.var() / cost
            yield [question.case.id, f"{counted.mean():.1%}", f"{rate:.1%}", f"{cost:.2f}×", f"{gain:.1f}×"]


async def main(url, resolved):
    rows = [["prompt", "counted", "estimated", "tokens", "fewer tokens for the same variance"]]
    print(table(rows + [row async for row in measure(url, resolved, int((sys.argv[1:] or [TRIALS])[0]))]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        encoding = {"special_tokens": "chatml", "thinking": False}
        experiment = {"artifact": MODEL, "encoding": encoding, "arms": {"a": {}}, "workload": WORKLOAD}
        resolved = checked(ExperimentFile(Path(folder, "exp.yaml"), json.dumps(experiment)), SILENT)
    settings = Settings({"logprobs-mode": "processed_logprobs", "max-model-len": 2048}, {})
    with running(
        "vllm", installed_for_the_cpu("vllm"), locate(MODEL, Path.cwd()).folder(), settings, "tokens"
    ) as server:
        asyncio.run(main(server.url, resolved))
