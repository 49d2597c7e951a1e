"""Resolve an experiment to its lock."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from abtest.artifacts import lineage
from abtest.environments.install import Packages
from abtest.errors import RefusedError
from abtest.locking.artifact import Source, lineage_of
from abtest.locking.differences import differences, listed
from abtest.locking.loads import pin_loads
from abtest.locking.lock import FORMAT, ArmPin, ArtifactPin, Lock
from abtest.locking.prompts import (
    check_background,
    check_context,
    context_of,
    pin_encoding,
    pin_sampling,
    pose_cases,
    prompter_for,
    room_for_reply,
)
from abtest.locking.runtime import pin_packages, pin_runtime
from abtest.progress import Progress
from abtest.spec.file import ExperimentFile
from abtest.spec.mitigations import Mitigations
from abtest.workloads.assemble import assemble
from abtest.workloads.case import Case
from abtest.workloads.prompter import Prompter, Question


@dataclass(frozen=True)
class Resolved:
    file: ExperimentFile
    lock: Lock
    cases: list[Case]
    prompters: dict[str, Prompter]
    questions: dict[str, list[Question]]
    """For each arm, in the order of the cases."""
    sources: dict[str, Source]


def resolve(
    file: ExperimentFile, earlier: Lock | None, progress: Progress, cases: list[Case] | None = None
) -> Resolved:
    """Everything that needs no weight download and no package index. `complete` adds the rest.

    An `earlier` lock keeps its commits, however the branches have moved since. `cases` stand in for the workload.
    """
    experiment = file.experiment
    with file.blame("load"):
        loads = pin_loads(experiment)
    sources = _sources(file, earlier, progress)
    artifacts: dict[str, ArtifactPin] = {}
    prompters: dict[str, Prompter] = {}
    for name, arm in experiment.arms.items():
        with file.blame("arms", name, "artifact"):
            artifacts[name] = sources[name].pin(arm.artifact.quantize, served=not arm.endpoint)
        with file.blame("arms", name, "encoding"):
            prompters[name] = prompter_for(arm, sources[name])
    undefended = dataclasses.replace(next(iter(prompters.values())), mitigations=Mitigations())
    cases = cases or assemble(file, lambda case: undefended.pose(case).prompt.length)
    questions = _questions(file, artifacts, prompters, cases)

    # One default for all arms, or a longer prompt in one would become a sampling confound.
    room = min(room_for_reply(arm, artifacts[name], questions[name]) for name, arm in experiment.arms.items())
    arms = {name: _pin_arm(file, name, sources, artifacts, questions[name], room) for name in experiment.arms}
    for name, arm in experiment.arms.items():
        with file.blame("load"):
            check_background(loads, context_of(arm, artifacts[name]))
    for name in _tokenizing_otherwise(artifacts, prompters, questions):
        arms[name] = replace(arms[name], tokenizes_otherwise=True)
    lock = Lock(
        format=FORMAT,
        name=experiment.name,
        vary=experiment.vary,
        margin=experiment.margin,
        seed=experiment.seed,
        loads=loads,
        share_server=experiment.share_server,
        arms=arms,
        cases={case.id: case.hash for case in cases},
    )
    return Resolved(file, lock, cases, prompters, questions, sources)


def complete(resolved: Resolved, earlier: Lock | None, progress: Progress) -> Resolved:
    """Add the hashes of derived artifacts and each engine's packages. An `earlier` lock keeps its packages."""
    file, arms = resolved.file, dict(resolved.lock.arms)
    environments: dict[str, Packages] = {}
    for name, arm in arms.items():
        if arm.artifact.quantize:
            progress.say(f"{name}: preparing {arm.artifact.label}")
            with file.blame("arms", name, "artifact"):
                arms[name] = replace(arm, artifact=resolved.sources[name].derived(arm.artifact))
        if arm.endpoint:
            continue
        keys = [arm.runtime.environment_on(cpu) for cpu in (False, True)]
        locked = {key: packages for key, packages in (earlier.environments if earlier else {}).items() if key in keys}
        with file.blame("arms", name, "runtime"):
            environments |= locked or pin_packages(arm.runtime, file.folder)
    lock = replace(resolved.lock, arms=arms, environments=environments)
    return dataclasses.replace(resolved, lock=lock)


