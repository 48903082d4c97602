"""Checked reading of the free-form settings that only an executor uses."""

import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from ..codec.nomad.nomad_json import fields_of
from ..codec.reading import describe, whole_number
from ..syntax.duration import from_nanoseconds
from .faults import Faults
from .policies import at_least

# Where a job file's word is not simply the JSON key in snake case.
_FIELDS = {
    "CSIPluginConfig": "csi_plugin",
    "DestPath": "destination",
    "EmbeddedTmpl": "data",
    "Envvars": "env",
    "GetterMode": "mode",
    "GetterOptions": "options",
    "GetterSource": "source",
    "LogConfig": "logs",
    "MaxFileSizeMB": "max_file_size",
    "PortLabel": "port",
    "RelativeDest": "destination",
    "SELinuxLabel": "selinux_label",
    "SecretsMB": "secrets",
    "SourcePath": "source",
    "TaskName": "task",
}


def _field(key: str) -> str:
    return _FIELDS.get(key) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()


class Block:
    """One JSON object. A value of the wrong type is a fault, and then reads as unset."""

    def __init__(self, at: Faults, plain: Mapping[str, Any]) -> None:
        self.at, self._fields = at, fields_of(plain)

    def refuse(self, wrong: object, key: str, message: str) -> None:
        if wrong:
            self.at.add(_field(key), message)

    def _get(self, key: str, kind: Any, words: str) -> Any:
        value = self._fields.get(key.lower())
        if value is None or isinstance(value, kind):
            return value
        self.refuse(True, key, f"must be {words}, got {describe(value)}")
        return None

    def text(self, key: str) -> str:
        return self._get(key, str, "a string") or ""

    def required(self, key: str) -> str:
        self.refuse(self._fields.get(key.lower()) in (None, ""), key, "is required")
        return self.text(key)

    def choice(self, key: str, choices: Collection[str]) -> str:
        if value := self.text(key):
            self.at.one_of(_field(key), value, choices)
        return value

    def flag(self, key: str) -> bool:
        return bool(self._get(key, bool, "true or false"))

    def number(self, key: str, least: int | None = None) -> int | None:
        if (value := self._fields.get(key.lower())) is None:
            return None
        try:
            number = whole_number(value)
        except ValueError as error:
            self.refuse(True, key, str(error))
            return None
        if least is not None:
            self.at.between(_field(key), number, least)
        return number

    def duration(self, key: str, least: timedelta = timedelta(0)) -> timedelta:
        span = from_nanoseconds(self.number(key) or 0)
        if span < least:
            at_least(self.at, _field(key), span, least)
        return span

    def one(self, key: str) -> "Block | None":
        found = self._get(key, Mapping, "an object")
        return None if found is None else Block(self.at.at(_field(key)), found)

    def many(self, key: str) -> list["Block"]:
        blocks = []
        found = self._get(key, list | tuple, "a list")
        for here, each in self.at.each(_field(key), found) if found else ():
            if isinstance(each, Mapping):
                blocks.append(Block(here, each))
            else:
                here.add("", f"must be an object, got {describe(each)}")
        return blocks
