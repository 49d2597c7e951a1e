"""Name the first boundary at which a tool call goes wrong."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

import msgspec
import numpy as np

from abtest.analysis.rates import validity_interval
from abtest.analysis.verdict import VALID
from abtest.diagnosis.decisions import Counts, fails_more
from abtest.diagnosis.matrix import Cell
from abtest.diagnosis.turn import Boundary, Turn, dialect_in, thinks
from abtest.dsml.findings import Finding
from abtest.dsml.parsing import delivered_calls
from abtest.dsml.render import render
from abtest.errors import AbtestError
from abtest.text import json_line, marked, paragraphs, table

_NEXT_STEP: dict[Boundary, str] = {
    "render": "Check the server's tokenizer mode and chat template, and its version. Quantization cannot cause this.",
    "generate": "Only here can quantization be the cause. Compare artifacts, runtimes or defences with `abtest run`.",
    "parse": "Check the server's tool and reasoning parser flags. `abtest parsers` shows which versions get it right.",
    "stream": "Turn streaming off for now. `abtest parsers` shows which versions stream it right.",
    "client": "Make the agent send each assistant turn back as it was returned, with one result for each call.",
}
_DIFF_LINES = 30
_DIFF_WIDTH = 200


class Row(msgspec.Struct):
    traffic: str
    replies: int
    errors: int
    wrong: dict[Boundary, int]


class Diagnosis(msgspec.Struct, kw_only=True):
    answer: str
    boundary: Boundary | None
    """None if all passed, if requests only went unanswered, or if the server shows too little to tell."""
    passed: bool = False
    worse_under_load: bool = False
    evidence: list[str] = []
    next_step: str | None = None
    rate_at_most: dict[str, float] = {}
    """If all passed: 95% bounds on the failure rate, with tool_choice auto."""
    matrix: list[Row] = []
    notes: list[str] = []
    bundle: str | None = None


def conclude(cells: Sequence[Cell], client_faults: Sequence[str]) -> tuple[Diagnosis, Cell | None]:
    """Also gives the cell that shows the fault best."""
    turns = _turns(cells)
    if not turns and not client_faults:
        raise AbtestError(
            f"no request was answered: {next((e for cell in cells for e in cell.errors), 'none was recorded')}"
        )
    found = Diagnosis(answer="", boundary=None, matrix=[_row(cell) for cell in cells], notes=list(_notes(cells, turns)))
    cells = _with_parse_for_stream(cells)
    turns = _turns(cells)
    counts = Counter(turn.boundary for turn in turns if turn.boundary)
    refused = next((cell for cell in cells if _refuses_history(cell)), None)
    if client_faults:
        return _named(found, "client", client_faults[0], list(client_faults[1:])), None
    if not counts and refused:
        return _named(found, "render", f"the server refuses its own reply as history: {refused.errors[0]}", []), refused
    if not counts and (failed := [cell for cell in cells if cell.errors]):
        found.answer = f"No reply was wrong, but some requests got none ({failed[0]}): {failed[0].errors[0][:200]}"
        found.next_step = "Read the server's log at those requests."
        return found, failed[0]
    if not counts:
        return _passed(found, cells), None
    # An occasional slip of the model must not hide a parser that loses every call.
    boundary: Boundary = "render" if counts["render"] else counts.most_common(1)[0][0]
    cell = max(cells, key=lambda cell: _row(cell).wrong.get(boundary, 0) / max(len(cell.turns), 1))
    problems = Counter(turn.problem for turn in turns if turn.boundary == boundary)
    sample = max((turn for turn in cell.turns if turn.boundary == boundary), key=lambda turn: problems[turn.problem])
    if sample.completion.text is None and boundary == "generate":
        found.answer = f"Calls go wrong ({sample.problem}). With no raw output, generate and parse look alike."
        found.next_step = "Use a server that returns token ids, and give --artifact if it has no /detokenize."
        found.evidence = _assumptions(sample)
        return found, cell
    problem = (
        f"{sample.problem}{' and other faults' * (len(problems) > 1)}, in {counts[boundary]} of {len(turns)} replies"
    )
    problem += _condition(cells, boundary)
    found.worse_under_load = fails_more(*_split(cells, boundary, lambda cell: cell.concurrency > 1))
    _named(found, boundary, problem, _evidence(sample) + _assumptions(sample))
    if boundary == "stream" and all(cell.body["stream"] for cell in cells if cell.turns):
        found.next_step = "Every reply was streamed, so parse may be wrong instead. Give --endpoint to tell them apart."
    return found, cell


def _turns(cells: Iterable[Cell]) -> list[Turn]:
    return [turn for cell in cells for turn in cell.turns]


def _split(cells: Sequence[Cell], boundary: Boundary, holds: Callable[[Cell], bool]) -> tuple[Counts, Counts]:
    """The failures at a boundary where something holds, and where it does not."""
    inside, outside = (
        Counts.over(turn.boundary == boundary for turn in _turns(some(holds, cells))) for some in (filter, filterfalse)
    )
    return inside, outside


def _with_parse_for_stream(cells: Sequence[Cell]) -> Sequence[Cell]:
    """A parser that is wrong as often on whole replies is not the stream's fault."""

    def is_streamed(cell: Cell) -> bool:
        return bool(cell.body["stream"])

    streamed, whole = _split(cells, "stream", is_streamed)[0], _split(cells, "parse", is_streamed)[1]
    if not whole.failed or fails_more(streamed, whole):
        return cells
    return [
        replace(cell, turns=[replace(t, boundary="parse") if t.boundary == "stream" else t for t in cell.turns])
        for cell in cells
    ]


