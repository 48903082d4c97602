import pytest

from support.workloads import asks, load, refusal, times

FIELDS = (
    *("number", "submit", "wait", "run", "allocated", "cpu", "used", "requested", "limit"),
    *("memory", "status", "user", "group", "program", "queue", "partition", "after", "think"),
)
HEAD = "; Version: 2.2\n;\n; Note: submit, duration, queue\n" + "; Queue: 1 batch\n" * 120


def line(number, **given):
    usual = {"number": number, "submit": 0, "run": 60, "allocated": 1, "status": 1}
    return "".join(f" {(usual | given).get(field, -1):>6}" for field in FIELDS)


@pytest.mark.parametrize("head", [HEAD, ""], ids=["comments", "bare"])
def test_a_log_gives_its_jobs(head):
    first = line(1, wait=500, allocated=128, requested=100, used=9, memory=2048, limit=900, queue=2)
    second = line(2, submit=30, run=1.5, allocated=-1, requested=4, used=10_240.0, status=0)
    wide, small = load(head + first, "", "; a remark", second.replace(" ", "\t"))
    assert times([wide, small]) == [("1", 0, 60), ("2", 30, 1.5)]
    assert (asks(wide), asks(small)) == ((1, 128, 256, 0), (1, 4, 40, 0))
    assert (wide.queue, small.queue, wide.divisible) == ("2", "", True)


def test_jobs_that_did_not_run_are_left_out_with_a_word(caplog):
    jobs = load(
        line(1, status=5, wait=90, run=-1, allocated=-1, requested=8),
        line(2, status=5, run=0),
        line(3, status=5, run=7),
        line(4, run=0),
        line(5, run=-1),
        line(6, allocated=0),
    )
    assert times(jobs) == [("3", 0, 7), ("4", 0, 0)]
    assert [each.removeprefix("<stdin>: ") for each in caplog.messages] == [
        "left out 2 rows of jobs that never started, from row 1",
        "left out 1 row with no run time, from row 5",
        "left out 1 row with no number of processors, from row 6",
        'columns that are not used: "Wait Time"',
    ]


def test_the_parts_of_a_run_are_one_job():
    summed = line(1, run=30), line(1, run=10, status=2), line(1, submit=-1, run=20, status=3)
    apart = line(2, submit=5, run=10, status=2), line(2, submit=-1, run=15, status=4)
    assert times(load(*summed, *apart)) == [("1", 0, 30), ("2", 5, 25)]


def test_another_field_may_name_the_queue():
    assert load(line(1, group=12, queue=1), group="queue")[0].queue == "12"


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("2 0 0 60 1 -1", "row 2: has 6 fields; the Standard Workload Format has 18"),
        (line(2, run=-7), 'row 2, column "Run Time": must not be negative'),
        (line(2, allocated="x"), 'row 2, column "Allocated Processors": "x" is not a number'),
    ],
    ids=["short", "negative", "text"],
)
def test_a_bad_line_is_refused(last, words):
    assert words in refusal(line(1), last)
