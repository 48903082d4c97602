"""No past wait is taken for run time, or for a queue's name."""

import pytest

from support.workloads import load, refusal, times

DAY = "2026-05-04 "


@pytest.mark.parametrize(
    ("headers", "cells"),
    [
        ("submit,start,end", "100,400,460"),
        ("submit,started_at,finished_at", "100,400,460"),
        ("submit,wait,end", "100,300,460"),
        ("submit,Wait Time (min),end", "100,5,460"),
        ("submit,wait,duration", "100,300,60"),
        ("start,wait,duration", "400,300,60"),
        ("start,end", "100,160"),
        ("submit,start,end", ",100,160"),
        ("submit,end,restarts,scheduler", "100,160,2,fifo"),
        ("submit,start,end,duration", "100,400,460,"),
        pytest.param("submit,start,end,duration", "100,400,460,360", id="duration holds the wait"),
        pytest.param("submit,start,end,duration", "100,400,900,60", id="it was suspended"),
        pytest.param("submit,start,duration", "100,soon,60", id="a start that is not needed"),
    ],
)
def test_a_job_runs_from_its_start(headers, cells):
    assert times(load(f"name,{headers}", f"a,{cells}")) == [("a", 100, 60)]


def test_with_no_submit_time_jobs_arrive_when_they_started():
    jobs = load("name,start_time,duration", f"a,{DAY}09:00,1h", f"b,{DAY}08:00,1h")
    assert times(jobs) == [("a", 3600, 3600), ("b", 0, 3600)]


@pytest.mark.parametrize("never", ["", "None", "Unknown", "NaT", "1970-01-01 01:00"])
def test_what_never_ran_or_never_ended_is_left_out_with_a_word(never, caplog):
    jobs = load(
        "name,submit,start,end",
        f"cancelled,{DAY}07:00,{never},{DAY}12:00",
        f"ran,{DAY}08:00,{DAY}10:00,{DAY}10:01",
        f"runs,{DAY}08:00,{DAY}10:00,{never}",
    )
    assert times(jobs) == [("ran", 0, 60)]
    assert caplog.messages == [
        "<stdin>: left out 1 row of jobs that never started, from row 2",
        "<stdin>: left out 1 row of jobs that had not ended, from row 4",
    ]


def test_a_unix_start_of_zero_is_none():
    jobs = load("name,start,end", "a,0,1777000900", "b,1777000000,1777000060")
    assert times(jobs) == [("b", 0, 60)]


def test_a_duration_that_is_all_waiting_is_no_job():
    lines = "name,submit,start,end,duration", "waited,10,,70,60", "planned,10,,,60"
    assert times(load(*lines)) == [("planned", 10, 60)]


def test_a_job_from_before_the_table_is_there_at_its_start():
    assert times(load("name,submit,start,end", "a,,,60", "b,5,7,9")) == [("a", 0, 60), ("b", 5, 2)]


def test_with_no_start_the_assumption_is_told(caplog):
    assert times(load("name,submit,end", "a,10,70")) == [("a", 10, 60)]
    assert "taken to run from its submission" in caplog.text


def test_an_end_that_is_not_read_is_named(caplog):
    assert times(load("name,submit,end,duration", "a,10,700,60")) == [("a", 10, 60)]
    assert caplog.messages == ['<stdin>: columns that are not used: "end"']


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["submit,dispatched,end", "1,5,9"], "--column dispatched=start"),
        (["submit,start,end", "1,9,5"], '"5" is before the start'),
        (["submit,start,end", "1,soon,5"], "is not a length of time"),
        (["submit,start,end", "1,,5"], "has no job to replay, only 1 row of jobs that never"),
        (["duration,queue", "60,0", "60,32"], "--column queue=queue or --column queue=wait"),
        (["duration,queue", "60,00:05:00"], "could be a name or a time waited"),
        (["duration,queue", "60,32s", "60,2h5m"], '"32s" could be a name or a time waited'),
        (["duration,queue", "60,PT32S"], "could be a name or a time waited"),
        (["submit,end,queue", "0,605,5"], "could be a name or a time waited"),
        (["submit,allocated_at,end", "1,5,9"], "--column allocated_at=start"),
        (["submit,duration,end,dispatched", "1,8,9,5"], "--column dispatched=start"),
        (["start,end", "0226-05-04,2026-05-04"], "more than 100 years after the start"),
    ],
)
def test_what_is_in_doubt_is_refused(lines, words):
    assert words in refusal(*lines)


@pytest.mark.parametrize(
    ("lines", "queues"),
    [
        (["vc,duration,queue", "red,60,32", "blue,60,0"], ["red", "blue"]),
        (["gpu_num,duration,queue", "1,60,32.0", "1,60,NaN", "1,60,N/A"], ["", "", ""]),
        (["submit,start,end,queue", "0,300,999,5m"], [""]),
        (["submit,start,end,queue", "0,32,99,32", "9,9,99,0"], ["", ""]),
        (["submit,start,end,queue", "0,120,999,2", "0,600,999,10"], ["", ""]),
        (["submit,start,end,queue", "0,32,99,101", "9,9,99,102"], ["101", "102"]),
        (["submit,start,end,queue", "0,0,99,1", "9,9,99,2"], ["1", "2"]),
        (["duration,queue", "60,1", "60,2"], ["1", "2"]),
        (["duration,wait,queue", "60,5,24h", "60,9,7d"], ["24h", "7d"]),
        (["duration,queue", "60,24h", "60,short", "60,long"], ["24h", "short", "long"]),
        (["vc,duration,queue", "red,60,32s"], ["red"]),
        (["vc,duration,queue", "red,60,short"], ["short"]),
    ],
)
def test_a_wait_is_no_queues_name(lines, queues):
    assert [job.queue for job in load(*lines)] == queues


def test_the_user_may_say_what_a_queue_of_numbers_is():
    lines = "name,submit,end,queue", "a,0,92,32"
    assert [job.queue for job in load(*lines, queue="queue")] == ["32"]
    assert times(load(*lines, queue="wait")) == [("a", 0, 60)]
