import pytest

from support.workloads import asks, load, refusal, times

EXPORT = """\
JobID|JobName|Account|Partition|Submit|Start|End|Elapsed|Timelimit|State|Priority|AllocTRES
40|early|bio|cpu|@06:00:00|None|@07:00:00|00:00:00|Partition_Limit|CANCELLED by 7|0|
41|fit|ml|gpu|@08:00:00|@09:00:00|@11:00:00|02:00:00|1-00:00:00|COMPLETED|4294901757|\
billing=32,cpu=32,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=0,mem=187.50G,node=2
41.batch|batch|ml||@09:00:00|@09:00:00|@11:00:00|02:00:00||COMPLETED||cpu=16,mem=96000M,node=1
41.extern|extern|ml||@09:00:00|@09:00:00|@11:00:00|02:00:00||COMPLETED||cpu=32,node=2
41.0|python|ml||@09:00:01|@09:00:01|@11:00:00|01:59:59||COMPLETED||cpu=32,node=2
42_1|scan|bio|cpu|@08:10:00|@08:10:00|@08:11:00|00:01:00|UNLIMITED|FAILED|900|cpu=1,mem=1G,node=1
42_1.interactive|interactive|bio||@08:10:00|@08:10:00|@08:11:00|00:01:00||FAILED||cpu=1,node=1
42_[2-9%2]|scan|bio|cpu|@08:10:00|Unknown|Unknown|00:00:00|10:00|PENDING|900|
43+0|mix|bio|cpu|@08:20:00|@08:20:00|@08:22:00|00:02:00|05:00|TIMEOUT|900|cpu=2,mem=2G,node=1
43+0.0+1|sh|bio||@08:20:00|@08:20:00|@08:22:00|00:02:00||CANCELLED||cpu=2,node=1
43+1|mix|bio|cpu|@08:20:00|@08:20:00|@08:22:00|00:02:00|05:00|TIMEOUT|900|cpu=4,mem=1G,node=1
44|long|bio|cpu|@08:30:00|@08:30:00|Unknown|1-00:00:05|7-00:00:00|RUNNING|900|cpu=1,mem=1G,node=1
""".replace("@", "2026-05-04T")


def as_spreadsheet(text):
    rows = (line.split("|") for line in text.splitlines())
    return "\r\n".join(",".join(f'"{c}"' if "," in c else c for c in row) for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(EXPORT, id="-P"),
        pytest.param(EXPORT.replace("\n", "|\n"), id="-p"),
        pytest.param(EXPORT.replace("|", ";"), id="--delimiter"),
        pytest.param(EXPORT + EXPORT, id="twice"),
        pytest.param(as_spreadsheet(EXPORT), id="saved as CSV"),
    ],
)
def test_an_export_gives_the_jobs_that_ran(text):
    jobs = load(text)
    assert times(jobs) == [
        ("fit", 0, 7200),
        ("scan", 600, 60),
        ("mix", 1200, 120),
        ("mix", 1200, 120),
        ("long", 1800, 86_405),
    ]
    fit, scan, *_ = jobs
    assert (asks(fit), fit.gang, fit.models) == ((2, 16, 96_000, 8), True, ("a100",))
    assert (asks(scan), scan.gang, scan.divisible) == ((1, 1, 1024, 0), False, False)
    assert [(job.queue, job.priority) for job in (fit, scan)] == [("ml", 50), ("bio", 50)]


def test_what_is_not_replayed_is_told(caplog):
    load(EXPORT.replace("billing=32", "license/cad=1"))
    assert [each.removeprefix("<stdin>: ") for each in caplog.messages] == [
        "left out 2 rows of jobs that never started, from row 2",
        "TRES that are not simulated: license/cad",
        "the time so far is used for 1 job with no end, from row 13",
        'columns that are not used: "Partition", "Timelimit", "Priority"',
    ]


