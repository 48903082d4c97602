import io
import json
import re
from datetime import timedelta
from pathlib import Path

import pytest

from steppe.jobspec import load_capacity
from steppe.structs import (
    CapacityConfig,
    CapacityStatus,
    ClusterLimit,
    Family,
    InvalidInput,
    NodeArray,
    Region,
    Shape,
)
from steppe.structs.nomad.api_capacity import capacity_status_json

SIZE = "cores = 4\ncpu = 4000\nmemory = 8192\ndisk = 100000"
SIZES = {"cores": 4, "cpu": 4000, "memory": 8192, "disk": 100_000}
EVERYTHING = f"""
cluster {{
  max_cores = 10000
  max_count = 1000
}}
region "west" {{
  max_cores       = 80
  used_cores      = 8
  max_spot_cores  = 40
  used_spot_cores = 4
  family "F" {{
    max_cores  = 60
    used_cores = 2
  }}
}}
array "htc" {{
  region                   = "west"
  spot                     = true
  min_count                = 1
  max_count                = 10
  max_cores                = 32
  placement_groups         = ["pg0", "pg1"]
  max_placement_group_size = 5
  idle_timeout             = "1m"
  boot_timeout             = "1h"
  class                    = "small"
  drivers                  = []
  reserved {{ cpu = 100 }}
  host_volume "data" {{ path = "/srv" }}
  shape "F4" {{
    {SIZE}
    family    = "F"
    price     = 0.20
    max_count = 3
    meta      = {{ fast = "yes" }}
    device "nvidia/gpu/T4" {{ count = 2 }}
  }}
}}
"""


def load(text):
    return load_capacity(io.BytesIO(text.encode()))


def problems(*sources):
    with pytest.raises(InvalidInput) as caught:
        load_capacity(*sources)
    return [str(each) for each in caught.value.faults]


def hcl(array="", shape="", name="a"):
    """What is given for the array is on line 2, and for the shape on line 4."""
    return f'array "{name}" {{\n{array}\nshape "s" {{\n{shape}\n{SIZE}\n}}\n}}\n'


def api_json(array=(), shape=(), **top):
    shapes = [{"Name": "s"} | SIZES | dict(shape)]
    return json.dumps({"Arrays": [{"Name": "a", "Shapes": shapes} | dict(array)]} | top)


def test_every_field_is_read():
    card = {"vendor": "nvidia", "type": "gpu", "name": "T4", "count": 2}
    of_shape = {"meta": {"fast": "yes"}, "devices": [card]}
    of_array = {"class": "small", "drivers": [], "reserved": {"cpu": 100}}
    region = Region(
        name="west",
        max_cores=80,
        used_cores=8,
        max_spot_cores=40,
        used_spot_cores=4,
        families=[Family(name="F", max_cores=60, used_cores=2)],
    )
    array = NodeArray(
        name="htc",
        region="west",
        spot=True,
        min_count=1,
        max_count=10,
        max_cores=32,
        placement_groups=["pg0", "pg1"],
        max_placement_group_size=5,
        idle_timeout=timedelta(minutes=1),
        boot_timeout=timedelta(hours=1),
        node=of_array | {"host_volumes": {"data": {"path": "/srv"}}},
        shapes=[Shape(name="F4", family="F", price=0.2, max_count=3, node=of_shape, **SIZES)],
    )
    cluster = ClusterLimit(max_cores=10_000, max_count=1000)
    assert load(EVERYTHING) == CapacityConfig(cluster=cluster, regions=[region], arrays=[array])


def test_what_the_api_gives_is_read_back():
    config = load(EVERYTHING)
    assert load(json.dumps(capacity_status_json(config, CapacityStatus()))) == config


def test_the_manuals_examples_agree():
    page = (Path(__file__).parents[2] / "docs" / "capacity-files.md").read_text()
    as_hcl, as_json = re.findall(r"```(?:hcl|json)\n(.*?)```", page, re.DOTALL)
    assert load(as_hcl) == load(as_json)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(hcl(), id="HCL"),
        pytest.param("\N{BYTE ORDER MARK}" + hcl().replace("\n", "\r\n"), id="from Windows"),
        pytest.param(api_json(), id="API JSON"),
        pytest.param(api_json().lower(), id="keys in any case"),
        pytest.param(api_json({"Region": None, "IdleTimeout": "5m"}, {"cpu": 4e3}), id="null"),
        pytest.param(json.dumps({"array": {"a": {"shape": {"s": SIZES}}}}), id="HCL as JSON"),
    ],
)
def test_each_form_gives_the_same(text):
    assert load(text) == CapacityConfig(
        arrays=[NodeArray(name="a", shapes=[Shape(name="s", **SIZES)])]
    )


