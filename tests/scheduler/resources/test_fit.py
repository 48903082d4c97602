"""The scalar and the vector form of fit give one answer, and it is the applier's."""

import numpy as np

from steppe.state.columns.table import how_many_on_each
from steppe.structs.resources import MANY, Footprint, free_on, how_many, overages
from support.cluster import node


def test_both_forms_count_alike():
    dice = np.random.default_rng(1)
    free = dice.integers(-3, 12, (3, 200))
    for wanted in dice.integers(0, 4, (40, 3)).tolist():
        one_by_one = [how_many(each, wanted) for each in free.T.tolist()]
        assert how_many_on_each(free, wanted).tolist() == one_by_one


def test_what_is_not_asked_for_sets_no_limit():
    assert (how_many([7, -1], [2, 0]), how_many([0], [0])) == (3, MANY)


def test_the_count_is_the_most_that_the_applier_would_take():
    host, dice = node("a", cpu=40, memory=30, disk=50, max_allocs=6), np.random.default_rng(2)
    for amounts in dice.integers(1, 12, (100, 3)).tolist():
        one = Footprint(*amounts, 1)
        most = how_many(free_on(host, Footprint()), one[:4])
        over = [bool(overages(host, Footprint().plus(one, n))) for n in (most, most + 1)]
        assert over == [False, True]
