"""Judge completions as one arm's pins require."""

from dataclasses import dataclass

from abtest.dsml.conversation import Message
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import Judgment
from abtest.dsml.judge import judge
from abtest.dsml.markup import END_OF_REASONING, body_start
from abtest.dsml.scan import MARKER_TOKEN, dialect_of
from abtest.dsml.tools import Toolbox
from abtest.locking.lock import ArmPin
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.spec.mitigations import Mitigations
from abtest.workloads.case import Case
from abtest.workloads.episode import Episode


@dataclass(frozen=True)
class Referee:
    pin: ArmPin

    def judge(self, case: Case, tools: Toolbox, completion: Completion) -> Judgment:
        """Of the raw output, or of the parsed message where the server gives nothing else."""
        if completion.text is None:
            return self.judge_delivered(case, tools, completion)
        marker, ids = self.pin.artifact.marker_token, completion.ids
        return judge(
            completion.begun + completion.text,
            tools,
            case.expect,
            thinking=self._thinks(case),
            dialect=dialect_of(self.pin.encoding.name),
            truncated=completion.finish_reason == "length",
            marker_tokens=ids.count(marker) + completion.begun.count(MARKER_TOKEN)
            if ids and marker is not None
            else None,
        )

    def judge_delivered(self, case: Case, tools: Toolbox, completion: Completion) -> Judgment:
        message = completion.message or Message("assistant")
        return judge_message(message, tools, case.expect, truncated=completion.finish_reason == "length")

    def follow(
        self, case: Case, tools: Toolbox, mitigations: Mitigations, trial: Trial, replies: int | None = None
    ) -> Episode:
        """Go over a recorded trial again, or over its first `replies`."""
        episode = Episode(case, tools, mitigations)
        for number, completion in enumerate(trial.completions[:replies]):
            if not self.advance(episode, tools, completion, was_followed=number < len(trial.later)):
                break
        return episode

    def advance(self, episode: Episode, tools: Toolbox, completion: Completion, was_followed: bool = False) -> bool:
        judgment = self.judge(episode.case, tools, completion)
        if completion.text is None:
            return episode.advance(judgment, completion.message or Message("assistant"), was_followed)
        raw = completion.begun + completion.text
        body = body_start(raw, self._thinks(episode.case))
        # Broken markup stays in the text, as it would for a client whose parser let it through.
        content = raw[body:].partition(f"<{MARKER_TOKEN}")[0].rstrip() if judgment.calls else raw[body:]
        said = Message("assistant", content, raw[:body].removesuffix(END_OF_REASONING) or None)
        return episode.advance(judgment, said, was_followed)

    def _thinks(self, case: Case) -> bool:
        return self.pin.encoding.thinking if case.thinking is None else case.thinking
