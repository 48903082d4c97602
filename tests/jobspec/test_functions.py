import base64
import sys
import uuid

import bcrypt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from steppe.structs import SteppeError

CALLS = [
    ("[abs(-2), ceil(1.1), floor(-1.1), signum(-7)]", [2, 2, -2, -1]),
    ('[max("3", 2), min(3, 2), pow(3, 2), log(100, 10)]', [3, 2, 9, 2]),
    ('[parseint("-ff", 16), parseint("Z", 62)]', [-255, 61]),
    ('[upper("ßé"), lower("AÉ"), title("a-b c_d")]', ["ßÉ", "aé", "A-B C_d"]),
    (r'[chomp("a\r\n\n"), trimspace(" a\n"), trim("xyaxy", "yx")]', ["a", "a", "a"]),
    ('[trimprefix("aab", "a"), trimsuffix("abb", "b")]', ["ab", "ab"]),
    ('[strlen("a👍🏽"), strrev("a👍🏽"), reverse("abc")]', [2, "👍🏽a", "cba"]),
    ('[substr("steppe", -4, 2), substr("steppe", 2, -1), substr("a", 5, 1)]', ["ep", "eppe", ""]),
    (r'indent(2, "a\nb")', "a\n  b"),
    ('[join("-", ["a"], [1]), split(",", "a,"), split("", "ab")]', ["a-1", ["a", ""], ["a", "b"]]),
    ('replace("a/b/", "/b/", "-")', "a-"),
    ('regex_replace("abc", "(?P<n>b)", "[$n $${1}x $1x $$]")', "a[b bx  $]c"),
    ('regex_replace("abc", "b*", "-")', "-a-c-"),
    ('format("%5s|%-3s|%.1s|%q|%%", "a", "b", "cd", "<")', '    a|b  |c|"\\u003c"|%'),
    ('format("%+d %04d %x %#X %o %b", 1, -2, 255, 255, 8, 5)', "+1 -002 ff 0XFF 10 101"),
    ('format("%.2f %e %g %v", 2.675, 1234.5, 1e21, 0.5)', "2.67 1.234500e+03 1e+21 0.5"),
    ('format("%[2]v %[1]t %#v", true, [1])', "[1] true [1]"),
    ('formatlist("%s:%d", ["a", "b"], 80)', ["a:80", "b:80"]),
    ("chunklist([1, 2, 3], 2)", [[1, 2], [3]]),
    ('[coalesce(null, "", "a"), coalescelist([], [1])]', ["", [1]]),
    ('[compact(["a", "", null]), concat([1], ["a"])]', [["a"], [1, "a"]]),
    ('[contains([1], 1), contains([1], "1")]', [True, False]),
    ('[distinct([2, "2", 1]), sort([9, 10])]', [["2", "1"], ["10", "9"]]),
    ('[element(["a", "b"], 5), index(["a", "b"], 1), length([1, 2])]', ["b", "b", 2]),
    ("[flatten([1, [2, [3]]]), slice([1, 2, 3], 1, 2)]", [[1, 2, 3], [2]]),
    ("[keys({ b = 1, a = 2 }), values({ b = 1, a = 2 })]", [["a", "b"], [2, 1]]),
    ('[lookup({ a = 1 }, "a", 0), lookup({ a = 1 }, "b", 0)]', [1, 0]),
    ('merge({ a = 1, b = 1 }, null, zipmap(["b"], [2]))', {"a": 1, "b": 2}),
    ("[range(2), range(3, 1), range(0, 1, 0.5)]", [[0, 1], [3, 2], [0, 0.5]]),
    ("[setunion([10, 9], [9]), setintersection([1, 2], [2, 3])]", [[9, 10], [2]]),
    ('setproduct(["b", "a"], [1])', [["b", 1], ["a", 1]]),
    ('[base64encode("é"), base64decode("w6k="), urlencode("a b/~")]', ["w6k=", "é", "a+b%2F~"]),
    (r'csvdecode("a,b\n1,\"x,y\"\n")', [{"a": "1", "b": "x,y"}]),
    ('jsonencode({ b = "<", a = 1.0 })', '{"a":1,"b":"\\u003c"}'),
    (r'jsondecode("{\"a\": [1.5, \"$${x}\"]}")', {"a": [1.5, "${x}"]}),
    (r'yamlencode({ b = [1], a = "x\ny\n" })', '"a": |\n  x\n  y\n"b":\n- 1\n'),
    ("yamlencode(1)", "1\n...\n"),
    (r'yamldecode("[yes, 010, 0x1f, ~, \"1\", 1:30]")', [True, 10, 31, None, "1", "1:30"]),
    (r'yamldecode("a: &x {b: 1}\nc: {<<: *x, d: 2}").c', {"b": 1, "d": 2}),
    ('yamldecode("2031-02-03")', "2031-02-03T00:00:00Z"),
    ('md5("")', "d41d8cd98f00b204e9800998ecf8427e"),
    ('[for h in [sha1(""), sha256(""), sha512("")] : substr(h, 0, 4)]', ["da39", "e3b0", "cf83"]),
    ('uuidv5("dns", "python.org")', "886313e1-3b8a-5372-9b90-0c9aee199e5d"),
    ('[cidrhost("10.0.0.9/24", -2), cidrnetmask("10.0.0.0/12")]', ["10.0.0.254", "255.240.0.0"]),
    ('cidrsubnet("fd00::/16", 16, 10)', "fd00:a::/32"),
    ('cidrsubnets("10.0.0.0/16", 8, 4)', ["10.0.0.0/24", "10.0.16.0/20"]),
    ('timeadd("2031-01-31T23:30:00+01:00", "45m")', "2031-02-01T00:15:00+01:00"),
    (
        """formatdate("EEE D MMMM YY 'at' H:mm aa ZZZ", "2031-02-03T00:05:00Z")""",
        "Mon 3 February 31 at 12:05 am UTC",
    ),
    ('[try({}.a, [][0], 3), can(1 + "a"), can(1)]', [3, False, True]),
    ('convert([2, "1", 2], set(string))', ["1", "2"]),
    ('convert({ a = "1", b = 2 }, object({ a = number }))', {"a": 1}),
]


