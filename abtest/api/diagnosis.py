"""The commands that look into failures."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from abtest.errors import InputError
from abtest.files import StrPath
from abtest.progress import SILENT, Progress

if TYPE_CHECKING:
    from abtest.diagnosis.conclusion import Diagnosis
    from abtest.diagnosis.parsers import Parsed
    from abtest.diagnosis.reproduction import Reproduction
    from abtest.dsml.findings import Judgment


def judge(completions: StrPath) -> Iterator[tuple[str | int | None, Judgment]]:
    """Judge a file of completions captured elsewhere: each one's id and judgment."""
    from abtest.workloads.captured import judge_captured

    return ((captured.id, judgment) for captured, judgment in judge_captured(Path(completions)))


def reproduce(
    run: StrPath,
    trial: str | None = None,
    *,
    out: StrPath | None = None,
    address: str | None = None,
    budget: int = 4000,
    launches: int = 10,
    flags: bool = False,
    progress: Progress = SILENT,
) -> Reproduction:
    """Replay a failure, shrink it to the least that still fails, and write a bundle for a bug report.

    `budget` is the most requests to send. `flags` also finds the flags that matter, at one launch each.
    """
    from abtest.diagnosis.reproduce import reproduce
    from abtest.reporting.tracking.retrieve import find_run

    folder = None if out is None else Path(out)
    return reproduce(find_run(Path(run)), trial, folder, address, (budget, launches), flags, progress)


def diagnose(
    request: StrPath,
    *,
    endpoint: str | None = None,
    experiment: StrPath | None = None,
    arm: str | None = None,
    case: str | None = None,
    artifact: str | None = None,
    api_key_env: str | None = None,
    served_model: str | None = None,
    repeats: int = 24,
    concurrency: int = 8,
    out: StrPath | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> Diagnosis:
    """Name the first boundary at which a request's tool call goes wrong, on an endpoint or an experiment's arm.

    `request` may be a proxy's recording, which needs neither. `out` is a folder for a bundle.
    """
    from abtest.cluster.loop import run_to_end
    from abtest.cluster.sites import sites_for
    from abtest.diagnosis import diagnose as steps
    from abtest.diagnosis.bundle import SetUp, check_destination
    from abtest.diagnosis.link import endpoint_link
    from abtest.locking.artifact import Source
    from abtest.locking.observed import Observed
    from abtest.locking.pinned import pinned
    from abtest.records.trial import Server
    from abtest.spec.file import ExperimentFile

    if endpoint and experiment:
        raise InputError("give --endpoint or --experiment, not both")
    if api_key_env and not os.environ.get(api_key_env):
        raise InputError("the variable that --api-key-env names is not set")
    check_destination(None if out is None else Path(out))
    subject, linking, resolved = steps.read_subject(Path(request), case), None, None
    with ExitStack() as cluster:
        if endpoint:
            vocabulary = Source(artifact, Path.cwd(), None).vocabulary if artifact else None
            linking = endpoint_link(_url(endpoint), os.environ.get(api_key_env or ""), served_model, vocabulary)
        elif experiment:
            resolved = pinned(ExperimentFile(Path(experiment)), None, progress)
            server = Server(id=0, arm=_arm_of(list(resolved.lock.arms), arm))
            site = cluster.enter_context(sites_for(resolved, [server.arm], address, progress))[server.arm]
            linking = steps.arm_link(resolved, server.arm, site, server, progress)
        found, cell, link = run_to_end(steps.diagnose(subject, linking, repeats, concurrency, progress))
    if out is not None:
        bare = SetUp(link.engine.name if link else "a server", Observed(version=link.version if link else None))
        steps.bundle_of(found, subject, cell, SetUp.of(resolved.lock, server) if resolved else bare, repeats).write(
            Path(out)
        )
        found.bundle = str(out)
    return found


def parsers(source: StrPath, runtimes: Sequence[str], *, progress: Progress = SILENT) -> list[Parsed]:
    """Put raw completions, from a file or a run, through the real parsers of runtimes such as "vllm==0.36.0"."""
    from abtest.diagnosis.parsers import completions_of, through_parsers
    from abtest.reporting.tracking.retrieve import find_run, is_mlflow_id
    from abtest.workloads.captured import judge_captured

    path = Path(source)
    if path.is_dir() or is_mlflow_id(path):
        completions = list(completions_of(find_run(path)))
    else:
        completions = [captured for captured, _ in judge_captured(path)]
    if not completions:
        raise InputError(f"{path}: it holds no raw output")
    return list(through_parsers(completions, runtimes, progress))


def proxy(
    upstream: str,
    *,
    port: int = 8400,
    record: StrPath = "recording.jsonl",
    mitigations: str | None = None,
    progress: Progress = SILENT,
) -> None:
    """Serve on loopback until interrupted. `mitigations` is as in an experiment file, or EXP.yaml:ARM."""
    import asyncio

    from abtest.cluster.loop import run_to_end
    from abtest.diagnosis.proxy import serving
    from abtest.spec.file import read_mitigations

    url, defences = _url(upstream), read_mitigations(mitigations)

    async def serve() -> None:
        async with serving(url, port, Path(record), defences, progress) as address:
            progress.say(f"Point the agent at {address}. Its prompts are recorded in {record}.")
            await asyncio.Event().wait()

    run_to_end(serve())


def _url(text: str) -> str:
    from abtest.spec.arm import base_url

    try:
        return base_url(text)
    except ValueError as error:
        raise InputError(f"the server's URL: {error}") from None


def _arm_of(arms: list[str], wanted: str | None) -> str:
    if wanted not in (None, *arms):
        raise InputError(f'the experiment has no arm "{wanted}", only {", ".join(arms)}')
    return wanted or arms[0]
