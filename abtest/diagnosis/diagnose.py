"""Diagnose a request or a proxy's recording, against an endpoint or an experiment's arm."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from abtest.cluster.serving import Serving
from abtest.cluster.site import Site
from abtest.diagnosis.bundle import Bundle, Exchange, Sample, SetUp
from abtest.diagnosis.conclusion import Diagnosis, conclude, rows
from abtest.diagnosis.history import Histories
from abtest.diagnosis.link import Link
from abtest.diagnosis.matrix import Cell, run_matrix
from abtest.diagnosis.recorder import HUNG_UP, Recorded, storable
from abtest.errors import InputError
from abtest.locking.lock import LoadPin
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.trial import Server
from abtest.runtimes.engines import ENGINES
from abtest.workloads.case import Case
from abtest.workloads.requests import Request, read_whole_requests

_UNSEEN = "The parsed replies look right, so reproduce.py cannot see this fault. outputs.jsonl has the raw output."


@dataclass(frozen=True)
class Subject:
    case: Case
    body: dict[str, Any]
    recorded: list[Cell]
    client_faults: list[str]


def read_subject(path: Path, case_id: str | None) -> Subject:
    """Of several requests it takes the one named, or else the first that went wrong, or else the last."""
    requests = list(read_whole_requests(path))
    named = [request for request in requests if case_id in (None, request.case.id)]
    if not named:
        raise InputError(f"{path}: it holds no request" + f' with the id "{case_id}"' * bool(case_id))
    histories, faults, wrong = Histories(), [], []
    cells = {streamed: Cell({"stream": streamed}, 1) for streamed in (False, True)}
    for request in requests:
        recorded, streamed = _recorded(request), bool(request.body.get("stream"))
        if recorded is None:
            continue
        turn, found = recorded.check(request.case, request.body, histories)
        resumed = "resumed" if turn and not turn.boundary else "did not resume properly"
        faults += [f"{request.case.id}: {fault}; the model then {resumed}" for fault in found]
        cells[streamed].turns += [turn] if turn else []
        cells[streamed].errors += [recorded.error] if recorded.error and recorded.error != HUNG_UP else []
        wrong += [request] if turn and turn.boundary and request in named else []
    chosen = [*wrong, named[-1]][0]
    recorded_cells = [replace(cell, is_recorded=True) for cell in cells.values() if cell.turns or cell.errors]
    return Subject(chosen.case, chosen.body, recorded_cells, faults)


def _recorded(request: Request) -> Recorded | None:
    try:
        return msgspec.convert(request.recorded, Recorded | None)
    except msgspec.ValidationError as error:
        raise InputError(f"{request.place}: recorded: {error}") from None


@asynccontextmanager
async def arm_link(resolved: Resolved, arm: str, site: Site, server: Server, progress: Progress) -> AsyncIterator[Link]:
    """The arm's server, with the engine's encoder and parsers switched on."""
    pin = msgspec.structs.replace(resolved.lock.arms[arm], capture="chat")
    resolved = replace(resolved, lock=msgspec.structs.replace(resolved.lock, arms=resolved.lock.arms | {arm: pin}))
    serving = Serving(resolved, server, progress, lambda log: None)
    async with serving.placed(site):
        await serving.start(probe_seeds=False)
        yield Link(serving.relay, ENGINES[pin.runtime.engine], resolved.sources[arm].vocabulary, pin=pin)


async def diagnose(
    subject: Subject,
    linking: AbstractAsyncContextManager[Link] | None,
    repeats: int,
    concurrency: int,
    progress: Progress,
) -> tuple[Diagnosis, Cell | None, Link | None]:
    cells, link = list(subject.recorded), None
    if linking is None and not cells:
        raise InputError("give --endpoint or --experiment: only a proxy's recording can be diagnosed without a server")
    if linking is not None:
        async with linking as link:
            async for cell in run_matrix(link, subject.case, subject.body, repeats, concurrency):
                cells.append(cell)
                progress.say(f"{cell}: {sum(bool(turn.boundary) for turn in cell.turns)} of {len(cell.turns)} wrong")
    return *conclude(cells, subject.client_faults), link


def bundle_of(found: Diagnosis, subject: Subject, cell: Cell | None, set_up: SetUp, repeats: int) -> Bundle:
    live = cell if cell and not cell.is_recorded else None
    case = live.turns[0].case if live and live.turns else subject.case
    exchange = Exchange(case, "chat/completions", msgspec.json.encode(storable(live.body if live else subject.body)))
    concurrency = cell.concurrency if cell else 1
    wrong = [turn for turn in (cell.turns if cell else ()) if turn.boundary]
    unseen = [_UNSEEN] * (bool(wrong) and all(turn.looks_right for turn in wrong))
    return Bundle(
        answer="\n\n".join([found.answer, *found.evidence, *unseen]),
        evidence=rows(found),
        set_up=set_up,
        load=LoadPin(concurrency=concurrency, trials=0, independent_after=1),
        exchanges=[exchange] * max(repeats, 2 * concurrency),
        lead_in=0,
        fails_alone=not found.worse_under_load,
        samples=[Sample(turn.case, turn.completion, turn.judgment) for turn in wrong],
    )
