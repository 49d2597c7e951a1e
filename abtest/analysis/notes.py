"""What a reader should know before acting on the answer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from abtest.analysis.summary import ArmSummary, Comparison, Result
from abtest.analysis.tally import Tally
from abtest.dsml.findings import Finding
from abtest.locking.lock import Lock
from abtest.locking.resuming import why_trials_are_fixed
from abtest.records.trial import Server
from abtest.text import date

_OFTEN = 0.1
_SEEDS = {
    False: "the server does not honour seeds, so trials cannot be repeated exactly. The verdict still holds",
    None: "could not tell whether the server honours seeds",
    True: "the server honours seeds",
}


def notes(
    tally: Tally,
    arms: Mapping[str, ArmSummary],
    results: Sequence[Result],
    comparisons: Sequence[Comparison],
    servers: Sequence[Server],
) -> Iterator[str]:
    if _more_would_settle(tally.lock, comparisons):
        yield "to add trials, raise trials in the experiment and resume this run with --out"
    yield from _grouped((name, note) for name, arm in arms.items() for note in _about_arm(name, arm, tally, servers))
    yield from _grouped((r.arm, f"at load {r.load}, {limit}") for r in results for limit in r.served.limits)
    cut_off = (r.arm for r in results if r.findings.get(Finding.TRUNCATED, 0) > _OFTEN * r.completions)
    if arms_cut_off := ", ".join(dict.fromkeys(cut_off)):
        yield f"{arms_cut_off}: over {_OFTEN:.0%} of the replies ran into sampling.max_tokens, and so count as invalid"
    for name, load in tally.lock.loads.items():
        if load.independent_after < load.concurrency:
            yield f"load {name}: as asked, the interval allows only for bursts of {load.independent_after}"
    for rule, count in Counter(case.rule for case in tally.cases).items():
        yield f"{count} of {len(tally.cases)} cases: {rule}"
    if overridden := sorted({field for case in tally.cases for field in case.overridden}):
        yield f"the experiment overrides these fields of the requests: {', '.join(overridden)}"


def _more_would_settle(lock: Lock, comparisons: Sequence[Comparison]) -> bool:
    is_short = any((found.trials_to_settle or 0) > lock.loads[found.load].trials for found in comparisons)
    return is_short and not any(why_trials_are_fixed(lock, load) for load in lock.loads)


def _about_arm(name: str, arm: ArmSummary, tally: Tally, servers: Sequence[Server]) -> Iterator[str]:
    own = [server for server in servers if server.arm == name]
    if origin := tally.lock.arms[name].origin:
        yield f"is arm {origin.arm} of run {origin.run[:8]}, begun on {date(origin.created)}"
        if left_out := [load for load in origin.ended if load not in tally.lock.loads]:
            yield f"these of its loads are left out, as another run lacks them: {', '.join(left_out)}"
    if not arm.pinned:
        yield "unpinned, as abtest cannot verify an endpoint's weights, runtime or flags"
    elif arm.device == "cpu":
        worker = ", with abtest's CPU worker" if tally.lock.arms[name].runtime.engine == "vllm" else ""
        yield f"ran on {arm.runtime} on the {arm.hardware}{worker}. No GPU kernel took part"
    elif arm.device == "gpu":
        yield f"ran on stock {arm.runtime} on {arm.hardware}, driver {arm.driver or 'unknown'}"
    if forcing := [key for key in ("force_tool", "constrain") if key in tally.lock.arms[name].mitigations]:
        yield f"with {' and '.join(forcing)}, even a first attempt is not wholly the model's own"
    if any(server.host is not None or server.id in {other.host for other in servers} for server in own):
        yield "shared one server with another arm, request by request and with separate caches"
    for load, pairs in tally.stops.get(name, {}).items():
        settled = f"settled after {pairs:,} of {tally.lock.loads[load].trials:,} pairs"
        if tally.stopped_early(name, load):
            yield f"stopped early at load {load}, {settled}. With stop_early: false it runs them all"
    if arm.parsed_only:
        yield "parsed only. The server gave no raw output, so faults that its parser repairs are not seen"
    if arm.engine_choices:
        yield "the engine used " + ", ".join(f"{key} {value}" for key, value in arm.engine_choices.items())
    if tally.done[name]:
        yield _SEEDS[arm.honours_seeds]
    if any(tally.server_prompts[name].values()):
        yield "the server's prompt ids are not the ones that abtest rendered"
    for fault, count in tally.render_faults[name].most_common(3):
        yield f"in {count} of the server's prompts, {fault}"
    for cause, count in Counter(f"{s.status}: {s.cause}" for s in own if s.status in ("died", "lost")).items():
        yield f"{count} of its {len(own)} servers {cause}"
    for error, count in tally.errors[name].most_common(3):
        yield f"{count} errors: {error[:200]}"
    tables = (table for (owner, _), table in tally.tables.items() if owner == name)
    if not arm.parsed_only and (bare := tally.completed[name] - sum(int(table["raw"].sum()) for table in tables)):
        yield f"{bare} errors: a reply without token ids, from a server that gives them at other times"
    yield from dict.fromkeys(note for server in own for note in server.notes)


def _grouped(notes: Iterable[tuple[str, str]]) -> Iterator[str]:
    arms: dict[str, list[str]] = defaultdict(list)
    for name, note in notes:
        arms[note].append(name)
    return (f"{', '.join(names)}: {note}" for note, names in arms.items())
