"""Replay a failure, and take away whatever it does not need."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from abtest.analysis.rates import onset, validity_interval
from abtest.analysis.verdict import INVALID, VALID, Outcomes
from abtest.collect.collector import ServerDownError
from abtest.diagnosis import decisions
from abtest.diagnosis.bench import Bench, CannotGoOnError, Shot
from abtest.diagnosis.decisions import Counts
from abtest.diagnosis.reproduction import Attempt, Reproduction, Trigger
from abtest.diagnosis.target import Request, Target
from abtest.locking.lock import LoadPin
from abtest.records.trial import trial_id

SERIAL = LoadPin(concurrency=1, trials=0, independent_after=1, cache="cold")

_ONSET_ALPHA = 0.002
_FEWEST_CONTROLS = 20


@dataclass(frozen=True)
class Traffic:
    load: LoadPin
    cases: tuple[int, ...]

    def but(self, **changes: object) -> "Traffic":
        return replace(self, load=msgspec.structs.replace(self.load, **changes))

    def __str__(self) -> str:
        load = self.load
        features = [
            f"{load.concurrency} in flight"
            + {"fixed": "", "burst": ", in bursts", "poisson": " at most, Poisson"}[load.shape],
            load.cache and f"{load.cache} cache",
            load.cancel and f"{load.cancel:.0%} cancelled",
            load.background_tokens and "long prefills",
            f"{len(self.cases)} case{'s' * (len(self.cases) > 1)}",
        ]
        return ", ".join(str(feature) for feature in features if feature)


Test = Callable[[Traffic], Awaitable[bool]]


class Search:
    """After the recorded requests, every round has new seeds. Repeating those that failed would prove nothing."""

    def __init__(self, bench: Bench, target: Target) -> None:
        self._bench, self._target = bench, target
        load = bench.resolved.lock.loads[target.load]
        cases = tuple(sorted({case for _, case in target.window}))
        self.least = Traffic(load, cases).but(seconds=None)
        """The least traffic so far that is known to fail."""
        self.failing: list[Shot] = []
        """What that traffic gave."""
        self.found = Reproduction(
            arm=target.arm,
            load=target.load,
            trial=trial_id(target.arm, target.load, target.index),
            recorded=target.recorded,
        )
        self.requests_to_fail = 0
        self._indices = itertools.count(load.trials)
        self._control: list[Shot] = []
        self._full_rate = target.recorded.rate
        self._alone: list[Shot] = []
        self._is_damaged = self._is_shrunk = self._is_sound_alone = False

    async def run(self, flag_changes: Sequence[tuple[str, object]] | None) -> Reproduction:
        found = self.found
        try:
            self.server = await self._bench.fresh()
            if await self._try_alone() or await self._replay():
                found.reproduced = True
                if not found.fails_alone and not found.lasting:
                    await self._shrink()
                if flag_changes is not None:
                    await self._try_flags(flag_changes)
        except CannotGoOnError as reason:
            found.stopped_early = str(reason)
        except ServerDownError as error:
            if not self._bench.requests:
                raise
            found.stopped_early = f"the server died: {error}"
        finally:
            await self._bench.close()
        return self._concluded()

    async def _try_alone(self) -> bool:
        found, serial = self.found, Traffic(SERIAL, self.least.cases)
        self._alone = await self._bench.send(SERIAL, self._target.suspects)
        size = min(decisions.control_size(self._target.recorded.rate), self._bench.most_requests // 4)
        self._control = await self._send(serial, size)
        found.alone, found.control = _counts(self._alone), _counts(self._control)
        self._note("the recorded failures, alone", found.alone, found.alone.failed > 0)
        self._note(str(serial), found.control, found.control.failed > 0)
        if self._wears_out(serial, self._control):
            return True
        return self._settle_alone(found.control.rate > 0.9 or (self._target.was_named and found.alone.rate >= 0.5))

    def _settle_alone(self, fails_alone: bool) -> bool:
        if fails_alone:
            self.failing, self.found.fails_alone, self._is_shrunk = [*self._alone, *self._control], True, True
            self.least = Traffic(SERIAL, tuple(sorted({shot.request[1] for shot in self.failing if shot.failed})))
        return fails_alone

    def _wears_out(self, serial: Traffic, shots: list[Shot]) -> bool:
        """Whether a fresh server began to fail under nothing but these serial requests."""
        position = onset(_outcomes(shots), 1, _ONSET_ALPHA)
        if position is None:
            return False
        found = self.found
        self.least, self.failing, self._control = serial, shots[position:], shots[:position]
        found.after_requests, found.lasting, found.control = shots[position].trial.order, True, _counts(self._control)
        self.requests_to_fail, self._full_rate = shots[-1].trial.order, _counts(self.failing).rate
        self._is_shrunk = True
        return True

    async def _replay(self) -> bool:
        found, target = self.found, self._target
        replayed: list[Shot] = []
        for lead_in in [[], target.before] if target.before else [[]]:
            shots = await self._bench.send(self.least.load, [*lead_in, *target.window])
            self._note(
                "the recorded traffic" + " from its start" * bool(lead_in), _counts(shots), _counts(shots).failed > 0
            )
            if await self._fails(self.least, replayed):
                self._full_rate, self.requests_to_fail = _counts(self.failing).rate, self.failing[-1].trial.order
                # A failure that only grew with the server's age does not need it.
                onset_at = None if decisions.fails_more(target.before_onset, found.control) else target.onset
                found.after_requests = onset_at or (len(target.before) if lead_in else None)
                return True
        found.under_load = _counts(replayed)
        as_often_alone = found.control.failed > 0 and not decisions.fails_more(found.recorded, found.control)
        if self._settle_alone(found.alone.rate >= 0.5 or as_often_alone):
            return True
        found.rate_at_most = 1 - validity_interval(_outcomes(replayed), self.least.load.independent_after, 0.05)[0]
        return False

    async def _shrink(self) -> None:
        found, serial = self.found, Traffic(SERIAL, self.least.cases)
        found.lasting = self._is_damaged = await self._fails(serial, adopt=False)
        self._is_sound_alone = not found.lasting
        test: Test = self._fails
        if found.lasting:
            test, found.after_requests = self._damages, None
            await self._bench.fresh()
            shots = await self._send(serial, self.requests_to_fail + _FEWEST_CONTROLS)
            self._note(f"{serial}, on a fresh server", _counts(shots), self._wears_out(serial, shots))
            if found.after_requests is not None:
                return
            self._is_damaged, self.requests_to_fail = False, len(self._target.window) + len(self._target.before)
        load = self.least.load
        for changes in (
            {"cancel": 0},
            {"background_tokens": 0, "background_concurrency": 0},
            {"cache": "cold"},
            {"shape": "fixed", "rate": None, "concurrency": min(load.concurrency, self._target.most_in_flight)},
        ):
            if load.shape != "fixed" or "shape" not in changes:
                await self._if_simpler(self.least.but(**changes), test)
        passing = 0
        while self.least.load.concurrency - passing > 1:
            middle = (passing + self.least.load.concurrency) // 2 if passing else 1
            passing = passing if await self._if_simpler(self.least.but(concurrency=middle), test) else middle
        self._is_shrunk = True
        await self._fewest_cases(test)

    async def _if_simpler(self, traffic: Traffic, test: Test) -> bool:
        is_the_control = traffic.but(trials=0, independent_after=1, soak=False).load == SERIAL
        return traffic != self.least and not is_the_control and await test(traffic)

    async def _fewest_cases(self, test: Test) -> None:
        """Delta debugging: keep any part that fails, or else drop any part that is not needed."""
        parts = 2
        while 1 < parts <= len(cases := self.least.cases):
            pieces = [tuple(map(int, piece)) for piece in np.array_split(cases, parts)]
            rests = [tuple(case for case in cases if case not in piece) for piece in pieces if parts > 2]
            for subset in (*pieces, *rests):
                if await test(replace(self.least, cases=subset)):
                    parts = 2 if subset in pieces else parts - 1
                    break
            else:
                parts = min(2 * parts, len(cases)) if parts < len(cases) else 0

    async def _try_flags(self, changes: Sequence[tuple[str, object]]) -> None:
        self.found.flags_that_matter = []
        control = Counts(0, _FEWEST_CONTROLS) if self.found.fails_alone else None
        for flag, value in changes:
            change = f"without {flag}" if value is None else f"{flag}: {msgspec.json.encode(value).decode()}"
            try:
                await self._bench.fresh({flag: value})
            except ServerDownError:
                self._note(f"{change}: the server does not load", Counts(), False)
                continue
            await self._send(
                self.least, self.requests_to_fail if self.found.lasting or self.found.after_requests else 0
            )
            if not await self._fails(self.least, adopt=False, label=f"{change}: ", control=control):
                self.found.flags_that_matter.append(change)

    async def _damages(self, traffic: Traffic) -> bool:
        """For a fault that stays: whether this traffic leaves a sound server failing."""
        if self._is_damaged:
            await self._bench.fresh()
        await self._send(traffic, self.requests_to_fail)
        shots: list[Shot] = []
        self._is_damaged = await self._fails(
            Traffic(SERIAL, traffic.cases), shots, adopt=False, label=f"after {traffic}: "
        )
        if self._is_damaged:
            self.least, self.failing = traffic, shots
        return self._is_damaged

    async def _fails(
        self,
        traffic: Traffic,
        keep: list[Shot] | None = None,
        *,
        adopt: bool = True,
        label: str = "",
        control: Counts | None = None,
    ) -> bool:
        """Sends rounds until it can tell."""
        may_add_controls = self._is_sound_alone and control is None
        control = control or await self._control_for(traffic.cases)
        shots: list[Shot] = []
        size, most = max(12, 3 * traffic.load.concurrency), decisions.enough_to_give_up(control, self._full_rate)
        while True:
            shots += await self._send(traffic, size)
            counts = _counts(shots)
            fails = decisions.fails_more(counts, control)
            if (
                fails
                or decisions.is_clear(counts, control, self._full_rate)
                or counts.of >= min(most, self._bench.most_requests // 6)
            ):
                break
            size = max(size, counts.of // 2)
            # Against a small control, a rare failure would never count, however often it came.
            if may_add_controls and counts.rate > control.rate and counts.of > control.of:
                self._control += await self._send(Traffic(SERIAL, traffic.cases), counts.of - control.of)
                control, self.found.control = await self._control_for(traffic.cases), _counts(self._control)
        self._note(f"{label}{traffic}", counts, fails)
        if keep is not None:
            keep += shots
        if fails and adopt:
            self.least, self.failing = traffic, shots
        return fails

    async def _control_for(self, cases: tuple[int, ...]) -> Counts:
        """Where some cases fail even alone, a few of them need a control of their own."""
        whole = _counts(self._control)
        if not whole.failed or self.found.lasting:
            return whole
        own = [shot for shot in self._control if shot.request[1] in cases]
        if len(own) < _FEWEST_CONTROLS:
            more = await self._send(Traffic(SERIAL, cases), _FEWEST_CONTROLS - len(own))
            self._control, own = self._control + more, own + more
        return _counts(own)

    async def _send(self, traffic: Traffic, count: int) -> list[Shot]:
        return await self._bench.send(traffic.load, self.new_requests(traffic, count)) if count else []

    def new_requests(self, traffic: Traffic, count: int) -> list[Request]:
        repeats = traffic.load.repeats
        indices = list(itertools.islice(self._indices, count))
        return [
            (index, traffic.cases[(indices[0] + n // repeats) % len(traffic.cases)]) for n, index in enumerate(indices)
        ]

    def _note(self, traffic: str, counts: Counts, fails: bool) -> None:
        self.found.attempts.append(Attempt(traffic, counts, fails))
        self._bench.progress.say(f"{traffic}: {counts} failed")

    def _concluded(self) -> Reproduction:
        found, load = self.found, self.least.load
        found.requests, found.launches = self._bench.requests, self._bench.launches
        if found.reproduced:
            found.under_load = _counts(self.failing)
            found.cases = [self._bench.resolved.cases[case].id for case in self.least.cases]
            needs: dict[Trigger, object] = {
                "concurrency": load.concurrency > 1,
                "arrivals": load.shape != "fixed",
                "cache_hit": load.cache != "cold",
                "abort": load.cancel,
                "long_prefill": load.background_tokens,
                "request_count": found.after_requests is not None,
            }
            # Until the concurrency has been searched, what is left of the load is not known to be needed.
            found.triggers = [name for name, needed in needs.items() if needed] if self._is_shrunk else []
            found.least_concurrency = load.concurrency if self._is_shrunk else None
            found.triggers += ["cross_talk"] if _crosses(self.failing) else []
        return found


def _counts(shots: Sequence[Shot]) -> Counts:
    return Counts.over(shot.failed for shot in shots)


def _outcomes(shots: Sequence[Shot]) -> Outcomes:
    return np.array([INVALID if shot.failed else VALID for shot in shots], np.int8)


def _crosses(shots: Sequence[Shot]) -> bool:
    """Whether a failed call holds the identifier that belongs to another trial."""
    owners = {value: shot for shot in shots if shot.case.identifier for value in shot.case.expect.arguments.values()}
    return any(
        isinstance(value, str) and owners.get(value, shot) is not shot
        for shot in shots
        for call in shot.judgment.calls or ()
        for value in call.arguments.values()
    )
