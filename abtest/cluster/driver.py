"""Work all of a run's shifts."""

import asyncio
from itertools import product

from abtest.analysis.summary import Summary
from abtest.cluster.ledger import Ledger, refusal
from abtest.cluster.loop import run_to_end
from abtest.cluster.mirror import Mirror
from abtest.cluster.shift import Shift
from abtest.cluster.site import Site
from abtest.cluster.sites import sites_for
from abtest.locking.launches import bookings
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.writer import RunWriter
from abtest.reporting.tracking.publish import Status

_TICK_SECONDS = 1.0


def drive(
    resolved: Resolved, writer: RunWriter, address: str | None, progress: Progress, patience: float, gate: bool
) -> Summary:
    """However it ends, servers are stopped first, and then what was collected is summarized and published."""
    ledger = Ledger(writer, progress, resolved.file.experiment.stop_early, gate)
    mirror = Mirror(writer.run, ledger.tally, progress, patience)
    shifts = _unfinished_shifts(resolved, ledger, progress)
    status: Status = "FAILED"
    with mirror.alive():
        try:
            mirror.open(ledger.summary())
            with sites_for(resolved, [shift.arm for shift in shifts], address, progress) as sites:
                run_to_end(_work(shifts, sites, ledger, mirror))
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            summary = ledger.summary()
            mirror.close(summary, "FAILED" if status == "FINISHED" and not summary.finished else status)
    if confound := ledger.confound():
        raise refusal(*confound)
    return summary


def _unfinished_shifts(resolved: Resolved, ledger: Ledger, progress: Progress) -> list[Shift]:
    lock = resolved.lock
    shifts = [
        Shift(arms, launch, replica, loads, resolved, ledger, progress)
        for arms, loads in bookings(lock)
        for launch, replica in product(range(lock.arms[arms[0]].launches), range(lock.arms[arms[0]].replicas))
    ]
    # Arms take turns, so that pairs complete early and no arm has all the late hours. The baseline
    # goes first: of arms that queue for the same GPUs, all but the first can stop early.
    shifts.sort(key=lambda shift: (list(lock.loads).index(shift.loads[0]), shift.launch, shift.replica))
    return [shift for shift in shifts if shift.has_work]


async def _work(shifts: list[Shift], sites: dict[str, Site], ledger: Ledger, mirror: Mirror) -> None:
    working = {asyncio.create_task(shift.work(sites[shift.arm])) for shift in shifts}
    try:
        while working:
            done, working = await asyncio.wait(working, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_EXCEPTION)
            await asyncio.gather(*done)
            prompts_changed = any(any(seen.values()) for seen in ledger.tally.server_prompts.values())
            if prompts_changed and (confound := ledger.confound()):
                raise refusal(*confound)
            if working:
                mirror.update(ledger.summary)
    finally:
        for task in working:
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)
