"""Caches that are bounded in bytes."""

from steppe.structs import Constraint
from steppe.structs.caches import Newest, cached, size_of, weigh_ports


def test_a_key_counts_as_the_text_in_it():
    assert size_of(("ab", (b"c", 7, None), str)) == 3
    assert 5000 < size_of(Constraint("a", "=", "x" * 5000)) < 5100


def test_a_function_s_cache_is_emptied_once_it_has_taken_its_budget():
    computed = []
    recall = cached(100, budget=10)(lambda text: computed.append(text))
    for text in ("aaaa", "bbbb", "aaaa", "cccc", "cccc", "aaaa", "cccc"):
        recall(text)
    assert computed == ["aaaa", "bbbb", "cccc", "aaaa"]


def test_a_short_text_that_names_every_port_counts_as_large():
    assert weigh_ports("1-65535", frozenset(range(1, 65536))) > 2_000_000
    assert weigh_ports("", range(1, 65536)) == weigh_ports("", None) == 0


def kept(count, budget, sizes):
    cache = Newest(count, budget)
    for key, size in enumerate(sizes):
        assert cache.add(key, "first", size) == cache.add(key, "second", size) == "first"
    return [key for key in range(len(sizes)) if cache.get(key)]


def test_the_newest_are_kept_by_count_and_by_size():
    assert kept(4, 100, [1] * 4) == [0, 1, 2, 3]
    assert kept(4, 100, [1] * 5) == [2, 3, 4]
    assert kept(100, 100, [25] * 5) == [2, 3, 4]
    assert kept(100, 100, [1, 1, 500]) == [0, 1, 2]
    assert kept(100, 100, [1, 500, 1]) == [2]
