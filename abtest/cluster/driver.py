"""Work all of a run's shifts."""

import asyncio
import os
from contextlib import ExitStack
from itertools import product

from abtest.analysis.summary import Summary
from abtest.cluster.connect import connected
from abtest.cluster.ledger import Ledger, refusal
from abtest.cluster.loop import run_to_end
from abtest.cluster.mirror import Mirror
from abtest.cluster.shift import Shift
from abtest.cluster.site import EndpointSite, Site
from abtest.errors import InputError
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.writer import RunWriter
from abtest.reporting.publish import Status
from abtest.spec.file import ExperimentFile

_TICK_SECONDS = 1.0


def api_keys(file: ExperimentFile) -> dict[str, str]:
    keys = {}
    for name, arm in file.experiment.arms.items():
        if arm.endpoint and arm.api_key_env:
            keys[name] = os.environ.get(arm.api_key_env, "").strip()
            if not (keys[name].isprintable() and keys[name]):
                place = file.at("arms", name, "api_key_env")
                raise InputError(f"{place}: the variable that api_key_env names is not set, or holds no key")
    return keys


def drive(resolved: Resolved, writer: RunWriter, address: str | None, progress: Progress, patience: float) -> Summary:
    """However it ends, servers are stopped first, and then what was collected is summarized and published."""
    ledger, mirror = Ledger(writer, progress), Mirror(writer.run, progress, patience)
    shifts = _unfinished_shifts(resolved, ledger, progress)
    status: Status = "FAILED"
    try:
        mirror.open(ledger.summary())
        with ExitStack() as cluster:
            sites: dict[bool, Site] = {True: EndpointSite()}
            if any(not resolved.lock.arms[shift.arm].endpoint for shift in shifts):
                progress.say(f"joining Ray at {address}" if address else "starting Ray")
                variables = cluster.enter_context(connected(address))
                from abtest.cluster.ray_site import RaySite

                sites[False] = RaySite(resolved, variables, progress)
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
    keys = api_keys(resolved.file)
    shifts = [
        Shift(name, launch, replica, resolved, ledger, progress, keys.get(name))
        for name, arm in resolved.lock.arms.items()
        for launch, replica in product(range(arm.launches), range(arm.replicas))
    ]
    # Arms take turns, so that pairs complete early and no arm has all the late hours.
    return sorted((shift for shift in shifts if shift.jobs()), key=lambda shift: (shift.launch, shift.replica))


async def _work(shifts: list[Shift], sites: dict[bool, Site], ledger: Ledger, mirror: Mirror) -> None:
    arms = ledger.tally.lock.arms
    working = {asyncio.create_task(shift.work(sites[bool(arms[shift.arm].endpoint)])) for shift in shifts}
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
