"""From a tally and the servers' records to the summary."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.answer import about_loads, answer
from abtest.analysis.delivery import binned, served, with_unfinished_loads
from abtest.analysis.holding import holding
from abtest.analysis.loads import analyse_loads, is_comparable, rate_interval
from abtest.analysis.notes import notes
from abtest.analysis.ruling import BOUNDARIES, FINDINGS
from abtest.analysis.stopping import deciding_look, is_soaked
from abtest.analysis.summary import (
    ArmSummary,
    CaseDifference,
    Cell,
    Comparison,
    Estimate,
    Result,
    Share,
    Spread,
    Summary,
)
from abtest.analysis.tally import Measure, Tally
from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from abtest.dsml.findings import is_grounded, is_well_formed
from abtest.locking.confounds import arm_differences
from abtest.locking.observed import Observed, running_confounds
from abtest.records.trial import Server, ran_out_of_time
from abtest.workloads.episode import COURSES

_CASES_LISTED = 10


def summarize(tally: Tally, servers: Sequence[Server]) -> Summary:
    lock, servers = tally.lock, list(with_unfinished_loads(tally, servers))
    refused = confounds(tally, servers)
    arms = {name: _arm(name, tally, [s for s in servers if s.arm == name], refused.get(name)) for name in lock.arms}
    results = [_result(tally, arm, load, servers) for load in lock.main_loads for arm in lock.arms if tally.done[arm]]
    comparable = [name for name in lock.arms if tally.done[name] and name not in refused]
    loads = analyse_loads(tally)
    comparisons = [
        _comparison(tally, arm, load, servers)
        for load in lock.main_loads
        for arm in lock.candidates
        if arm in comparable and lock.baseline in comparable
        if is_comparable(tally, arm, load)
    ]
    return Summary(
        name=lock.name,
        answer=answer(lock, arms, results, comparisons) + list(about_loads(loads)),
        arms=arms,
        results=results,
        comparisons=comparisons,
        loads=loads,
        margin=lock.margin,
        notes=list(notes(tally, arms, results, comparisons, servers)),
    )


def confounds(tally: Tally, servers: Sequence[Server]) -> dict[str, str]:
    """The arms that turned out not to be comparable, each with why."""
    observed: dict[str, list[Observed]] = defaultdict(list)
    for server in servers:
        if server.observed and not server.refused:
            observed[server.arm].append(server.observed)
    found = dict(running_confounds(tally.lock, observed, tally.server_prompts))
    latest = {server.arm: server for server in servers}
    return found | {arm: str(server.cause) for arm, server in latest.items() if server.refused}


def _arm(name: str, tally: Tally, servers: Sequence[Server], refusal: str | None) -> ArmSummary:
    lock, pin = tally.lock, tally.lock.arms[name]
    observed = next((server.observed for server in reversed(servers) if server.observed), Observed())
    hardware, version = observed.hardware, observed.version or pin.runtime.version
    latest = {(server.launch, server.replica, *server.loads): server for server in servers}
    summary = ArmSummary(
        status="ok",
        artifact=pin.artifact.label,
        formats=pin.artifact.formats,
        parsed_only=tally.is_parsed_only(name),
        pinned=pin.endpoint is None,
        lineage=pin.lineage,
        differs_in=[difference.path for difference in arm_differences(lock, name)],
        runtime=" ".join(filter(None, [pin.endpoint or pin.runtime.engine, version])),
        device="endpoint" if pin.endpoint else ("gpu" if hardware.gpus else "cpu") if hardware else None,
        hardware=str(hardware) if hardware else None,
        driver=hardware.driver if hardware else None,
        engine_choices=observed.choices,
        artifact_settings=pin.runtime.artifact_flags | pin.runtime.artifact_env,
        honours_seeds=observed.honours_seeds,
        held=holding(servers),
        restarts=sum(server.status in ("died", "lost") for server in servers if server not in latest.values()),
    )
    if refusal:
        summary.status, summary.cause = "refused", refusal
    elif not all(_is_complete(tally, name, load, servers) for load in lock.loads):
        failed = [server for server in latest.values() if server.status in ("load_failed", "died", "lost")]
        summary.status = "incomplete"
        if failed:
            never_loaded = failed[-1].status == "load_failed" and not tally.done[name]
            summary.status = "load_failed" if never_loaded else "crashed"
            summary.cause, summary.log_tail = failed[-1].cause, failed[-1].log_tail
    return summary


def _is_complete(tally: Tally, arm: str, load: str, servers: Sequence[Server]) -> bool:
    timed_out = len(ran_out_of_time(servers, arm, load)) == tally.lock.arms[arm].replicas
    ended_elsewhere = (origin := tally.lock.arms[arm].origin) is not None and load in origin.ended
    return timed_out or ended_elsewhere or tally.has_stopped(arm, load) or PENDING not in tally.outcomes(arm, load)


def _result(tally: Tally, arm: str, load: str, servers: Sequence[Server]) -> Result:
    ended = tally.outcomes(arm, load) != PENDING
    table, outcomes = tally.tables[arm, load][ended], tally.outcomes(arm, load)[ended]
    counts = np.bincount(outcomes, minlength=INVALID + len(FINDINGS)).tolist()
    findings = {finding: count for finding, count in zip(FINDINGS, counts[INVALID:], strict=True) if count}
    seats: dict[tuple[int, int], list[int]] = defaultdict(list)
    for server in servers:
        if server.arm == arm:
            seats[server.launch, server.replica].append(server.id)
    shares = {seat: outcomes[np.isin(table["server"], ids)] for seat, ids in sorted(seats.items())}
    completed, valid = table[outcomes != ERROR], outcomes[outcomes != ERROR] == VALID
    deliveries = [found for server in servers if server.arm == arm for found in server.deliveries if found.load == load]
    return Result(
        arm=arm,
        load=load,
        trials=len(table),
        valid=counts[VALID],
        errors=counts[ERROR],
        findings={str(finding): count for finding, count in sorted(findings.items(), key=lambda item: -item[1])},
        well_formed=counts[VALID] + sum(count for finding, count in findings.items() if is_well_formed(finding)),
        grounded=counts[VALID] + sum(count for finding, count in findings.items() if is_grounded(finding)),
        parsed_only=tally.is_parsed_only(arm),
        delivered_valid=None
        if tally.lock.arms[arm].capture == "tokens"
        else int((completed["delivered"] == VALID).sum()),
        boundaries=_boundaries(completed["boundary"])
        if tally.lock.arms[arm].capture != "tokens" and not tally.is_parsed_only(arm)
        else {},
        valid_after_repair=int((table["repaired"] == VALID).sum()) if tally.lock.arms[arm].defences.repairs else None,
        errors_after_repair=int((table["repaired"] == ERROR).sum()),
        episodes={course: count for n, course in enumerate(COURSES) if (count := int((table["course"] == n).sum()))},
        axes=_axes(tally, completed["case"], valid),
        concurrency=tally.lock.loads[load].concurrency,
        interval=rate_interval(tally, arm, load),
        served=served(tally.lock.loads[load], completed, deliveries),
        by_order=binned(completed["order"], valid),
        by_length=binned(completed["tokens"], valid),
        by_in_flight=binned(completed["in_flight"].round(), valid),
        ended=_is_complete(tally, arm, load, servers),
        output_tokens=int(table["tokens"].sum()),
        servers=[
            Share(*seat, len(own), int((own == VALID).sum()), int((own == ERROR).sum())) for seat, own in shares.items()
        ],
    )


def _boundaries(crossed: NDArray[np.int8]) -> dict[str, int]:
    return {name: count for n, name in enumerate(BOUNDARIES) if name and (count := int((crossed == n).sum()))}


def _lost_after_generation(tally: Tally, arm: str, load: str) -> tuple[int, int]:
    names = (tally.lock.baseline, arm)
    both_valid = (tally.outcomes(names[0], load) == VALID) & (tally.outcomes(arm, load) == VALID)
    theirs, ours = (tally.tables[name, load]["boundary"][both_valid] > 0 for name in names)
    return int((theirs & ~ours).sum()), int((ours & ~theirs).sum())


def _axes(tally: Tally, cases: NDArray[np.int32], valid: NDArray[np.bool_]) -> dict[str, dict[str, Cell]]:
    counts, valid_counts = (np.bincount(some, minlength=len(tally.cases)).tolist() for some in (cases, cases[valid]))
    axes: dict[str, dict[str, Cell]] = defaultdict(dict)
    for case, count, valid_count in zip(tally.cases, counts, valid_counts, strict=True):
        for axis, level in case.axes.items():
            cell = axes[axis].setdefault(level, Cell(0, 0))
            cell.completions += count
            cell.valid += valid_count
    return {axis: levels for axis, levels in axes.items() if len(levels) > 1}


def _may_clear(tally: Tally, arm: str, load: str, pairs: int, servers: Sequence[Server]) -> bool:
    """Short of a soak, only a load that was planned no longer can clear an arm."""
    timed_out = all(ran_out_of_time(servers, name, load) for name in (arm, tally.lock.baseline))
    return timed_out or pairs == tally.lock.loads[load].trials or is_soaked(tally, arm, load, pairs)


def _estimate(
    tally: Tally, arm: str, load: str, measure: Measure, servers: Sequence[Server]
) -> tuple[Evidence, Estimate]:
    evidence = deciding_look(tally, arm, load, measure)
    gains, verdict = tally.gains(arm, load, evidence.pairs, measure)[0], evidence.verdict(tally.lock.margin)
    if verdict == "equivalent" and not _may_clear(tally, arm, load, evidence.pairs, servers):
        verdict = "inconclusive"
    return evidence, Estimate(float(gains.mean()) if len(gains) else None, evidence.interval(), verdict)


def _comparison(tally: Tally, arm: str, load: str, servers: Sequence[Server]) -> Comparison:
    lock, (evidence, estimate) = tally.lock, _estimate(tally, arm, load, "first", servers)
    gains, cases = tally.gains(arm, load, evidence.pairs)
    is_open = evidence.verdict(lock.margin) == "inconclusive"
    return Comparison(
        arm=arm,
        baseline=lock.baseline,
        load=load,
        difference=estimate.difference,
        interval=estimate.interval,
        verdict=estimate.verdict,
        stopped_early=tally.stopped_early(arm, load),
        soaked=is_soaked(tally, arm, load, evidence.pairs),
        passes_gate=evidence.passes_gate(lock.margin)
        and tally.evidence(arm, load, "intact", evidence.pairs).passes_gate(lock.margin)
        and _may_clear(tally, arm, load, evidence.pairs, servers),
        pairs=evidence.pairs,
        pairs_with_errors=evidence.pairs - len(gains),
        only_baseline_valid=int((gains < 0).sum()),
        only_arm_valid=int((gains > 0).sum()),
        cases=_spread(tally, np.bincount(cases), np.bincount(cases, gains)),
        lost_after_generation=_lost_after_generation(tally, arm, load),
        after_repair=_estimate(tally, arm, load, "repaired", servers)[1] if lock.compares_repairs(arm) else None,
        trials_to_settle=evidence.trials_to_settle(lock.margin) if is_open else None,
    )


def _spread(tally: Tally, pairs: NDArray[np.int64], gains: NDArray[Any]) -> Spread:
    largest = np.argsort(-np.abs(gains), kind="stable")[:_CASES_LISTED]
    return Spread(
        worse=int((gains < 0).sum()),
        same=int(((gains == 0) & (pairs > 0)).sum()),
        better=int((gains > 0).sum()),
        largest=[
            CaseDifference(tally.cases[case].id, int(pairs[case]), float(gains[case] / pairs[case]))
            for case in largest
            if gains[case]
        ],
    )
