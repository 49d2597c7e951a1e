"""What one recorded trial comes to."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import msgspec

from abtest.analysis.verdict import ERROR, INVALID, VALID
from abtest.collect.referee import Referee
from abtest.dsml.findings import RANK, Finding, Judgment
from abtest.dsml.parsing import handling
from abtest.dsml.tools import toolbox
from abtest.locking.lock import Lock
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.workloads.case import Case
from abtest.workloads.episode import Course

FINDINGS = list(Finding)
"""By outcome, counted from INVALID."""

Boundary = Literal["render", "generate", "parse", "stream"]
BOUNDARIES: tuple[Boundary | None, ...] = (None, "render", "generate", "parse", "stream")


class Ruling(msgspec.Struct, gc=False):
    first: int = ERROR
    """The outcome by first attempts."""
    repaired: int = ERROR
    delivered: int = ERROR
    """Of the server's parsed message."""
    boundary: Boundary | None = None
    course: Course | None = None
    judgment: Judgment | None = None
    """Of the completion that decides `first`."""
    position: int = 0
    """Which of the trial's completions that is."""


def outcome_of(finding: Finding | None) -> int:
    return VALID if finding is None else INVALID + RANK[finding]


def name_of(outcome: int) -> str:
    return FINDINGS[outcome - INVALID].value if outcome >= INVALID else "valid" if outcome == VALID else "error"


class Court:
    """Rules on the trials of one run."""

    def __init__(self, lock: Lock, cases: Sequence[Case]) -> None:
        self.cases = cases
        self.case_numbers = {case.id: number for number, case in enumerate(cases)}
        self._planned = {name: range(load.trials) for name, load in lock.loads.items()}
        self._toolbox = cache(lambda number: toolbox(cases[number].tools))
        self._arms = {name: (Referee(pin), pin.defences, pin.defences.repairs) for name, pin in lock.arms.items()}

    def plans(self, trial: Trial) -> bool:
        is_known = trial.arm in self._arms and trial.case in self.case_numbers
        return is_known and trial.index in self._planned.get(trial.load, ())

    def rule(self, trial: Trial) -> Ruling:
        if (completion := trial.completion) is None:
            return Ruling()
        number = self.case_numbers[trial.case]
        (referee, defences, repairs), tools = self._arms[trial.arm], self._toolbox(number)
        case = self.cases[number].for_trial(trial.seed, trial.load, trial.index)
        judged = referee.judge(case, tools, completion)
        outcome = outcome_of(judged.finding)
        ruling = Ruling(outcome, outcome, ERROR, None if outcome == VALID else "generate", None, judged)
        if completion.message:
            delivered = referee.judge_delivered(case, tools, completion)
            ruling.delivered = outcome_of(delivered.finding)
            if outcome == VALID and _spoilt(completion, judged, delivered):
                ruling.boundary = "stream" if referee.pin.capture == "chat-stream" else "parse"
        if ruling.boundary and completion.render_faults:
            ruling.boundary = "render"
        if case.turns == 1 and not repairs:
            return ruling
        episode = referee.follow(case, tools, defences, trial)
        # What had already gone wrong stands. What had not yet is unknown.
        ruling.first, ruling.repaired = (
            outcome_of(found) if found or episode.has_ended else ERROR for found in (episode.raw, episode.repaired)
        )
        ruling.position, ruling.judgment = episode.first_fault or (0, judged)
        ruling.course = episode.course if episode.has_ended and case.turns > 1 else None
        return ruling

    def case_at(self, trial: Trial, position: int) -> Case:
        """As it stood when one of the trial's requests was sent."""
        number, (referee, defences, _) = self.case_numbers[trial.case], self._arms[trial.arm]
        case = self.cases[number].for_trial(trial.seed, trial.load, trial.index)
        return referee.follow(case, self._toolbox(number), defences, trial, position).case


def _spoilt(completion: Completion, judged: Judgment, delivered: Judgment) -> bool:
    if completion.text is None or completion.message is None:
        return False
    return handling(completion.text, judged, completion.message, delivered) != "faithful"
