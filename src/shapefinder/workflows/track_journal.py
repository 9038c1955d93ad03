"""The journal of one tracked clip: its final frames, and the state from which an interrupted run resumes."""

import json
import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.clip import Clip
from shapefinder.core.inference.tracking.track import TrackerState
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_bytes
from shapefinder.io.discovery import get_file_version
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.serialization.structuring import Structured, structure_json, unstructure_json
from shapefinder.workflows.checkpoint import JOURNAL_SUFFIX, FrameResult, compute_digest

_LENGTH_BYTE_COUNT = 4
_READ_CHUNK_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class JournalHead:
    """The tracker's `state`, and the `byte_count` and CRC-32 `checksum` of the frames that precede it."""

    state: TrackerState
    byte_count: int = 0
    checksum: int = 0


class ClipJournal:
    """Two files: the frames, to which each segment appends, and their head, which it replaces atomically.

    Bytes beyond the head's count are those of an interrupted append, and are overwritten.

    Parameters
    ----------
    directory : Path
    settings_digest : str
        Of everything but the clip that determines the result.
    clip : Clip
        A journal is valid only while the clip's files are unchanged.
    """

    def __init__(self, directory: Path, settings_digest: str, clip: Clip) -> None:
        stem = compute_digest((settings_digest, _identify_clip(clip)))
        self._frames_path = directory / f"{stem}.frames{JOURNAL_SUFFIX}"
        self._head_path = directory / f"{stem}.head{JOURNAL_SUFFIX}"
        self._head = JournalHead(TrackerState())
        with suppress(ShapefinderError), add_path_to_errors(self._head_path, "damaged"):
            head = _decode(JournalHead, self._head_path.read_bytes())
            if self._compute_checksum(head.byte_count) == head.checksum:
                self._head = head

    @property
    def state(self) -> TrackerState:
        """The state after the last saved segment; the initial one if the journal is missing or damaged."""
        return self._head.state

    def read_frames(self) -> Iterator[FrameResult]:
        """Yield the first `state.final_count` frames."""
        if self.state.final_count:
            with add_path_to_errors(self._frames_path, "damaged"), self._frames_path.open("rb") as file:
                for _ in range(self.state.final_count):
                    yield _decode(FrameResult, file.read(int.from_bytes(file.read(_LENGTH_BYTE_COUNT))))

    def append(self, frames: Sequence[FrameResult], state: TrackerState) -> None:
        """Save the `frames` that a segment has made final, and the `state` after it."""
        content = b"".join(
            len(record).to_bytes(_LENGTH_BYTE_COUNT) + record for record in map(_encode, frames)
        )
        with add_path_to_errors(self._frames_path):
            self._frames_path.parent.mkdir(parents=True, exist_ok=True)
            with self._frames_path.open("ab") as file:
                file.truncate(self._head.byte_count)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        byte_count, checksum = self._head.byte_count + len(content), zlib.crc32(content, self._head.checksum)
        self._head = JournalHead(state, byte_count, checksum)
        write_bytes(self._head_path, _encode(self._head), backup=False)

    def _compute_checksum(self, byte_count: int) -> int:
        checksum = 0
        with self._frames_path.open("rb") as file:
            while chunk := file.read(min(_READ_CHUNK_BYTES, byte_count - file.tell())):
                checksum = zlib.crc32(chunk, checksum)
        return checksum


def _identify_clip(clip: Clip) -> tuple[Any, ...]:
    """Return what distinguishes the clip's pixels from those of any other."""
    get_version = cache(
        lambda path: (path.resolve(), get_file_version(path)) if path and path.exists() else None
    )
    frames = tuple(
        (get_version(frame.path), frame.frame, frame.channel if isinstance(frame, FileFrame) else frame.name)
        for frame in clip.frames
    )
    # The name of an array says nothing of its content.
    samples = (clip.frames[index] for index in (0, len(clip.frames) // 2, -1))
    return frames, tuple(frame.load() for frame in samples if frame.path is None)


def _encode(value: Any) -> bytes:
    def encode_array(array: Array) -> dict[str, Any]:
        return {"dtype": array.dtype.str, "shape": array.shape, "bytes": b64encode(array.tobytes()).decode()}

    return zlib.compress(json.dumps(unstructure_json(value), default=encode_array).encode(), level=1)


def _decode(cls: type[Structured], content: bytes) -> Structured:
    def decode_array(node: dict[str, Any]) -> Any:
        if node.keys() != {"dtype", "shape", "bytes"}:
            return node
        return np.frombuffer(bytearray(b64decode(node["bytes"])), node["dtype"]).reshape(node["shape"])

    return structure_json(cls, json.loads(zlib.decompress(content), object_hook=decode_array), cls.__name__)