@pytest.mark.parametrize(("call", "value"), CALLS)
def test_function(evaluate, call, value):
    assert evaluate(call) == value


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("uper(1)", 'did you mean "upper"'),
        ("timestamp()", "not all of Terraform's"),
        ("upper(1, 2)", "give it 1 argument, not 2"),
        ('length("a")', "strlen()"),
        ('format("%d", 1.5)', "needs a whole number"),
        ('format("100%")', "write %%"),
        ('format("a", 1)', "uses 0 of the 1 values"),
        ('regex_replace("a", "(?=a)", "")', "not an RE2 pattern"),
        ('coalescelist([1], "a")', "expected a list"),
        ('cidrhost("10.0.0.0/30", 4)', "has no host number 4"),
        ('jsondecode("[1 2]")', "line 1, column 4 of the text"),
        ('yamldecode("a: [")', "not YAML"),
        ('rsadecrypt("YQ==", "key")', "RSA private key"),
        ("range(1025)", "more than 1024"),
        ('true ? "a" : []', "must have one type"),
    ],
)
def test_a_wrong_call_is_explained(evaluate, refusal, call, words):
    error = refusal(evaluate, call)
    assert (error.line, error.column) == (2, 1)
    assert words in error.message


def test_random_functions(evaluate):
    first, second, hashed = evaluate('[uuidv4(), uuidv4(), bcrypt("word", 4)]')
    assert first != second
    assert uuid.UUID(first).version == 4
    assert bcrypt.checkpw(b"word", hashed.encode())


def test_rsadecrypt(evaluate):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    sealed = base64.b64encode(key.public_key().encrypt(b"word", padding.PKCS1v15()))
    assert evaluate(f'rsadecrypt("{sealed.decode()}", <<E\n{pem.decode()}E\n)') == "word"


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ('[file("a.txt"), file("~/a.txt")]', ["${x}\r\n"] * 2),
        ('filebase64("sub/b.bin")', "/w=="),
        ('[fileexists("a.txt"), fileexists("z")]', [True, False]),
        ('fileset(".", "**")', ["a.txt", "sub/b.bin", "sub/c.md"]),
        ('fileset("sub", "*.{md,txt}")', ["c.md"]),
        ('[basename("a/b/"), dirname("/a/b/c"), dirname("a")]', ["b", "/a/b", "."]),
        ('pathexpand("~/x") == abspath("sub/../x")', True),
        ('[can(file("z")), can(file("sub")), can(file("sub/b.bin"))]', [False] * 3),
    ],
)
def test_file_function(evaluate, write, tmp_path, monkeypatch, call, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("a.txt", "${x}\r\n")
    write("sub/b.bin", b"\xff")
    write("sub/c.md", "")
    assert evaluate(call, base_dir=tmp_path) == value


@pytest.mark.parametrize("name", ["file", "filebase64", "fileexists", "abspath", "pathexpand"])
def test_text_with_no_base_folder_cannot_touch_the_machine(evaluate, refusal, write, name):
    write("a.txt", "private")
    assert "file functions are off" in refusal(evaluate, f'{name}("a.txt")').message
    assert "file functions are off" in refusal(evaluate, 'fileset(".", "*")').message


@pytest.mark.parametrize(
    ("module", "call"),
    [("bcrypt", 'bcrypt("a")'), ("cryptography.exceptions", 'rsadecrypt("", "")')],
)
def test_a_missing_extra_is_named_and_never_taken_for_a_bad_value(
    evaluate, monkeypatch, module, call
):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SteppeError, match=r"pip install .*\[crypto\]"):
        evaluate(f'try({call}, "fallback")')
