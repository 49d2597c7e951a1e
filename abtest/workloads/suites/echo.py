"""Copy an identifier that is unique to the trial. That shows corruption and cross-talk inside valid DSML."""

from collections.abc import Iterator
from itertools import product

from abtest.dsml.conversation import Message
from abtest.dsml.findings import Call
from abtest.dsml.judge import Expectation
from abtest.workloads.case import Case, fresh_identifier
from abtest.workloads.suites.parts import ASSISTANT, RULE, Order, aside, exchange, simple_tool

# Each has at least 50 random bits, so no two trials of a run share one.
_SHAPES = {
    "hex": "xxxxxxxxxxxxxxxx",
    "digits": "9999-9999-9999-9999",
    "code": "XXX-9999-XXX-9999",
    "uuid": "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx",
    "path": "/var/spool/xxxx/xxxxxxxxxxxx.json",
}
_ASK = "Open the record {}"
_TOOL = simple_tool("open_record", "Open the record with exactly this id.", "id")


def cases(order: Order) -> Iterator[Case]:
    axes = {"shape": list(_SHAPES)[: 3 if order.small else None], "distance": ["near", "far"]}
    levels = axes | ({"distance": ["near"]} if order.small else {}) | order.levels(axes)
    for shape, distance in product(levels["shape"], levels["distance"]):
        model, history = _SHAPES[shape], []
        for example in (fresh_identifier(model, f"example/{n}") for n in range(2 if order.small else 0)):
            history += exchange(_ASK.format(example), Call(_TOOL.name, {"id": example}))
        if distance == "far":
            history += [Message("user", f"My record's id is {model}. Do nothing yet."), Message("assistant", "Noted.")]
            history += aside(12 if order.small else 200, str(order.seed))
        yield Case(
            f"{shape}-{distance}",
            [ASSISTANT, *history, Message("user", "Now open my record." if distance == "far" else _ASK.format(model))],
            [_TOOL],
            Expectation(True, _TOOL.name, {"id": model}),
            RULE,
            axes={"shape": shape, "distance": distance},
            identifier=model,
        )
