"""What a `?filter=` expression selects, and what it is refused for."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steppe.api.filter_syntax import LENGTH, NESTING, FilterError
from steppe.api.filters import compile_filter

RECORD = {
    "ID": "web",
    "ParentID": "",
    "Priority": 70,
    "Score": 0.5,
    "Stop": False,
    "Note": 'a "b"\n\ud800',
    "Periodic": None,
    "Env": None,
    "Constraints": None,
    "Update": {"Stagger": 30},
    "Datacenters": ["dc1", "all"],
    "Cores": [0, 1, 2],
    "Meta": {"team": "a", "n": "1", "os.name": "linux", "a/~": "b"},
    "TaskGroups": [
        {"Name": "main", "Tasks": [{"Driver": "docker", "Config": {"labels": {"a": "b"}}}]},
        {"Name": "side", "Tasks": None},
    ],
}
OPTIONAL = ("NodeID", "Wait", "FailedTGAllocs")


def selects(text, record=RECORD):
    return compile_filter(text, optional=OPTIONAL)(record)


@pytest.mark.parametrize(
    ("selector", "value", "equal"),
    [
        *(("ID", v, True) for v in ("web", '"web"', "`web`", r'"\x77\145\u0062"')),
        *(("ID", v, False) for v in ("Web", "web.x", "1", '""', "and", r"`\x77eb`")),
        *(("Priority", v, True) for v in ("70", '"70"', '"0x46"')),
        ("Priority", "-70", False),
        ("Score", "0.50", True),
        *(("Stop", v, True) for v in ("false", '"F"', "0")),
        ("Stop", "true", False),
        ("Note", r'"a \"b\"\n\ud800"', True),
        *((s, "a", True) for s in ("Meta.team", 'Meta["team"]', "Meta[`team`]", '"/Meta/team"')),
        ("Meta.n", "1", True),
        ("Meta.n", "1.0", False),
        ('Meta["os.name"]', "linux", True),
        ('"/Meta/a~1~0"', "b", True),
        ("Datacenters.1", "all", True),
        ('TaskGroups["0"].Tasks.0.Driver', "docker", True),
        ("TaskGroups.0.Tasks.0.Config.labels.missing", "b", False),
        *((s, '""', False) for s in ("Meta.missing", "Env.missing", "FailedTGAllocs.main")),
        ("NodeID", '""', True),
        ("NodeID", "f", False),
        ("Wait", "0", True),
        ("Wait", "5", False),
    ],
)
def test_equality_reads_the_value_as_the_type_of_the_field(selector, value, equal):
    assert selects(f"{selector} == {value}") is equal
    assert selects(f"{selector}!={value}") is not equal


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        *((f"{s} is ? empty", True) for s in ("ParentID", "Constraints", "Meta.no", "NodeID")),
        *((f"{s} is ? empty", False) for s in ("ID", "Meta", "Cores")),
        *((f"{s} is ? nil", True) for s in ("Periodic", "Meta.no", "FailedTGAllocs")),
        *((f"{s} is ? nil", False) for s in ("Update", "Stop")),
        ("we ? in ID", True),
        ("all ? in Datacenters", True),
        ("dc ? in Datacenters", False),
        ('"2" ? in "/Cores"', True),
        ("3 ? in Cores", False),
        ("Meta ? contains team", True),
        ("Meta ? contains a", False),
        *((f"{s} ? contains a", False) for s in ("Meta.no", "Constraints", "NodeID")),
        (r"ID ? matches `^\w+b$`", True),
        (r'ID ? matches "\\d"', False),
        ("Note ? matches b", True),
        ('Meta.no ? matches ""', False),
        ('NodeID ? matches "^$"', True),
    ],
)
def test_each_operator_has_an_opposite(template, expected):
    assert selects(template.replace("?", "")) is expected
    assert selects(template.replace("?", "not")) is not expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        (' \tParentID == ""\nand Update is not nil ', True),
        ("ID == web or ID == x and Stop == true", True),
        ("(ID == web or ID == x) and Stop == true", False),
        ("not ID == x and Stop == true", False),
        ("not (ID == x and Stop == true)", True),
        ("not not ID == web", True),
        ("Periodic is not nil and Periodic.Enabled == true", False),
        ("any TaskGroups as g { g.Name == side }", True),
        ("all TaskGroups as g { g.Name == side }", False),
        ("any TaskGroups as g {any g.Tasks as t {t.Driver == docker and g.Name == main}}", True),
        ("any Datacenters as i, d { i == 1 and d == all }", True),
        ("any Datacenters as i, _ { i == 2 }", False),
        ("any Meta as k { k == team }", True),
        ("any Meta as _, v { v == linux }", True),
        ("any Datacenters as ID { ID == dc1 } and ID == web", True),
        ("any Constraints as c { c.Operand == x }", False),
        ("all Constraints as c { c.Operand == x }", True),
        pytest.param("(" * NESTING + "ID == web" + ")" * NESTING, True, id="deepest"),
        pytest.param(("ID==x or " * 400 + "ID==web").ljust(LENGTH), True, id="longest"),
    ],
)
def test_expressions_combine(text, expected):
    assert selects(text) is expected


@pytest.mark.parametrize(
    ("text", "character", "words"),
    [
        (" ", 2, "expected a field, found the end"),
        ("Priority > 5", 10, "expected ==, !="),
        ("ID == web AND Stop == true", 11, 'expected "and", "or" or the end'),
        *((f"ID == {v}", 7, "in double quotes") for v in ("", "'web'", "web-1", "1a", "07")),
        ('ID == "web', 7, "between double quotes"),
        ('"ID" == web', 1, "expected a field"),
        ("(ID == web", 11, 'or ")"'),
        ("Cores[0] == 0", 7, "between double quotes"),
        (r'ID matches "a\w"', 14, "unknown escape"),
        (r'ID == "\U00110000"', 8, "unknown escape"),
        ('ID matches "(?=a)"', 1, "is not an RE2 pattern"),
        ("any Cores as c, c { c == 1 }", 17, "a different name"),
        ("any Cores as c { c == 1", 24, 'or "}"'),
        pytest.param(" " * (LENGTH + 1), LENGTH + 1, "at most 4096", id="too long"),
        pytest.param("(" * LENGTH, NESTING + 2, "nest at most", id="parentheses"),
        pytest.param("not " * 1000, 4 * NESTING + 5, "nest at most", id="negations"),
        pytest.param(r"ID matches `\pL{50}`", 1, "too large", id="huge pattern"),
    ],
)
def test_bad_text_is_refused_before_any_record_is_seen(text, character, words):
    with pytest.raises(FilterError, match=f"^filter, at character {character}: ") as caught:
        compile_filter(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Priorty == 1", 'character 1: unknown field "Priorty"; did you mean "Priority"?'),
        ("ID == web or NodeId == a", 'character 14: unknown field "NodeId"; did you mean "NodeID"'),
        ("any Cores as c { c == 0 } or c == 0", 'unknown field "c"'),
        (r'"/a\nb" == 1', r'unknown field "a\nb"'),
        ("Update.Stager == 1", 'Update has no "Stager"; did you mean "Stagger"?'),
        ("Meta.os.name == linux", 'write ["os.name"]'),
        ("Meta.no.more == a", 'Meta has no "no"'),
        ("Periodic.Enabled == true", "Periodic is nil"),
        ("ID.x == a", "ID is text, which has no fields"),
        ("Cores.3 == 1", 'Cores is a list of 3, with no item "3"'),
        ("TaskGroups.Name == main", 'search it with "any"'),
        ("Priority != high", 'holds a whole number, which cannot equal "high"'),
        ("Stop == no", "holds true or false"),
        ("Meta == a", "holds a map"),
        ("Datacenters == dc1", "holds a list"),
        ("x in Cores", "holds a whole number"),
        ("7 in Priority", "not text, a list or a map"),
        ("Stop is empty", "not text, a list or a map"),
        ("Priority matches 7", "only text can match"),
        ("any ID as c { c == w }", "not a list or a map"),
        pytest.param("any Cores as c {" * 30 + "c == 9" + "}" * 30, "too much work", id="3**30"),
    ],
)
def test_what_makes_no_sense_for_a_record_is_refused(text, words):
    test = compile_filter(text, optional=OPTIONAL)
    with pytest.raises(FilterError) as caught:
        test(RECORD)
    assert words in str(caught.value)


def test_work_is_bounded_over_a_list_and_not_only_for_each_record():
    test = compile_filter("-1 in Cores")
    large, small = {"Cores": list(range(40_000))}, {"Cores": list(range(400))}
    assert not any(map(test, [large, *[small] * 2000, large]))
    with pytest.raises(FilterError, match="too much work"):
        any(map(test, [large] * 20))


TOKENS = [*RECORD, *OPTIONAL, *'()[]{}.,"`\\_0\ud800', "==", "is", "not", "nil", "empty", "in"]
TOKENS += ["any", "as", "x", ".0", '"/"', "matches", "contains", "and", "or"]


@given(st.lists(st.sampled_from(TOKENS), max_size=8), st.sampled_from(["", " "]))
def test_no_other_error_escapes(tokens, gap):
    with suppress(FilterError):
        assert selects(gap.join(tokens)) in (True, False)
