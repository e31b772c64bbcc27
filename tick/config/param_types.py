"""Converts one parameter between JSON and its annotated type. Only this module imports msgspec."""

import json
import math
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as kinds

from tick.errors import Invalid

_PLAIN: dict[type, type] = {
    kinds.AnyType: object,
    kinds.NoneType: type(None),
    kinds.BoolType: bool,
    kinds.IntType: int,
    kinds.FloatType: float,
    kinds.StrType: str,
    kinds.ListType: list,
    kinds.DictType: dict,
    kinds.TypedDictType: dict,
}
"""The annotations whose values JSON holds as they are."""

_RECORDS = (kinds.DataclassType, kinds.StructType, kinds.TypedDictType, kinds.NamedTupleType)


def _is_model(kind: type) -> bool:
    return hasattr(kind, "model_validate_json")  # Pydantic's


def _simplify(value: Any) -> Any:
    if _is_model(type(value)):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):  # msgspec takes no subclasses, such as Django's SafeString or numpy's float64.
        return "".join(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _build(kind: Any, value: Any) -> Any:
    if not _is_model(kind):
        return kind(msgspec.convert(value, str))
    try:
        return kind.model_validate_json(json.dumps(value))
    except ValueError as error:  # Pydantic's own message quotes the input, which may be secret.
        first = error.errors()[0]  # type: ignore[attr-defined]
        raise ValueError(f"{'.'.join(map(str, (kind.__name__, *first['loc'])))}: {first['msg']}") from None


encode = msgspec.json.Encoder(enc_hook=_simplify).encode
_split = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode


def to_plain(value: Any) -> Any:
    """A value as JSON would give it back. Raises TypeError for what it cannot hold."""
    return msgspec.to_builtins(value, enc_hook=_simplify, str_keys=True)


def split(text: str | bytes) -> Mapping[str, Any]:
    """The JSON text of each member of an object."""
    try:
        return _split(text) or {}
    except (ValueError, RecursionError):  # Python's own parser also takes NaN and lone surrogates.
        pass
    try:
        members = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"params: not valid JSON: {error}", "params") from None
    if not isinstance(members, dict):
        raise Invalid("params: not a JSON object", "params")
    return {name: json.dumps(value).encode() for name, value in members.items()}


class _Option(NamedTuple):
    annotation: Any
    info: kinds.Type
    decoder: msgspec.json.Decoder[Any]


class ParamType:
    """An annotation. One that msgspec cannot build counts as Any, and so takes plain JSON."""

    def __init__(self, annotation: Any) -> None:
        # msgspec refuses unions that JSON cannot tell apart, such as `str | Path`. Their members are tried in turn.
        members = (
            typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, types.UnionType) else ()
        )
        whole = _supported(annotation)
        self._options = whole or [option for each in members or [Any] for option in _supported(each) or _supported(Any)]
        self.is_foreign = not whole and isinstance(annotation, type) and not issubclass(annotation, Collection)
        """It is a class that JSON cannot make, such as a session."""
        self._options.sort(key=lambda option: (isinstance(option.info, kinds.AnyType), not _is_plain(option.info)))
        self.members = [each for option in self._options for each in _members(option.info)]
        self.is_plain = all(map(_is_plain, self.members))
        self.decode = self._options[0].decoder.decode if len(self._options) == 1 else self.read
        """The quick form of `read`. After a ValueError, `read` has the last word."""

    def read(self, raw: Any, *, stored: bool = False) -> Any:
        """The value that this JSON text stands for. With `stored`, a near miss passes too."""
        fitting, errors = [], []
        for option in self._options:
            try:
                fitting.append(_decode(option, raw))
            except ValueError as error:
                errors.append(error)
        if len(fitting) == 1:
            return fitting[0]
        given = json.loads(bytes(raw))
        if fitting:  # Of two dataclasses that both fit, take the one that drops nothing.
            return next((value for value in fitting if json.loads(encode(value)) == given), fitting[0])
        if stored:
            if given is None or (self.is_plain and self._is_near(given)):
                return given
            for option in self._options:
                with suppress(ValueError):
                    return _convert(option, given, strict=False)
        raise Invalid(str(errors[-1]).replace("`", "").replace(" - at $", " at "))

    def _is_near(self, value: Any) -> bool:
        """Python never checks annotations, so a function has always coped with 5 for a str, or with "5" for an int."""
        accepted = {_PLAIN.get(type(each)) for each in self.members}
        accepted |= {type(choice) for each in self.members for choice in getattr(each, "values", ())}
        if isinstance(value, list | dict):
            return type(value) in accepted
        if str in accepted or not accepted & {int, float, bool}:
            return str in accepted
        with suppress(ValueError):
            return msgspec.convert(value, float | bool, strict=False) is not None
        return False

    def refuse_changes(self, given: Any, arrived: Any) -> None:
        """Raises Invalid if a value would arrive as something else, and its annotation does not ask for that."""
        for option in self._options:
            if len(self._options) == 1 or _fits(option, arrived):
                _refuse_changes(given, arrived, option.info)
                return


@lru_cache(maxsize=1024)
def _cached(annotation: Any, _spelling: str) -> ParamType:
    return ParamType(annotation)


def of(annotation: Any) -> ParamType:
    try:
        return _cached(annotation, repr(annotation))  # `A | B` equals `B | A`, but their order decides.
    except TypeError:  # Its metadata cannot be hashed.
        return ParamType(annotation)