@pytest.mark.parametrize(
    ("headers", "cells", "each"),
    [
        ("AllocCPUS|NNodes|ReqMem", "8|2|500Mc", (2, 4, 2000, 0)),
        ("NCPUS|AllocNodes|ReqMem", "8|2|3Gn", (2, 4, 3072, 0)),
        ("ReqCPUS|ReqNodes|ReqMem", "8|2|3G", (2, 4, 1536, 0)),
        ("AllocCPUS|NCPUS|ReqCPUS|ReqMem", "2|2|1|0?", (1, 2, 300, 0)),
        ("AllocCPUS|NNodes|ReqMem", "1.50K|1K|0n", (1024, 1.5, 300, 0)),
        ("ReqCPUS|ReqMem|AllocTRES", "1|128Mc|cpu=2,mem=256,node=1", (1, 2, 256, 0)),
        ("ReqTRES", "cpu=4,gres/gpu=2,mem=1.500T,node=1", (1, 4, 1_572_864, 2)),
        ("ReqTRES|AllocTRES", "cpu=1,node=1|cpu=64,gres/gpu=4,node=1", (1, 64, 300, 4)),
        ("AllocTRES", "cpu=1,gres/gpu:t4=1,gres/gpu:l4=2,node=1", (1, 1, 300, 3)),
        ("NNodes|AllocGRES|ReqGRES", "2|gpu:8|gpu:4", (2, 0, 300, 4)),
        ("NNodes|ReqGRES", "2|gpu:v100:4,mic:1", (2, 0, 300, 4)),
    ],
)
def test_amounts(headers, cells, each):
    (job,) = load(f"JobIDRaw|ElapsedRaw|{headers}", f"7|60|{cells}")
    assert (asks(job), times([job])) == (each, [("7", 0, 60)])


@pytest.mark.parametrize(("asked", "models"), [("gres/gpu=1", ()), ("gres/gpu:t4=1", ("t4",))])
def test_a_job_is_tied_only_to_a_model_that_it_asked_for(asked, models):
    (job,) = load("JobID|Elapsed|ReqTRES|AllocTRES", f"7|01:00|{asked}|gres/gpu:t4=1,gres/gpu=1")
    assert (job.gpus, job.models, job.exact_models) == (1, models, False)


def test_with_no_count_of_nodes_a_job_may_be_divided():
    assert load("JobID|Elapsed|AllocCPUS", "7|00:01:00|512")[0].divisible


@pytest.mark.parametrize(
    ("header", "ran", "did_not"),
    [
        ("State", "COMPLETED", "CANCELLED by 0"),
        ("NodeList", "n[1-2]", "None assigned"),
        ("AllocCPUS", "1", "0"),
        ("AllocTRES", "cpu=1", ""),
    ],
)
def test_a_start_that_is_only_a_cancellation_is_none(header, ran, did_not):
    jobs = load(f"JobID|{header}|Submit|Start|End", f"1|{ran}|0|9|9", f"2|{did_not}|0|9|9")
    assert times(jobs) == [("1", 0, 0)]


def test_each_run_of_a_requeued_job_counts_and_of_two_exports_the_later():
    lines = "7|a|0|10|RUNNING", "7|a|0|30|REQUEUED", "7|a|40|60|COMPLETED", "7|b|40|5|COMPLETED"
    jobs = load("JobID|Cluster|Submit|ElapsedRaw|State", *lines)
    assert times(jobs) == [("7", 0, 30), ("7", 40, 60), ("7", 40, 5)]


def test_jobs_may_arrive_when_they_became_eligible():
    day = "2026-05-04T"
    lines = (
        "JobID|Submit|Eligible|Elapsed|State",
        f"1|{day}08:00:00|{day}08:00:00|01:00|COMPLETED",
        f"2|{day}08:00:00|{day}08:01:00|01:00|COMPLETED",
        f"3|{day}08:00:00|Unknown|00:00|PENDING",
    )
    assert times(load(*lines)) == [("1", 0, 60), ("2", 0, 60)]
    assert times(load(*lines, Eligible="submit")) == [("1", 0, 60), ("2", 60, 60)]