@pytest.mark.parametrize("text", ["cluster {}", '{"Cluster": {}}', '{"cluster": {}}'])
def test_an_empty_cluster_block_is_a_limit_with_no_caps(text):
    assert load(text) == CapacityConfig(cluster=ClusterLimit())


def test_shapes_can_be_generated():
    (array,) = load("""
      locals { sizes = [2, 8] }
      array "gpu" {
        dynamic "shape" {
          for_each = local.sizes
          labels   = ["G${shape.value}"]
          content {
            cores  = 8 * shape.value
            cpu    = 8000
            memory = 8192
            disk   = 100000
            device "nvidia/gpu/T4" { count = shape.value }
          }
        }
      }""").arrays
    found = [(each.name, each.cores, each.node["devices"][0]["count"]) for each in array.shapes]
    assert found == [("G2", 16, 2), ("G8", 64, 8)]


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("", "no array block", 1),
        ('\nregoin "x" {}', 'did you mean "region"', 2),
        ("cluster {}\ncluster {}", "already given on line 1", 2),
        ('region "r" {\nfamily "F" { max_cores = -1 }\n}', 'family "F".max_cores: must be 0', 2),
        ('array "a" {}', "shapes: at least one", 1),
        (hcl() + hcl(), "appears more than once", 11),
        (hcl(name="a b"), "name", 1),
        (hcl("max_cont = 1"), 'did you mean "max_count"', 2),
        (hcl('datacentre = "x"'), 'did you mean "datacenter"', 2),
        (hcl("idle_timeout = 300"), "not a duration", 2),
        (hcl("cpu = 1"), "is a field of each shape", 2),
        (hcl('pool = "a b"'), 'array "a".pool', 2),
        (hcl("class = 1"), "must be a string", 2),
        (hcl('meta = { "capacity.array" = "b" }'), "Steppe sets the keys", 2),
        (hcl("meta = {}\nmeta {}"), "already given on line 2", 3),
        (hcl("", "price = -1"), 'array "a".shape "s".price: must be', 4),
        (hcl("", 'price = "$1"'), "price", 4),
        (hcl("", 'device "nvidia/gpu/T4" { cont = 1 }'), 'did you mean "count"', 4),
        (hcl().replace("cores = 4", 'cores = "many"'), "expected a number", 5),
        (hcl().replace("cores = 4", ""), "cores: is required", 3),
        (hcl().replace("cpu = 4000", "cpu = 0"), "cpu: must be 1 or more", 6),
        ("{}", "no array, region or cluster", 1),
        ("[]", "must be an object", 1),
        ('{"Arrays": [3]}', "arrays[0]: must be an object", 1),
        ('{"Arrays": [],\n"Arrays": []}', "given twice", 2),
        (api_json({"MaxCont": 1}), 'did you mean "MaxCount"', 1),
        (api_json({"Name": None}), "name: is required", 1),
        (api_json({"Shapes": {}}), "must be a list", 1),
        (api_json({"Datacenter": "x"}), 'put it inside "Node"', 1),
        (api_json({"IdleTimeout": 300}), 'for seconds write "300s"', 1),
        (api_json({"Node": {"count": 3}}), "Steppe names and counts", 1),
        (api_json(shape={"Price": "0.2"}), "must be a number", 1),
        (api_json(shape={"Price": True}), "must be a number", 1),
        (api_json(shape={"cores": "4"}), "must be a whole number", 1),
    ],
)
def test_one_mistake_is_one_problem_with_its_line(write, text, words, line):
    (problem,) = problems(write("c", text))
    assert words in problem
    assert f"(c:{line}:" in problem


def test_all_faults_come_at_once_in_the_order_of_the_lines(write):
    text = hcl('max_cont = 1\npool = "a b"\nmin_count = -1', "price = -1") + 'regoin "x" {}'
    found = problems(write("c", text))
    assert [int(re.search(r"\(c:(\d+):", each)[1]) for each in found] == [2, 3, 4, 6, 13]


def test_files_are_joined_in_order(write):
    config = load_capacity(write("b", hcl(name="b")), write("a", api_json(Cluster={"MaxCount": 1})))
    assert ([each.name for each in config.arrays], config.cluster.max_count) == (["b", "a"], 1)


def test_two_files_cannot_give_the_same(write):
    first, second = write("one", "cluster {}\n" + hcl()), write("two", hcl() + "cluster {}")
    assert problems(first, second, "absent") == [
        "cannot read absent: no such file or directory",
        'array "a": is also given in an earlier file (two:1:1)',
        "cluster: is also given in an earlier file (two:11:1)",
    ]
