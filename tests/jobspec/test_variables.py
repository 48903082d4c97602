import pytest

DECLARED = """
variable "text" { default = "default" }
variable "ports" {
  type    = list(number)
  default = []
}
variable "size" {
  default = 1
  validation {
    condition     = var.size < 10
    error_message = "Keep it under ten."
  }
}
variables { debug = false }
"""


def test_each_source_of_values_overrides_the_one_before(evaluate, write):
    given = {}
    for option, value, expected in [
        ("environ", {"NOMAD_VAR_stray": "x"}, "default"),
        ("environ", {"NOMAD_VAR_text": "environment"}, "environment"),
        ("var_files", [write("a.hcl", 'text = "first"')], "first"),
        ("var_files", ["a.hcl", write("b.json", '{"text": "${second}"}')], "${second}"),
        ("variables", {"text": "[argument]"}, "[argument]"),
    ]:
        given[option] = value
        assert evaluate("var.text", DECLARED, **given) == expected


def test_arguments_are_read_as_the_variable_type(evaluate):
    given = {"ports": '[80, "443"]', "size": "2", "debug": "true", "text": "1"}
    expected = {"ports": [80, 443], "size": 2, "debug": True, "text": "1"}
    assert evaluate("var", DECLARED, variables=given) == expected


def test_a_null_default_takes_an_expression(evaluate):
    assert evaluate("var.a", 'variable "a" { default = null }', variables={"a": "[1]"}) == [1]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"txt": "a"}, 'no variable "txt"; did you mean "text"?'),
        ({"size": "big"}, 'expected a number, got the text "big"'),
        ({"size": "10"}, "Keep it under ten."),
        ({"ports": "80"}, "put it in [ ]"),
        ({"text": "\udcff"}, "not valid Unicode"),
    ],
)
def test_a_wrong_argument_is_named(evaluate, refusal, given, words):
    error = refusal(evaluate, "1", DECLARED, variables=given)
    assert error.filename == f"<--var {next(iter(given))}>"
    assert words in error.message


def test_a_fault_in_a_variable_file_points_into_that_file(evaluate, refusal, write):
    error = refusal(evaluate, "1", DECLARED, var_files=[write("a.hcl", '\nports = ["a"]')])
    assert str(error) == 'a.hcl:2:9: var.ports: expected a number, got the text "a"'


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ('variable "a" {}', "--var a=VALUE"),
        ('variable "a" { type = "string" }', "without quotes"),
        ('variable "a" { sensitive = true }', 'no attribute "sensitive"'),
        ('variable "a" { default = upper("a") }', "compute the value in locals"),
        ('variable "a" { default = "${meta.a}" }', "only constants"),
        ("variables { a = 1 }\nvariables { a = 2 }", "already declared on line 4"),
        ("locals {\na = local.b\nb = local.a\n}", "local.a -> local.b -> local.a"),
        ("locals { a = local.missing }", "local.missing is not defined"),
    ],
)
def test_a_wrong_declaration(evaluate, refusal, declarations, words):
    assert words in refusal(evaluate, "1", declarations).message


def test_locals_may_refer_forward_at_any_length(evaluate):
    chain = "".join(f"a{n} = local.a{n + 1} + 1\n" for n in range(2000))
    assert evaluate("local.a0", f"locals {{\n{chain}}}\nlocals {{ a2000 = 0 }}") == 2000


def test_a_comment_does_not_swallow_a_file_with_cr_line_ends(evaluate, write, refusal):
    files = [write("old.hcl", "# sizes\rsize = 7\r")]
    error = refusal(evaluate, "var.size", "variables { size = 2 }", var_files=files)
    assert (error.filename, "LF or CRLF" in error.message) == ("old.hcl", True)
