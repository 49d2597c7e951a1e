import random

import pytest

from tests.fuzz.mutate import mutated
from tests.fuzz.targets import SEEDS


@pytest.mark.parametrize("target", SEEDS)
def test_a_parser_answers_damaged_input_with_a_result_or_its_own_error(target):
    draw = random.Random(0)
    for _ in range(200):
        target(mutated(draw.choice(SEEDS[target]), draw))
