"""Put raw completions through engines' real parsers, with no weights."""

import json
import os
import random
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import InvalidVersion, Version

from abtest.dsml.conversation import Message
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import Finding, Judgment
from abtest.dsml.judge import Expectation
from abtest.dsml.parsing import HANDLINGS, Handling, delivered_calls, handling
from abtest.dsml.scan import dialect_of
from abtest.dsml.stand_in import CONTROL_TOKENS, tokenizer_json
from abtest.dsml.tools import read_tools, toolbox
from abtest.environments.install import install, resolve
from abtest.errors import AbtestError, InputError
from abtest.progress import Progress
from abtest.records.folder import RunFolder
from abtest.records.trial import trial_id
from abtest.runtimes import parse_in_engine
from abtest.runtimes.command import inherited, server_command
from abtest.runtimes.engine import Engine, Seat, Settings
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.logs import cause_in
from abtest.text import table
from abtest.workloads.captured import Captured

_PIECES = re.compile("|".join([*map(re.escape, CONTROL_TOKENS), "."]), re.DOTALL)
_LONGEST_CHUNKS = (1, 4, 12, 60)


class Parsed(msgspec.Struct, kw_only=True):
    id: str | int | None
    runtime: str
    stream: bool
    calls: list[dict[str, Any]]
    content: str
    reasoning: str | None
    finding: Finding | None
    """Of the raw text."""
    handling: Handling
    """Of a stream: the worst over all the ways in which it was cut."""
    depends_on_chunks: bool
    error: str | None


class _Output(msgspec.Struct):
    message: Message = Message("assistant")
    error: str | None = None


def completions_of(run: RunFolder) -> Iterator[Captured]:
    """Each distinct first attempt, under the id of its first trial."""
    cases, seen = {case.id: case for case in run.cases}, set()
    for trial in run.trials():
        if (
            trial.completion
            and trial.completion.text is not None
            and (key := hash((trial.case, trial.completion.text))) not in seen
        ):
            seen.add(key)
            case, encoding = cases[trial.case], run.lock.arms[trial.arm].encoding
            yield Captured(
                trial.completion.begun + trial.completion.text,
                [tool.as_openai() for tool in case.tools],
                trial_id(trial.arm, trial.load, trial.index),
                dialect_of(encoding.name),
                thinking=encoding.thinking if case.thinking is None else case.thinking,
                finish_reason=trial.completion.finish_reason,
                expects_call=bool(case.expect.call),
            )


def through_parsers(completions: Sequence[Captured], runtimes: Sequence[str], progress: Progress) -> Iterator[Parsed]:
    engines = [_engine_and_version(runtime) for runtime in runtimes]
    judgments = [captured.judge() for captured in completions]
    with tempfile.TemporaryDirectory(prefix="abtest-") as name:
        folder = Path(name)
        for engine, version in engines:
            _write_input(folder, engine, completions)
            runtime = f"{engine.name}=={version}"
            progress.say(f"{runtime}: installing, and parsing {len(completions):,} completions")
            for captured, judged, (whole, *streams) in zip(
                completions, judgments, _run(engine, version, folder), strict=True
            ):
                yield _worst(captured, judged, runtime, [whole], stream=False)
                yield _worst(captured, judged, runtime, streams, stream=True)


def _engine_and_version(runtime: str) -> tuple[Engine, str]:
    name, _, version = runtime.lower().partition("==")
    if name not in ENGINES:
        raise InputError(f"--runtime {runtime}: write it as ENGINE==VERSION, with {' or '.join(ENGINES)}")
    engine = ENGINES[name]
    try:
        if version and Version(version) < Version(engine.oldest_parser_version):
            raise InputError(
                f"--runtime {runtime}: abtest runs the parsers of {name} from {engine.oldest_parser_version} on"
            )
    except InvalidVersion:
        raise InputError(f'--runtime {runtime}: "{version}" is not a version') from None
    return engine, version or engine.default_version


def _write_input(folder: Path, engine: Engine, completions: Sequence[Captured]) -> None:
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json()))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": CONTROL_TOKENS[0],
        "eos_token": CONTROL_TOKENS[1],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with (folder / "input.jsonl").open("w") as file:
        for captured in completions:
            case = {
                "parsers": engine.parsers[captured.dialect],
                "tools": [tool.as_openai() for tool in read_tools(captured.tools)],
                "thinking": captured.thinks,
                "finish_reason": "length" if captured.finish_reason == "length" else "stop",
                "chunkings": [list(_chunks(captured.raw, longest)) for longest in _LONGEST_CHUNKS],
            }
            print(json.dumps(case), file=file)


def _chunks(raw: str, longest: int) -> Iterator[str]:
    """Cut anywhere but inside a control token, as no stream is."""
    pieces, draw, start = _PIECES.findall(raw), random.Random(longest).random, 0
    while start < len(pieces):
        yield "".join(pieces[start : (start := start + 1 + int(draw() * longest))])


def _run(engine: Engine, version: str, folder: Path) -> Iterator[list[_Output]]:
    requirements = engine.requirements(version, on_cpu=True)
    python = install(requirements, resolve(requirements))
    _, silent = server_command(engine, Seat(folder, "", 0, folder, gpus=1), "tokens", Settings({}, {}))
    environment = inherited(engine, os.environ) | silent | {"CUDA_VISIBLE_DEVICES": ""}
    # -I, or the program's neighbour vllm.py would stand in for the engine.
    command = [str(python), "-I", parse_in_engine.__file__, engine.name, str(folder)]
    result = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise AbtestError(
            f"the parsers of {engine.name} {version} did not run: {cause_in(result.stderr) or result.stderr[-300:]}"
        )
    with (folder / "output.jsonl").open() as lines:
        yield from (msgspec.convert(json.loads(line), list[_Output]) for line in lines)


def _worst(captured: Captured, judged: Judgment, runtime: str, outputs: list[_Output], *, stream: bool) -> Parsed:
    tools, truncated = toolbox(read_tools(captured.tools)), captured.finish_reason == "length"

    def handled(output: _Output) -> Handling:
        delivered = judge_message(output.message, tools, Expectation(), truncated=truncated)
        return "lost" if output.error else handling(captured.raw, judged, output.message, delivered)

    output = max(outputs, key=lambda output: HANDLINGS.index(handled(output)))
    return Parsed(
        id=captured.id,
        runtime=runtime,
        stream=stream,
        calls=delivered_calls(output.message),
        content=output.message.content,
        reasoning=output.message.reasoning or None,
        finding=judged.finding,
        handling=handled(output),
        depends_on_chunks=any(delivered_calls(other.message) != delivered_calls(output.message) for other in outputs),
        error=output.error,
    )


def matrix(results: Sequence[Parsed]) -> str:
    cells: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for result in results:
        cells[result.finding or "valid"][result.runtime + " streamed" * result.stream][result.handling] += 1
    columns = list(next(iter(cells.values())))
    return table(
        [
            ["raw output", *columns],
            *(
                [
                    finding,
                    *(", ".join(f"{how} {count}" for how, count in row[column].most_common()) for column in columns),
                ]
                for finding, row in cells.items()
            ),
        ]
    )
