"""What each operator means, on node attributes and on the typed attributes of devices."""

import pytest

from steppe.structs.syntax.operators import COMPARISONS, holds, holds_typed


@pytest.mark.parametrize(
    ("left", "sign", "right", "expected"),
    [
        *((" a", sign, "a", False) for sign in ("=", "==", "is")),
        *(("a", sign, "a", True) for sign in ("=", "==", "is", "<=", ">=")),
        *(("a", sign, "a", False) for sign in ("!=", "not", "<", ">")),
        ("1.0", "=", "1", False),
        ("1.0", "not", "1", True),
        (None, "!=", "x", True),
        (None, "!=", "", False),
        (None, "!=", None, False),
        ("", "is_set", None, True),
        (None, "is_not_set", None, True),
        ("10", ">", "9", True),
        ("-10", "<", "+9", True),
        ("9007199254740993", ">", "9007199254740992", True),
        ("0" * 30 + "9007199254740993", ">", "9007199254740992", True),
        ("9223372036854775809", ">", "9223372036854775808", False),
        ("1.10", "<", "1.9", True),
        ("1e3", ">", "999", True),
        ("1.10.0", "<", "1.9.0", True),
        ("10", "<", "9a", True),
        (" 10", ">", "9", False),
        ("1_0", ">", "9", False),
        ("Z", "<", "a", True),
        ("a, b,c", "set_contains", "c,a", True),
        ("a,b", "set_contains_all", "a, c", False),
        ("a,b", "set_contains_any", "c, b", True),
        ("a,b", "set_contains_any", "A", False),
        ("old-web-3", "regexp", r"web-\d", True),
        ("\N{ARABIC-INDIC DIGIT ONE}", "regexp", r"\d", False),
        ("\N{LATIN SMALL LETTER E WITH ACUTE}", "regexp", r"\w", False),
        ("web\n", "regexp", "web$", False),
        ("aa", "regexp", r"(a)\1", False),
        ("a" * 5000 + "!", "regexp", "(a+)+$", False),
        ("a", "like", "a", False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_operator(left, sign, right, expected):
    assert holds(left, sign, right) is expected


@pytest.mark.parametrize("sign", sorted(set(COMPARISONS) - {"!=", "not"}))
def test_comparison_with_a_missing_side_is_false(sign):
    for compare in (holds, holds_typed):
        assert not any(compare(a, sign, b) for a, b in [(None, "1"), ("1", None), (None, None)])


@pytest.mark.parametrize(
    ("attribute", "clauses", "as_version", "as_semver"),
    [
        ("1.2.0", "1.2", True, True),
        ("v1.2.0+build.5", "= v1.2", True, True),
        ("1.2.0", "!= 1.2", False, False),
        ("1.10.3", ">= 1.3, < 2", True, True),
        ("2.0.0", ">= 1.3, < 2", False, False),
        ("1.2.0.1", ">1.2", True, True),
        ("latest", "!= 1", False, False),
        ("1.2", "newest", False, False),
        ("1.9", "~> 1.2", True, False),
        ("2.0", "~> 1.2", False, False),
        ("1.2.9", "~> 1.2.3", True, False),
        ("1.2.2", "~> 1.2.3", False, False),
        ("1.3.0", "~> 1.2.3", False, False),
        ("1.6.0-beta", ">= 1.0", False, True),
        ("1.6.0-beta", ">= 1.6.0", False, False),
        ("1.6.0-beta", ">= 1.6.0-alpha", True, True),
        ("1.7.0-beta", ">= 1.6.0-alpha", False, True),
        ("1.6.0", "> 1.6.0-rc.1", True, True),
        ("1.6.0-rc.10", "> 1.6.0-rc.9", True, True),
        ("1.6.0-1", "< 1.6.0-alpha", True, True),
        ("1.6.0-rc", "< 1.6.0-rc.1", True, True),
    ],
)
def test_version_clauses(attribute, clauses, as_version, as_semver):
    assert holds(attribute, "version", clauses) is as_version
    assert holds(attribute, "semver", clauses) is as_semver


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ("1024 MiB", "2 GiB"),
        ("4 GB", "4096 MiB"),
        ("1 PB", "1EiB"),
        ("999 MB/s", "1 GB/s"),
        ("1499 MHz", "1.5 GHz"),
        ("999 mW", "1 W"),
        ("999 kW", "1 MW"),
        ("9", "10.5"),
        ("apple", "pear"),
    ],
)
def test_quantities_are_ordered_after_conversion(smaller, larger):
    assert [holds_typed(smaller, sign, larger) for sign in ("<", "!=", "=", ">=")] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "pair", [("4096 MiB", "4 GiB"), ("1 kB", "1KB"), ("1.0", "1"), ("true", "TRUE")], ids=str
)
def test_quantities_are_equal_after_conversion(pair):
    assert holds_typed(pair[0], "=", pair[1])


@pytest.mark.parametrize(
    "pair",
    [("8 GiB", "4096"), ("1 GB", "1 GB/s"), ("1 GHz", "1 W"), ("1 gib", "1 GiB"), ("9 B", "1 kB")],
    ids=str,
)
def test_every_comparison_across_dimensions_is_false(pair):
    assert not any(holds_typed(pair[0], sign, pair[1]) for sign in ("=", "!=", "<", ">="))
