"""One reply, checked at each boundary that it crossed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from abtest.dsml.conversation import Message
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import Judgment
from abtest.dsml.judge import judge
from abtest.dsml.markup import END_OF_REASONING
from abtest.dsml.parsing import handling
from abtest.dsml.rendering import render_faults, without_quotes_of
from abtest.dsml.scan import MARKER, MARKER_TOKEN, Dialect
from abtest.dsml.tools import toolbox
from abtest.runtimes.wire import Completion
from abtest.workloads.case import Case

Boundary = Literal["render", "generate", "parse", "stream", "client"]


@dataclass(frozen=True)
class Turn:
    case: Case
    completion: Completion
    prompt: str | None
    """As the server rendered it."""
    judgment: Judgment
    boundary: Boundary | None
    """The first that is wrong."""
    problem: str
    looks_right: bool
    """To a client."""


def thinks(prompt: str | None, completion: Completion) -> bool:
    if prompt:
        return prompt.rfind("<think>") > prompt.rfind(END_OF_REASONING)
    return END_OF_REASONING in (completion.text or "") or bool(completion.message and completion.message.reasoning)


def dialect_in(case: Case, prompt: str | None, completion: Completion) -> Dialect:
    """The one that the prompt teaches, or else that of output which the server could parse."""
    parsed = completion.text if completion.message and completion.message.calls else None
    shown = without_quotes_of(MARKER_TOKEN, prompt, case.messages) if prompt else parsed
    return "v4.1" if (shown or "").partition(f"<{MARKER_TOKEN}")[2].startswith(" ") else "v4"


def forces_a_call(body: Mapping[str, Any]) -> bool:
    return body.get("tool_choice") not in (None, "auto", "none")


def checked(case: Case, completion: Completion, prompt: str | None, body: Mapping[str, Any]) -> Turn:
    tools, truncated = toolbox(case.tools), completion.finish_reason == "length"
    message = completion.message or Message("assistant")
    judged = delivered = judge_message(message, tools, case.expect, truncated=truncated)
    raw, dialect = completion.text, dialect_in(case, prompt, completion)
    if raw is not None and forces_a_call(body):
        # To force a call, a server may begin it in the prompt, or have the model write plain JSON.
        raw = (prompt or "").rpartition("think>")[2] + raw
        raw = raw if MARKER.search(raw) or not delivered.valid else None
    if raw is not None:
        judged = judge(
            raw, tools, case.expect, thinking=thinks(prompt, completion), dialect=dialect, truncated=truncated
        )

    def wrong_at(boundary: Boundary | None, problem: str = "") -> Turn:
        return Turn(case, completion, prompt, judged, boundary, problem, delivered.valid)

    # vLLM leaves the model free, and drops all calls but the first.
    only_first = body.get("parallel_tool_calls") is False and len(message.calls) == 1
    due = judged._replace(calls=judged.calls and judged.calls[:1]) if only_first else judged
    how = "faithful" if raw is None else handling(raw, due, message, delivered)
    if prompt is not None and (faults := render_faults(prompt, case.messages, case.tools, dialect)):
        return wrong_at("render", "; ".join(faults[:5]))
    if judged.finding:
        detail = f" ({judged.faults[0].detail})" * bool(judged.faults[0].detail)
        then = {"faithful": "", "repaired": ", which the parser silently repaired"}.get(
            how, f", which the parser then {how}"
        )
        return wrong_at("generate", f"{judged.finding}{detail}{then}")
    if how != "faithful":
        return wrong_at("stream" if body.get("stream") else "parse", f"valid output was {how}")
    if not message.calls and not message.content.strip():
        return wrong_at("generate", "an empty reply")
    return wrong_at(None)
