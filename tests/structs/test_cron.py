"""When cron expressions match."""

from datetime import datetime

import pytest

from steppe.structs import Periodic
from steppe.structs.cron import next_launch, parse_cron


def launches(crons, after, zone="UTC"):
    """The next two, in UTC."""
    periodic, time = Periodic(crons=crons, time_zone=zone), datetime.fromisoformat(f"{after}Z")
    first = next_launch(periodic, time)
    both = filter(None, [first, first and next_launch(periodic, first)])
    return [f"{each:%Y-%m-%d %H:%M:%S}".removesuffix(":00") for each in both]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/15 * * * *", ["2026-01-01 00:15", "2026-01-01 00:30"]),
        ("@daily", ["2026-01-02 00:00", "2026-01-03 00:00"]),
        ("@weekly", ["2026-01-04 00:00", "2026-01-11 00:00"]),
        ("0 0 L * ?", ["2026-01-31 00:00", "2026-02-28 00:00"]),
        ("0 0 LW * *", ["2026-01-30 00:00", "2026-02-27 00:00"]),
        ("0 0 * * 5L", ["2026-01-30 00:00", "2026-02-27 00:00"]),
        ("0 0 * * mon#2", ["2026-01-12 00:00", "2026-02-09 00:00"]),
        ("0 0 29 2 *", ["2028-02-29 00:00", "2032-02-29 00:00"]),
        pytest.param("0 0 15W * *", ["2026-01-15 00:00", "2026-02-16 00:00"], id="off a Sunday"),
        pytest.param("0 0 3W,20 * *", ["2026-01-02 00:00", "2026-01-20 00:00"], id="a Saturday"),
        pytest.param("0 0 1W 8 *", ["2026-08-03 00:00", "2027-08-02 00:00"], id="not to July"),
        pytest.param("0 0 31W 4,5 *", ["2026-05-29 00:00", "2027-05-31 00:00"], id="not to June"),
        pytest.param("0 0 3 * MON", ["2026-01-03 00:00", "2026-01-05 00:00"], id="either day"),
        pytest.param("0 0 */10 * MON", ["2026-01-05 00:00", "2026-01-11 00:00"], id="or a step"),
        pytest.param("0 0 1 1 * 2030", ["2030-01-01 00:00"], id="a sixth field is the year"),
        pytest.param("0 0 1 6 * 2025/3", ["2028-06-01 00:00", "2031-06-01 00:00"], id="years"),
        pytest.param("* * * * * 2020-2025", [], id="years that are over"),
        pytest.param("0 0 29 2 * 2027,2029", [], id="no leap year"),
        pytest.param("*/20 * * * * * *", ["2026-01-01 00:00:20", "2026-01-01 00:00:40"], id="secs"),
    ],
)
def test_matches(cron, expected):
    assert launches([cron], "2026-01-01 00:00") == expected


def test_the_earliest_of_several_counts_once():
    found = launches(["0 9 * * *", "0 3,9 * * *"], "2026-01-01 05:00")
    assert found == ["2026-01-01 09:00", "2026-01-02 03:00"]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        pytest.param("0 9 * * *", "03-07 00:00", ["03-07 14:00", "03-08 13:00"], id="wall clock"),
        pytest.param("30 2 * * *", "03-07 00:00", ["03-07 07:30", "03-09 06:30"], id="skipped"),
        pytest.param("30 1 * * *", "11-01 00:00", ["11-01 05:30", "11-01 06:30"], id="repeated"),
        pytest.param("30 1 * * *", "11-01 06:10", ["11-01 06:30", "11-02 06:30"], id="never past"),
        pytest.param("0 * * * *", "11-01 04:30", ["11-01 05:00", "11-01 06:00"], id="hourly"),
    ],
)
def test_daylight_saving(cron, after, expected):
    found = launches([cron], f"2026-{after}", "America/New_York")
    assert found == [f"2026-{each}" for each in expected]


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "America/Havana", "America/Santiago"])
@pytest.mark.parametrize("cron", ["0 0 * * *", "15,45 0-2,23 * * *"])
def test_launches_only_move_forward_where_clocks_change_oddly(zone, cron):
    periodic = Periodic(crons=[cron], time_zone=zone)
    time = datetime.fromisoformat("2026-01-01T00:00Z")
    while time.year == 2026:
        time, before = next_launch(periodic, time), time
        assert time > before


def test_a_year_begins_in_the_jobs_zone():
    assert launches(["0 0 1 1 * 2027"], "2026-01-01 00:00", "Asia/Tokyo") == ["2026-12-31 15:00"]


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("@midnight", "5 to 7 fields"),
        ("0 22-2 * * *", "write 22-2 as 22-23,0-2"),
        ("0 0 30 2 *", "day-of-month"),
        ("0 0 32W * *", "day-of-month"),
        ("0 0 1-5W * *", "day-of-month"),
        ("0 0 * * * 30", "no year"),
        ("0 0 * * * 2030-2020", "no year"),
        ("0," * 500 + "0 * * * *", "at most 1,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(cron, words):
    with pytest.raises(ValueError, match=words):
        parse_cron(cron)
