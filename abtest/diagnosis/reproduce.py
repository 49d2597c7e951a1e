"""Reproduce a run's failure, and write the bundle."""

import itertools
from pathlib import Path

from abtest.analysis.tally import Tally
from abtest.cluster.loop import run_to_end
from abtest.cluster.sites import sites_for
from abtest.collect.capture import request_for
from abtest.collect.schedule import seed_of
from abtest.diagnosis.bench import Bench
from abtest.diagnosis.bundle import Bundle, Exchange, Sample, SetUp, check_destination
from abtest.diagnosis.decisions import control_size
from abtest.diagnosis.reproduction import Reproduction, describe
from abtest.diagnosis.search import Search
from abtest.diagnosis.target import Request, choose
from abtest.errors import InputError
from abtest.locking.lock import ArmPin
from abtest.progress import Progress
from abtest.records.folder import RunFolder
from abtest.records.restore import restore
from abtest.runtimes.engines import ENGINES


def reproduce(
    run: RunFolder,
    trial: str | None,
    out: Path | None,
    address: str | None,
    budget: tuple[int, int],
    try_flags: bool,
    progress: Progress,
) -> Reproduction:
    """`budget` is the most requests and the most launches."""
    check_destination(out)
    target = choose(Tally.of(run), trial)
    pin = run.lock.arms[target.arm]
    if try_flags and pin.endpoint:
        raise InputError("an endpoint's flags cannot be changed")
    resolved = restore(run, progress)
    progress.say(f"{target.arm} at load {target.load}: {target.recorded} failed around trial {target.index}")
    with sites_for(resolved, [target.arm], address, progress) as sites:
        bench = Bench(resolved, target.arm, target.load, sites[target.arm], progress, *budget)
        search = Search(bench, target)
        found = run_to_end(search.run(_flag_changes(pin) if try_flags else None))
    found.answer = describe(found)
    if found.reproduced:
        folder = out or next(path for n in itertools.count(1) if not (path := run.path / f"bundle-{n}").exists())
        _bundle(search, bench).write(folder)
        found.bundle = str(folder)
    return found


def _flag_changes(pin: ArmPin) -> list[tuple[str, object]]:
    engine = ENGINES[pin.runtime.engine]
    own = [(flag, None) for flag in pin.runtime.flags if flag != engine.context_flag]
    return own + [(flag, value) for flag, value in engine.suspect_flags.items() if flag not in pin.runtime.flags]


def _bundle(search: Search, bench: Bench) -> Bundle:
    found, lock = search.found, bench.resolved.lock
    observed = search.server.observed
    lead_in = search.requests_to_fail if found.lasting or found.after_requests else 0
    seen = [shot.request for shot in search.failing]
    # At its very threshold a fault is at its rarest, and another client may not quite reach it.
    least = search.least.load.concurrency
    load = search.least.but(concurrency=min(least + least // 4, lock.loads[found.load].concurrency)).load
    more = max(2 * control_size(max(found.under_load.rate, 0.01)), 4 * load.concurrency) - len(seen)
    requests = [*search.new_requests(search.least, lead_in), *seen, *search.new_requests(search.least, max(more, 0))]
    return Bundle(
        answer=found.answer,
        evidence=[("Traffic", "Failed"), *((attempt.traffic, str(attempt.counts)) for attempt in found.attempts)],
        set_up=SetUp.of(lock, search.server, "".join(bench.log)),
        load=load,
        exchanges=[_exchange(bench, request, bool(observed and observed.sends_seeds)) for request in requests],
        lead_in=lead_in,
        fails_alone=found.fails_alone,
        samples=[
            Sample(shot.case, shot.trial.completion, shot.judgment)
            for shot in search.failing
            if shot.trial.completion and not shot.judgment.valid
        ],
    )


def _exchange(bench: Bench, request: Request, with_seed: bool) -> Exchange:
    resolved, (index, number) = bench.resolved, request
    pin, seed = resolved.lock.arms[bench.arm], seed_of(resolved.lock.seed, index)
    question = resolved.prompters[bench.arm].pose(resolved.cases[number].for_trial(seed, bench.load, index))
    engine = ENGINES[pin.runtime.engine]
    route, body = request_for(
        question, "model", pin.capture, engine, pin.encoding.effort, pin.sampling, seed if with_seed else None, {}
    )
    return Exchange(question.case, route, body, question.begun)
