import pytest

from steppe.jobspec import parse_job

BIG, DEEP, LONG = "more than 4 MiB", "more than 100 deep", "more than 200,000 steps"
WIDE = 'format("%3000000s", "")'


def grown(first, step, times):
    """Locals, each made from the one before, which `step` calls @."""
    lines = [f"a{n + 1} = {step.replace('@', f'local.a{n}')}" for n in range(times)]
    return "\n".join(["locals {", f"a0 = {first}", *lines, "}"])


@pytest.mark.parametrize(
    ("expression", "declarations", "words"),
    [
        pytest.param("(" * 20_000, "", DEEP, id="parentheses"),
        pytest.param('"${' * 20_000, "", DEEP, id="templates"),
        pytest.param('"' + "%{ if true }" * 200 + '"', "", DEEP, id="directives"),
        pytest.param("true ? 1 : " * 200, "", DEEP, id="conditionals"),
        pytest.param("a" + "[*]" * 200, "", DEEP, id="splats"),
        pytest.param("1", "a {\n" * 200, DEEP, id="blocks"),
        pytest.param("1", grown("1", "[@]", 200), DEEP, id="a value nested by locals"),
        pytest.param(f'jsondecode("{"[" * 200}")', "", DEEP, id="JSON"),
        pytest.param(f'yamldecode("{"[" * 200}")', "", DEEP, id="YAML"),
        pytest.param("1", grown('"a"', '"${@}${@}"', 40), BIG, id="doubled text"),
        pytest.param("1", grown("1", "[@, @]", 40), BIG, id="doubled list"),
        pytest.param("1", grown("3", "@ * @", 40), "too large", id="squared number"),
        pytest.param("1e999999999", "", "too large", id="exponent"),
        pytest.param("pow(10, 1e9)", "", "too large", id="pow"),
        pytest.param('format("%99999999999d", 1)', "", BIG, id="width"),
        pytest.param('format("%.99999999999f", 1)', "", BIG, id="precision"),
        pytest.param('indent(1e12, "a")', "", BIG, id="indent"),
        pytest.param(f'replace({WIDE}, " ", {WIDE})', "", BIG, id="replace"),
        pytest.param(f"join({WIDE}, range(999))", "", BIG, id="join"),
        pytest.param(f'formatlist("%s%s", {WIDE}, range(999))', "", BIG, id="formatlist"),
        pytest.param(f'regex_replace("aaa", "a", {WIDE})', "", BIG, id="regex_replace"),
        pytest.param("setproduct(range(999), range(999), range(999))", "", LONG, id="setproduct"),
        pytest.param('bcrypt("a", 31)', "", LONG, id="bcrypt"),
        pytest.param("[for a in range(999) : [for b in range(999) : b]]", "", LONG, id="loops"),
        pytest.param(f"[for a in range(999) : md5({WIDE})]", "", LONG, id="work on large text"),
        pytest.param('try(indent(1e12, "a"), 1)', "", BIG, id="try does not hide a limit"),
    ],
)
def test_a_blow_up_is_refused(evaluate, refusal, expression, declarations, words):
    assert words in refusal(evaluate, expression, declarations).message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("#" * (4 * 2**20 + 1), "larger than 4 MiB", id="source"),
        pytest.param("[" * 100_000, DEEP, id="JSON"),
        pytest.param(f'job "j" {{\nregion = {WIDE}\ntype = {WIDE}\n}}', BIG, id="sum of values"),
        pytest.param(
            f'job "j" {{\nvault {{ role = {WIDE} }}\ntask "a" {{}}\ntask "b" {{}}\n}}',
            BIG,
            id="inheritance",
        ),
        pytest.param(
            '{"TaskGroups": [{"Services": [{"Checks": [' + "{}," * 50_000 + "{}]}]}]}",
            BIG,
            id="defaults in API JSON",
        ),
    ],
)
def test_an_oversized_job_is_refused(refusal, text, words):
    assert words in refusal(parse_job, text).message


@pytest.mark.parametrize(
    ("opener", "closer"),
    [("(", ")"), ('"${0 + ', '}"'), ("try(", ", 0)"), ("[for a in [0] : ", "][0]")],
)
def test_nesting_just_inside_the_limit_is_evaluated(evaluate, opener, closer):
    assert evaluate(opener * 96 + "7" + closer * 96) == 7


def test_large_but_reasonable_input_is_accepted(evaluate):
    assert evaluate(f'strlen("{"a" * 10**6}")') == 10**6
    assert evaluate(" + ".join(["1"] * 5000)) == 5000
    assert evaluate(f'regex_replace("{"a" * 5000}!", "^(a+)+$", "")') == "a" * 5000 + "!"


def test_a_job_with_the_most_groups_is_accepted():
    groups = parse_job("""job "j" {
      dynamic "group" {
        for_each = range(1000)
        labels   = ["g${group.value}"]
        content {
          task "t" {
            driver = "exec"
            config { args = ["--shard", format("%04d", group.value)] }
            resources { cpu = 100 }
          }
        }
      }
    }""")["TaskGroups"]
    assert groups[999]["Tasks"][0]["Config"] == {"args": ["--shard", "0999"]}
