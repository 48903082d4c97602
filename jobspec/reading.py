"""From a path, a stream or bytes to text, and from text to top-level blocks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..structs import Fault, InvalidInput, SteppeError
from .decoder import Decoder, Item, check_labels, note, split, unknown
from .functions import FUNCTIONS
from .hcl.evaluator import Evaluator, Scope
from .hcl.json_syntax import as_body, is_json, load_json, parse_json
from .hcl.limits import MAX_SIZE, Budget, LimitError
from .hcl.parser import parse_body
from .hcl.source import ParseError, Position, Source
from .hcl.syntax import Block, BlockBody
from .variables import BLOCKS, Inputs, build_scope

StrPath = str | os.PathLike[str]
File = StrPath | BinaryIO


def name_of(file: File) -> str:
    """Give the name by which errors know a file."""
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return given if isinstance(given := getattr(file, "name", None), str) else "<stdin>"


def read_source(file: File, limit: int = MAX_SIZE) -> Source:
    """Read a file's text, or raise an error that says why not."""
    name = name_of(file)
    try:
        if not isinstance(file, str | os.PathLike):
            return to_source(name, file.read(limit + 1), limit)
        with Path(file).open("rb") as opened:
            return to_source(name, opened.read(limit + 1), limit)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise SteppeError(f"cannot read {name}: {reason.lower()}") from None


def to_source(name: str, content: str | bytes, limit: int = MAX_SIZE) -> Source:
    """Decode a file's content. Line ends are left alone, as they are part of a heredoc's text."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    if len(data) > limit:
        message = f"the file is larger than {limit // 2**20} MiB; make it smaller"
        raise Source(name, "").start.error(message, LimitError)
    try:
        return Source(name, data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode()
        at = Position(Source(name, before), len(before))
        raise at.error("this is not UTF-8 text; save the file as UTF-8") from None


def read_body(source: Source, *, loose: bool = False) -> BlockBody:
    """Parse HCL in either of its syntaxes."""
    if not is_json(source):
        # Otherwise a first comment would silently swallow the rest of the file.
        if "\n" not in source.text and (offset := source.text.rstrip().find("\r")) >= 0:
            raise Position(source, offset).error("a line ends in CR; save the file with LF or CRLF")
        return parse_body(source, loose=loose)
    load_json(source)
    return as_body(parse_json(source))


def _block(item: Item, labels: Mapping[str, int]) -> Block:
    if item.name not in labels:
        raise unknown(item, "the top level of the file", list(labels))
    if not isinstance(item, Block):
        raise item.at.error(f'{item.name} is a block; write it with no "="')
    check_labels(item, labels[item.name])
    return item


class Document:
    """An HCL file: its `blocks` of the given kinds, and the means to evaluate them.

    With `errors`, faulty blocks and attributes are noted there and passed over.
    """

    def __init__(
        self,
        body: BlockBody,
        kinds: Mapping[str, int],
        inputs: Inputs | None = None,
        base_dir: Path | None = None,
        errors: list[ParseError] | None = None,
    ) -> None:
        labels = {**kinds, **BLOCKS}
        self.blocks: list[Block] = []
        declarations = []
        for item in split(body, labels.get):
            try:
                (self.blocks if item.name in kinds else declarations).append(_block(item, labels))
            except ParseError as error:
                note(error, errors)
        if not (self.blocks or errors):
            name = next(iter(kinds))
            raise body.at.error(f'the file has no {name} block; add {name} "NAME" {{ ... }}')
        self.evaluator = Evaluator(Budget(), FUNCTIONS, base_dir, keep_undefined="job" in kinds)
        self.decoder = Decoder(self.evaluator, errors)
        self.scope: Scope = build_scope(declarations, inputs or Inputs({}, (), {}), self.evaluator)

    def only_block(self) -> Block:
        first, *others = self.blocks
        if others:
            message = f"a file holds one {first.name}; move this one to its own file"
            raise others[0].at.error(message)
        return first


class Problem(NamedTuple):
    """A fault, with its place in a file."""

    fault: Fault
    file: str = ""
    line: int = 0
    column: int = 0

    @classmethod
    def at(cls, fault: Fault, place: Position | None) -> "Problem":
        return cls(fault, place.source.name, place.line, place.column) if place else cls(fault)

    @classmethod
    def of(cls, error: SteppeError, path: str = "") -> "Problem":
        if not isinstance(error, ParseError):
            return cls(Fault(path, str(error)))
        return cls(Fault(path, error.message), error.filename, error.line, error.column)

    @property
    def placed(self) -> Fault:
        where = f" ({self.file}:{self.line}:{self.column})" if self.line else ""
        return self.fault._replace(message=self.fault.message + where)


def refuse_if_any(problems: Sequence[Problem], names: Sequence[str]) -> None:
    """Raise InvalidInput for any problems, in the order of the files and then the lines."""
    if problems:
        order = {name: number for number, name in enumerate(names)}
        problems = sorted(problems, key=lambda each: (order.get(each.file, -1), each[2:]))
        subject = names[0] if len(names) == 1 else "the set of files"
        raise InvalidInput(subject, dict.fromkeys(each.placed for each in problems))
