"""Send a request in each way that can change its fate."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec.structs import replace

from abtest.diagnosis.link import Link
from abtest.diagnosis.turn import Turn, checked, forces_a_call
from abtest.dsml.conversation import Message
from abtest.dsml.judge import Expectation
from abtest.dsml.prompt import Prompt
from abtest.runtimes.chat import ChatReply, thinking_fields
from abtest.runtimes.wire import BadReplyError, sampling_fields
from abtest.workloads.case import Case
from abtest.workloads.episode import UNSCRIPTED

# include_reasoning: false makes vLLM withhold the token ids. A fixed seed would repeat one sample.
_NOT_SENT = {"stream", "stream_options", "tool_choice", "n", "seed", "include_reasoning", "model"}


@dataclass
class Cell:
    body: dict[str, Any]
    concurrency: int
    is_second_turn: bool = False
    is_recorded: bool = False
    turns: list[Turn] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def is_forced(self) -> bool:
        return forces_a_call(self.body)

    def __str__(self) -> str:
        parts = [
            "recorded" * self.is_recorded,
            "second turn" * self.is_second_turn,
            "streamed" if self.body["stream"] else "whole",
            "named" if isinstance(choice := self.body.get("tool_choice", ""), dict) else str(choice),
            "" if self.is_recorded else "alone" if self.concurrency == 1 else f"{self.concurrency} in flight",
        ]
        return ", ".join(filter(None, parts))


async def run_matrix(
    link: Link, case: Case, request: dict[str, Any], repeats: int, concurrency: int
) -> AsyncIterator[Cell]:
    base = {key: value for key, value in request.items() if key not in _NOT_SENT} | dict(link.engine.chat_fields)
    if pin := link.pin:
        says_how_to_think = base.keys() & {"chat_template_kwargs", "reasoning_effort", "thinking"}
        thinking = {} if says_how_to_think else thinking_fields(pin.encoding.thinking, pin.encoding.effort)
        base = sampling_fields(pin.sampling, None) | thinking | base
    own = request.get("tool_choice")
    wanted = ["none"] if own == "none" else ["auto", own if forces_a_call(request) else "required"]
    choices = [{"tool_choice": choice} for choice in wanted] if case.tools else [{}]
    if forces_a_call(request):  # left to itself, the model need not call
        case = replace(case, expect=Expectation())
    called: Message | None = None
    for in_flight, choice, stream in product(sorted({1, concurrency}), choices, (False, True)):
        cell = Cell(base | choice | {"stream": stream}, in_flight)
        await _fill(
            cell,
            link,
            replace(case, expect=Expectation(call=True)) if cell.is_forced else case,
            max(repeats, 2 * in_flight),
        )
        sound = (turn.completion.message for turn in cell.turns if not turn.boundary)
        called = called or next((message for message in sound if message and message.calls), None)
        yield cell
    if called:
        step = [*case.steps, UNSCRIPTED][0]
        added = [called, *(Message("tool", step.result, call_id=call.id) for call in called.calls)]
        for stream in (False, True):
            messages = [*base["messages"], *(message.as_openai() for message in added)]
            cell = Cell(base | choices[0] | {"stream": stream, "messages": messages}, 1, is_second_turn=True)
            await _fill(cell, link, replace(case, messages=case.messages + added, expect=step.expect), repeats)
            yield cell


async def _fill(cell: Cell, link: Link, case: Case, count: int) -> None:
    prompts: dict[str | None, str | None] = {}
    for relayed in await link.send("/v1/chat/completions", [cell.body] * count, cell.concurrency):
        try:
            if isinstance(relayed, str):
                raise BadReplyError(relayed)
            reply = ChatReply.of(relayed, streamed=cell.body["stream"])
            completion = reply.completion(Prompt.of([]))
        except BadReplyError as error:
            cell.errors.append(str(error))
            continue
        if completion.server_prompt not in prompts:
            prompts[completion.server_prompt] = await link.text_of(reply.prompt_ids)
        completion.text = await link.raw_output(completion.ids)
        cell.turns.append(checked(case, completion, prompts[completion.server_prompt], cell.body))