def without_completion(lock: Lock) -> Lock:
    arms = {
        name: replace(arm, artifact=replace(arm.artifact, files={})) if arm.artifact.quantize else arm
        for name, arm in lock.arms.items()
    }
    return replace(lock, arms=arms, environments={})


def refuse_drift(locked: Lock, now: Lock, what: str, way_out: str) -> None:
    drift = [difference.describe("in the lock", "now") for difference in differences(locked, now)]
    for order in ("arms", "loads", "cases"):
        before, after = list(getattr(locked, order)), list(getattr(now, order))
        if before != after and sorted(before) == sorted(after):
            drift.append(f"{order}: their order has changed")
    if drift:
        raise RefusedError(f"the experiment no longer matches {what}{listed(drift)}\n  {way_out}")


def _sources(file: ExperimentFile, earlier: Lock | None, progress: Progress) -> dict[str, Source]:
    commits = {arm.artifact.source: arm.artifact.revision for arm in earlier.arms.values()} if earlier else {}
    opened: dict[str, Source] = {}
    for name, arm in file.experiment.arms.items():
        if (source := arm.artifact.source) not in opened:
            progress.say(f"reading {source}")
            with file.blame("arms", name, "artifact"):
                opened[source] = Source(source, file.folder, commits.get(source))
    return {name: opened[arm.artifact.source] for name, arm in file.experiment.arms.items()}


def _questions(
    file: ExperimentFile, artifacts: dict[str, ArtifactPin], prompters: dict[str, Prompter], cases: list[Case]
) -> dict[str, list[Question]]:
    """Arms that prompt alike share one rendering."""
    posed: dict[str, list[Question]] = {}
    keys = {}
    for name, prompter in prompters.items():
        keys[name] = artifacts[name].tokenizer_file + repr(prompter)
        if keys[name] not in posed:
            with file.blame("arms", name):
                posed[keys[name]] = pose_cases(prompter, cases)
    return {name: posed[key] for name, key in keys.items()}


def _tokenizing_otherwise(
    artifacts: dict[str, ArtifactPin], prompters: dict[str, Prompter], questions: dict[str, list[Question]]
) -> Iterator[str]:
    """Asked by itself, since an arm's own prompts may differ for a reason that is allowed."""
    baseline = next(iter(artifacts))
    for name, artifact in artifacts.items():
        if artifact.tokenizer_file != artifacts[baseline].tokenizer_file:
            prompter = dataclasses.replace(prompters[baseline], vocabulary=prompters[name].vocabulary)
            if any(prompter.pose(asked.case).prompt.hash != asked.prompt.hash for asked in questions[baseline]):
                yield name


def _pin_arm(
    file: ExperimentFile,
    name: str,
    sources: dict[str, Source],
    artifacts: dict[str, ArtifactPin],
    questions: list[Question],
    room: int,
) -> ArmPin:
    arm, artifact = file.experiment.arms[name], artifacts[name]
    with file.blame("arms", name, "sampling", "max_tokens"):
        sampling = pin_sampling(arm, artifact, room)
        check_context(questions, sampling.max_tokens, context_of(arm, artifact))
    return ArmPin(
        endpoint=arm.endpoint,
        served_model=arm.served_model,
        artifact=artifact,
        lineage=_lineage(file, name, sources, artifacts),
        runtime=pin_runtime(file, name, sources[name], artifact),
        encoding=pin_encoding(arm.encoding),
        sampling=sampling,
        capture=arm.capture,
        mitigations=arm.mitigations.model_dump(exclude_defaults=True),
        launches=arm.launches,
        replicas=arm.replicas,
        prompts={question.case.id: question.prompt.hash for question in questions},
    )


def _lineage(
    file: ExperimentFile, name: str, sources: dict[str, Source], artifacts: dict[str, ArtifactPin]
) -> lineage.Lineage | None:
    arms = file.experiment.arms
    baseline = next(iter(arms))
    if name == baseline or arms[name].endpoint or arms[baseline].endpoint:
        return None
    with file.blame("arms", name, "artifact"):
        return lineage_of(artifacts[baseline], artifacts[name], lambda: (sources[baseline], sources[name]))
