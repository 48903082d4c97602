import pickle
import random

import pytest

from steppe.jobspec import ParseError, parse_job


@pytest.mark.parametrize(
    ("body", "column", "advice"),
    [
        ('"region" = "a"', 1, "remove the quotes"),
        ('region = "a",', 13, "remove the comma"),
        ('region = "é" type = "b"', 14, "a line of its own"),
        ("meta { a = 1, b = 2 }", 13, "start a new line"),
        ("meta\n{\n}", 5, 'move the "{" up'),
        ('region: "a"', 7, "write region = VALUE"),
        ("region = 'a'", 10, "double quotes"),
        ("region = \u201ca\u201d", 10, "curly quote"),
        ('region = "a', 10, 'add the missing "'),
        (r'region = "a\.b"', 12, r"write \\"),
        ('region = "${A:-b}"', 14, "write $${"),
        ('region = "%{http_code}"', 13, "write %%{"),
        ('region = "%{ if true }"', 11, "add %{ endif }"),
        ('region = "%{ endfor }"', 11, "has no %{ for }"),
        ("region = <<EOF\na", 10, "a line with only EOF"),
        ("region = <<EOF \na\nEOF", 10, "not even a space"),
        ("region = 30s", 10, "put it in quotes"),
        ("/* open", 1, 'close this comment with "*/"'),
        ('datacenters = ["a" "b"]', 20, "add the comma"),
        ('datacenters = "a"', 15, "put it in [ ]"),
        ("priority = 1.5", 12, "whole number"),
        ("priority = meta.a", 12, "not known until the task runs"),
        ('region = "a" + "b"', 14, '"${a}${b}"'),
        ("priority = 1 / 0", 14, "divides by zero"),
        ("region = var.a", 10, 'variable "a"'),
        ("prioritty = 1", 1, 'did you mean "priority"?'),
        ("update = {}", 1, 'with no "="'),
        ("region {}", 1, "write region = VALUE"),
        ("group {}", 1, 'write group "NAME"'),
        ('group "${a}" {}', 7, "dynamic block"),
        ('update { stagger = "1d" }', 20, "ms, s, m or h"),
        ("meta { a = null }", 12, "got null"),
        ('dynamic "group" { for_each = [] }', 1, "needs content"),
        ('dynamic "grup" {}', 1, 'did you mean "group"?'),
    ],
)
def test_a_mistake_has_a_place_and_advice(refusal, body, column, advice):
    error = refusal(parse_job, f'job "j" {{\n{body}\n}}\n', filename="j.hcl")
    assert (error.filename, error.line, error.column) == ("j.hcl", 2, column)
    assert advice in error.message


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("", (1, 1), "no job block"),
        ('job "a" {}\njob "b" {}', (2, 1), "its own file"),
        ('job "a" {\n}\n}', (3, 1), "closes nothing"),
        ('job "a" {\n  group "g" {\n    meta {\n  }\n}', (3, 5), '"meta" block is never closed'),
        ('job "a" {\nmeta {}\nmeta = {}\n}', (3, 1), "already given on line 2"),
        ('job "a" {\ntask "t" {\nlifecycle {}\n}\n}', (3, 1), "add hook ="),
        (b"\xef\xbb\xbf#\n# caf\xe9", (2, 6), "save the file as UTF-8"),
        ('job "a" {}'.encode("utf-16"), (1, 1), "save the file as UTF-8"),
        ('# \ud800\njob "a" {}', (1, 3), "UTF-8"),
        ('{"ID": "a",\n "Priority": NaN}', (2, 14), "not a usable number"),
        ('{"ID": "a",\n "ID": "b"}', (2, 2), "given twice"),
        ('{"ID": "\\ud800"}', (1, 8), "half of"),
        ('{"ID": "a" // name\n}', (1, 12), "no comments"),
        ('{"ID": "a"', (1, 11), "stops short"),
        ('// name\n{"ID": "a"}', (1, 1), "no comments"),
        ('```hcl\njob "a" {}\n```', (1, 1), "Markdown fence"),
        ("[1]", (1, 1), "not a job"),
        ('{"Job": null}', (1, 1), "not a job"),
        ('{"job": {"a": {\n "region": "${"}}}', (2, 12), "write $${"),
    ],
)
def test_a_broken_file(refusal, text, place, advice):
    error = refusal(parse_job, text)
    assert (error.line, error.column) == place
    assert advice in error.message


def test_the_error_reads_as_a_compilers_does_and_can_cross_processes():
    error = pickle.loads(pickle.dumps(ParseError("a.hcl", 3, 7, "add a comma")))
    assert str(error) == "a.hcl:3:7: add a comma"


HCL = """variable "v" { default = { a = [1, 2.5] } }
job "j" {
  dynamic "task" {
    for_each = { for k, v in var.v : k => v[*] if length(v) > 1 }
    labels   = [format("%s-%02d", task.key, true ? 1 : -1)]
    content {
      user = <<-E
        %{ for n in task.value ~} ${n} \\ $${x} %{ endfor }
      E
    }
  }
}"""
JSON = '{"job": {"j": {"group": [{"g": {"count": "${1 + 1}", "meta": {"a": "\\u00e9"}}}]}}}'


@pytest.mark.parametrize("text", [HCL, JSON, '{"Job": {"ID": "j", "TaskGroups": [{"Count": 1}]}}'])
def test_any_damage_gives_a_job_or_a_place_in_the_file(text):
    chance = random.Random(1)
    for _ in range(700):
        cut = chance.randrange(len(text))
        added = chance.choice(["", *'{}[]()"\n,.:=$%~\\*0', "${", "null", "<<"])
        damaged = text[:cut] + added + text[cut + chance.randrange(4) :]
        try:
            outcome = parse_job(damaged)
        except ParseError as error:
            outcome = error
        if isinstance(outcome, ParseError):
            assert 1 <= outcome.column <= len(damaged.split("\n")[outcome.line - 1]) + 1
        else:
            assert outcome["Dispatched"] is False
