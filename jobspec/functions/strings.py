"""Text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..hcl.calls import Caller, Function
from ..hcl.source import quote
from ..hcl.values import List, to_integer, to_string, to_strings

_GROUP = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")


def characters(caller: Caller, text: str) -> Sequence[str]:
    """Split text into what a reader counts as characters: an emoji with its skin tone is one."""
    if text.isascii() and "\r\n" not in text:
        return text
    import regex

    flags = len(re.findall("[\U0001f1e6-\U0001f1ff]", text))  # pairing them takes quadratic time
    caller.spend(len(text) // 16 + flags**2 // 5000)
    return regex.findall(r"\X", text)


def _recase(change: Callable[[str], str]) -> Callable[[str], str]:
    """Make a change of case that maps each character to one: no "SS" for a sharp s."""

    def one(character: str) -> str:
        changed = change(character)
        return changed[0] if len(changed) == 1 or change is str.lower else character

    return lambda text: text.translate({ord(each): one(each) for each in set(text)})


def _title(caller: Caller, text: str) -> str:
    caller.spend(len(text) // 16)
    capital = _recase(str.title)
    return re.sub(r"(?:^|(?<=[\s\0-/:-@\[-^`{-\x7f]))\w", lambda first: capital(first[0]), text)


def _substr(caller: Caller, text: str, offset: int, length: int) -> str:
    rest = characters(caller, text)[offset:]
    return "".join(rest if length < 0 else rest[:length])


def _reverse(caller: Caller, text: str) -> str:
    return "".join(characters(caller, text)[::-1])


def _replace(caller: Caller, text: str, old: str, new: str) -> str:
    caller.reserve(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _indent(caller: Caller, spaces: int, text: str) -> str:
    if spaces < 0:
        raise ValueError(f"the number of spaces must be 0 or more, got {spaces}")
    caller.reserve(spaces)
    caller.spend(spaces // 4096)
    return _replace(caller, text, "\n", "\n" + " " * spaces)


def _join(caller: Caller, separator: str, *lists: list[str]) -> str:
    parts = [part for each in lists for part in each]
    caller.reserve(sum(map(len, parts)) + len(separator) * (len(parts) - 1))
    return separator.join(parts)


def _split(caller: Caller, separator: str, text: str) -> List:
    caller.spend(text.count(separator) // 8)
    return List(text.split(separator) if separator else text)


def _trim(text: str, unwanted: str) -> str:
    return text.strip("".join(set(unwanted) & set(text)))


def _regex_replace(caller: Caller, text: str, pattern: str, replacement: str) -> str:
    compiled = _compile(caller, pattern)
    scan = 1 + len(text) * compiled.programsize // 20_000  # each search may read all the text
    caller.spend(scan)
    parts, size, done = [], 0, -1
    for found in compiled.finditer(text):
        if found.start() == found.end() == done:
            continue  # an empty match straight after another does not count
        caller.spend(scan + replacement.count("$") + len(replacement) // 512)
        caller.reserve(size + replacement.count("$") * len(found[0]))
        parts += text[max(done, 0) : found.start()], _expand(replacement, found)
        size, done = size + len(parts[-1]), found.end()
    return "".join(parts) + text[max(done, 0) :]


def _compile(caller: Caller, pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    caller.spend(len(pattern) // 4)
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        caller.spend(1000)  # it may have failed only after growing to the largest size allowed
        reason = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"{quote(pattern)} is not an RE2 pattern: {reason}") from None
    caller.spend(compiled.programsize // 32)
    return compiled


def _expand(replacement: str, found: Any) -> str:
    """Fill in `$1`, `$name`, `${name}` and `$$`. A group that does not exist is empty."""

    def group(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if not name:
            return "$"
        numbered = name.isdecimal() and len(name) < 9
        number = int(name) if numbered else found.re.groupindex.get(name, -1)
        return (found[number] or "") if 0 <= number <= found.re.groups else ""

    return _GROUP.sub(group, replacement)


_ONE, _TWO, _THREE = (to_string,), (to_string,) * 2, (to_string,) * 3

FUNCTIONS = {
    "chomp": Function(lambda text: text.rstrip("\r\n"), _ONE),
    "indent": Function(_indent, (to_integer, to_string), takes_caller=True),
    "join": Function(_join, (to_string, to_strings), to_strings, takes_caller=True),
    "lower": Function(_recase(str.lower), _ONE),
    "regex_replace": Function(_regex_replace, _THREE, takes_caller=True),
    "replace": Function(_replace, _THREE, takes_caller=True),
    "reverse": Function(_reverse, _ONE, takes_caller=True),
    "split": Function(_split, _TWO, takes_caller=True),
    "strlen": Function(lambda caller, text: len(characters(caller, text)), _ONE, takes_caller=True),
    "strrev": Function(_reverse, _ONE, takes_caller=True),
    "substr": Function(_substr, (to_string, to_integer, to_integer), takes_caller=True),
    "title": Function(_title, _ONE, takes_caller=True),
    "trim": Function(_trim, _TWO),
    "trimprefix": Function(str.removeprefix, _TWO),
    "trimspace": Function(str.strip, _ONE),
    "trimsuffix": Function(str.removesuffix, _TWO),
    "upper": Function(_recase(str.upper), _ONE),
}
