"""An arm's figures as MLflow metrics. docs/dashboard.md lists them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from abtest.analysis.loads import concurrency_sweep
from abtest.analysis.summary import Result, Summary
from abtest.analysis.tally import Tally
from abtest.analysis.trend import differences, looks

BY_CONCURRENCY = "by_concurrency/"


class Point(NamedTuple):
    key: str
    value: float
    step: int


def prefix_of(load: str, loads: Sequence[str]) -> str:
    return f"load_{load}/" if len(loads) > 1 else ""


def over_trials(tally: Tally, summary: Summary, arm: str, logged: Mapping[str, float]) -> Iterator[Point]:
    """What is new since the `logged` latest values. The step is the number of trials, or of pairs."""
    results = [result for result in summary.results if result.arm == arm]
    findings = {finding for result in summary.results for finding in result.findings}
    # A finding that a newer judge no longer makes would otherwise keep its old count.
    findings |= {key.rpartition("/")[2] for key in logged if "findings/" in key}
    loads = list(tally.lock.main_loads)

    def latest(prefix: str, figures: Mapping[str, float], count: str) -> Iterator[Point]:
        step = int(figures[count])
        for key, value in figures.items():
            if logged.get(prefix + key) != value or logged.get(prefix + count) != step:
                yield Point(prefix + key, value, step)

    if held := summary.arms[arm].held:
        seconds = {"seconds/load": held.load, "seconds/generate": held.generate, "seconds/idle": held.idle}
        yield from latest("", seconds | {"gpu_hours": held.gpu_hours, "launches": held.launches}, "launches")
    if len(loads) > 1:
        yield from latest("", dict(_counts(results, findings)), "trials")
    for result in results:
        prefix = prefix_of(result.load, loads)
        for trials, figures in looks(tally, arm, result.load, int(logged.get(f"{prefix}trials", 0)), result.trials):
            zeros = {f"{kind}/{finding}": 0.0 for kind in ("findings", "finding_rate") for finding in findings}
            yield from (Point(prefix + key, value, trials) for key, value in (zeros | figures).items())
        yield from latest(prefix, dict(_counts([result], findings)) | dict(_under_load(result)), "trials")
    for found in summary.comparisons:
        if found.arm == arm and found.difference is not None:
            prefix, (low, high) = prefix_of(found.load, loads), found.interval
            for pairs, figures in differences(
                tally, arm, found.load, int(logged.get(f"{prefix}pairs", 0)), found.pairs
            ):
                yield from (Point(prefix + key, value, pairs) for key, value in figures.items())
            figures = {"difference": found.difference, "difference_low": low, "difference_high": high}
            yield from latest(prefix, figures | {"pairs": found.pairs}, "pairs")


def over_concurrency(tally: Tally, results: Sequence[Result]) -> Iterator[Point]:
    """The step is the number of requests in flight."""
    sweep = concurrency_sweep(tally.lock)
    for result in results:
        if result.load in sweep and len(sweep) > 1:
            yield from (Point(BY_CONCURRENCY + key, value, result.concurrency) for key, value in _under_load(result))


def _counts(results: Sequence[Result], findings: set[str]) -> Iterator[tuple[str, float]]:
    yield "trials", sum(result.trials for result in results)
    yield "errors", sum(result.errors for result in results)
    if not (completions := sum(result.completions for result in results)):
        return
    yield "validity", sum(result.valid for result in results) / completions
    yield "well_formed", sum(result.well_formed for result in results) / completions
    yield "grounded", sum(result.grounded for result in results) / completions
    repaired = [result.valid_after_repair for result in results if result.valid_after_repair is not None]
    if repaired and (known := sum(result.trials - result.errors_after_repair for result in results)):
        yield "validity_after_repair", sum(repaired) / known
    if delivered := [result.delivered_valid for result in results if result.delivered_valid is not None]:
        yield "validity_as_delivered", sum(delivered) / completions
    for finding in sorted(findings):
        count = sum(result.findings.get(finding, 0) for result in results)
        yield f"findings/{finding}", count
        yield f"finding_rate/{finding}", count / completions


def _under_load(result: Result) -> Iterator[tuple[str, float]]:
    if result.validity is None:
        return
    served = result.served
    yield "validity", result.validity
    yield from zip(("validity_low", "validity_high"), result.interval, strict=True)
    for name, percentiles in (("latency", served.latency), ("first_token", served.first_token)):
        yield from ((f"{name}_{share}", percentiles[share]) for share in ("p50", "p95") if share in percentiles)
    for name, rate in (("trials", served.trials_per_second), ("tokens", served.tokens_per_second)):
        if rate:
            yield f"{name}_per_second", rate
