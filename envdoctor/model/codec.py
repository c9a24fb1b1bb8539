"""What is derived from the annotations of the model's dataclasses: their JSON form, and the texts that they hold.

Fields at their default are left out, and unknown keys are ignored. So a stored report stays readable as long as every
new field has a default, and no field's name or default ever changes.
"""

import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from envdoctor.model.fact import NOT_PROBED, Json, TextKind, Unknown

T = TypeVar("T")
# Marks a mapping whose items are stored beside its record's fields. It names the function that gives their types.
INLINE = "inline"
# Given the text, its kind (None for free text) and the field or dictionary key that it stands under.
Rewrite = Callable[[str, TextKind | None, str], str]


class DecodeError(ValueError):
    """Stored data does not have the shape of the model."""


def encode(value: object) -> Json:
    if isinstance(value, Unknown):
        return {"unknown": value.reason}
    if is_dataclass(value):
        stored = {"kind": value.KIND} if hasattr(value, "KIND") else {}
        for field in fields(value):
            item = getattr(value, field.name)
            if INLINE in field.metadata:
                stored |= {name: encode(fact) for name, fact in item.items() if fact != NOT_PROBED}
            elif item != default_of(field):
                stored[field.name] = encode(item)
        return stored
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def decode(cls: type[T], data: Json) -> T:
    return cast(T, _decode(cls, data, cls.__name__.lower()))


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
    problems = []
    for option in (option for option in options if option is not Unknown):
        try:
            return _decode(option, data, where)
        except DecodeError as error:
            problems.append(error)
    raise problems[0]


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


def rewrite_texts(record: T, rewrite: Rewrite) -> T:
    """Every string, found by the annotations, and dictionary keys too. Literals are our own words, and stay."""
    return cast(T, _rewritten(record, Any, "", rewrite))


def texts_of(record: object) -> list[tuple[str, TextKind | None, str]]:
    found = []

    def note(text: str, kind: TextKind | None, key: str) -> str:
        found.append((text, kind, key))
        return text

    rewrite_texts(record, note)
    return found


def kind_of(hint: Any) -> TextKind | None:
    return next((get_args(option)[1] for option in _options(hint) if get_origin(option) is Annotated), None)


def part_hint(hint: Any, container: type, position: int) -> Any:
    """The type of a tuple's items, or of a mapping's keys or values."""
    return next((get_args(option)[position] for option in _options(hint) if get_origin(option) is container), Any)


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if is_union(hint) else (hint,)


def _rewritten(value: Any, hint: Any, key: str, rewrite: Rewrite) -> Any:
    if isinstance(value, str):
        is_literal = any(get_origin(option) is Literal and value in get_args(option) for option in _options(hint))
        return value if is_literal else rewrite(value, kind_of(hint), key)
    if is_dataclass(value) and not isinstance(value, type):
        hints = hints_of(type(value))
        return replace(value, **{name: _rewritten(getattr(value, name), hints[name], name, rewrite) for name in hints})
    if isinstance(value, Mapping):
        keys, values = part_hint(hint, Mapping, 0), part_hint(hint, Mapping, 1)
        return {_rewritten(k, keys, "", rewrite): _rewritten(v, values, str(k), rewrite) for k, v in value.items()}
    if isinstance(value, tuple | list):
        items = [_rewritten(item, part_hint(hint, tuple, 0), key, rewrite) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
