import json
import re
from datetime import timedelta

import pytest

from steppe.jobspec import load_queues
from steppe.structs import NEVER, UNLIMITED, Allotment, InvalidInput, Level, Queue, Topology

FABRIC = Topology(name="fabric", levels=[Level("rack", "net.rack")])
LAB = Queue(
    name="lab",
    memory=Allotment(),
    gpu=Allotment(quota=UNLIMITED, limit=UNLIMITED, weight=0),
    reclaim_min_runtime=timedelta(0),
    reserve_after=NEVER,
)
HCL = """
topology "fabric" {
  level "rack" { meta = "net.rack" }
}
queue "lab" {
  reclaim_min_runtime = "0s"
  reserve_after       = "never"
  memory {}
  gpu {
    quota  = "unlimited"
    limit  = -1
    weight = 0
  }
}
"""
TERMS = {"quota": "unlimited", "limit": -1, "weight": 0}
HCL_JSON = {
    "topology": {"fabric": {"level": {"rack": {"meta": "net.rack"}}}},
    "queue": {
        "lab": {"reclaim_min_runtime": "0s", "reserve_after": "never", "memory": {}, "gpu": TERMS}
    },
}
QUEUE = {"Name": "lab", "ReclaimMinRuntime": 0, "ReserveAfter": -1, "Memory": {}, "gpu": TERMS}
TOPOLOGY = {"Name": "fabric", "Levels": [{"Name": "rack", "Meta": "net.rack"}]}


def faults(*files):
    """Each one's line and words."""
    with pytest.raises(InvalidInput) as caught:
        load_queues(*files)
    found = [re.fullmatch(r"(.*) \(\S+:(\d+):\d+\)", str(each)) for each in caught.value.faults]
    return [(int(each[2]), each[1]) for each in found]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(HCL, id="HCL"),
        pytest.param("\ufeff" + HCL.replace("\n", "\r\n"), id="from Windows"),
        pytest.param(json.dumps(HCL_JSON), id="HCL's JSON"),
        pytest.param(json.dumps({"Queues": [QUEUE], "topologies": [TOPOLOGY]}), id="a request"),
        pytest.param(json.dumps([TOPOLOGY, QUEUE | {"Status": {}, "CPU": None}]), id="a list"),
    ],
)
def test_every_form_reads_alike(write, text):
    assert load_queues(write("file", text)) == ([LAB], [FABRIC])


def test_several_files_are_one_set(write):
    files = write("a", json.dumps(QUEUE)), write("b", json.dumps(TOPOLOGY))
    assert load_queues(*files) == ([LAB], [FABRIC])
    assert faults(*files, write("c", '\nqueue "lab" {}')) == [
        (2, 'queue "lab": is given more than once')
    ]


def test_locals_and_functions_work(write):
    text = 'locals { cards = 8 }\nqueue "a" {\ngpu { quota = max(2, local.cards * 2) }\n}'
    assert load_queues(write("q.hcl", text)).queues[0].gpu.quota == 16


BAD_HCL = """queue "a" {
  prioirty = 3
  reserve_after = 60
  reclaim_min_runtime = "2500000h"
  gpu {
    weight = "lots"
    limit = 3
    quota = 5
  }
  gpu {}
}
qeue "b" {}
queue {}
topology "t" {
  level "rack" {}
}"""
BAD_JSON = """{"Queues": [
  {"Name": "a",
   "Priority": "high",
   "GPU": {"Qouta": 1,
           "Limit": -2}},
  {"Parent": "a"}],
 "Topologies": {}}"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            BAD_HCL,
            {
                2: 'did you mean "priority"?',
                3: '"60" is not a duration',
                4: "at most 100,000 days",
                6: "weight: expected a number",
                8: 'queue "a".gpu.quota: must be at most the limit (3)',
                10: "already given on line 5",
                12: 'did you mean "queue"?',
                13: "needs one name",
                15: 'topology "t".levels[0].meta: is required',
            },
        ),
        (
            BAD_JSON,
            {
                3: 'queue "a".priority: must be a whole number',
                4: 'did you mean "Quota"?',
                5: 'queue "a".gpu.limit: must be from 0',
                6: "Queues[1].name: is required",
                7: "Topologies: must be a list",
            },
        ),
        ("# nothing\n", {1: "no queue block"}),
        ("[]", {1: "no queue or topology"}),
        ("[3]", {1: "must be an object"}),
        ('{"Name": "a", "GPU": {"Limit": 1,\n"limit": 2}}', {2: "given twice"}),
    ],
    ids=["HCL", "JSON", "empty", "empty list", "no object", "repeated key"],
)
def test_every_fault_is_named_with_its_line(write, text, expected):
    found = faults(write("file", text))
    assert [line for line, _ in found] == list(expected)
    assert [why for line, why in found if expected[line] not in why] == []


def test_a_syntax_error_does_not_hide_another_files_faults(write):
    found = faults(write("a", '\nqueue "a" {'), write("b", 'queue "b" { priority = -1 }'))
    assert [line for line, _ in found] == [2, 1]
