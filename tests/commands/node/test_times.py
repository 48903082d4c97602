"""Times as people type them."""

import time
from datetime import UTC, datetime

import pytest

from steppe.commands.common.times import parse_time

NOW = datetime(2027, 1, 4, 12, tzinfo=UTC)
"""A Monday."""


@pytest.fixture(autouse=True)
def _in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-01-09 08:00", "01-09 07:00"),
        ("2027-07-09T08:00:00", "07-09 06:00"),
        ("2027-01-09T08:00:00.000Z", "01-09 08:00"),
        ("2027-01-09 08:00 -05:00", "01-09 13:00"),
        ("2027-01-09 8:00 utc", "01-09 08:00"),
        ("2027-01-09 08:00 America/Chicago", "01-09 14:00"),
        ("2027-01-09", "01-08 23:00"),
        ("9 Jan 2027, 8:30 pm", "01-09 19:30"),
        ("25/01/2027 08:00", "01-25 07:00"),
        ("22:00", "01-04 21:00"),
        ("Tomorrow at 12am", "01-04 23:00"),
        ("sat 8am", "01-09 07:00"),
        ("tomorrow 01:00 Pacific/Auckland", "01-05 12:00"),
        (" in 1h 30m ", "01-04 13:30"),
        ("in 3d 2h", "01-07 14:00"),
        ("now+2h", "01-04 14:00"),
    ],
)
def test_what_is_read(typed, meant):
    assert parse_time(typed, NOW) == datetime.fromisoformat(f"2027-{meant}Z")


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("02/03/2027 08:00", "could be 2 March or 3 February"),
        ("2027-01-09 08:00 CST", "not a sure zone"),
        ("08:00 Mars/Olympus", "not a sure zone"),
        ("2027-10-31 02:30", "twice or never"),
        ("2027-03-28 02:30", "twice or never"),
        ("2027-03-14 02:30 America/Chicago", "twice or never"),
        ("monday 18:00", "today is a Monday"),
        ("tomorrow 8", "is not a day"),
        ("13pm", "from 1 to 12"),
        ("25:00", "hour must be"),
        ("2027-02-30 08:00", "that exists"),
        ("", "is not a day"),
    ],
)
def test_what_is_refused(typed, told):
    with pytest.raises(ValueError, match=told):
        parse_time(typed, NOW)
