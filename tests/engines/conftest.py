import asyncio
import contextlib
import dataclasses
import json
import shutil
from pathlib import Path
from uuid import uuid4

import pytest

from abtest.artifacts.locate import locate
from abtest.collect.client import Client
from abtest.collect.launch import EngineProcess, Launch
from abtest.collect.node import Prepared
from abtest.environments.install import install, resolve
from abtest.runtimes.engine import Settings
from abtest.runtimes.engines import ENGINES
from tests.support.checkpoints import CONTROL_TOKENS
from tests.support.processes import marked, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLANTED_WORKER = Settings(
    {"worker-cls": "planted_worker.PlantedWorker"}, {"PYTHONPATH": str(Path(__file__).with_name("planted"))}
)
NO_SETTINGS = Settings({}, {})


@pytest.fixture(scope="session")
def cpu_python():
    return installed_for_the_cpu


@pytest.fixture(scope="session")
def v4_stand_in(session_folder):
    return write_v4_stand_in(session_folder / "v4-stand-in")


def installed_for_the_cpu(name, version=None):
    requirements = ENGINES[name].requirements(version or ENGINES[name].cpu_version, on_cpu=True)
    return install(requirements, resolve(requirements))


def write_v4_stand_in(folder):
    """The small model, with its reserved tokens renamed to DeepSeek's, so that the engines' V4 chat paths run."""
    shutil.copytree(locate(MODEL, Path.cwd()).folder(), folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    names = CONTROL_TOKENS
    for token, name in zip(tokenizer["added_tokens"][1:], names, strict=False):
        tokenizer["model"]["vocab"][name] = tokenizer["model"]["vocab"].pop(token["content"])
        token |= {"content": name, "special": token["id"] <= 2}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": names[0], "eos_token": names[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    for name in ("vocab.json", "merges.txt", "special_tokens_map.json"):
        (folder / name).unlink()
    return folder


@dataclasses.dataclass
class Running:
    engine: object
    url: str
    folder: Path
    mark: str

    def ask(self, question):
        async def with_client():
            client = Client(self.url)
            try:
                return await question(client)
            finally:
                await client.close()

        return asyncio.run(with_client())


@contextlib.contextmanager
def running(name, python, folder, settings=NO_SETTINGS, capture="chat", **variables):
    engine, mark = ENGINES[name], uuid4().hex
    settings = Settings({engine.context_flag: 1024}, {"OMP_NUM_THREADS": "1", "MARK": mark} | variables) | settings
    process = EngineProcess(engine, Launch(Prepared(folder, python, True, {}), settings, capture, "stand-in", gpus=0))
    server = Running(engine, f"http://127.0.0.1:{process.port}/v1", folder, mark)

    async def is_ready(client):
        assert not process.why_ended(), process.new_log()
        return await client.succeeds(engine.ready_route)

    try:
        wait_for(lambda: server.ask(is_ready), seconds=300)
        yield server
    finally:
        process.stop()
    wait_for(lambda: not marked("MARK", mark), seconds=2)
