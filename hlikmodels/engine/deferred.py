"""Fields of frozen records that are dear to compute, or that a record may lack."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
Record = TypeVar("Record")


class Deferred(Generic[Value]):
    """A dataclass field that takes a value, or a function that computes it on first use.

    With a `refusal` the field may be left out, and reading it then raises that ValueError. With
    `default`, a function of the record stands in for it.
    """

    def __init__(self, refusal: str = "", default: Callable[[Any], Value] | None = None) -> None:
        self.refusal, self.default = refusal, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, record: object, value: Value | Callable[[], Value] | None) -> None:
        record.__dict__[self.name] = value

    def __get__(self, record: object, owner: type | None = None) -> Value:
        if record is None:  # the dataclass asks for a default
            if not (self.refusal or self.default):
                raise AttributeError(self.name)
            return None  # type: ignore[return-value]
        value = record.__dict__[self.name]
        if callable(value):
            value = record.__dict__[self.name] = value()
        if value is not None:
            return value
        if self.default is None:
            raise ValueError(self.refusal)
        return self.default(record)


def holds(record: object, name: str) -> bool:
    """Whether `record` was given this field, which need not have been computed."""
    return record.__dict__[name] is not None


def amended(record: Record, **changes: object) -> Record:
    """Do as `dataclasses.replace`, but leave what is deferred so."""
    return type(record)(**record.__dict__ | changes)


def later(source: object, name: str) -> Callable[[], Any]:
    """Read an attribute, such as "a.b", on first use. Unlike a lambda, this can be pickled."""
    return partial(attrgetter(name), source)
