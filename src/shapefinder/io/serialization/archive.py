"""Dataclasses in a zip archive: one JSON member, and one `.npy` member for each array.

In the JSON, an array is the name of its member, which is its path in the document plus ".npy".
Nothing is pickled, and every size is checked before memory is allocated.
"""

import json
from io import BytesIO
from math import prod
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_MEMBER_BYTES, check_limit
from shapefinder.io.serialization.structuring import Structured, structure_json, unstructure_json

_NPY_VERSION = (1, 0)
_NUMERIC_DTYPE_KINDS = "buifc"
# Unix permissions occupy the high 16 bits of a zip member's external attributes.
_MEMBER_ATTRIBUTES = 0o644 << 16


def add_member(archive: ZipFile, name: str, content: bytes) -> None:
    """Add a member with a fixed timestamp, so that the same content gives the same bytes."""
    member = ZipInfo(name)
    member.external_attr = _MEMBER_ATTRIBUTES
    archive.writestr(member, content, ZIP_DEFLATED, compresslevel=1)


def read_member(archive: ZipFile, name: str) -> bytes:
    """Return the content of a member of at most `MAX_MEMBER_BYTES`.

    `ZipFile.read` would decompress all of a member that understates its size, and only then truncate it.
    """
    size = archive.getinfo(name).file_size
    check_limit(size, MAX_MEMBER_BYTES, f"bytes in {name}")
    with archive.open(name) as member:
        return member.read(size + 1)


def write_object(archive: ZipFile, name: str, value: Any) -> None:
    """Add a dataclass instance as the member `name`.json, with its arrays under `name`/."""
    document = _write_arrays(archive, name, unstructure_json(value))
    add_member(archive, f"{name}.json", json.dumps(document, indent=1).encode())


def read_object(archive: ZipFile, name: str, cls: type[Structured]) -> Structured:
    """Return the instance of `cls` that `write_object` added under `name`."""
    return structure_json(cls, read_document(archive, name), name)


def read_document(archive: ZipFile, name: str) -> Any:
    """Return the JSON of the member `name`.json, with each array reference replaced by the array."""
    document = json.loads(read_member(archive, f"{name}.json"))
    return _read_arrays(archive, name, document, set(archive.namelist()))


def _write_arrays(archive: ZipFile, path: str, node: Any) -> Any:
    """Add each array below `node` as a member, and return `node` with member names instead of arrays."""
    if isinstance(node, dict):
        return {key: _write_arrays(archive, f"{path}/{key}", child) for key, child in node.items()}
    if isinstance(node, list):
        return [_write_arrays(archive, f"{path}/{index}", child) for index, child in enumerate(node)]
    if isinstance(node, np.ndarray):
        content = BytesIO()
        npy.write_array(content, np.asarray(node, order="C"), version=_NPY_VERSION, allow_pickle=False)
        add_member(archive, f"{path}.npy", content.getvalue())
        return f"{path}.npy"
    return node


def _read_arrays(archive: ZipFile, path: str, node: Any, unread_members: set[str]) -> Any:
    """Invert `_write_arrays`. No member is read twice, so the archive's size bounds the memory."""
    if isinstance(node, dict):
        return {
            key: _read_arrays(archive, f"{path}/{key}", child, unread_members) for key, child in node.items()
        }
    if isinstance(node, list):
        return [
            _read_arrays(archive, f"{path}/{index}", child, unread_members)
            for index, child in enumerate(node)
        ]
    if node == f"{path}.npy" and node in unread_members:
        unread_members.remove(node)
        return _read_array(archive, node)
    return node


def _read_array(archive: ZipFile, name: str) -> Array:
    """Return a member's array in C order and native byte order, after validating its header."""
    with archive.open(name) as member:
        if (version := npy.read_magic(member)) != _NPY_VERSION:
            raise ShapefinderError(f"{name}: expected NPY version {_NPY_VERSION}, got {version}")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in _NUMERIC_DTYPE_KINDS:
            raise ShapefinderError(f"{name}: expected a numeric dtype, got {dtype}")
        expected_size = prod(shape) * dtype.itemsize
        size = archive.getinfo(name).file_size - member.tell()
        if size != expected_size:
            raise ShapefinderError(
                f"{name}: expected {expected_size:,} bytes for shape {shape}, got {size:,}"
            )
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
    if np.isnan(array).any():
        raise ShapefinderError(f"{name}: the array contains NaN")
    return np.asarray(array, dtype.newbyteorder("="), order="C")
