import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steppe.jobspec import parse_job


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4 - 6 / 4", 12.5),
        ("20 -5 - 3", 12),
        ("-(1 + 2) * - -2", -6),
        ("-9 % 4", -1),
        ("0.1 + 0.2 == 0.3", True),
        ("2 / 3 * 3", 2),
        ('"4" * "2.5"', 10),
        ('"${2.50} ${0644} ${2e3} ${1e-7}"', "2.5 644 2000 0.0000001"),
        ("100000000000000000000 + 1", 10**20 + 1),
        ("1 < 2 == true && !false || false", True),
        ('1 == "1"', False),
        ("true == 1", False),
        ("{ a = [1] } == { a = [1] }", True),
        ('split(",", "a") == ["a"]', False),
        ("false ? 1 : false ? 2 : 3", 3),
        ("true ? 1 : false ? 2 : 3", 1),
        ('true ? 1 : "a"', "1"),
        ('true ? [1, "a"] : []', ["1", "a"]),
        ('true ? { a = 1 } : { b = "x" }', {"a": "1"}),
        ("true ? 1 : [][0]", 1),
        ('{ a = 1, "b.c" : 2, (upper("d")) = 3, 4 = 5 }', {"a": 1, "b.c": 2, "D": 3, "4": 5}),
        ("{\n  a = 1 # one\n  b = 2,\n}", {"a": 1, "b": 2}),
        ('[{ a = [7, 8] }].0.a["1"]', 8),
        ("[{ a = [1, 2] }, { a = [3, 4] }][*].a[0]", [1, 3]),
        ("[{ a = [1, 2] }, { a = [3, 4] }].*.a[0]", [1, 2]),
        ('[null[*], "a"[*]]', [[], ["a"]]),
        ("[for k, v in { z = 1, a = 2 } : k]", ["a", "z"]),
        ("[for i, v in [5, 6, 7] : i * v if v != 6]", [0, 14]),
        ('[for k, v in setunion(["b", "a"]) : k]', ["a", "b"]),
        ("{ for v in [1, 2, 3] : v % 2 => v... }", {"0": [2], "1": [1, 3]}),
        ("max([1, 9, 2]...)", 9),
    ],
)
def test_expression(evaluate, expression, value):
    assert json.dumps(evaluate(expression), sort_keys=True) == json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(
    ("template", "value"),
    [
        (r'"a\tb\n\"\\ \u00e9 \U0001F600"', 'a\tb\n"\\ é 😀'),
        (r'"e\u0301"', "é"),
        ('"$${a} %%{b} $$ %% $$${c} {{ d }}"', "${a} %{b} $$ %% $${c} {{ d }}"),
        ('"$${a_${1}}"', "${a_1}"),
        ('"${[1]}"', [1]),
        ('"%{ if true }${1}%{ endif }"', "1"),
        ('"a  ${~ 1 ~}  b"', "a1b"),
        ('"%{ if 1 > 2 }a%{ else }b%{ endif }"', "b"),
        ('"%{ for k, v in { b = 2, a = 1 } }${k}${v};%{ endfor }"', "a1;b2;"),
        ("<<E\nE", ""),
        ('<<E\n  \\n # "x"\nE x\n${1}E\n  E', '  \\n # "x"\nE x\n1E\n'),
        ("<<-E\n    a\n\n      b\n \n    ${1}\n    E", "a\n\n  b\n \n1\n"),
        ("<<-E\n  a\n${1}\nE", "  a\n1\n"),
        ("<<-E\r\n  a\r\n   b\r\n  E\r", "a\r\n b\r\n"),
        ("<<-E\n  a\n  %{ for v in [1] ~}\n  ${v}\n  %{ endfor ~}\n  E", "a\n  1\n"),
        ("<<E\na \n\n ${~ 1 ~} \n\n b\nE", "a \n\n1\n b\n"),
    ],
)
def test_template(evaluate, template, value):
    assert evaluate(template) == value


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("node.class", "${node.class}"),
        ('"${ meta.zone }/${NOMAD_IP_a-b}"', "${ meta.zone }/${NOMAD_IP_a-b}"),
        ('"${meta["x.y"]}"', '${meta["x.y"]}'),
        ('"${~ meta.zone ~}"', "${meta.zone}"),
        ("upper(meta.zone)", "${META.ZONE}"),
        ('try(meta.zone, "no")', "${meta.zone}"),
    ],
)
def test_an_undefined_reference_stays_as_text(evaluate, expression, text):
    assert evaluate(expression) == text


def literal(value):
    return json.dumps(value, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")


TEXT = st.text('ab $%{}"\\\n\t#/*~é<', max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**30) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(VALUES)
def test_any_value_survives_being_written_and_encoded(value):
    for expression in ("{}", "jsondecode(jsonencode({}))", "yamldecode(yamlencode({}))"):
        text = f'job "j" {{ region = jsonencode({expression.format(literal(value))}) }}'
        assert json.loads(parse_job(text)["Region"]) == value
