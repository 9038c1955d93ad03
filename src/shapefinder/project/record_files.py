"""The record files of a project, behind a cache that can hold changes that are not saved yet."""

import hashlib
import re
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from shapefinder.core.data.frame_source import FrameKey
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.project.records import ImageRecord
from shapefinder.project.serialization import VERSION, ProjectSettings, read_record, write_record
from shapefinder.project.specimen_ids import IdRegistry

PHOTOS_DIRECTORY = "photos"
DETACHED_DIRECTORY = "detached"

FileStamp = tuple[int, int, int] | None
"""A file's modification time, size and inode; None if it does not exist."""

_MAX_STEM_LENGTH = 60
_NAME_CACHE_SIZE = 2**14


class _CacheItem(NamedTuple):
    """The record that stands for a file while that has `stamp`. A staged removal has no record."""

    stamp: FileStamp
    record: ImageRecord | None
    version: int = VERSION


class RecordFiles:
    """Reads and writes the records in the directory `store`. The caller holds the project's lock to write.

    Attributes
    ----------
    revision : int
        Increases whenever a record changes.
    ids : IdRegistry
        The specimen IDs of all cached records.
    """

    def __init__(self, store: Path) -> None:
        self.revision = 0
        self.ids = IdRegistry()
        self._store = store
        self._settings = ProjectSettings()
        self._cache: dict[str, _CacheItem] = {}
        self._staged: set[str] = set()
        self._cache_lock = threading.RLock()

    def set_settings(self, settings: ProjectSettings) -> bool:
        """Use `settings` from now on. Return whether that invalidated the cache."""
        with self._cache_lock:
            old, self._settings = self._settings, settings
            if (old.landmark_ids, old.curve_ids) == (settings.landmark_ids, settings.curve_ids):
                return False
            self._cache, self._staged, self.ids = {}, set(), IdRegistry()
            return True

    def read(self, key: FrameKey) -> ImageRecord | None:
        """Return the current record of a frame, if it has one."""
        return self._read(_get_file_name(key))

    def get_cached(self, key: FrameKey) -> ImageRecord | None:
        """Return the record of a frame as last read."""
        item = self._cache.get(_get_file_name(key))
        return item.record if item else None

    def has_files_for(self, name: str) -> bool:
        """Return whether any frame of the photo `name` has a file."""
        return any(self._store.glob(_get_file_name((name, None)).replace(".json", "*.json")))

    def list_records(self, detached: bool) -> list[ImageRecord]:
        """Return the cached records that are detached, or those that are not."""
        return [
            item.record
            for name, item in self._cache.copy().items()
            if item.record and name.startswith(DETACHED_DIRECTORY) == detached
        ]

    def list_version_1_records(self) -> list[ImageRecord]:
        """Return the cached records whose files have format version 1."""
        return [item.record for item in self._cache.copy().values() if item.record and item.version == 1]

    def refresh(self) -> list[str]:
        """Read every file that changed. Return a message for each that is damaged."""
        names = {
            f"{directory}/{path.name}"
            for directory in (PHOTOS_DIRECTORY, DETACHED_DIRECTORY)
            for path in (self._store / directory).glob("[!.]*.json")
        }
        messages = []
        for name in sorted(names.union(self._cache.copy())):
            try:
                self._read(name)
            except ShapefinderError as error:
                messages.append(str(error))
        return messages

    def write(self, record: ImageRecord) -> None:
        """Save a frame's record."""
        self._write(_get_file_name(record.key), record)

    def stage(
        self, removed: Iterable[ImageRecord], added: Iterable[ImageRecord], detached: Iterable[ImageRecord]
    ) -> None:
        """Change records in the cache only, as `Project.stage` describes."""
        with self._cache_lock:
            names = {item.record: name for name, item in self._cache.items()}
            changes: dict[str, ImageRecord | None] = {
                names[record]: None for record in removed if record in names
            }
            changes |= {_make_detached_name(record): record for record in detached}
            for record in added:
                name = _get_file_name(record.key)
                # A file that is not cached is damaged, and must not be overwritten.
                is_damaged = name not in self._cache and (self._store / name).exists()
                changes[_make_detached_name(record) if is_damaged else name] = record
            for name, change in changes.items():
                self._set_cached(name, _CacheItem(read_stamp(self._store / name), change))
                self._staged.add(name)

    def commit(self) -> None:
        """Save the staged changes, unless another process has changed one of their files."""
        with self._cache_lock:
            for name in list(self._staged):
                self._read(name)
            changes = {name: self._cache[name].record for name in self._staged}
            # Records may exchange files. With a detached copy of each, a crash between two writes loses none.
            overwriting = [record for name, record in changes.items() if record and self._cache[name].stamp]
            copies = [self._store / _make_detached_name(record) for record in overwriting]
            for path, record in zip(copies, overwriting, strict=True):
                write_record(path, record, self._settings)
            for name, change in sorted(changes.items(), key=lambda item: self._get_commit_rank(item[0])):
                if change is None:
                    (self._store / name).unlink(missing_ok=True)
                    self._set_cached(name, None)
                else:
                    self._write(name, change)
                self._staged.discard(name)
            for path in copies:
                path.unlink()

    def _get_commit_rank(self, name: str) -> tuple[bool, bool]:
        """Order staged files so that new ones are written first, and removals come last."""
        item = self._cache[name]
        return item.record is None, item.stamp is not None

    def _read(self, name: str) -> ImageRecord | None:
        with self._cache_lock:
            path = self._store / name
            stamp, cached = read_stamp(path), self._cache.get(name)
            if cached and cached.stamp == stamp:
                return cached.record
            if name in self._staged:
                # Another process made the same changes, and may have edited them since.
                while self._staged:
                    self._set_cached(self._staged.pop(), None)
            if stamp is None:
                self._set_cached(name, None)
                return None
            record, version = read_record(path, self._settings)
            if name.startswith(PHOTOS_DIRECTORY) and _get_file_name(record.key) != name:
                raise ShapefinderError(f"{path}: not used; it is a stray copy of the work on {record.name}")
            self._set_cached(name, _CacheItem(stamp, record, version))
            return record

    def _write(self, name: str, record: ImageRecord) -> None:
        path = self._store / name
        reject_symlink(path)
        with self._cache_lock:
            write_record(path, record, self._settings)
            self._set_cached(name, _CacheItem(read_stamp(path), record))

    def _set_cached(self, name: str, item: _CacheItem | None) -> None:
        old = self._cache.get(name)
        if old and old.record:
            self.ids.remove(old.record)
        if item and item.record:
            self.ids.add(item.record)
        if item:
            self._cache[name] = item
        else:
            self._cache.pop(name, None)
        self.revision += bool(old or item)


def reject_symlink(path: Path) -> None:
    """Raise ShapefinderError if `path` is a symbolic link, through which a save would leave the store."""
    if path.is_symlink():
        raise ShapefinderError(f"{path}: is a link, so saving would write somewhere else")


def read_stamp(path: Path) -> FileStamp:
    """Return a value that changes whenever the file at `path` is replaced."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


@lru_cache(maxsize=_NAME_CACHE_SIZE)
def _get_file_name(key: FrameKey) -> str:
    """Return a name that is readable, unique on case-insensitive disks, and inside the store for any key."""
    name, frame = key
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[-_MAX_STEM_LENGTH:]
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:10]
    return f"{PHOTOS_DIRECTORY}/{stem}-{digest}{'' if frame is None else f'-{frame}'}.json"


def _make_detached_name(record: ImageRecord) -> str:
    return f"{DETACHED_DIRECTORY}/{Path(_get_file_name(record.key)).stem}-{uuid4().hex[:8]}.json"
