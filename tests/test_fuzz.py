"""The fuzzer's targets on a few seeded inputs. `make fuzz` runs them under atheris."""

import random

import pytest

from tests.benchmarks.fuzz import targets
from tests.benchmarks.fuzz.dice import Dice

INPUTS = {"decoders": 1000, "partial_downloads": 25, "sockets": 30}


@pytest.mark.parametrize("name", targets.NAMES)
def test_only_our_errors_escape(name):
    with targets.opened(name) as target:
        for seed in range(INPUTS.get(name, 150)):
            target(Dice(random.Random(seed).randbytes(400)))