def test_the_users_columns_go_first():
    lines = "JobID|Elapsed|Account|Partition|MaxRSS|AllocTRES", "7|01:00|ml|gpu||cpu=2,mem=9G"
    (job,) = load(*lines, "7.0|01:00|||1G|cpu=2", Partition="queue", MaxRSS="memory", JobID=None)
    assert (job.name, job.queue, job.cores, job.memory) == ("job-1", "gpu", 2, 300)


@pytest.mark.parametrize(
    ("name", "constraints"), [("a|b", ""), ('"a', ""), ('say "hi"', ""), ("a", "v100|a100")]
)
def test_free_text_may_hold_bars_and_quotes(name, constraints):
    lines = (
        "JobID|JobName|Elapsed|Constraints|AllocTRES|Comment",
        f"7|{name}|01:00|{constraints}|cpu=2|",
    )
    assert [(job.name, job.cores) for job in load(*lines)] == [(name, 2)]


def test_its_other_fields_are_no_slips(caplog):
    load("JobIDRaw|Elapsed|SubmitLine|NTasks|UID|MinCPU", "7|01:00|sbatch a|1|1000|00:01")
    assert 'not used: "SubmitLine", "NTasks", "UID", "MinCPU"' in caplog.text


@pytest.mark.parametrize("step", ["11_3.0", "11.12", "11+0.0+1", "11.batch"])
def test_a_step_whose_job_has_no_row_is_left_out_with_a_word(step, caplog):
    jobs = load("JobID|Elapsed|NCPUS", "10|00:01:00|4", f"{step}|00:01:00|4")
    assert [job.name for job in jobs] == ["10"]
    assert "1 row of job steps whose job has no row, from row 3" in caplog.text


def test_time_that_a_job_was_suspended_is_not_taken_for_its_run():
    headers, cells = "JobID|Start|End|Suspended|NCPUS", "1|2026-05-04T01:00|2026-05-04T02:00"
    assert "row 2 was suspended" in refusal(headers, f"{cells}|00:50:00|4")
    assert times(load(headers, f"{cells}|00:00:00|4")) == [("1", 0, 3600)]


def test_steps_show_an_export_whose_headers_were_retyped():
    jobs = load("Job Id,Elapsed", "12,00:10:00", "12.0,00:09:00")
    assert times(jobs) == [("12", 0, 600)]


def test_ids_with_dots_are_not_all_steps():
    assert len(load("JobID,Elapsed", "7.0,60", "8.0,60", "9.server,60")) == 3


def test_priorities_that_are_steppes_own_are_kept():
    assert load("JobID|Elapsed|Priority", "7|01:00|70")[0].priority == 70


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["JobID|JobName|AllocCPUS|State", "7|a|1|COMPLETED"], "needs Elapsed, or Start and End"),
        (["JobID|Submit|End", "7|0|60"], "needs Elapsed, or Start and End"),
        (["JobID    Elapsed ", "----- ---------- ", "7   00:01:00"], "export with `sacct -P"),
        (["JobName|AllocCPUS|Elapsed", "a|1|01:00", "batch|1|01:00"], "job step in row 3"),
        (["JobID|JobName|Start|End", "7|a", "b|0|9"], "fewer cells in row 2"),
        (["JobID|Elapsed", "7.batch|01:00"], "no job to replay, only 1 row of job steps"),
        (["JobID|Elapsed|AllocTRES", "7|01:00|cpu=2,me"], "is not a list such as cpu=8"),
        (["JobID|Elapsed|AllocTRES", "7|01:00|gres/gpu:t4=x"], "is not a number of GPUs"),
        (["JobID|Elapsed|ReqMem", "7|01:00|4Xc"], 'row 2, column "ReqMem": "4X" has an unknown'),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(lines, words):
    assert words in refusal(*lines)
