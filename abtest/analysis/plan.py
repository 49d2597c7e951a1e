"""What an experiment needs and can detect, before anything is spent on it."""

import re
from collections.abc import Iterator

import msgspec
from packaging.version import Version

from abtest.analysis import power
from abtest.artifacts.lineage import Lineage
from abtest.locking.confounds import arm_differences
from abtest.locking.launches import bookings
from abtest.locking.lock import ArmPin, LoadPin
from abtest.locking.resolve import Resolved
from abtest.runtimes.engines import ENGINES

# GiB and compute capability, by the name that Ray gives the card.
_GPUS = {
    "T4": (15, 7.5),
    "A10G": (22, 8.6),
    "A100-40G": (40, 8.0),
    "A100-80G": (80, 8.0),
    "A100": (80, 8.0),
    "L4": (22, 8.9),
    "L40S": (45, 8.9),
    "H100": (80, 9.0),
    "H20": (96, 9.0),
    "H200": (140, 9.0),
    "B200": (179, 10.0),
    "GB200": (185, 10.0),
    "B300": (268, 10.3),
}
_FIRST_NATIVE = {"fp8": 8.9, "mxfp4": 10.0, "nvfp4": 10.0}
_USABLE_SHARE = 0.9
_OUTPUT_TOKENS = 500
_TOKENS_PER_SECOND_ALONE = 80
_CONCURRENCY_AT_HALF_SPEED = 64
_PREFILL_TOKENS_PER_SECOND = 10_000
_START_SECONDS = 120
_LOAD_BYTES_PER_SECOND = 150e6

ASSUMPTIONS = (
    f"Detection and equivalence: {power.POWER:.0%} power, with {power.ASSUMED_FAILURE_RATE:.0%} of the baseline's "
    "trials failing, independently, and no errors or launch noise.",
    f"GPU-hours are rough, and not measured: {_OUTPUT_TOKENS} output tokens a turn, at {_TOKENS_PER_SECOND_ALONE} "
    f"a second for a request alone and half that at {_CONCURRENCY_AT_HALF_SPEED} in flight; each prompt prefilled "
    f"once at {_PREFILL_TOKENS_PER_SECOND:,} tokens a second; a start of {_START_SECONDS} s plus the weights at "
    f"{_LOAD_BYTES_PER_SECOND / 1e6:.0f} MB/s. An arm with no gpus counts as one GPU, and none stops early.",
)


class ArmPlan(msgspec.Struct, kw_only=True):
    artifact: str
    formats: dict[str, str]
    weight_bytes: int
    runtime: str
    gpus: int | None
    gpu_type: str | None
    lineage: Lineage | None
    differences: list[str]
    """From the baseline."""
    artifact_settings: dict[str, object]
    trials: int
    prompt_tokens: int
    most_output_tokens: int
    gpu_hours: float
    problems: list[str]
    """Reasons why it cannot load as asked."""
    warnings: list[str]


class LoadPlan(msgspec.Struct, kw_only=True):
    load: str
    trials: int
    detectable_difference: float | None
    trials_for_equivalence: int


class Plan(msgspec.Struct, kw_only=True):
    name: str
    cases: int
    longest_prompt: int
    margin: float
    arms: dict[str, ArmPlan]
    loads: list[LoadPlan]
    gpu_hours: float
    overridden: list[str]
    """The requests' own fields that the experiment replaces."""
    assumptions: tuple[str, ...] = ASSUMPTIONS


def make_plan(resolved: Resolved) -> Plan:
    lock = resolved.lock
    arms = {name: _arm(resolved, name) for name in lock.arms}
    return Plan(
        name=lock.name,
        cases=len(resolved.cases),
        longest_prompt=max(asked.prompt.length for arm in resolved.questions.values() for asked in arm),
        margin=lock.margin,
        arms=arms,
        overridden=sorted({field for case in resolved.cases for field in case.overridden}),
        loads=[
            LoadPlan(
                load=name,
                trials=load.trials,
                detectable_difference=power.detectable_difference(
                    load.trials, load.independent_after, lock.comparisons
                ),
                trials_for_equivalence=power.trials_for_equivalence(
                    lock.margin, load.independent_after, lock.comparisons
                ),
            )
            for name, load in _sized(resolved, lock.baseline).items()
            if not load.checks
        ],
        gpu_hours=round(sum(arm.gpu_hours for arm in arms.values()), 2),
    )


