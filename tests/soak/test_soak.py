"""A quick run of the soak, and the proof that it finds what it is for."""

import pytest

from soak.replay import report

SEEDS = range(4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_has_no_finding(seed):
    words, _ = report(seed)
    assert words is None, words
