"""How arms are told apart in every chart."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

# Okabe and Ito's colours, which hold under colour blindness, after a grey for the baseline.
_COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_SHAPES = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"))


class Look(NamedTuple):
    colour: str
    marker: str
    glyph: str


def looks_of(arms: Iterable[str]) -> dict[str, Look]:
    return {arm: Look(colour, *shape) for arm, colour, shape in zip(arms, cycle(_COLOURS), cycle(_SHAPES))}
