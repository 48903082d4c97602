"""When cron expressions match."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from steppe.structs import Periodic
from steppe.structs.syntax.cron import next_launch, parse_cron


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
        ("0 0 1 March,december *", ["2026-03-01 00:00", "2026-12-01 00:00"]),
        ("0 0 1 june-July *", ["2026-06-01 00:00", "2026-07-01 00:00"]),
        ("0 0 * * FRIL", ["2026-01-30 00:00", "2026-02-27 00:00"]),
        ("0 0 * * Friday#2", ["2026-01-09 00:00", "2026-02-13 00:00"]),
        pytest.param("0 0 9 * *,1", ["2026-01-09 00:00", "2026-02-09 00:00"], id="* in a list"),
        pytest.param("0 0 30 2 */6", ["2026-02-01 00:00", "2026-02-07 00:00"], id="no 30th"),
    ],
)
def test_matches(cron, expected):
    assert launches([cron], "2026-01-01 00:00") == expected


@pytest.mark.parametrize(
    ("field", "days"),
    [
        ("1/2", "Mon Wed Fri"),
        ("thursday/3", "Thu"),
        ("*/3", "Sun Wed Sat"),
        ("7/2", "Sun Tue Thu Sat"),
        ("7-1", "Sun Mon"),
        ("7-7", "Sun"),
        ("5-7", "Sun Fri Sat"),
        ("Sat-Sun", "Sun Sat"),
        ("MON-SUN/2", "Sun Mon Wed Fri"),
        ("Monday,,05,", "Mon Fri"),
    ],
)
def test_weekdays(field, days):
    week = {
        day: launches([f"0 0 * * {field}"], f"2026-01-{day - 1:02} 12:00") for day in range(4, 11)
    }
    found = (day for day, (first, _) in week.items() if first == f"2026-01-{day:02} 00:00")
    assert " ".join(f"{date(2026, 1, day):%a}" for day in found) == days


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


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Australia/Lord_Howe", "2026-04-03"),
        ("Australia/Lord_Howe", "2026-10-02"),
        ("America/Santiago", "2026-04-03"),
        ("America/Santiago", "2026-09-04"),
        ("America/Havana", "2026-10-30"),
        ("Antarctica/Troll", "2026-10-23"),
        ("Pacific/Apia", "2011-12-28"),
    ],
)
@pytest.mark.parametrize(("minutes", "hours"), [([0], [0]), ([15, 45], [0, 1, 2, 23]), ([0], [12])])
def test_launches_are_the_matches_of_the_wall_clock_where_it_changes_oddly(
    zone, day, minutes, hours
):
    start = datetime.fromisoformat(f"{day}T00:00Z")
    ticks = [start + timedelta(minutes=15 * n) for n in range(5 * 96)]
    shown = ((each, each.astimezone(ZoneInfo(zone))) for each in ticks)
    matches = [each for each, wall in shown if wall.minute in minutes and wall.hour in hours]
    cron = " ".join(",".join(map(str, each)) for each in (minutes, hours)) + " * * *"
    periodic = Periodic(crons=[cron], time_zone=zone)
    for time in ticks[96 : 3 * 96]:
        assert next_launch(periodic, time) == min(each for each in matches if each > time)


def test_a_day_whose_midnight_is_skipped_has_no_launch():
    found = launches(["0 0 * * 0"], "2026-09-01 00:00", "America/Santiago")
    assert found == ["2026-09-13 03:00", "2026-09-20 03:00"]


def test_an_expression_that_matches_only_skipped_times_never_launches():
    assert launches(["* * 2 * 3 0#2 *"], "2026-01-01 00:00", "America/New_York") == []


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/90 * * * *", ["2026-01-01 01:00", "2026-01-01 02:00"]),
        ("0 0 L/2 * *", ["2026-01-31 00:00", "2026-02-28 00:00"]),
    ],
)
def test_a_stored_expression_launches_though_it_would_be_refused(cron, expected):
    assert launches([cron], "2026-01-01 00:00") == expected
    with pytest.raises(ValueError, match="step"):
        parse_cron(cron)


def test_a_year_begins_in_the_jobs_zone():
    assert launches(["0 0 1 1 * 2027"], "2026-01-01 00:00", "Asia/Tokyo") == ["2026-12-31 15:00"]


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("@midnight", "5 to 7 fields"),
        ("0 22-2 * * *", "write 22-2 as 22-23,0-2"),
        ("0 0 * * FRI-MON", "cannot wrap around"),
        ("*/60 * * * *", "in the minute it is at most 59"),
        ("0 5/24 * * *", "in the hour it is at most 23"),
        ("0 0 * * *,1-5/7", "in the day-of-week it is at most 6"),
        ("0 0 * * tues", "day-of-week"),
        ("0 0 * * 1/MON", "day-of-week"),
        ("0 0 * , *", "month"),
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
