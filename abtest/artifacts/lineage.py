"""Whether two checkpoints are one model, judged by the tensors that both leave unquantized."""

import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from abtest.artifacts.checkpoint import Checkpoint
from abtest.artifacts.formats import is_unquantized
from abtest.artifacts.tensors import TensorInfo, read_values

Tensors = Mapping[str, TensorInfo]
Slot = tuple[tuple[int, ...], tuple[int, ...]]
"""The numbers in a tensor's name (layer, expert) and its shape. Renaming keeps both."""

_SLOTS_SAMPLED = 24
_TENSORS_PER_SLOT = 6
_VALUES_PER_TENSOR = 4096
# Small or nearly constant tensors, such as norms still at one, agree between unrelated models.
_FEWEST_VALUES = 32
_FEWEST_DISTINCT = 8


class Lineage(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Literal["same", "different", "unverified"]
    evidence: str


def compare(one: Checkpoint, one_tensors: Tensors, other: Checkpoint, other_tensors: Tensors) -> Lineage:
    ours, theirs = _slots(one_tensors), _slots(other_tensors)
    shared = sorted(ours.keys() & theirs.keys())
    sample = shared if len(shared) <= _SLOTS_SAMPLED else _spread(shared)

    def matches(slot: Slot) -> dict[str, bool]:
        candidates = [_window(other, other_tensors[name]) for name in theirs[slot]]
        windows = {name: _window(one, one_tensors[name]) for name in ours[slot]}
        return {
            name: any(_equal(values, candidate) for candidate in candidates)
            for name, values in windows.items()
            if len(np.unique(values.astype(np.float64))) >= _FEWEST_DISTINCT
        }

    with ThreadPoolExecutor(8) as pool:
        outcome = {name: equal for found in pool.map(matches, sample) for name, equal in found.items()}
    if not outcome:
        return _without_sample(one_tensors, other_tensors)
    evidence = f"{sum(outcome.values())} of {len(outcome)} sampled unquantized tensors match"
    if any(outcome.values()):
        return Lineage("same", evidence)
    return Lineage("different", f"{evidence} ({', '.join(list(outcome)[:2])}, ...)")


def _without_sample(one: Tensors, other: Tensors) -> Lineage:
    for name in sorted(one.keys() & other.keys()):
        is_vector = len(one[name].shape) == 1 and is_unquantized(name, one) and is_unquantized(name, other)
        if is_vector and one[name].shape != other[name].shape:
            return Lineage(
                "different", f"{name} has shape {one[name].shape} in one and {other[name].shape} in the other"
            )
    return Lineage("unverified", "they share no unquantized tensor to compare")


def _slots(tensors: Tensors) -> dict[Slot, list[str]]:
    slots: dict[Slot, list[str]] = defaultdict(list)
    for name, tensor in sorted(tensors.items()):
        if is_unquantized(name, tensors) and tensor.elements >= _FEWEST_VALUES and "mtp." not in name:
            numbers = tuple(map(int, re.findall(r"\.(\d+)(?=\.)", name)))
            slots[numbers, tensor.shape].append(name)
    return {slot: names[:_TENSORS_PER_SLOT] for slot, names in slots.items()}


def _spread(slots: list[Slot]) -> list[Slot]:
    """The embedding and final norm, which sort first, and an even spread over the layers."""
    picks = np.linspace(0, len(slots) - 1, _SLOTS_SAMPLED - 3).round().astype(int)
    return [slots[pick] for pick in sorted({0, 1, 2, *picks})]


def _window(checkpoint: Checkpoint, tensor: TensorInfo) -> NDArray[Any]:
    # From the middle: an embedding's first and last rows are reserved tokens, which training never moves.
    count = min(tensor.elements, _VALUES_PER_TENSOR)
    return read_values(checkpoint, tensor, (tensor.elements - count) // 2, count)


def _equal(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Exactly equal in the narrower dtype. Of bf16 and fp16, either may be the narrower."""
    with np.errstate(over="ignore"):
        return any(
            narrow.itemsize <= wide.itemsize and np.array_equal(wide.astype(narrow.dtype), narrow)
            for narrow, wide in ((one, other), (other, one))
        )
