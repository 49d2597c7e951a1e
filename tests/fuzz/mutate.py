"""Change one value of a JSON text and keep it JSON, which random bytes almost never do."""

import json

VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    2**31,
    2**70,
    0.5,
    1e300,
    "",
    "a",
    "\ud800",
    [],
    {},
    [None],
    [[]],
    {"a": {}},
    [{}],
    [0],
    ["a"],
]


def mutated(data, draw):
    head, body = (data[:1], data[1:]) if data[:1] < b"\t" else (b"", data)
    try:
        is_one = body.startswith(b"{\n")
        values = [json.loads(body)] if is_one else [json.loads(line) for line in body.splitlines()]
    except (ValueError, RecursionError):
        values = []
    places = list(_places(values))
    if not places:
        at = draw.randrange(len(data) + 1)
        return data[:at] + data[draw.randrange(len(data) + 1) :][: draw.randrange(20)] + data[at + draw.randrange(20) :]
    (holder, key), (other, other_key) = draw.choices(places, k=2)
    if draw.random() < 0.2:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(other[other_key])) if draw.random() < 0.3 else draw.choice(VALUES)
    return head + "".join(json.dumps(value, indent=0 if is_one else None) + "\n" for value in values).encode()


def _places(value):
    # Three items of a list stand for all.
    for key in value if isinstance(value, dict) else range(min(len(value), 3)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
