"""Client CPU for each further 1,000 requests: 50 kB prompts, 200 chunks at 10 ms each, 64 in flight.

Names of clients, as arguments, choose among them. The peers take 7 GB in abtest's cache.
"""

import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from abtest.artifacts.locate import locate
from abtest.dsml.prompt import unpack
from abtest.dsml.vocabulary import Vocabulary
from abtest.environments.install import Requirements, install
from abtest.locking.pinned import checked
from abtest.progress import SILENT
from abtest.spec.file import ExperimentFile
from abtest.text import table
from benchmarks.cost import ABTEST, cost
from benchmarks.mock import compact
from tests.engines.conftest import MODEL
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import GOOD, request
from tests.support.flash import V4_TOKENIZER

FEW, MANY = 256, 1280
# An experiment sends each of its cases many times. The last row has no prompt twice.
CASES = 128
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
WORDS = Path(__file__).parents[1].joinpath("abtest/workloads/suites/data/agent_system.md").read_text().split()
PEERS = Path(__file__).with_name("peers")


def prompt(number):
    return f"PROMPT-{number} {' '.join(random.Random(number).choices(WORDS, k=12_000))}"[:50_000]


def write_experiment(folder, url, cases, **settings):
    (folder / "requests.jsonl").write_text("".join(json.dumps(request(prompt(n))) + "\n" for n in range(cases)))
    experiment = {"artifact": "./model", "arms": {"a": {"endpoint": f"{url}/v1"}}, "load": 64}
    (folder / "exp.yaml").write_text(json.dumps(experiment | {"workload": {"requests": "requests.jsonl"}} | settings))


@contextlib.contextmanager
def mock(folder, pace, cases=CASES):
    write_checkpoint(folder / "model", tokenizer_json=V4_TOKENIZER.read_text())
    vocabulary = Vocabulary(V4_TOKENIZER.read_bytes())
    call = vocabulary._tokenizer.encode(f"</think>{GOOD}", add_special_tokens=False).ids
    ids = unpack(vocabulary.encode_text(" ".join(WORDS[:200])))[: 200 - len(call)] + call
    (folder / "reply.json").write_text(json.dumps([(id, vocabulary.decode([id])) for id in ids]))
    write_experiment(folder, "http://127.0.0.1:9", cases)
    questions = checked(ExperimentFile(folder / "exp.yaml"), SILENT).questions["a"]
    (folder / "prompts.json").write_text(json.dumps([compact(asked.prompt.ids).decode() for asked in questions]))
    command = [sys.executable, "-m", "benchmarks.mock", folder, str(pace)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def ours(capture, distinct=False):
    def run(folder, url, count):
        write_experiment(folder, url, count if distinct else CASES, capture=capture, trials=count)
        found = cost([*ABTEST, "run", "exp.yaml", "--json"], folder)
        assert json.loads(found.output)["results"][0]["valid"] == count
        return found

    return run


def tokenizer(folder):
    """In a Hub cache, as AIPerf takes no plain folder while it is offline."""
    cached = folder / "hub/models--mock--tokenizer"
    if not cached.exists():
        shutil.copytree(locate(MODEL, folder).folder(), cached / "snapshots" / ("0" * 40))
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text("0" * 40)
    return cached / "snapshots" / ("0" * 40)


def peer(packages, arguments, **variables):
    def run(folder, url, count):
        programs = install(Requirements(tuple(packages.split())), {}).parent
        (folder / "texts.jsonl").write_text(
            "".join(json.dumps({"text": prompt(n % CASES)}) + "\n" for n in range(count))
        )
        names = {"url": url, "count": count, "texts": folder / "texts.jsonl", "peers": PEERS}
        program, *rest = (word.format(tokenizer=tokenizer(folder), **names) for word in arguments.split())
        private = {"XDG_DATA_HOME": str(folder), "HF_HOME": str(folder), "MOCK_BASE_URL": f"{url}/v1"}
        (folder / "task.py").write_text((PEERS / "inspect_task.py").read_text())  # Inspect takes only relative paths
        return cost([programs / program, *rest], folder, OFFLINE | private | variables)

    return run


CLIENTS = {
    "openai": peer("openai>=3,<4", "python {peers}/openai_sdk.py {url} {texts}"),
    "guidellm": peer(
        "guidellm[perf]==0.8.1",
        "guidellm run --backend kind=openai_http,target={url},model=mock,request_format=/v1/chat/completions "
        "--profile kind=concurrent,streams=64 --constraint kind=max_requests,count={count} "
        "--data kind=json_file,path={texts} --tokenizer kind=huggingface_auto,model={tokenizer} "
        "--output kind=json,path=guidellm.json --disable-console-interactive",
        GUIDELLM__MAX_WORKER_PROCESSES="1",  # its cheapest setting
    ),
    "aiperf": peer(
        "aiperf==0.13.0",
        "aiperf profile --model mock --url {url} --endpoint-type chat --streaming --tokenizer mock/tokenizer "
        "--use-server-token-count --concurrency 64 --request-count {count} --input-file {texts} "
        "--custom-dataset-type single_turn --no-gpu-telemetry --no-server-metrics --ui none --artifact-dir aiperf",
    ),
    "inspect": peer(
        "inspect-ai==0.3.285 agent-client-protocol==0.12.1 openai",
        "inspect eval task.py -T file={texts} --model openai-api/mock/mock -M stream=true --max-connections 64 "
        "--max-retries 0 --display none --ctl-server=false --log-dir logs",
        MOCK_API_KEY="none",
    ),
    "abtest-chat-stream": ours("chat-stream"),
    "abtest-tokens": ours("tokens"),
    "abtest-tokens-distinct": ours("tokens", distinct=True),
}


def served(url):
    return int(urllib.request.urlopen(f"{url}/served").read())


def measure(client, folder, url):
    """The least of two tries each, since start-up alone varies by a second."""

    def cpu(count):
        (folder / "mlflow.db").unlink(missing_ok=True)
        before, found = served(url), client(folder, url, count)
        assert served(url) - before == count
        return found.cpu

    few, many = (min(cpu(count), cpu(count)) for count in (FEW, MANY))
    return 1000 * (many - few) / (MANY - FEW), many


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, mock(Path(name), 0.01) as url:
        found = {client: measure(CLIENTS[client], Path(name), url) for client in sys.argv[1:] or CLIENTS}
    peers = [figures for client, figures in found.items() if "abtest" not in client] or list(found.values())
    best = [min(column) for column in zip(*peers, strict=True)]
    rows = [
        ["client", "CPU s for 1,000 more", "best peer / this", f"CPU s for {MANY:,}, with start-up", "best peer / this"]
    ]
    for client, (slope, total) in found.items():
        rows.append([client, f"{slope:.2f}", f"{best[0] / slope:.1f}×", f"{total:.1f}", f"{best[1] / total:.1f}×"])
    print(table(rows))
