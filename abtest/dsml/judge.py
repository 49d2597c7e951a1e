"""The strict judge. It repairs nothing, and takes time linear in the completion."""

from collections.abc import Iterator
from typing import Any

import msgspec

from abtest.dsml.calls import Invoke, read_invokes
from abtest.dsml.findings import RANK, Call, Fault, Finding, Judgment, is_well_formed
from abtest.dsml.markup import body_start, tag_faults, text_faults
from abtest.dsml.scan import MARKER, MARKER_TOKEN, Dialect, scan
from abtest.dsml.tools import Toolbox


class Expectation(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    call: bool | None = None
    """True: a call is due. False: a call is wrong. None: either is right."""
    tool: str | None = None
    """Some call must be to this tool."""
    arguments: dict[str, Any] = {}
    """That call must hold these values, and may hold others."""
    more: tuple[dict[str, Any], ...] = ()
    """The same for each further call that is due in the same turn."""

    @property
    def names_a_call(self) -> bool:
        return bool(self.tool or self.arguments or self.more)

    def settled(self, due: bool | None = None) -> "Expectation":
        """Whoever names a call expects one."""
        return msgspec.structs.replace(self, call=True) if self.call is None and (due or self.names_a_call) else self


def judge(
    raw: str,
    tools: Toolbox,
    expectation: Expectation,
    *,
    thinking: bool,
    dialect: Dialect = "v4",
    truncated: bool = False,
    marker_tokens: int | None = None,
) -> Judgment:
    """`marker_tokens` counts the ｜DSML｜ token in the output ids, where ids and such a token exist."""
    body = body_start(raw, thinking)
    every_tag = scan(raw, dialect)
    tags = [tag for tag in every_tag if tag.start >= body] if body else every_tag
    invokes, faults = read_invokes(raw, tags)
    faults += text_faults(raw, every_tag, thinking, body)
    faults += tag_faults(raw, tags, body)
    if truncated:
        faults.append(Fault(Finding.TRUNCATED, len(raw)))
    if marker_tokens is not None and marker_tokens < len(every_tag):
        faults.append(Fault(Finding.SPELLED_MARKER, raw.find(MARKER_TOKEN)))
    return concluded(raw, body, invokes, faults, tools, expectation)


def concluded(
    raw: str, body: int, invokes: list[Invoke], faults: list[Fault], tools: Toolbox, expectation: Expectation
) -> Judgment:
    """Add what the tools and the expectation say to the faults of the markup."""
    for invoke in invokes:
        if schema := tools.schemas.get(invoke.name):
            faults += schema.faults(invoke)
        else:
            faults.append(Fault(Finding.UNKNOWN_TOOL, invoke.offset, invoke.name))
    if invokes:
        faults += _unmet(expectation, invokes)
    elif expectation.call:
        faults.append(Fault(Finding.NO_CALL, body))
        if not MARKER.search(raw, body) and (text := tools.call_as_text.search(raw, body)):
            faults.append(Fault(Finding.CALL_AS_TEXT, text.start()))

    if faults:
        faults = _first_of_each_finding(faults)
        if not is_well_formed(faults[0].finding):
            return Judgment(faults, None)
    return Judgment(faults, [Call(invoke.name, invoke.arguments) for invoke in invokes])


def _unmet(expectation: Expectation, invokes: list[Invoke]) -> Iterator[Fault]:
    if expectation.call is False:
        yield Fault(Finding.UNEXPECTED_CALL, invokes[0].offset, invokes[0].name)
    if not expectation.names_a_call:
        return
    candidates = [invoke for invoke in invokes if expectation.tool in (None, invoke.name)]
    if not candidates:
        yield Fault(Finding.WRONG_TOOL, invokes[0].offset, f"expected {expectation.tool}")
        return
    wanted, taken = [expectation.arguments, *expectation.more], dict[int, int]()

    def assign(want: int, tried: set[int]) -> bool:
        """Each wanted call needs an invoke of its own, so an earlier one may have to move to another."""
        for number, invoke in enumerate(candidates):
            if number not in tried and not _wrong_names(invoke, wanted[want]):
                tried.add(number)
                if number not in taken or assign(taken[number], tried):
                    taken[number] = want
                    return True
        return False

    for want, arguments in enumerate(wanted):
        if not assign(want, set()):
            invoke = next((invoke for number, invoke in enumerate(candidates) if number not in taken), None)
            name = _wrong_names(invoke, arguments)[0] if invoke else "a call is missing"
            yield Fault(Finding.WRONG_VALUE, (invoke or candidates[-1]).offsets.get(name, candidates[-1].offset), name)
            return


def _wrong_names(invoke: Invoke, wanted: dict[str, Any]) -> list[str]:
    return [
        name for name in wanted if name not in invoke.arguments or not same_json(invoke.arguments[name], wanted[name])
    ]


def same_json(one: Any, other: Any) -> bool:
    """Equality as JSON has it: 1 equals 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _first_of_each_finding(faults: list[Fault]) -> list[Fault]:
    first: dict[Finding, Fault] = {}
    for fault in sorted(faults, key=lambda fault: (RANK[fault.finding], fault.offset)):
        first.setdefault(fault.finding, fault)
    return list(first.values())
