import json
import shutil
from pathlib import Path

import pytest

from abtest.artifacts.locate import locate
from abtest.environments.install import install, resolve
from abtest.runtimes.engines import ENGINES
from tests.support.checkpoints import CONTROL_TOKENS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def cpu_python():
    def installed(name):
        requirements = ENGINES[name].requirements(ENGINES[name].cpu_version, on_cpu=True)
        return install(requirements, resolve(requirements))

    return installed


@pytest.fixture(scope="session")
def v4_stand_in(session_folder):
    """The small model, with its reserved tokens renamed to DeepSeek's, so that the engines' V4 chat paths run."""
    folder = Path(shutil.copytree(locate(MODEL, Path.cwd()).folder(), session_folder / "v4-stand-in"))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    names = [*CONTROL_TOKENS, "<｜System｜>", "<｜deepseek_image｜>"]
    for token, name in zip(tokenizer["added_tokens"][1:], names, strict=False):
        tokenizer["model"]["vocab"][name] = tokenizer["model"]["vocab"].pop(token["content"])
        token |= {"content": name, "special": token["id"] <= 2}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": names[0], "eos_token": names[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    for name in ("vocab.json", "merges.txt", "special_tokens_map.json"):
        (folder / name).unlink()
    return folder
