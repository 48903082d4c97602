import io
import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import attrs
import pytest

from steppe.sim import load_workload, table, workload
from steppe.structs import Arrival, InvalidInput, SteppeError
from support.workloads import load, refusal

CLEAN = """\
name,submit,duration,count,cpu,memory,gpus,models,queue,priority,gang
train,2026-03-04 09:00:00,5400,4,12000,16384,8,A100|H100,vision,70,true
café,2026-03-25 17:30:00,1800.5,1,2000,4096,0.25,,,50,false
"""
EXPECTED = [
    Arrival(
        name="train",
        duration=timedelta(minutes=90),
        count=4,
        cpu=12000,
        memory=16384,
        gpus=8,
        models=["A100", "H100"],
        queue="vision",
        priority=70,
        gang=True,
    ),
    Arrival(
        name="café",
        submit=timedelta(days=21, hours=8, minutes=30),
        duration=timedelta(seconds=1800.5),
        cpu=2000,
        memory=4096,
        gpus=1,
        millicores=250,
    ),
]


def column(header, *cells, separator=";"):
    """A table of jobs that differ in one column."""
    rest = ("name", "a") if header.lower().startswith("duration") else ("duration", "1")
    rows = [(header, rest[0]), *((cell, rest[1]) for cell in cells)]
    return "".join(separator.join(row) + "\n" for row in rows)


def test_a_file_is_read_in_the_order_of_its_rows(tmp_path):
    header, *rows = CLEAN.splitlines()
    (path := tmp_path / "jobs.csv").write_text("\n".join([header, *rows[::-1]]), encoding="utf-8")
    assert load_workload(path) == EXPECTED[::-1]


def test_only_the_duration_is_required():
    assert load("duration\n60\n90\n") == [
        Arrival(name="job-1", duration=timedelta(seconds=60)),
        Arrival(name="job-2", duration=timedelta(seconds=90)),
    ]


GERMAN = """\ufeffsep=;
Planned jobs, second quarter;;;;
;;;;
Job Name;Submit-Time;DURATION;Count;CPU (GHz);Memory;GPU;GPU models;Queue;Priority;Gang;;

train;04.03.2026 09:00;01:30:00;4;12;16.384;8;"H100; A100";vision;70;TRUE;;
;;;;;;;;;;;;
café;25.03.2026 17:30;1.800,5;;2;4.096;0,25;;;;no;;
"""
AMERICAN = """\
,name,submit,duration,count,cpu,memory,gpus,models,queue,priority,gang
0,train,3/4/26 9:00 AM,"5,400",4.0,"12,000","16,384",8,"A100, H100",vision,70,Yes
1,café,3/25/26 5:30 PM,"1,800.50",1.0,"2,000",4 GB,25%,N/A,,50,No
"""
JSON_LINES = """\
{"name": "train", "submit": 0, "duration": "1h30m", "count": 4, "cpu": 12000, "memory": 16384,\
 "gpus": 8, "models": ["A100", "H100"], "queue": "vision", "priority": 70, "gang": true}

{"Name": "café", "submit_time": "21d 8h30m", "duration": 1800.5, "cpu": 2e3, "memory": "4GiB",\
 "gpu": 0.25, "queue": null}
"""


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN.replace(",", " , "), id="padded"),
        pytest.param("Jobs\n\n# name, queue\n" + CLEAN + "# the end, at last\n", id="comments"),
        pytest.param(CLEAN + CLEAN.splitlines()[0], id="headers again"),
        pytest.param(GERMAN, id="German sheet"),
        pytest.param(AMERICAN, id="American sheet"),
        pytest.param(JSON_LINES, id="JSON Lines"),
    ],
)
def test_every_form_gives_the_same_jobs(text, caplog):
    assert (load(text), caplog.messages) == (EXPECTED, [])