def _supported(annotation: Any) -> list[_Option]:
    annotation = Any if annotation is object else annotation
    with suppress(Exception):  # Reading a class's own annotations may raise anything.
        info = kinds.type_info(annotation)
        custom = (part.cls for part in _parts(info, set()) if isinstance(part, kinds.CustomType))
        if all(_is_model(kind) or issubclass(kind, PurePath) for kind in custom):
            return [_Option(annotation, info, msgspec.json.Decoder(annotation, dec_hook=_build))]
    return []


def _decode(option: _Option, raw: Any) -> Any:
    try:
        return option.decoder.decode(raw)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:  # It holds NaN or a lone surrogate.
        return _convert(option, json.loads(bytes(raw)), strict=True)


def _fits(option: _Option, arrived: Any) -> bool:
    """Whether it was this member of a union that made the value."""
    with suppress(ValueError):
        return type(_decode(option, encode(arrived))) is type(arrived)
    return False


def _convert(option: _Option, value: Any, *, strict: bool) -> Any:
    return msgspec.convert(value, option.annotation, strict=strict, str_keys=True, dec_hook=_build)


def _parts(node: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(node, tuple):
        for each in node:
            yield from _parts(each, seen)
    elif isinstance(node, kinds.Type | kinds.Field) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _parts(msgspec.structs.astuple(node), seen)


def _members(info: kinds.Type) -> list[kinds.Type]:
    if isinstance(info, kinds.Metadata):
        return _members(info.type)
    return [each for member in info.types for each in _members(member)] if isinstance(info, kinds.UnionType) else [info]


def _is_plain(info: kinds.Type) -> bool:
    neutral = kinds.LiteralType | kinds.UnionType | kinds.Metadata | kinds.Field
    parts = list(_parts(info, set()))
    keys = (part.key_type for part in parts if isinstance(part, kinds.DictType))
    return all(type(part) in _PLAIN or isinstance(part, neutral) for part in parts) and all(map(_is_text, keys))


def _is_text(info: kinds.Type) -> bool:
    return isinstance(info, kinds.AnyType | kinds.StrType)


def _class_of(info: kinds.Type) -> Any:
    return () if isinstance(info, kinds.AnyType | kinds.TypedDictType) else getattr(info, "cls", ())


def _refuse_changes(given: Any, arrived: Any, info: kinds.Type) -> None:
    if given == arrived:
        return
    if isinstance(given, float) and not math.isfinite(given):
        raise Invalid(f"it must be JSON, which has no {given}")
    if isinstance(given, bytes | bytearray) and isinstance(arrived, str):
        raise Invalid("bytes would arrive as base64 text; decode them, or annotate them as bytes")
    for member in _members(info):
        if isinstance(member, kinds.AnyType):
            _refuse_unless_plain(given)
        elif isinstance(member, kinds.CustomType) and _is_model(type(given)):
            if given.model_dump() != arrived.model_dump():
                raise Invalid(f"this {type(given).__name__} changes on its way through JSON, as a SecretStr does")
        else:
            for each in _children(given, arrived, member):
                _refuse_changes(*each)


def _children(given: Any, arrived: Any, info: kinds.Type) -> Iterator[tuple[Any, Any, kinds.Type]]:
    """What a container holds: each item as it was given and as it arrives, with its annotation."""
    if isinstance(info, kinds.DictType) and isinstance(given, Mapping):
        if _is_text(info.key_type):
            _refuse_keys(given)
        yield from ((*pair, info.value_type) for pair in zip(given.values(), arrived.values(), strict=False))
    elif isinstance(info, kinds.CollectionType) and isinstance(given, list | tuple | set | frozenset):
        if isinstance(arrived, list | tuple):
            yield from ((*pair, info.item_type) for pair in zip(given, arrived, strict=False))
        elif isinstance(info.item_type, kinds.AnyType):  # The items of two sets cannot be paired.
            _refuse_unless_plain(list(given))
    elif isinstance(info, kinds.TupleType) and isinstance(given, list | tuple):
        yield from zip(given, arrived, info.item_types, strict=False)
    elif isinstance(info, _RECORDS) and isinstance(arrived, _class_of(info) or dict):
        before, after = _fields(given), _fields(arrived)
        if dropped := before.keys() - after.keys() - {field.encode_name for field in info.fields}:
            raise Invalid(f"{min(map(str, dropped))} would be dropped, since {info.cls.__name__} has no such field")
        yield from (
            (before[f.name], after[f.name], f.type) for f in info.fields if f.name in before and f.name in after
        )


def _fields(record: Any) -> Mapping[str, Any]:
    if isinstance(record, Mapping):
        return record
    for attribute in ("__dataclass_fields__", "__struct_fields__", "_fields"):
        if names := getattr(record, attribute, None):
            return {name: getattr(record, name) for name in names if hasattr(record, name)}
    return {}


def _refuse_keys(mapping: Mapping[Any, Any]) -> None:
    for key in mapping:
        if not isinstance(key, str):
            kind = type(key).__name__
            raise Invalid(f"the key {key!r:.40} would arrive as text; annotate it like dict[{kind}, str], or pass text")


def _refuse_unless_plain(value: Any) -> None:
    if isinstance(value, Mapping):
        _refuse_keys(value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _refuse_unless_plain(item)
    elif isinstance(value, float) and not math.isfinite(value):
        raise Invalid(f"it must be JSON, which has no {value}")
    elif not isinstance(value, str | int | float | None):
        raise Invalid(
            f"it must be JSON, and a {type(value).__name__} would not arrive as one; convert it, or give the"
            " parameter an annotation that tick supports, imported at run time"
        )
