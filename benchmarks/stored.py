"""A stored run of any size, written without a server. Every completion's text is different."""

import json
import random
import time

from abtest.collect.schedule import case_of, seed_of
from abtest.locking.observed import Observed
from abtest.locking.pinned import pinned
from abtest.progress import SILENT
from abtest.records.trial import Delivery, Server, Trial
from abtest.records.writer import Contents, writing
from abtest.runtimes.wire import Completion
from abtest.spec.file import ExperimentFile
from abtest.workloads.suites.parts import log_lines
from tests.support.checkpoints import token_ids, write_checkpoint
from tests.support.completions import block, invoke, request

FAILURE_RATES = {"a": 0.02, "b": 0.05}
CASES = 200


def completion(draw, index, fails):
    """Some 350 characters of reasoning and one call, in 200 tokens."""
    thought = f"The user wants ticket {index}.\n{THOUGHTS[index % len(THOUGHTS)]}</think>"
    call = block(invoke("exec_command", cmd=f"grep -rn TICKET-{index} src/"))
    if fails:
        call = draw.choice([call.replace("exec_command", "bash"), call.replace("</｜DSML｜invoke>", ""), "Done."])
    return Completion(thought + call, "stop", IDS)


THOUGHTS = [log_lines(8, str(number)) for number in range(97)]
IDS = random.Random(0).choices(range(128_000), k=194) + token_ids("｜DSML｜") * 6


def resolved(folder, cases=CASES, **settings):
    """An experiment with the arms a and b, which nothing serves."""
    write_checkpoint(folder / "model")
    (folder / "requests.jsonl").write_text("\n".join(json.dumps(request(f"Task {n}.")) for n in range(cases)))
    arms = {name: {"endpoint": f"http://127.0.0.1:9/{name}"} for name in FAILURE_RATES}
    experiment = {"artifact": "./model", "vary": "endpoint", "arms": arms, "workload": {"requests": "requests.jsonl"}}
    (folder / "exp.yaml").write_text(json.dumps(experiment | settings))
    return pinned(ExperimentFile(folder / "exp.yaml"), None, SILENT)


def write_run(folder, trials):
    """Half of the trials on each arm. Returns the run's folder."""
    experiment, draw, now = resolved(folder, load=64, trials=trials // 2), random.Random(0), time.time()
    with writing(folder / "run", Contents.of(experiment)) as writer:
        for server, (arm, rate) in enumerate(FAILURE_RATES.items()):
            deliveries = [Delivery(load="64", seconds=trials / 32, mean_in_flight=64, most_in_flight=64)]
            writer.save_server(
                Server(id=server, arm=arm, status="finished", observed=Observed(), deliveries=deliveries)
            )
            writer.add_trials(
                Trial(
                    arm=arm,
                    load="64",
                    index=index,
                    case=experiment.cases[case_of(0, index, CASES)].id,
                    seed=seed_of(0, index),
                    server=server,
                    order=index,
                    sent=now + index / 16,
                    seconds=round(2 + 4 * draw.random(), 6),
                    in_flight=64,
                    mean_in_flight=64,
                    completion=completion(draw, index, draw.random() < rate),
                )
                for index in range(trials // 2)
            )
    return folder / "run"
