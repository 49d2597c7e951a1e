"""What happens after a completion: a repair, a retry, the next turn, or the end.

The collector follows it to know what to send, and the analysis follows it again over the records.
"""

from typing import Literal

from msgspec.structs import replace

from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import Call, Finding, Judgment, is_grounded
from abtest.dsml.tools import Toolbox
from abtest.spec.mitigations import Mitigations
from abtest.workloads import defences
from abtest.workloads.case import Case, Step

Course = Literal["ended", "resumed", "repeated", "gave_up", "poisoned", "broke"]
COURSES: tuple[Course, ...] = ("ended", "resumed", "repeated", "gave_up", "broke", "poisoned")
"""From least to most telling. An episode takes the last that applies to any of its later turns."""

UNSCRIPTED = Step("Done.")


def goes_on(case: Case, mitigations: Mitigations) -> bool:
    """Whether a trial can take more than one request."""
    return case.turns > 1 or mitigations.retry > 0


class Episode:
    def __init__(self, case: Case, tools: Toolbox, mitigations: Mitigations) -> None:
        self.case = case
        """As it now stands: the conversation so far, and what is expected next."""
        self.first_fault: tuple[int, Judgment] | None = None
        """The earliest first attempt at a turn that has a finding: which reply it was, and its judgment."""
        self.repaired: Finding | None = None
        """The first that was left after repairs and retries."""
        self.course: Course = "ended"
        self.calls: list[Call] | None = None
        """Of the latest reply, after repairs."""
        self.has_ended = False
        self._tools, self._mitigations = tools, mitigations
        self._steps = iter(case.steps)
        self._turn = self._retries = self._replies = 0
        self._last_calls: object = None
        self._has_erred = False

    @property
    def raw(self) -> Finding | None:
        return self.first_fault[1].finding if self.first_fault else None

    def advance(self, judgment: Judgment, said: Message, was_followed: bool = False) -> bool:
        """Take in a reply, whose text outside any calls is `said`. Returns whether another request follows.

        `was_followed` is for a record: release 0.1.0 also retried a call that was written as text.
        """
        if not self._retries:
            if judgment.finding and not self.first_fault:
                self.first_fault = (self._replies, judgment)
            if self._turn:
                self.course = max(self.course, self._course_of(judgment, said), key=COURSES.index)
        self._replies += 1
        judgment = self._aliased(judgment)
        self.calls = judgment.calls
        # Only what a gateway could see for itself. Whether a shell fence should have been a call, it cannot.
        unseen = () if was_followed else (Finding.CALL_AS_TEXT,)
        seen = [f for f in judgment.faults if not is_grounded(f.finding) and f.finding not in unseen]
        unusable = bool(seen)
        self._has_erred |= unusable and not self._mitigations.strip_history
        if unusable and self._retries < self._mitigations.retry:
            self._retries += 1
            correction = defences.correction(seen[0], self.case.tools)
            if self._mitigations.strip_history:  # which would take the correction away with the call
                self.case = replace(self.case, messages=[*self.case.messages, Message("user", correction)])
            else:
                self._reply(said, judgment, correction)
            return True
        self.repaired = self.repaired or judgment.finding
        self._turn, self._retries = self._turn + 1, 0
        if self._turn == self.case.turns or not judgment.calls:
            self.has_ended = True
            return False
        if unusable:
            self._reply(said, judgment, defences.rejection())
            self.case = replace(self.case, expect=replace(self.case.expect, call=self.case.expect.call is not False))
        else:
            step, self._last_calls = next(self._steps, UNSCRIPTED), judgment.calls
            self._reply(said, judgment, step.result)
            self.case = replace(self.case, expect=step.expect)
        return True

    def _course_of(self, judgment: Judgment, said: Message) -> Course:
        if not is_grounded(judgment.finding):
            return "poisoned" if self._has_erred else "broke"
        if not judgment.calls:
            return "resumed" if judgment.valid and said.content.strip() else "gave_up"
        return "repeated" if judgment.calls == self._last_calls else "resumed"

    def _aliased(self, judgment: Judgment) -> Judgment:
        if not (self._mitigations.aliases and judgment.calls) or is_grounded(judgment.finding):
            return judgment
        calls = (defences.with_aliases(call, self._tools, self._mitigations.aliases) for call in judgment.calls)
        message = Message("assistant", calls=tuple(PastCall.of("", call) for call in calls))
        return judge_message(message, self._tools, self.case.expect, truncated=False)

    def _reply(self, said: Message, judgment: Judgment, answer: str) -> None:
        messages = self.case.messages
        calls = tuple(PastCall.of(f"call_{len(messages)}_{n}", call) for n, call in enumerate(judgment.calls or ()))
        answers = [Message("tool", answer, call_id=call.id) for call in calls] or [Message("user", answer)]
        self.case = replace(self.case, messages=[*messages, replace(said, calls=calls), *answers])
