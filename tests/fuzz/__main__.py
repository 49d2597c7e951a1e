"""Coverage-guided fuzzing. Usage, with atheris installed: python -m tests.fuzz TARGET SECONDS"""

import os
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["abtest"]):
    from tests.fuzz import targets
from tests.fuzz.mutate import mutated


def mutator(data, size, seed):
    draw = random.Random(seed)
    # Decoding happens in C, so all valid seeds show the same coverage, and only the smallest would be used.
    data = draw.choice(targets.SEEDS[target]) if draw.random() < 0.3 else data
    return mutated(data, draw)[:size] if draw.random() < 0.6 else atheris.Mutate(data, size)


target = getattr(targets, sys.argv[1])
os.chdir(tempfile.mkdtemp(prefix="abtest-fuzz-"))
print("A failing input will be in", Path.cwd())
Path("corpus").mkdir()
for number, seed in enumerate(targets.SEEDS[target]):
    Path("corpus", str(number)).write_bytes(seed)
options = [
    "-keep_seed=1",
    "-reduce_inputs=0",
    f"-max_total_time={sys.argv[2]}",
    "-timeout=10",
    "-max_len=65536",
    "corpus",
]
atheris.Setup([sys.argv[0], *options], target, custom_mutator=mutator)
atheris.Fuzz()
