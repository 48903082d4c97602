"""What the job files of Nomad 2 have added."""

import json

import pytest

from steppe.jobspec import ParseError, load_job, parse_job
from steppe.structs import InvalidJob
from support.cluster import live, node

SIZE = "object({ name = string, level = optional(number, 70), note = optional(string) })"
NESTED = "object({ inner = optional(object({ a = optional(number, 1), b = optional(bool) }), {}) })"


def value_of(kind, given):
    text = f'variable "v" {{ type = {kind} }}\njob "j" {{ name = jsonencode(var.v) }}'
    return json.loads(parse_job(text, variables={"v": given})["Name"])


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (SIZE, '{name = "s"}', {"name": "s", "level": 70, "note": None}),
        (SIZE, '{name = "s", level = null}', {"name": "s", "level": 70, "note": None}),
        (SIZE, '{name = "s", level = "0", note = 1}', {"name": "s", "level": 0, "note": "1"}),
        (NESTED, "{}", {"inner": {"a": 1, "b": None}}),
        (NESTED, "{inner = {b = true}}", {"inner": {"a": 1, "b": True}}),
        (NESTED, "null", None),
        (
            "list(object({ a = optional(bool, false) }))",
            "[{}, {a = true}]",
            [{"a": False}, {"a": True}],
        ),
        ("map(object({ a = optional(string, 5) }))", "{x = {}}", {"x": {"a": "5"}}),
        ("set(object({ a = optional(number, 1) }))", "[{}, {a = 1}]", [{"a": 1}]),
        ("tuple([object({ a = optional(list(string), []) })])", "[{}]", [{"a": []}]),
        ("object({ a = optional(any, [1]) })", "{}", {"a": [1]}),
    ],
)
def test_optional_attributes_take_their_defaults(kind, given, expected):
    assert value_of(kind, given) == expected


@pytest.mark.parametrize(
    ("kind", "given", "text"),
    [
        (SIZE, "{}", '"name" is missing'),
        (SIZE, '{name = "s", levl = 3}', 'did you mean "level"'),
        ('object({ a = optional(number, "many") })', "{a = 1}", "expected a number"),
        ("object({ a = optional(number, var.v) })", "{}", "var"),
        ("object({ a = optional(number, 1, 2) })", "{}", r"write optional\(TYPE\)"),
        ("list(optional(number))", "[]", "attribute of an object"),
    ],
)
def test_a_wrong_use_of_optional(kind, given, text):
    with pytest.raises(ParseError, match=text):
        value_of(kind, given)


def test_defaults_that_multiply_are_refused():
    kind = "list(object({}))"
    for _ in range(20):
        kind = f"list(object({{ a = optional({kind}, [{{}}, {{}}, {{}}]) }}))"
    with pytest.raises(ParseError, match="steps"):
        value_of(kind, "[{}]")


BATCH = """job "j" {
  type = "batch"
  group "g" {
    max_run_duration = "10m"
    reschedule { delay = "1s" }
    task "t" {
      driver = "exec"
      config { SIMULATED }
      identity { extra_claims = ["team"] }
      template {
        data        = "x"
        destination = "local/x"
        change_mode = "script"
        change_script {
          command             = "reload"
          run_on_first_render = true
        }
      }
    }
  }
}"""


def test_the_executor_is_handed_the_new_settings(write, caplog):
    (group,) = load_job(write("j", BATCH.replace("SIMULATED", ""))).groups
    extra = group.tasks[0].extra
    assert (group.max_run_duration.total_seconds(), caplog.messages) == (600, [])
    assert extra["Identity"]["ExtraClaims"] == ["team"]
    assert extra["Templates"][0]["ChangeScript"]["RunOnFirstRender"] is True
    with pytest.raises(InvalidJob, match="max_run_duration: is only for batch"):
        load_job(write("j", BATCH.replace("SIMULATED", "").replace("batch", "service")))


def test_a_simulated_allocation_completes_at_its_max_run_duration(write, cluster, clock):
    cluster.register_nodes([node("a", simulated=True)])
    cluster.submit(load_job(write("j", BATCH.replace("SIMULATED", 'run_for = "1h"'))))
    cluster.settle()
    assert (cluster.next_due() - clock.now()).total_seconds() == 600
    clock.advance(cluster.next_due() - clock.now())
    cluster.settle()
    assert [each.client_status for each in cluster.allocations("j")] == ["complete"]
    assert live(cluster, "j") == []