def _refuses_history(cell: Cell) -> bool:
    """As against a server that is down, or a conversation that has grown too long."""
    refusals = (re.match(r"HTTP 4(00|22)(?!.*(?i:context|too long|too large))", e, re.DOTALL) for e in cell.errors)
    return cell.is_second_turn and bool(cell.errors) and not cell.turns and all(refusals)


def _named(found: Diagnosis, boundary: Boundary, problem: str, evidence: list[str]) -> Diagnosis:
    found.boundary, found.evidence, found.next_step = boundary, evidence, _NEXT_STEP[boundary]
    found.answer = f"The first wrong boundary is {boundary}: {problem}."
    return found


def _passed(found: Diagnosis, cells: Sequence[Cell]) -> Diagnosis:
    for concurrency in sorted({cell.concurrency for cell in cells}):
        free = [cell for cell in cells if cell.concurrency == concurrency and not cell.is_forced]
        outcomes = np.full(sum(len(cell.turns) for cell in free), VALID, np.int8)
        label = "alone" if concurrency == 1 else f"at {concurrency} in flight"
        found.rate_at_most[label] = 1 - validity_interval(outcomes, concurrency, 0.05)[0]
    bounds = " and ".join(f"{rate:.1%} {label}" for label, rate in found.rate_at_most.items())
    found.passed, found.answer = True, f"All boundaries passed. The failure rate is at most {bounds} (95%)."
    found.next_step = (
        "For a rarer fault, record more turns or give --endpoint."
        if all(cell.is_recorded for cell in cells)
        else "Raise --repeats for a rarer fault, or put `abtest proxy` in front of the agent to check the client."
    )
    return found


def _row(cell: Cell) -> Row:
    return Row(
        str(cell),
        len(cell.turns),
        len(cell.errors),
        dict(Counter(turn.boundary for turn in cell.turns if turn.boundary)),
    )


def _condition(cells: Sequence[Cell], boundary: Boundary) -> str:
    conditions: dict[str, Callable[[Cell], bool]] = {
        "only under load": lambda cell: cell.concurrency > 1,
        "only on the second turn": lambda cell: cell.is_second_turn,
        "only with tool_choice required": lambda cell: cell.is_forced,
        "never with tool_choice required": lambda cell: not cell.is_forced,
    }
    splits = {text: _split(cells, boundary, holds) for text, holds in conditions.items()}
    return "".join(f", {text}" for text, (there, rest) in splits.items() if not rest.failed and fails_more(there, rest))


