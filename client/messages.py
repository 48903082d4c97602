"""What a `Client` and a server say to each other.

A request's body is its arguments and keywords. A reply's is a map of `result` or `error`, and of
`warnings`.
"""

from collections.abc import Mapping
from typing import Any

from ..structs import errors
from ..structs.errors import InvalidInput, SteppeError

PATH = "/v1/call/"
"""An operation's name follows, such as `submit` or `capacity.plan`."""
CHANGE = "change"
"""The name under which several writes are called at once."""
MEDIA_TYPE = "application/vnd.steppe.v1+msgpack"
VERSION = "x-steppe-version"
"""The header with which a server names its version, in every reply."""
CALL_ID = "x-steppe-call"
"""The header that names a write. At `OUTCOME_PATH`, it asks for that one's reply once more."""
OUTCOME_PATH = "/v1/call-outcome"
LONGEST_WAIT = 30
"""Seconds after which a server ends a wait, and a client that has more time asks again."""


def from_error(error: SteppeError) -> dict[str, Any]:
    """Describe an error by its fields, and by the public classes that it is an instance of."""
    kinds = [each.__name__ for each in type(error).__mro__ if each.__module__ == errors.__name__]
    is_whole = isinstance(error, InvalidInput) or type(error).__module__ == errors.__name__
    return {"kinds": kinds, "text": str(error), "fields": vars(error) if is_whole else {}}


def to_error(described: Mapping[str, Any]) -> SteppeError:
    """Make that error again, as the first of its classes that this version has."""
    known = {
        k: v for k, v in vars(errors).items() if type(v) is type and issubclass(v, SteppeError)
    }
    kind = next((known[each] for each in described["kinds"] if each in known), SteppeError)
    fields = described["fields"]
    if issubclass(kind, InvalidInput):
        return kind(fields["subject"], fields["faults"])
    vars(error := kind(described["text"])).update(fields)
    return error
