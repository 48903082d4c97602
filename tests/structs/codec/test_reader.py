"""The reader, on classes such as a route declares."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import pytest

from steppe.structs import InvalidInput
from steppe.structs.codec.reader import read, salvage
from steppe.structs.faults import Faults
from steppe.structs.fields import JsonObject, UnknownKeys, between, field, one_of, unused
from steppe.structs.job import JobType


class Body(JsonObject, json_paths=True):
    secret_id: str = ""


class Item(JsonObject, json_paths=True):
    id: str
    weight: int = field(1, between(1, 9))


class Order(Body, ignored=("AllowStale",)):
    first: Item | None = None
    items: Sequence[Item] = field((), most=3)
    by_name: Mapping[str, Item] | None = None
    kinds: Sequence[str] = field((), one_of("a", "b"))
    type: JobType = JobType.BATCH
    share: float = 1.0
    wait: timedelta | None = None
    raw: dict[str, Any] | None = None
    code: int = field(0, json="Hex", parse=lambda text: int(text, 16))
    policy: Any = unused("has no effect")


def faults(kind, plain):
    with pytest.raises(InvalidInput) as caught:
        read(kind, plain, "the request")
    return [str(each) for each in caught.value.faults]


def test_keys_match_in_any_case_and_null_or_empty_text_is_unset():
    raw = {"Big": 2**70}
    given = {"secretid": "s", "FIRST": {"id": "x", "Weight": None}, "Type": "", "Share": 2}
    order = read(Order, given | {"Wait": 10**9, "Raw": raw, "Hex": "ff", "AllowStale": 1}, "it")
    assert (order.secret_id, order.first.id, order.first.weight) == ("s", "x", 1)
    assert (order.type, order.share, order.wait) == ("batch", 2.0, timedelta(seconds=1))
    assert (order.code, order.raw is raw) == (255, True)


def test_every_fault_has_its_path():
    given = {
        "First": 3,
        "Items": [{"ID": "x"}, {"Weight": 10}],
        "ByName": {"k": {"ID": 1}},
        "Kinds": ["a", "c"],
        "Type": "daemon",
        "Share": "2",
    }
    assert faults(Order, given) == [
        "First: must be an object, got 3",
        "Items[1].Weight: must be from 1 to 9, got 10",
        "Items[1].ID: is required",
        'ByName["k"].ID: must be a string, got 1',
        'Kinds[1]: must be one of a, b, got "c"',
        'Type: must be one of service, batch, system, sysbatch, got "daemon"',
        'Share: must be a number, got "2"',
    ]


def test_a_list_past_its_limit_is_not_read():
    assert faults(Order, {"Items": [{"Wieght": 0}] * 4}) == [
        'Items[0].Wieght: unknown field; did you mean "Weight"?'
    ]
    assert faults(Order, {"Items": [7] * 4}) == ["Items: must be at most 3, got 4"]


def test_reading_ends_after_very_many_faults():
    found = faults(Order, {"Kinds": [0] * 5000})
    assert (len(found), found[-1][:28]) == (1001, "Kinds: the rest was not read")


@pytest.mark.parametrize(
    ("unknown", "outcomes"),
    [
        (UnknownKeys.WARNED, ["refused", "warned", "silent"]),
        (UnknownKeys.REFUSED, ["refused", "refused", "silent"]),
        (UnknownKeys.FORBIDDEN, ["refused", "refused", "refused"]),
        (UnknownKeys.PASSED, ["refused", "silent", "silent"]),
        (UnknownKeys.TOLERATED, ["warned", "warned", "silent"]),
    ],
)
def test_a_misspelt_an_unknown_and_an_empty_key(caplog, unknown, outcomes):
    class Own(Body, unknown=unknown):
        pass

    def outcome(plain):
        caplog.clear()
        try:
            read(Own, plain, "it")
        except InvalidInput:
            return "refused"
        return "warned" if caplog.messages else "silent"

    assert [*map(outcome, [{"SecretIDs": "s"}, {"Other": 1}, {"Other": 0}])] == outcomes


def test_an_unused_field_is_named_if_it_holds_something(caplog):
    read(Order, {"Policy": False}, "it")
    read(Order, {"Policy": True}, "it")
    assert caplog.messages == ["it: Policy: has no effect"]


def test_what_stands_in_for_a_faulty_part_is_not_blamed():
    order = salvage(Order, {"Items": [3, {"ID": "y"}], "Share": 0.5}, at := Faults())
    assert ([each.id for each in order.items], order.share) == (["", "y"], 0.5)
    for path in ("Items[0].ID", "Items[1].ID"):
        at.add(path, "is too short")
    assert [each.path for each in at.found] == ["Items[0]", "Items[1].ID"]