def _arm(resolved: Resolved, name: str) -> ArmPlan:
    lock, pin = resolved.lock, resolved.lock.arms[name]
    lengths = [question.prompt.length for question in resolved.questions[name]]
    loads = _sized(resolved, name).values()
    trials = sum(load.trials for load in loads)
    turns, output = _turns(resolved), _output_tokens(resolved, name)
    start = (
        _START_SECONDS + pin.artifact.weight_bytes / _LOAD_BYTES_PER_SECOND + sum(lengths) / _PREFILL_TOKENS_PER_SECOND
    )
    servers = sum(booking.arms[0] == name for booking in bookings(lock)) * pin.launches * pin.replicas
    seconds = start * servers + sum(load.trials / _trials_per_second(load, output) for load in loads)
    gpus = 0 if pin.endpoint else 1 if pin.runtime.gpus is None else pin.runtime.gpus
    return ArmPlan(
        artifact=pin.artifact.label,
        formats=pin.artifact.formats,
        weight_bytes=pin.artifact.weight_bytes,
        runtime=f"{pin.endpoint} (unpinned)" if pin.endpoint else pin.runtime.environment,
        gpus=pin.runtime.gpus,
        gpu_type=pin.runtime.gpu_type,
        lineage=pin.lineage,
        differences=[found.describe(f"in {lock.baseline}", "here") for found in arm_differences(lock, name)],
        artifact_settings=pin.runtime.artifact_flags | pin.runtime.artifact_env,
        trials=trials,
        prompt_tokens=round(trials * turns * sum(lengths) / len(lengths)),
        most_output_tokens=round(trials * turns * (1 + pin.defences.retry) * pin.sampling.max_tokens),
        gpu_hours=round(gpus * seconds / 3600, 2),
        problems=list(problems(resolved, name)),
        warnings=list(warnings(resolved, name)),
    )


def _turns(resolved: Resolved) -> float:
    return sum(case.turns for case in resolved.cases) / len(resolved.cases)


def _output_tokens(resolved: Resolved, arm: str) -> float:
    return _turns(resolved) * min(_OUTPUT_TOKENS, resolved.lock.arms[arm].sampling.max_tokens)


def _trials_per_second(load: LoadPin, output_tokens: float) -> float:
    speed = _TOKENS_PER_SECOND_ALONE / (1 + (load.concurrency - 1) / _CONCURRENCY_AT_HALF_SPEED)
    return min(load.concurrency * speed / output_tokens, load.rate or float("inf"))


def _sized(resolved: Resolved, arm: str) -> dict[str, LoadPin]:
    """The loads, each soak by time with the trials that it is likely to reach."""

    def trials(load: LoadPin) -> int:
        reached = (load.seconds or float("inf")) * _trials_per_second(load, _output_tokens(resolved, arm))
        return max(1, int(min(load.trials, reached * resolved.lock.arms[arm].replicas)))

    return {name: msgspec.structs.replace(load, trials=trials(load)) for name, load in resolved.lock.loads.items()}


def _card(pin: ArmPin) -> tuple[int, float] | None:
    return _GPUS.get(re.sub("^NVIDIA-", "", (pin.runtime.gpu_type or "").upper()))


def _engine_faults(resolved: Resolved, name: str, *, certain: bool) -> Iterator[str]:
    """A newer release, or a build of the user's own, may have mended them."""
    pin = resolved.lock.arms[name]
    runtime, engine = pin.runtime, ENGINES[pin.runtime.engine]
    is_known = not runtime.python and Version(runtime.version or "0") <= Version(engine.default_version)
    if not pin.endpoint and is_known == certain:
        yield from engine.faults(resolved.sources[name].layout(pin.artifact), runtime.flags)


def problems(resolved: Resolved, name: str) -> Iterator[str]:
    yield from _engine_faults(resolved, name, certain=True)
    pin = resolved.lock.arms[name]
    card, gpus = _card(pin), pin.runtime.gpus or 1
    memory = (card or max(_GPUS.values()))[0] * gpus
    weights = pin.artifact.weight_bytes / 2**30
    offloaded = any("offload" in flag for flag in pin.runtime.flags)
    if pin.runtime.gpus != 0 and weights > _USABLE_SHARE * memory and not offloaded and (card or pin.runtime.gpus):
        cards = pin.runtime.gpu_type if card else "the largest known GPU"
        yield f"{weights:.0f} GiB of weights do not fit in {_USABLE_SHARE:.0%} of {gpus}×{cards} ({memory} GiB)"


def warnings(resolved: Resolved, name: str) -> Iterator[str]:
    if (pin := resolved.lock.arms[name]).endpoint:
        return
    yield from (f"unless this build has mended it: {fault}" for fault in _engine_faults(resolved, name, certain=False))
    card, gpus, layout = _card(pin), pin.runtime.gpus or 1, resolved.sources[name].layout(pin.artifact)
    if pin.runtime.version:
        yield from ENGINES[pin.runtime.engine].traps(pin.runtime.version, layout, gpus)
    if settings := pin.runtime.artifact_flags | pin.runtime.artifact_env:
        yield f"its tensors need {', '.join(settings)}, which abtest will set"
    weights = pin.artifact.weight_bytes / 2**30
    if card is None and weights > 10:
        yield f"each of {gpus} GPUs must hold {weights / gpus:.0f} GiB of weights; set a known gpu_type to check that"
    for format in sorted({name for names in pin.artifact.formats.values() for name in names.split("+")}):
        if card and card[1] < _FIRST_NATIVE.get(format, 0):
            yield f"{pin.runtime.gpu_type} has no {format} arithmetic, so the engine needs a kernel that unpacks it"