def _notes(cells: Sequence[Cell], turns: Sequence[Turn]) -> list[str]:
    notes = [
        f"{count} errors: {error[:200]}"
        for error, count in Counter(e for cell in cells for e in cell.errors).most_common(3)
    ]
    if turns and not any(turn.prompt for turn in turns):
        notes.append("the server's prompt could not be seen: render was not checked, and the dialect was assumed")
    elif turns and turns[0].boundary != "render" and (diff := _diff(turns[0])):
        notes.append(f"the server's prompt differs from the reference, harmlessly:\n{diff}")
    if turns and all(turn.completion.text is None for turn in turns):
        notes.append("the raw output could not be seen, so only the parsed messages were checked")
    return notes


def _evidence(turn: Turn) -> list[str]:
    if turn.boundary == "render":
        return [f"The reference prompt (-) against the server's (+):\n{_diff(turn)}"]
    raw, fault = turn.completion.text or "", next(iter(turn.judgment.faults), None)
    evidence = [f"Raw output:\n{marked(raw, fault.offset) if fault else raw[-1200:]}"]
    if message := turn.completion.message:
        evidence.append(
            f"Delivered:\n{json_line({'content': message.content[-400:], 'calls': delivered_calls(message)})}"
        )
    if fault and fault.finding in (Finding.UNKNOWN_TOOL, Finding.UNKNOWN_PARAMETER) and turn.prompt:
        seen = re.search(rf"(?<!\w){re.escape(fault.detail)}(?!\w)", turn.prompt)
        context = seen and turn.prompt[max(0, seen.start() - 80) : seen.end() + 80]
        evidence.append(
            f'"{fault.detail}" is in the prompt, so the model may have copied it:\n{context}'
            if context
            else f'"{fault.detail}" is nowhere in the prompt: it comes from the model itself.'
        )
    return evidence


def _assumptions(turn: Turn) -> list[str]:
    """The faults that may be the request's own doing."""
    if turn.boundary == "generate" and turn.judgment.finding == Finding.NO_CALL:
        return ['A call was taken to be due. If an answer is right too, add "expects_call": false to the request.']
    if turn.boundary == "generate" and turn.judgment.finding == Finding.TRUNCATED:
        return ["The reply ran into max_tokens or the end of the context. Raise it before blaming the model."]
    return []


def _diff(turn: Turn) -> str:
    prompt, case = turn.prompt or "", turn.case
    spelling = "chatml" if prompt.startswith("<|im_start|>") else "deepseek"
    thinking, encoding = thinks(prompt, turn.completion), f"deepseek-{dialect_in(case, prompt, turn.completion)}"
    reference = render(
        case.messages, case.tools, encoding=encoding, special_tokens=spelling, thinking=thinking, effort="low"
    )
    # A turn or a tag to a line, since much of a prompt has no line breaks.
    ours, theirs = (re.split(r"\n|(?=<｜)", text) for text in ("".join(reference), prompt))
    changes = [line[:_DIFF_WIDTH] for line in difflib.unified_diff(ours, theirs, n=1, lineterm="")][2:]
    return "\n".join(changes[:_DIFF_LINES] + ["…"] * (len(changes) > _DIFF_LINES))


def rows(found: Diagnosis) -> list[list[str]]:
    return [
        ["traffic", "replies", "errors", "wrong"],
        *(
            [r.traffic, str(r.replies), str(r.errors), ", ".join(f"{b} {n}" for b, n in r.wrong.items())]
            for r in found.matrix
        ),
    ]


def render_diagnosis(found: Diagnosis) -> str:
    return paragraphs(
        [
            found.answer,
            *found.evidence,
            f"Next: {found.next_step}",
            table(rows(found)) if found.matrix else "",
            "\n".join(f"- {note}" for note in found.notes),
            f"Bundle: {found.bundle}. It contains your prompts." * bool(found.bundle),
        ]
    )
