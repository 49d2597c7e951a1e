"""Play one trial: its request, and any retries and later turns."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from abtest.collect.capture import Asker
from abtest.collect.referee import Referee
from abtest.collect.schedule import seed_of
from abtest.dsml.tools import toolbox
from abtest.locking.lock import ArmPin
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.workloads.episode import Episode, goes_on
from abtest.workloads.prompter import Prompter, Question


@dataclass(frozen=True)
class Player:
    asker: Asker
    pin: ArmPin
    questions: Sequence[Question]
    prompter: Prompter
    server: int
    """The id under which its trials are recorded."""

    async def play(self, question: Question, trial: Trial, *, cold: bool) -> None:
        """Fills in the trial as it goes, so that a failure in a later turn keeps the earlier ones."""
        case = question.case.for_trial(trial.seed, trial.load, trial.index)
        if case is not question.case:
            question = self.prompter.pose(case)
        completion = trial.completion = await self._ask(question, trial.seed, cold)
        if not goes_on(case, self.prompter.mitigations):
            return
        tools, referee = toolbox(case.tools), Referee(self.pin)
        episode = Episode(case, tools, self.prompter.mitigations)
        while referee.advance(episode, tools, completion):
            question = await asyncio.to_thread(self.prompter.pose, episode.case)
            completion = await self._ask(question, seed_of(trial.seed, len(trial.later)), cold)
            trial.later.append(completion)

    async def _ask(self, question: Question, seed: int, cold: bool) -> Completion:
        completion = await self.asker.ask(question, self.pin.sampling, seed, cold=cold)
        completion.begun = question.begun
        if completion.ids:
            vocabulary, stopped = self.prompter.vocabulary, completion.finish_reason != "length"
            decoded = vocabulary.completion_text(completion.ids, stopped, self.pin.artifact.eos_token_ids)
            # The chat route gives only ids. And some servers drop control tokens from the text, or keep the last.
            if completion.text is None or vocabulary.differ_only_in_control_tokens(decoded, completion.text):
                completion.text = decoded
        return completion
