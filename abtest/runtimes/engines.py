"""The engines, by name."""

from abtest.runtimes.engine import Engine
from abtest.runtimes.sglang import Sglang
from abtest.runtimes.vllm import Vllm

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (Vllm(), Sglang())}
