"""Evaluates HCL blocks into API JSON, as a schema directs."""

from collections.abc import Callable, Iterator
from typing import Any

from .hcl import values
from .hcl.evaluator import Evaluator, Scope, checked
from .hcl.json_syntax import as_blocks
from .hcl.limits import LimitError
from .hcl.parser import parse_expression
from .hcl.source import ParseError, Position, Source, did_you_mean, quote
from .hcl.syntax import Attribute, Block, BlockBody, JsonString, Reference
from .hcl.values import Value
from .locations import Located
from .schema import Attr, Field, Free, Kind, Many, One, Pairs, Raw, Schema

Item = Attribute | Block


def split(body: BlockBody, labels: Callable[[str], int | None]) -> Iterator[Item]:
    """A body's items. `labels` says how many a name's blocks have, or None for an attribute."""
    for item in body.items:
        count = labels(item.name) if body.loose and isinstance(item, Attribute) else None
        if isinstance(item, Attribute) and count is not None:
            yield from as_blocks(item, count)
        else:
            yield item


def repeated(item: Item, first: Position) -> ParseError:
    """Make the error for an item that may be given only once."""
    return item.at.error(
        f"{quote(item.name)} is already given on line {first.line}; merge the two, or remove one"
    )


def overrides(name: str, at: Position, first: Position) -> None:
    """Warn of a repeat that Nomad takes, and of which the last stands."""
    at.warn(f"{quote(name)} overrides that of line {first.line}, which is ignored")


def attributes(body: BlockBody) -> dict[str, Attribute]:
    """Give the attributes of a body that must hold nothing else, and each only once."""
    found: dict[str, Attribute] = {}
    for item in body.items:
        if isinstance(item, Block) and item.name == "dynamic":
            raise item.at.error(
                "dynamic makes blocks, and only attributes fit here; "
                "for a computed env or meta write env = { for ... }"
            )
        if isinstance(item, Block):
            raise item.at.error(f"a block is not allowed here; write {item.name} = VALUE")
        if item.name in found:
            raise repeated(item, found[item.name].at)
        found[item.name] = item
    return found


def check_labels(block: Block, count: int) -> None:
    """Refuse a block that has another number of labels."""
    if len(block.labels) != count:
        needs, label = ("needs one name", ' "NAME"') if count else ("takes no name", "")
        raise block.at.error(f"this block {needs}; write {block.name}{label} {{ ... }}")


def unknown(item: Item, within: str, known: list[str]) -> ParseError:
    """Make the error for an item that its block does not take."""
    kind = "block" if isinstance(item, Block) else "attribute"
    choices = f"; remove it, move it, or use one of: {', '.join(sorted(known))}"
    advice = did_you_mean(item.name, known) or (choices if known else "; remove it")
    return item.at.error(f"{within} has no {kind} {quote(item.name)}{advice}")


def _label_count(field: Field | None) -> int | None:
    if field is None or isinstance(field, Attr | Raw):
        return None
    return int(isinstance(field, One | Many) and bool(field.schema.label))


def note(error: ParseError, errors: list[ParseError] | None) -> None:
    """Add an error to the list. With no list, or once a limit is passed, raise it."""
    if errors is None or isinstance(error, LimitError):
        raise error
    errors.append(error)


