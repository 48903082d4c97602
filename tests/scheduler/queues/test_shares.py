import random

import pytest

from steppe.scheduler.queues.shares import Bid, divide


@pytest.mark.parametrize(
    ("total", "bids", "shares"),
    [
        pytest.param(100, [(40, 10), (30, 100), (30, 100)], [10, 45, 45], id="E1 idle quota"),
        pytest.param(100, [(10, 100), (10, 100, 3)], [30, 70], id="E2 weights"),
        pytest.param(100, [(0, 10), (0, 100), (0, 100, 2)], [10, 30, 60], id="E3 second round"),
        pytest.param(100, [(10, 25), (10, 100), (20, 100, 0)], [25, 55, 20], id="E4 zero weight"),
        pytest.param(100, [(10, 70, 1, 200), (10, 100), (10, 100)], [70, 15, 15], id="E5 priority"),
        pytest.param(10, [(0, 10)] * 3, [4, 3, 3], id="E6 oldest"),
        pytest.param(10, [(0, 10), (0, 10, 2), (0, 10, 4)], [1, 3, 6], id="E7 largest fraction"),
        pytest.param(16, [(12, 20), (12, 20), (0, 5)], [12, 12, 0], id="E8 oversubscribed"),
        pytest.param(5, [(0, 9, 1, 200), (0, 9, 1, 200), (0, 9)], [3, 2, 0], id="E9 no crumbs"),
        pytest.param(4000, [(3921, 4000, 0), (-1, 80)], [3921, 80], id="E11 unlimited"),
    ],
)
def test_worked_examples(total, bids, shares):
    assert divide(total, [Bid(*each) for each in bids]) == shares


@pytest.mark.parametrize(
    ("uses", "k", "shares"),
    [
        ((0.6, 0.2), 1, [33, 67]),
        ((1, 0), 1, [0, 100]),
        ((1, 1), 1, [50, 50]),
        ((1, 0), 0, [50, 50]),
    ],
)
def test_past_use_lowers_a_weight(uses, k, shares):
    assert divide(100, [Bid(0, 100, use=use) for use in uses], k) == shares


def test_past_use_leaves_a_quota_alone():
    assert divide(100, [Bid(40, 100, use=1), Bid(0, 100)], 1) == [40, 60]


def test_shares_keep_within_demand_and_leave_nothing_that_is_wanted():
    dice = random.Random(1)
    for _ in range(500):
        total, pick = dice.randrange(60), dice.randrange
        bids = [Bid(pick(-1, 9), pick(30), pick(4), pick(2), dice.random()) for _ in range(pick(6))]
        shares = divide(total, bids, pick(3))
        owed = [min(total if b.quota < 0 else b.quota, b.demand) for b in bids]
        wanted = [b.demand if b.weight else n for b, n in zip(bids, owed, strict=True)]
        assert all(a <= b <= c for a, b, c in zip(owed, shares, wanted, strict=True))
        assert sum(shares) == max(sum(owed), min(total, sum(wanted)))
