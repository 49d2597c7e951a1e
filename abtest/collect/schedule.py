"""The planned order: which case and seed each trial has, and which server it goes to."""

import hashlib
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


def _draw(*key: object) -> int:
    # A hash, because no library promises the same random stream in its next release.
    return int.from_bytes(hashlib.blake2b(":".join(map(str, key)).encode(), digest_size=8).digest())


def uniform(*key: object) -> float:
    return (_draw(*key) >> 11) / 2**53


def seed_of(seed: int, index: int) -> int:
    return _draw("trial", seed, index) % 2**31


def case_of(seed: int, index: int, cases: int) -> int:
    """Rounds, each a shuffle of all cases, so that any early look is balanced."""
    return _round(seed, index // cases, cases)[index % cases]


@lru_cache(maxsize=16)
def _round(seed: int, number: int, cases: int) -> list[int]:
    return sorted(range(cases), key=lambda case: _draw("round", seed, number, case))


def launch_spans(trials: int, launches: int) -> list[tuple[int, int]]:
    """Each launch takes one stretch of the planned order."""
    return list(pairwise(trials * launch // launches for launch in range(launches + 1)))


def share(trials: int, concurrency: int, launch: tuple[int, int], replica: tuple[int, int]) -> NDArray[np.int64]:
    """The trials of one server. `launch` and `replica` are each (which, of how many).

    Replicas take turns in stretches as long as the concurrency, so a burst on one stays together in the order.
    """
    indices = np.arange(*launch_spans(trials, launch[1])[launch[0]])
    return indices.compress(indices // concurrency % replica[1] == replica[0])
