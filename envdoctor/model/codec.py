"""The JSON form of the model's dataclasses, derived from their annotations.

Fields at their default are left out, and unknown keys are ignored. So a stored report stays readable as long as every
new field has a default, and no field's name or default ever changes.
"""

import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from envdoctor.model.fact import NOT_PROBED, Json, Unknown

T = TypeVar("T")
# Marks a mapping whose items are stored beside its record's fields. It names the function that gives their types.
INLINE = "inline"


class DecodeError(ValueError):
    """Stored data does not have the shape of the model."""


def encode(value: object) -> Json:
    if isinstance(value, Unknown):
        return {"unknown": value.reason}
    if is_dataclass(value):
        tag = {"kind": value.KIND} if hasattr(value, "KIND") else {}
        return tag | {name: encode(item) for name, item, default in _items_of(value) if item != default}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def decode(cls: type[T], data: Json) -> T:
    return typing.cast(T, _decode(cls, data, cls.__name__.lower()))


def _items_of(record: Any) -> Iterator[tuple[str, Any, object]]:
    """Each stored key of a record, with its value and its default."""
    for field in fields(record):
        value = getattr(record, field.name)
        if INLINE in field.metadata:
            yield from ((name, item, NOT_PROBED) for name, item in value.items())
        else:
            yield field.name, value, default_of(field)


def default_of(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


@cache
def hints_of(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in fields(cls)}


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, types.UnionType)


def _decode(hint: Any, data: Json, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return data
    if origin is Annotated:
        return _decode(arguments[0], data, where)
    if is_union(hint):
        return _decode_union(arguments, data, where)
    if origin is Literal and data in arguments:
        return data
    if origin is tuple and isinstance(data, list):
        return tuple(_decode(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(data))
    if origin is Mapping and isinstance(data, dict):
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if isinstance(hint, type) and is_dataclass(hint) and isinstance(data, dict):
        return _decode_record(hint, data, where)
    if type(data) is hint or (hint is float and type(data) is int):
        return data
    raise DecodeError(f"{where} has an unexpected value: {data!r:.60}")


def _decode_union(options: tuple[Any, ...], data: Json, where: str) -> Any:
    if Unknown in options and isinstance(data, dict) and list(data) == ["unknown"]:
        return Unknown(_decode(str, data["unknown"], where))
    if data is None and type(None) in options:
        return None
    problem = None
    for option in options:
        if option is not Unknown:
            try:
                return _decode(option, data, where)
            except DecodeError as error:
                problem = problem or error
    raise problem or DecodeError(f"{where} has an unexpected value")


def _decode_record(cls: type, data: dict[str, Json], where: str) -> Any:
    if hasattr(cls, "KIND") and data.get("kind") != cls.KIND:
        raise DecodeError(f"{where} is of an unexpected kind: {data.get('kind')!r:.60}")
    values = {}
    for field, hint in zip(fields(cls), hints_of(cls).values(), strict=True):
        if INLINE in field.metadata:
            hints = field.metadata[INLINE](data).items()
            values[field.name] = {name: _decode(hint, data[name], f"{where}.{name}") for name, hint in hints}
        elif field.name in data:
            values[field.name] = _decode(hint, data[field.name], f"{where}.{field.name}")
        elif default_of(field) is MISSING:
            raise DecodeError(f"{where} lacks {field.name}")
    return cls(**values)