class Decoder:
    """Evaluates blocks. Given a list of `errors`, it notes a faulty item there and goes on."""

    def __init__(self, evaluator: Evaluator, errors: list[ParseError] | None = None) -> None:
        self._evaluator = evaluator
        self._budget = evaluator.budget
        self._errors = errors

    def block(self, block: Block, schema: Schema, scope: Scope) -> Located:
        check_labels(block, int(bool(schema.label)))
        self._budget.spend(1 + len(schema.fields) // 8, block.at)
        self._budget.produce(sum(map(len, block.labels)), block.at)
        result = Located(block.at, schema.defaults)
        if schema.label:
            result[schema.label] = block.labels[0]
        for item, inner in self._expand(block, schema, scope):
            is_labelled = isinstance(item, Block) and item.labels
            word = schema.if_labelled.get(item.name, item.name) if is_labelled else item.name
            try:
                self._add(result, item, schema.fields[word], inner)
            except ParseError as error:
                note(error, self._errors)
        for name, field in schema.fields.items():
            if isinstance(field, Attr) and field.required and field.key not in result.places:
                raise block.at.error(f"{block.name} needs {quote(name)}; add {name} = ...")
        if schema.finish:
            schema.finish(result)
        return result

    def _expand(self, block: Block, schema: Schema, scope: Scope) -> Iterator[tuple[Item, Scope]]:
        """The block's items, with each `dynamic` replaced by what it generates."""

        def labels(name: str) -> int | None:
            field = schema.fields.get(name)
            if isinstance(field, Pairs) and field.assigned:
                return None
            return 1 if name == "dynamic" else _label_count(field)

        for item in split(block.body, labels):
            dynamic = isinstance(item, Block) and item.name == "dynamic"
            if isinstance(item, Block) and dynamic:
                check_labels(item, 1)
                item = item._replace(name=item.labels[0])
            if item.name not in schema.fields:
                self._budget.spend(4, item.at)
                note(unknown(item, block.name, list(schema.fields)), self._errors)
            elif isinstance(item, Block) and dynamic:
                yield from self._generate(item, scope)
            else:
                yield item, scope

    def _generate(self, dynamic: Block, scope: Scope) -> Iterator[tuple[Item, Scope]]:
        self._budget.spend(4, dynamic.at)
        parts = _dynamic_parts(dynamic)
        for_each, content, labels = parts["for_each"], parts["content"], parts.get("labels")
        assert isinstance(for_each, Attribute)
        assert isinstance(content, Block)
        iterator = _iterator_name(parts.get("iterator")) or dynamic.name
        evaluate_as = self._evaluator.evaluate_as
        for key, value in evaluate_as(values.entries, for_each.value, scope):
            inner = {**scope, iterator: {"key": key, "value": value}}
            names = []
            if isinstance(labels, Attribute):
                names = evaluate_as(values.to_strings, labels.value, inner)
            yield Block(dynamic.at, dynamic.name, tuple(names), content.body), inner

    def _add(self, result: Located, item: Item, field: Field, scope: Scope) -> None:
        key = field.key
        if isinstance(field, Raw):
            result.setdefault(key, []).append((item, scope))
            return
        if key in result.places and not isinstance(field, Many):
            raise repeated(item, result.places[key])
        result.places.setdefault(key, item.at)
        if isinstance(item, Attribute):
            if (value := self._assigned(item, field, scope)) is not None:
                result[key] = value
        elif isinstance(field, Attr):
            raise item.at.error(f"{item.name} is not a block; write {item.name} = VALUE")
        elif not isinstance(field, Many):
            result[key] = self._single(item, field, scope)
        elif field.by_label:
            inner = self.block(item, field.schema, scope)
            labelled, (label,) = result.setdefault(key, Located(item.at)), item.labels
            if label in labelled:
                overrides(label, item.at, labelled[label].at)
            labelled[label] = inner
        else:
            result.setdefault(key, []).append(self.block(item, field.schema, scope))

    def _assigned(self, item: Attribute, field: Field, scope: Scope) -> Any:
        if isinstance(field, Attr):
            return self.value(item, field.kind.read, scope, optional=not field.required)
        if isinstance(field, Pairs) and field.assigned:
            return self.value(item, lambda value: _each(field.kind, value), scope, optional=True)
        label = ' "NAME"' * (_label_count(field) or 0)
        raise item.at.error(
            f'{item.name} is a block; write {item.name}{label} {{ ... }} with no "="'
        )

    def _single(self, block: Block, field: One | Pairs | Free, scope: Scope) -> dict[str, Any]:
        if isinstance(field, One):
            return self.block(block, field.schema, scope)
        check_labels(block, 0)
        if isinstance(field, Free):
            return self._free(block.body, scope)
        result = Located(block.at)
        for name, item in attributes(block.body).items():
            result.put(name, self.value(item, field.kind.read, scope), item.at)
        return result

    def value(
        self, item: Attribute, read: Callable[[Value], Any], scope: Scope, optional: bool = False
    ) -> Any:
        """An attribute's value. If it is `optional`, null means that it is not set."""
        value = self._evaluator.evaluate(item.value, scope)
        self._budget.produce(len(item.name) + self._budget.measure(value, item.at).size, item.at)
        if value is None and optional:
            return None
        self._budget.handle(value, item.at)
        return checked(item.value.at, read, value, about=item.name)

    def _free(self, body: BlockBody, scope: Scope) -> dict[str, Any]:
        """Evaluate a block with no schema. Blocks and outermost objects become lists of maps."""
        self._budget.spend(1, body.at)
        result: dict[str, Any] = {}
        simple = body._replace(items=tuple(i for i in body.items if isinstance(i, Attribute)))
        read = values.to_plain if body.loose else _listed
        for name, item in (assigned := attributes(simple)).items():
            if (value := self.value(item, read, scope)) is not None:
                result[name] = value
        blocks: dict[str, list[Any]] = {}
        for block in body.items:
            if isinstance(block, Block):
                size = sum(len(each) + 4 for each in (block.name, *block.labels))
                self._budget.produce(size, block.at)
                if block.name in result:
                    overrides(block.name, block.at, assigned[block.name].at)
                inner = self._free(block.body, scope)
                for label in reversed(block.labels):
                    inner = {label: [inner]}
                blocks.setdefault(block.name, []).append(inner)
        return result | blocks


def _each(kind: Kind, value: Value) -> dict[str, Any]:
    result = {}
    for key, each in values.to_mapping(value).items():
        try:
            result[key] = kind.read(each)
        except ValueError as error:
            raise ValueError(f"{quote(key)}: {error}") from None
    return result


def _listed(value: Value) -> Any:
    plain = values.to_plain(value)
    return [plain] if values.kind(value) == "object" else plain


def _dynamic_parts(dynamic: Block) -> dict[str, Item]:
    parts: dict[str, Item] = {}
    known = ["for_each", "iterator", "labels", "content"]
    for item in split(dynamic.body, {"content": 0}.get):
        if item.name not in known:
            raise item.at.error(
                f"a dynamic block holds only for_each, iterator, labels and content; "
                f"move {quote(item.name)} into content {{ }}"
            )
        if isinstance(item, Block) != (item.name == "content"):
            raise item.at.error("write content { ... } as a block, and the rest as NAME = VALUE")
        if item.name in parts:
            raise repeated(item, parts[item.name].at)
        parts[item.name] = item
    for name, example in (("for_each", "for_each = [...]"), ("content", "content { ... }")):
        if name not in parts:
            raise dynamic.at.error(f"this dynamic block needs {name}; add {example}")
    return parts


def _iterator_name(item: Item | None) -> str | None:
    if not isinstance(item, Attribute):
        return None
    node = item.value
    if isinstance(node, JsonString):
        node = parse_expression(Source(node.at.source.name, node.text, node.at))
    if not isinstance(node, Reference) or node.steps:
        raise node.at.error("write the iterator as a bare name, without quotes")
    return node.name
