"""The journal of a detection run: one small file per frame, from which an interrupted run resumes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_bytes
from shapefinder.io.discovery import get_file_version
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.serialization import archive

JOURNAL_SUFFIX = ".found"
_MEMBER_NAME = "result"


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The (rows, columns) `shape` of one frame, and its `detections`."""

    shape: tuple[int, int]
    detections: tuple[Detection, ...]


class Checkpoint:
    """A directory of results. Each is valid only for the same settings, and while its file is unchanged.

    Parameters
    ----------
    directory : Path
    settings : tuple
        Everything but the frame that determines a result, such as the model.
    """

    def __init__(self, directory: Path, settings: tuple[Any, ...]) -> None:
        self._directory = directory
        self._settings_digest = compute_digest(settings)
        # Read once, by `load`, so that a file that changes during its search invalidates the result.
        self._get_version = cache(get_file_version)

    def load(self, frame: FrameSource) -> FrameResult | None:
        """Return the saved result of `frame`; None if there is none, or it is damaged."""
        if (path := self._get_entry_path(frame)) and path.exists():
            with suppress(ShapefinderError), add_path_to_errors(path, "damaged"), ZipFile(path) as entry:
                return archive.read_object(entry, _MEMBER_NAME, FrameResult)
        return None

    def save(self, frame: FrameSource, result: FrameResult) -> None:
        """Save the result of `frame` atomically, if the frame is that of a file."""
        if path := self._get_entry_path(frame):
            content = BytesIO()
            with ZipFile(content, "w") as entry:
                archive.write_object(entry, _MEMBER_NAME, result)
            write_bytes(path, content.getvalue(), backup=False)

    def _get_entry_path(self, frame: FrameSource) -> Path | None:
        if not isinstance(frame, FileFrame):
            return None
        try:
            version = self._get_version(frame.path)
        except ShapefinderError:
            return None  # The search reports the missing file.
        identity = (self._settings_digest, frame.path.resolve(), frame.frame, frame.channel, version)
        return self._directory / f"{compute_digest(identity)}{JOURNAL_SUFFIX}"


def remove_checkpoint(directory: Path) -> None:
    """Remove a journal, and nothing else that its directory may hold."""
    for path in [*directory.glob(f"*{JOURNAL_SUFFIX}"), *directory.glob(".*.part")]:
        path.unlink()
    with suppress(OSError):
        directory.rmdir()


def compute_digest(value: Any) -> str:
    """Return 32 hexadecimal digits that identify nested dataclasses, tuples, arrays and scalars."""
    digest = sha256()
    for chunk in _serialize(value):
        digest.update(chunk)
    return digest.hexdigest()[:32]


def _serialize(value: Any) -> Iterator[bytes]:
    """Yield the bytes of nested dataclasses, tuples, arrays and scalars."""
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        for item in value:
            yield from _serialize(item)
    else:
        yield value.tobytes() if isinstance(value, np.ndarray) else f"{value!r},".encode()
