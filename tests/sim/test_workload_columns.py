"""What columns mean: cores, totals over nodes, hints, and the user's own mapping."""

import io

import pytest

from steppe.sim import load_workload
from steppe.structs import InvalidInput
from support.workloads import asks, load, refusal, times


@pytest.mark.parametrize(
    ("header", "cell", "cores"),
    [
        *((each, "8", 8) for each in ("cores", "CPUs", "cpu_num", "cpu_request", "CPU (cores)")),
        ("cpu_milli", "2500", 2.5),
        ("cores", "500m", 0.5),
        ("cpu", "500m", 0.5),
        ("cpu", "4 cores", 4),
    ],
)
def test_cores_are_read_as_cores(header, cell, cores):
    (job,) = load(f"duration,{header}", f"1,{cell}")
    assert (job.cores, job.cpu) == (cores, cores * 1000)


@pytest.mark.parametrize(
    "cells",
    [
        *([8, 32, 64], [0, 0, 1], [128, 192], [4, 512, 1024], [0.5, 200]),
        *([256, 512], [8, 64, 256, 512, 1000]),
    ],
)
def test_a_cpu_that_could_be_cores_is_refused_until_it_is_settled(cells):
    lines = ["duration,cpu", *(f"1,{each}" for each in cells)]
    assert "--column cpu=cores or --column cpu=cpu_mhz" in refusal(*lines)
    assert [job.cores for job in load(*lines, cpu="cores")] == cells
    assert not any(job.cores for job in load(*lines, cpu="cpu_mhz"))


@pytest.mark.parametrize("cells", [[100], [50, 200], [333, 2499], [500, 16_000, 64_000]])
def test_megahertz_stay_megahertz(cells, caplog):
    jobs = load("duration,cpu", *(f"1,{each}" for each in cells))
    assert [(job.cpu, job.cores) for job in jobs] == [(each, 0) for each in cells]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("field", "unit", "cells"),
    [("cpu", "MHz", [20, 500, 4000]), ("cpu", "MHz", [1024, 2048]), ("memory", "MB", [32, 64, 99])],
)
def test_a_slight_doubt_of_the_unit_is_a_warning_until_it_is_settled(field, unit, cells, caplog):
    lines = [f"duration,{field}", *(f"1,{each}" for each in cells)]
    load(*lines, **{field: f"{field}_{unit.lower()}"})
    assert caplog.messages == []
    assert [getattr(job, field) for job in load(*lines)] == cells
    assert f'{field} is read as {unit}, though "{cells[0]}" in row 2' in caplog.text


def test_megahertz_go_before_cores(caplog):
    (job,) = load("duration,cores,cpu", "1,2,5000")
    assert (job.cpu, job.cores) == (5000, 0)
    assert 'not used: "cores"' in caplog.text


def test_a_memory_that_could_be_gigabytes_is_refused_until_it_is_settled():
    lines = "duration,mem", "1,16", "1,32", "1,512"
    assert "--column mem=memory_gb or --column mem=memory_mb" in refusal(*lines)
    assert load(*lines, mem="memory_gb")[0].memory == 16_384


@pytest.mark.parametrize(
    ("headers", "cells", "each"),
    [
        ("node_num,gpu_num,cpu_num", "2,16,96", (2, 48, 300, 8)),
        ("node_num,gpu_num,cpu_num,mem_per_pod_GB", "4,32,400,100", (4, 100, 102_400, 8)),
        ("nodes,cores,memory", "2,5,1GB", (2, 2.5, 512, 0)),
        ("nodes,gpus_per_node,cores_per_node,mem_per_cpu", "3,4,10,100", (3, 10, 1000, 4)),
        pytest.param("nodes,gpus,cores", "2,3,6", (3, 2, 300, 1), id="GPUs that do not divide"),
        pytest.param("nodes,gpu_num", "256,2048", (256, 0, 300, 8), id="more than a node's limit"),
    ],
)
def test_a_job_on_several_nodes_is_a_gang_with_the_same_totals(headers, cells, each):
    (job,) = load(f"duration,{headers}", f"1,{cells}")
    assert (asks(job), job.gang, job.divisible) == (each, True, False)


def test_fewer_gpus_than_nodes_are_shared_out():
    (job,) = load("duration,nodes,gpus", "1,4,1")
    assert (job.count, job.gpus, job.millicores) == (4, 1, 250)


@pytest.mark.parametrize(
    ("headers", "cells", "count"), [("count,nodes", "3,2", 3), ("count,nodes", ",n[1-2]", 1)]
)
def test_nodes_give_way_to_a_count_and_may_be_names(headers, cells, count, caplog):
    (job,) = load(f"duration,gpus,{headers}", f"1,8,{cells}")
    assert (job.count, job.gpus, job.gang) == (count, 8, False)
    assert 'not used: "nodes"' in caplog.text


@pytest.mark.parametrize(
    ("headers", "divisible"), [("num_gpu,x", True), ("gpus,x", False), ("num_gpu,count", False)]
)
def test_only_a_traces_gpus_in_all_may_be_divided(headers, divisible):
    assert load(f"duration,{headers}", "1,16,1")[0].divisible is divisible


def test_requests_of_instances():
    (job,) = load(
        "instance_sn,cpu_request,cpu_limit,gpu_request,gpu_limit,memory_request,memory_limit,"
        "creation_time,scheduled_time,deletion_time",
        "i_1,12,12,1,1,1.5,2.0,10.0,15.0,75.0",
    )
    assert (times([job]), asks(job)) == ([("i_1", 10, 60)], (1, 12, 1536, 1))
    assert "--column memory_request=" in refusal("duration,memory_request", "1,120")


@pytest.mark.parametrize(
    "header",
    ["instance_id", "CPUTime", "gpu_time", "gpu_memory", "mem_used", "notes", "score", "uid"],
)
def test_a_label_or_a_measurement_is_no_slip(header, caplog):
    load(f"duration,{header}", "1,1")
    assert f'not used: "{header}"' in caplog.text


def test_a_column_with_no_header_is_named(caplog):
    load(",name,,duration", "0,a,8,1")
    assert caplog.messages == ["<stdin>: column 3 has no header, and is not used"]


def test_columns_are_mapped_and_dropped(caplog):
    lines = "Wer;Dauer;Team;queue;Priority;memroy", "a;2;red;short;9000;x"
    columns = {"wer": "name", "Dauer": "duration_min", "team": "queue"}
    (job,) = load(*lines, **columns, priority=None, memroy="")
    assert (times([job]), job.queue, job.priority) == ([("a", 0, 120)], "red", 50)
    assert caplog.messages == ['<stdin>: columns that are not used: "queue"']


def test_a_table_with_no_known_header_can_be_mapped():
    assert times(load("title", "x,y", "a,5", x="name", y="duration")) == [("a", 0, 5)]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"tema": "queue"}, 'the table has none such; did you mean "team"?'),
        ({"team": "qeue"}, '"qeue" is no field; did you mean "queue"?'),
        ({"queue": "team"}, "the header comes first, as in --column team=queue"),
        ({"team": "queue", "Team": None}, "is mapped or dropped twice"),
        ({"team": "queue", "user": "queue"}, 'means the same as "team"'),
        ({"duration": None}, "no column says how long the jobs run"),
    ],
)
def test_a_mapping_that_cannot_be_followed_is_refused(columns, words):
    assert words in refusal("duration,team,user", "1,a,b", **columns)


def test_a_mapping_of_the_wrong_type_is_refused():
    with pytest.raises(InvalidInput, match="the mapping of columns"):
        load_workload(io.BytesIO(b"duration\n1"), columns=["team=queue"])
