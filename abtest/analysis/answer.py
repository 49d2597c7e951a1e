"""The answer, in sentences."""

from collections.abc import Iterator, Mapping, Sequence

from abtest.analysis.stopping import soak_requests
from abtest.analysis.summary import ArmSummary, Comparison, Estimate, LoadAnalysis, LoadEffect, Result
from abtest.locking.confounds import within
from abtest.locking.lock import Lock

_MOST_URGENT_FIRST = ("worse", "better", "inconclusive", "equivalent")
_DID_NOT_FINISH = {
    "load_failed": "did not load",
    "crashed": "did not finish, as its server failed",
    "refused": "cannot be compared",
    "incomplete": "has not finished",
}


def points(fraction: float) -> str:
    value = 100 * fraction
    return f"{value + 0:.1f}" if abs(value) >= 0.095 or not value else f"{value:.1g}"


def most_urgent_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The order in which the answer begins with them."""
    return sorted(comparisons, key=lambda found: (_MOST_URGENT_FIRST.index(found.verdict), found.difference or 0))


def answer(
    lock: Lock, arms: Mapping[str, ArmSummary], results: Sequence[Result], comparisons: Sequence[Comparison]
) -> list[str]:
    sentences = [
        f"{_verdict(lock, found)}{_broken(found, arms[found.arm], results)}{_after_repair(found)} "
        f"{_attribution(arms[found.arm], arms[found.baseline])}"
        for found in most_urgent_first(comparisons)
    ]
    sentences += [
        f"In {count:,} pairs{_under(lock, found.load)} both arms emit valid DSML, and only {name}'s response "
        "loses or alters the call: quantization is not the earliest failing boundary."
        for found in comparisons
        for name, count in zip((found.baseline, found.arm), found.lost_after_generation, strict=True)
        if count
    ]
    if not lock.candidates:
        sentences += [
            f"{result.arm} is {result.validity:.1%} valid{_under(lock, result.load)}."
            + " With one arm there is no verdict." * (result is results[0])
            for result in results
            if result.validity is not None
        ]
    sentences += [
        f"Every request of {result.arm} failed{_under(lock, result.load)}. abtest show gives the errors."
        for result in results
        if result.trials and not result.completions
    ]
    sentences += [
        f"{name} cannot be compared with {lock.baseline}: one is parsed only, and that is never mixed with raw output."
        for name, arm in arms.items()
        if arm.status == arms[lock.baseline].status == "ok" and arm.parsed_only != arms[lock.baseline].parsed_only
    ]
    return sentences + [
        f"{name} {_DID_NOT_FINISH[arm.status]}{f': {arm.cause}' if arm.cause else '.'}"
        for name, arm in arms.items()
        if arm.status != "ok"
    ]


def about_loads(loads: LoadAnalysis) -> Iterator[str]:
    for effect in loads.effects:
        if effect.hurts:
            yield f"Load {effect.load} hurts {effect.arm}: {figures(effect)} against load {effect.reference}."
    for found in loads.interactions:
        if found.hurt_more:
            other = found.baseline if found.hurt_more == found.arm else found.arm
            by = points(abs(found.difference))
            yield f"Load {found.load} hurts {found.hurt_more} more than {other}, by {by} points."
    for onset in loads.onsets:
        yield (
            f"At load {onset.load}, {onset.arm} fell from {onset.validity_before:.0%} to {onset.validity_after:.0%} "
            f"valid after about {onset.after_requests:,} requests."
        )
    for check in loads.aftermaths:
        if check.lasting:
            yield (
                f"The damage to {check.arm} outlasts load {check.load}: of {check.trials} serial trials, "
                f"{check.valid_before} were valid before it and {check.valid_after} after."
            )
    for arm, load in loads.damaged_beforehand:
        yield f"Load {load} gets no verdict for {arm}: an earlier load had already damaged the server."


def _under(lock: Lock, load: str) -> str:
    return f" at load {load}" if len(lock.main_loads) > 1 else ""


def _verdict(lock: Lock, found: Comparison) -> str:
    low, high = found.interval
    under, difference = _under(lock, found.load), found.difference or 0.0
    if found.verdict in ("worse", "better"):
        near, far = sorted([abs(low), abs(high)])
        return (
            f"{found.arm} is {found.verdict} than {found.baseline}{under}: {points(abs(difference))} points "
            f"{'less' if found.verdict == 'worse' else 'more'} valid (95% interval {points(near)} to {points(far)})."
        )
    shown = figures(found)
    if found.verdict == "equivalent":
        return f"{found.arm} is equivalent to {found.baseline}{under}: {shown}, inside ±{100 * lock.margin:g}." + (
            "" if found.soaked else " That is without a soak, in which later faults would show."
        )
    shown = "no pair is complete" if found.difference is None else shown
    return f"{found.arm} against {found.baseline} is inconclusive{under}: {shown}. {_way_out(lock, found)}"


def _broken(found: Comparison, arm: ArmSummary, results: Sequence[Result]) -> str:
    """Two arms that never make a valid call are equivalent too. And one alone may just be misread."""
    pair = (r for r in results if r.load == found.load and r.arm in (found.arm, found.baseline))
    (lowest, name), (highest, _) = sorted((result.validity or 0, result.arm) for result in pair)
    if found.verdict in ("equivalent", "inconclusive") and found.difference is not None and highest < 0.5:
        return f" But neither is over {highest:.0%} valid."
    is_served_otherwise = any(within(path, ("artifact", "runtime", "endpoint")) for path in arm.differs_in)
    if found.verdict in ("worse", "better") and lowest < 0.01 and is_served_otherwise:
        return f" {name} is almost never valid, as when an engine misreads a checkpoint: read its output."
    return ""


def _after_repair(found: Comparison) -> str:
    if found.after_repair is None or found.after_repair.difference is None:
        return ""
    repaired = found.after_repair
    return f" That is at the first attempt; after repair it is {repaired.verdict}: {figures(repaired)}."


def figures(found: Comparison | Estimate | LoadEffect) -> str:
    difference, (low, high) = found.difference or 0.0, found.interval
    return f"{'+' * (difference > 0)}{points(difference)} points (95% interval {points(low)} to {points(high)})"


def _way_out(lock: Lock, found: Comparison) -> str:
    if found.trials_to_settle:
        return f"About {found.trials_to_settle:,} trials an arm would settle it."
    if not found.soaked and max(map(abs, found.interval)) <= lock.margin:
        return f"It takes {soak_requests(lock.loads[found.load]):,} pairs under this load to clear an arm."
    if found.pairs < lock.loads[found.load].trials and not lock.loads[found.load].seconds:
        return "Finish the run."
    if found.pairs_with_errors:
        return f"Errors in {found.pairs_with_errors:,} pairs could hide either answer, and more trials would not help."
    return "The launches disagree: it takes more launches, not more trials."


def _attribution(arm: ArmSummary, baseline: ArmSummary) -> str:
    varied = arm.differs_in
    if not varied:
        text = "The arms are identical: an A/A control."
    elif len(varied) == 1:
        text = f"Only {varied[0] if '.' in varied[0] else 'the ' + varied[0]} differs."
    else:
        text = f"The arms differ in {', '.join(varied[:-1])} and {varied[-1]}, so this cannot be pinned on one."
    if "model" in varied:
        text += " It says nothing about quantization."
    elif "artifact" in varied and arm.lineage and arm.lineage.status == "unverified":
        text += " Lineage is unverified: they may be different models."
    if not (arm.pinned and baseline.pinned):
        text += " Endpoints are unpinned."
    if arm.parsed_only:
        text += " Both are parsed only."
    settings = {**baseline.artifact_settings, **arm.artifact_settings}
    if "artifact" in varied and arm.artifact_settings != baseline.artifact_settings:
        text += f" The format also brings its own {', '.join(settings)}."
    kernels = [summary.engine_choices.get("moe_kernel") for summary in (arm, baseline)]
    if all(kernels) and kernels[0] != kernels[1]:
        text += f" The MoE kernel is {kernels[0]} against {kernels[1]}."
    return text
