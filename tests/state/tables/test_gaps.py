"""The arithmetic of time that does not count."""

import random
from datetime import timedelta
from itertools import count, islice

import pytest

from steppe.state.tables.gaps import EVER, Gap, after_listening, merged


def at(second):
    return EVER + timedelta(seconds=second)


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_counting_second_by_second(seed):
    dice = random.Random(seed)
    for _ in range(200):
        starts = [dice.randrange(60) for _ in range(dice.randrange(6))]
        spans = [range(each, each + dice.randrange(15)) for each in starts]
        start, ttl = dice.randrange(60), dice.randrange(1, 30)
        counted = (s for s in count(start) if not any(s in each for each in spans))
        *_, last = islice(counted, ttl)
        gaps = merged(Gap(at(each.start), at(each.stop)) for each in spans)
        assert after_listening(timedelta(seconds=ttl), at(start), gaps) == at(last + 1)


def test_only_the_latest_gaps_are_kept():
    kept = merged(Gap(at(2 * each), at(2 * each + 1)) for each in range(10_000))
    assert (len(kept), kept[-1].end) == (256, at(19_999))
