"""Conversion between dataclasses and documents: nested dicts and lists of JSON scalars and arrays.

The type hints alone decide what is built. A document never names a class, so it cannot run code.
Keys come from `STORED_KEYS`, and an absent key takes its field's default.
"""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import cache
from math import isnan
from typing import Any, TypeVar, get_args, get_origin

import numpy as np
from cattrs import ClassValidationError, Converter, ForbiddenExtraKeysError, IterableValidationError
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.serialization.keys import EXTENSIBLE_CLASSES, STORED_KEYS

Structured = TypeVar("Structured")
_StructureHook = Callable[[Any, Any], Any]


def unstructure_json(value: Any) -> dict[str, Any]:
    """Convert a dataclass instance to a document with its stored keys.

    Parameters
    ----------
    value : dataclass instance
        Its class, and each class nested in it, must be listed in `STORED_KEYS`.

    Returns
    -------
    dict
        Tuples become lists and enums become their values. Arrays are passed through, so the result
        is valid JSON if `value` holds none.
    """
    document: dict[str, Any] = _get_converter().unstructure(value)
    return document


def structure_json(cls: type[Structured], document: Any, path: str) -> Structured:
    """Build a dataclass instance from a document. Each class validates its fields as it is built.

    Parameters
    ----------
    cls : type
        A dataclass that is listed in `STORED_KEYS`.
    document : dict
        As `unstructure_json` returns it.
    path : str
        The name of the document's root in error messages.

    Raises
    ------
    ShapefinderError
        For the first invalid value, e.g. "model/parameters/seed: expected int, got str '0'".
    """
    hook = _get_converter().get_structure_hook(cls)
    try:
        instance: Structured = hook(document, cls)
    except (ClassValidationError, ShapefinderError) as error:
        raise ShapefinderError(_describe_error(error, path)) from error
    return instance


@cache
def _get_converter() -> Converter:
    """Return a converter that checks types, where cattrs by default coerces them ("0" to 0)."""
    converter = Converter()
    for scalar_type in bool, int, float, str:
        converter.register_structure_hook(scalar_type, _structure_scalar)
    # NumPy scalars are not JSON, and a whole number in a float field must encode alike before and after
    # a round trip.
    converter.register_unstructure_hook(float, float)
    converter.register_unstructure_hook(int, lambda value: np.asarray(value).item())
    converter.register_unstructure_hook(bool, bool)
    converter.register_unstructure_hook(str, str)
    converter.register_structure_hook_func(lambda hint: hint == Array, _structure_array)
    converter.register_unstructure_hook_func(lambda hint: hint == Array, np.asarray)
    converter.register_structure_hook_factory(_is_tuple, _make_tuple_structurer)
    converter.register_unstructure_hook_factory(_is_tuple, _make_tuple_unstructurer)
    converter.register_structure_hook_factory(_is_mapping, _make_mapping_structurer)
    converter.register_structure_hook_factory(is_dataclass, _make_class_structurer)
    converter.register_unstructure_hook_factory(is_dataclass, _make_class_unstructurer)
    return converter


def _is_tuple(hint: Any) -> bool:
    return get_origin(hint) is tuple


def _is_mapping(hint: Any) -> bool:
    return get_origin(hint) is Mapping


def _check_type(value: Any, expected: type) -> None:
    # The comparison is exact because bool is a subclass of int.
    if type(value) is not expected:
        raise ShapefinderError(
            f"expected {expected.__name__}, got {type(value).__name__} {reprlib.repr(value)}"
        )


def _structure_scalar(value: Any, expected: type) -> Any:
    if expected is float and type(value) is int:
        return float(value)
    if issubclass(expected, StrEnum):  # cattrs dispatches subclasses of str to the hook of str
        _check_type(value, str)
        return expected(value)
    _check_type(value, expected)
    if expected is float and isnan(value):
        raise ShapefinderError("expected float, got NaN")
    return value


def _structure_array(value: Any, _: Any) -> Any:
    _check_type(value, np.ndarray)
    return value


def _make_tuple_structurer(hint: Any, converter: Converter) -> _StructureHook:
    item_types = get_args(hint)

    def structure_tuple(items: Any, _: Any) -> tuple[Any, ...]:
        _check_type(items, list)
        if item_types[-1] is Ellipsis:
            return tuple(converter.structure(items, list[item_types[0]]))  # type: ignore[valid-type]
        if len(items) != len(item_types):
            raise ShapefinderError(f"expected {len(item_types)} items, got {len(items)}")
        return tuple(map(converter.structure, items, item_types))

    return structure_tuple


def _make_tuple_unstructurer(hint: Any, converter: Converter) -> Callable[[Any], list[Any]]:
    item_types = get_args(hint)
    if item_types[-1] is Ellipsis:
        return lambda items: [converter.unstructure(item, item_types[0]) for item in items]
    return lambda items: [converter.unstructure(*pair) for pair in zip(items, item_types, strict=True)]


def _make_mapping_structurer(hint: Any, converter: Converter) -> _StructureHook:
    key_type, value_type = get_args(hint)

    def structure_mapping(items: Any, _: Any) -> Any:
        _check_type(items, dict)
        return converter.structure(items, dict[key_type, value_type])  # type: ignore[valid-type]

    return structure_mapping


def _get_key_overrides(cls: type) -> dict[str, Any]:
    """Return the cattrs override of each field of `cls`. A field without a key is a programming error."""
    keys = STORED_KEYS.get(cls.__name__, {})
    omitted = [field.name for field in fields(cls) if not field.metadata.get("is_stored", True)]
    names = [field.name for field in fields(cls) if field.init and field.name not in omitted]
    if missing := [name for name in names if name not in keys]:
        raise TypeError(f"STORED_KEYS[{cls.__name__!r}] has no key for the fields {', '.join(missing)}")
    return {name: override(rename=keys[name]) for name in names} | dict.fromkeys(omitted, override(omit=True))


def _make_class_structurer(cls: type, converter: Converter) -> _StructureHook:
    structure_fields: _StructureHook = make_dict_structure_fn(
        cls,
        converter,
        _cattrs_forbid_extra_keys=cls.__name__ not in EXTENSIBLE_CLASSES,
        **_get_key_overrides(cls),
    )

    def structure_class(document: Any, _: Any) -> Any:
        _check_type(document, dict)
        return structure_fields(document, cls)

    return structure_class


def _make_class_unstructurer(cls: type, converter: Converter) -> Callable[[Any], dict[str, Any]]:
    return make_dict_unstructure_fn(cls, converter, **_get_key_overrides(cls))


def _describe_error(error: Exception, path: str) -> str:
    """Return "path: cause" for the first failure in a tree of cattrs errors."""
    if isinstance(error, ClassValidationError):
        field_errors, class_errors = error.group_exceptions()
        if not field_errors:
            return _describe_error(class_errors[0], path)
        field_error, field_note = field_errors[0]
        key = STORED_KEYS[error.cl.__name__][field_note.name]
        if isinstance(field_error, KeyError):
            return f"{path}: the key {key!r} is missing"
        return _describe_error(field_error, f"{path}/{key}")
    if isinstance(error, IterableValidationError):
        item_error, item_note = error.group_exceptions()[0][0]
        return _describe_error(item_error, f"{path}/{item_note.index}")
    if isinstance(error, ForbiddenExtraKeysError):
        return f"{path}: unknown key {reprlib.repr(min(error.extra_fields))}"
    return f"{path}: {error}"