def test_the_columns_of_the_alibaba_lists(caplog):
    jobs = load(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
        "creation_time,deletion_time,scheduled_time\n"
        "part,6000,12000,1,460,V100|T4|T4,LS,Running,100,400,150\n"
        "many,9000,20000,8,1000,,BE,Failed,200,200,200\n"
        "none,0,0,0,0,,BE,Running,300,350,300\n"
        "waits,1000,100,1,1000,,BE,Pending,300,350,\n"
    )
    facts = [(j.submit.seconds, j.duration.seconds, j.cpu, j.memory) for j in jobs]
    assert facts == [(100, 250, 6000, 12000), (200, 0, 9000, 20000), (300, 50, 1, 10)]
    cards = [(j.gpus, j.millicores, j.models) for j in jobs]
    assert cards == [(1, 460, ("T4", "V100")), (8, 1000, ()), (0, 1000, ())]
    assert [(j.cores, j.divisible) for j in jobs] == [(6, False), (9, False), (0, False)]
    assert caplog.messages == [
        "<stdin>: left out 1 row of jobs that never started, from row 5",
        '<stdin>: columns that are not used: "qos", "pod_phase"',
    ]


@pytest.mark.parametrize(
    ("header", "cell", "seconds"),
    [
        *(
            ("duration", cell, 5400)
            for cell in (
                *("5400", "5.4E+03", "5 400", "5\N{NO-BREAK SPACE}400", "5'400", "90m", "90 min"),
                *("1h30m", "1 hour, 30 minutes", "1.5h", "1,5 h", "1:30:00", "PT1H30M"),
            )
        ),
        *(
            ("duration", cell, 93600)
            for cell in ("26:00:00", "1-02:00:00", "1 day, 2:00:00", "1d2h", "P1DT2H")
        ),
        ("Duration (min)", "90", 5400),
        ("duration_in_hours", "1.5", 5400),
        ("duration_ms", "2s", 2),
    ],
)
def test_durations(header, cell, seconds):
    assert load(column(header, cell))[0].duration == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "cell",
    [
        "2026-04-25T13:30",
        "2026/4/25 13:30:00.000",
        "20260425T133000",
        "25/04/2026 13:30",
        "4/25/2026 1:30:00 PM",
        "25-04-2026 13:30",
        "25.4.26 13:30",
        "25-Apr-26 13:30",
        "Saturday, April 25th, 2026 at 1:30 p.m.",
    ],
)
def test_dates_count_from_the_earliest(cell):
    jobs = load(column("submit", cell, "2026-04-24"))
    assert [job.submit for job in jobs] == [timedelta(hours=37.5), timedelta(0)]


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        pytest.param(["03/04/2026", "13/04/2026"], 10, id="day first"),
        pytest.param(["03/04/2026", "04/13/2026"], 40, id="month first"),
        pytest.param(["03/03/2026", "04/04/2026"], 32, id="either way"),
        pytest.param(["2026-04-03T02:00+02:00", "2026-04-04 00:00:00 UTC"], 1, id="zones"),
        pytest.param(["3 Apr 2026 03:00 GMT+3", "2026-04-04 00:00Z"], 1, id="ahead of GMT"),
        pytest.param(["31.12.69", "1.1.1970"], 1, id="a short year, whatever today's is"),
        pytest.param(["1775174400", "1775260800"], 1, id="Unix times"),
    ],
)
def test_a_column_settles_what_its_times_mean(cells, days):
    jobs = load(column("submit", *cells))
    assert [job.submit for job in jobs] == [timedelta(0), timedelta(days=days)]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("duration,gpus\n1.234,1\n", 1.234),
        ("duration;gpus\n1,234;0,5\n", 1.234),
        ("duration;gpus\n1,234;0.5\n", 1234),
        ("duration;gpus\n1.234;0,5\n", 1234),
        ("duration;memory\n1,234;16,384\n", 1234),
        ("duration;gpus\n1,2340;1\n", 1.234),
    ],
)
def test_other_numbers_settle_the_decimal_mark(text, seconds):
    assert load(text)[0].duration == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("headers", "cells", "cards"),
    [
        ("gpus,fraction", "2,0.5", (2, 500)),
        ("gpus,fraction", ",50%", (1, 500)),
        ("gpus,fraction", "0,1", (0, 1000)),
        ("gpus,models", "0,T4", (0, 1000)),
        ("gpus,models", "0.0001,", (1, 1)),
    ],
)
def test_parts_of_cards(headers, cells, cards):
    (job,) = load(f"duration,{headers}\n1,{cells}\n")
    assert (job.gpus, job.millicores, job.models) == (*cards, ())


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("submit", ["03/04/2026"], "could be 3 April or 4 March"),
        ("submit", ["13/04/2026", "04/13/2026", "03/04/2026"], "could be 3 April or 4 March"),
        ("submit", ["2026-02-30"], "not a date and time that exists"),
        *(
            ("submit", [cell], "not a date and time that exists")
            for cell in ("2026-25-04", "04.25.2026", "45/04/04", "45-Apr-26", "1.2.26 13:00 pm")
        ),
        ("submit", ["2026-04-03", "25-04-26"], "is not a date, though others are"),
        ("submit", ["2026-04-03", "2026-04-03 09:00 CET"], "is not a date, though others are"),
        ("submit", ["2026-04-03", "60"], "is not a date, though others are"),
        ("submit", ["2026-04-03", ""], "has no value, though other rows have dates"),
        ("submit", ["2026-04-03 09:00", "2026-04-03 09:00Z"], "has a time zone, unlike"),
        ("submit", ["2026-04-03", "0226-04-03"], "more than 100 years before"),
        ("submit", ["46115.75"], "a spreadsheet's day number"),
        ("duration", ["1,234"], "could be 1.234 or 1234"),
        ("duration", ["1.234"], "could be 1.234 or 1234"),
        ("duration", ["0,5", "0.5", "1,234"], "could be 1.234 or 1234"),
        ("duration", ["1:30"], "write 1:30:00 or 00:1:30"),
        ("duration", ["-5"], "must not be negative"),
        ("duration", ["1h-5m"], "is not a length of time"),
        ("duration", ["1h30"], "is not a length of time"),
        ("duration", ["P1M"], "is not a length of time"),
        ("duration", ["9e99"], "at most 100 years"),
        ("duration", [""], "every job needs a duration"),
        ("count", ["1,000"], "could be 1 or 1000"),
        ("count", ["0"], "must be from 1 to 100,000"),
        ("cpu", ["2000", "2000.5"], "whole number of MHz"),
        ("cpu", ["4e92"], "must be from 0"),
        ("cpu", ["4 sockets"], "unknown unit"),
        ("memory", ["#DIV/0!"], "is not a number"),
        ("memory", ["-1"], "must be from 0"),
        ("gpus", ["1.5"], "whole cards or a part of one"),
        ("models", ["T4"], "names a model, but no GPUs"),
        ("priority", ["101"], "must be from 1 to 100"),
        ("gang", ["maybe"], "true or false"),
        ("name", ["x" * 256], "at most 255 bytes"),
    ],
)
def test_a_bad_cell_is_named_with_its_cause(header, cells, words):
    with pytest.raises(InvalidInput) as caught:
        load(column(header, *cells))
    (fault,) = caught.value.faults
    assert fault.path == f'row {len(cells) + 1}, column "{header}"'
    assert words in fault.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n,,\n", "is empty"),
        ("name,duration\n", "has no jobs"),
        ("a,60\nb,90\n", "has no row of headers"),
        ("name,cpu_milli,num_gpu\na,1,1\n", "no column says how long the jobs run"),
        ("duration,cpu,cpu\n1,2,3\n", 'row 1, column "cpu": appears twice'),
        ("duration,gpu,GPUs\n1,2,3\n", 'column "GPUs": means the same as "gpu"'),
        (
            "name,duration\na,1\n\nname,duration,gpus\nb,1,1\n",
            "other headers in row 1 than in row 4",
        ),
        ("duration,gpus\n1,0,5\n", 'row 2: "5" is past the last header'),
        ('name,duration\n"a,1\nb,2\n', "row 2: cannot be split into cells"),
        ("name,duration\na,1\nTotal,1\n", 'row 3: "Total" looks like a row of totals'),
        ("submit,end\n9,5\n", 'row 2, column "end": "5" is before the submit time'),
        ("duration,gpus,fraction\n1,0.5,0.25\n", "the part of a card is given twice"),
        ('[{"duration": 1}]', "write JSON Lines"),
        ('{"duration": 1}\n{"duration": \n', "row 2: is not one whole JSON object"),
        ('{"duration": 1}\n7\n', "row 2: must be a JSON object"),
        ('{"duration": 1, "duration": 2}', 'row 1: "duration" appears twice'),
        ('{"duration": 1, "name": "\\ud800"}', "half of a character"),
        ('{"duration": 1, "cpu": 5}\n{"duration": 1, "cup": 5}', 'row 2, column "cup": is unknown'),
        ('{"name": ' + "[" * 9000, "row 1: is nested too deeply"),
        ("duration\n" + "," * 70_000, "characters in row 2"),
        ("duration," + ",".join(f"c{n}" for n in range(200)), "more than 200 columns"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_is_refused(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [("memroy", "memory"), ("Priorty", "priority"), ("gups", "gpus"), ("mem_bytes", "memory")],
)
def test_a_misspelt_header_gets_no_default(slip, meant):
    assert f'"{slip}": is unknown; did you mean "{meant}"?' in refusal(column(slip, "1"))


def test_other_columns_are_a_warning(caplog):
    (job,) = load("duration,memory,memory_used,account\n1,512,100,x\n")
    assert job.memory == 512
    assert caplog.messages == ['<stdin>: columns that are not used: "memory_used", "account"']


def test_faults_are_listed_by_row_and_capped():
    lines = refusal("Jobs\n\nduration,gang\n" + "soon,maybe\n" * 15).splitlines()
    assert (lines[0], lines[-1]) == ("<stdin> has 30 problems", "  ... and 10 more")
    assert [line.split(",")[0] for line in lines[1:-1]] == [f"  row {n // 2}" for n in range(8, 28)]


def test_names_stay_as_they_are_and_may_repeat():
    names = ["007", "[b]x[/b]", "N/A", "#1", "007"]
    assert [job.name for job in load(column("name", *names))] == names


def test_other_encodings_are_refused():
    with pytest.raises(SteppeError, match="save the file as UTF-8"):
        load_workload(io.BytesIO(CLEAN.encode("utf-16")))


def test_the_limits_on_size(monkeypatch):
    assert "more than 200,000 rows" in refusal("duration\n" + "1\n" * 300_000)
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    row = json.dumps({"duration": 1}) + "\n"
    assert [attrs.evolve(job, name="") for job in load(row * 2)] == [
        Arrival(name="", duration=timedelta(seconds=1))
    ] * 2
    assert "rows; split it" in refusal(row * 3)
    monkeypatch.setattr(workload, "MAX_BYTES", 2**20)
    assert "larger than 1 MiB" in refusal("\n" * (2**20 + 1))


def test_the_manuals_two_examples_are_the_same():
    manual = (Path(__file__).parents[2] / "docs/workloads.md").read_text(encoding="utf-8")
    as_csv, as_json = re.findall(r"```(?:csv|json)\n(.*?)```", manual, re.DOTALL)
    assert load(as_csv) == load(as_json)


def test_the_command_line_starts_without_the_libraries_for_tables():
    code = "import sys, steppe.cli as c; c.main(['simulate', '--help']); print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"simulate" in shown
    assert {b"babel", b"dateutil"}.isdisjoint(shown.split())
