"""The project store: a directory of small JSON files beside the photos.

    shapefinder-project/
        project.json         the landmark scheme and the default scale
        photos/NAME.json     one record for each photo or frame that has any work on it
        detached/NAME.json   records whose picture is no longer among the photos
        clips/HASH.sqlite    the predictions of the last run on a clip
        clips/HASH.json      the edits of that clip's tracks
        model.shapefinder    the last model that was trained
        evaluation.html      the last evaluation

An edit locks the project, reads the one file that it concerns, and replaces that file atomically. So a
killed process loses at most the current edit, and two windows never overwrite each other's work.

Reading never writes. Changes that follow from opening a project, such as relinking renamed photos, are
staged in memory and committed with the first edit.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from shapefinder.core.data.clip import check_frame_rate
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import is_directory_writable, write_bytes, write_text
from shapefinder.io.discovery import PROJECT_DIRECTORY_NAME, get_image_stem
from shapefinder.io.formats.naming import make_photo_stems
from shapefinder.io.path_resolution import get_relative_path
from shapefinder.project.attributes import AttributeSources
from shapefinder.project.clip_database import ClipDatabase
from shapefinder.project.clips import ClipLocation, ClipRegistry, ProjectClip, combine_records, remove_tracks
from shapefinder.project.migration import assign_version_1_ids
from shapefinder.project.record_files import (
    PHOTOS_DIRECTORY,
    FileStamp,
    RecordFiles,
    read_stamp,
    reject_symlink,
)
from shapefinder.project.records import ImageRecord
from shapefinder.project.serialization import ProjectSettings, read_settings, validate_scheme, write_settings

STORE_NAME = PROJECT_DIRECTORY_NAME
SETTINGS_NAME = "project.json"

_MODEL_NAME = "model.shapefinder"
_MERGED_MARKER = "merged.txt"
_MERGED_TEXT = (
    "The work in this project continues in the project of a parent directory.\n"
    "These files are a backup. Delete this one to use them as a separate project again.\n"
)
_LOCK_TIMEOUT_SECONDS = 5


class Project:
    """The work on the photos under a directory. It is thread-safe.

    Parameters
    ----------
    root : Path
        The directory that photo names are relative to.
    store : Path, optional
        The directory of the project's files. By default it is `shapefinder-project` in `root`.

    Attributes
    ----------
    settings : ProjectSettings
    clips : ClipRegistry
    """

    def __init__(self, root: Path, store: Path | None = None) -> None:
        self.root = root.resolve()
        self.store = store or self.root / STORE_NAME
        self.settings = ProjectSettings()
        self.clips = ClipRegistry(self.store)
        self._settings_revision = 0
        self._last_clip_record: tuple[object, ImageRecord] | None = None
        self._clip_scales: tuple[object, dict[ProjectClip, Scale | None]] = None, {}
        self._settings_stamp: FileStamp = None
        self._needs_settings_write = False
        self._files = RecordFiles(self.store)
        self._is_loaded = False
        self._merged_stores: list[Path] = []
        self._names_by_stem: defaultdict[str, set[str]] = defaultdict(set)
        self._file_lock = FileLock(self.store / ".lock", timeout=_LOCK_TIMEOUT_SECONDS)
        self._thread_lock = threading.RLock()  # Threads queue here; the file lock would make them poll.
        for path in (self.store, *self.store.glob("*")):
            reject_symlink(path)
        if self._read_settings() == 1:
            self._migrate_ids()

    @property
    def revision(self) -> object:
        """A value that changes whenever the settings, a record or a clip's files change."""
        clip_states = [clip.state for clip in self.clips.list_clips()]
        return self._settings_revision, self._files.revision, clip_states

    @property
    def scheme(self) -> Scheme:
        """The landmark scheme of every specimen."""
        return self.settings.scheme

    @property
    def model_path(self) -> Path:
        """The file of the last trained model. Call `commit` before writing to it."""
        path = self.store / _MODEL_NAME
        inherited = [store / _MODEL_NAME for store in self._merged_stores if (store / _MODEL_NAME).is_file()]
        return (
            path if path.exists() or not inherited else max(inherited, key=lambda file: file.stat().st_mtime)
        )

    @property
    def report_path(self) -> Path:
        """The file of the last evaluation."""
        return self.store / "evaluation.html"

    @property
    def is_writable(self) -> bool:
        """Whether an edit could be saved."""
        candidates = (self.store / PHOTOS_DIRECTORY, self.store, *self.store.parents)
        return is_directory_writable(next(path for path in candidates if path.exists()))

    def get_photo_name(self, path: Path) -> str:
        """Return a photo's name in the project: its path from `root`, with forward slashes."""
        return get_relative_path(self.root, path)

    def register_photos(self, names: Iterable[str]) -> None:
        """Note photos of the project, so that the IDs of those that share a stem include the directory."""
        for name in names:
            self._names_by_stem[get_image_stem(Path(name)).casefold()].add(name)

    def read_record(self, key: FrameKey) -> ImageRecord:
        """Return a frame's current record: the same object for as long as it does not change."""
        self._read_settings()
        saved, location = self._files.read(key), self.clips.locate_frame(key)
        if (
            location is None
            or location.frame_index >= (state := location.project_clip.refresh()).searched_count
        ):
            return saved or ImageRecord(*key)
        inputs, last = (key, saved, state, self._settings_revision), self._last_clip_record
        if last is None or last[0] != inputs:
            with location.project_clip.open_database() as database:
                last = self._last_clip_record = inputs, self._read_clip_record(database, location, saved)
        return last[1]

    def iterate_all_records(self, frames: Iterable[FrameSource]) -> Iterator[ImageRecord]:
        """Yield the record of each of `frames` that has one, including the predictions on clips.

        Record files count as last read.
        """
        saved_records = {record.key: record for record in self.list_records()}
        with ExitStack() as stack:
            open_clip, database = None, None
            for frame in frames:
                saved, location = saved_records.get(frame.key), self.clips.locate_frame(frame.key)
                if location and self.clips.is_searched(frame.key):
                    if database is None or open_clip is not location.project_clip:
                        stack.close()
                        open_clip = location.project_clip
                        database = stack.enter_context(open_clip.open_database())
                    yield self._read_clip_record(database, location, saved)
                elif saved:
                    yield saved

    def get_cached_record(self, key: FrameKey) -> ImageRecord | None:
        """Return a frame's record file as last read, without accessing the disk."""
        return self._files.get_cached(key)

    def get_clip_scale(self, key: FrameKey) -> Scale | None:
        """Return the scale that a video or tracked clip takes from the first of its frames that has one."""
        location = self.clips.locate_frame(key)
        if location is None or not (location.project_clip.is_video or location.project_clip.is_tracked):
            return None
        revision, scales = self._clip_scales
        if revision != (current := (self._files.revision, self.clips.list_clips())):
            records = sorted((record for record in self.list_records() if record.scale), key=get_sort_key)
            scales = {
                other.project_clip: record.scale
                for record in reversed(records)
                if (other := self.clips.locate_frame(record.key))
            }
            self._clip_scales = current, scales
        return scales.get(location.project_clip)

    def has_records_for(self, name: str) -> bool:
        """Return whether any frame of the photo `name` has a saved record."""
        return self._files.has_files_for(name)

    def list_records(self) -> list[ImageRecord]:
        """Return all record files as last read, except detached ones."""
        return self._files.list_records(detached=False)

    def list_detached_records(self) -> list[ImageRecord]:
        """Return the records whose picture was not found among the photos, as last read."""
        return self._files.list_records(detached=True)

    def refresh(self) -> list[str]:
        """Read all that changed on disk. Return a message for each damaged file, which is left as it is."""
        self._read_settings()
        messages = self._files.refresh()
        self.register_photos(record.name for record in self.list_records())
        self._is_loaded = True
        return messages + [error for clip in self.clips.list_clips() if (error := clip.refresh().error)]

    def edit(
        self, key: FrameKey, change: Callable[[ImageRecord], ImageRecord], id_stem: str = ""
    ) -> tuple[ImageRecord, ImageRecord]:
        """Change a frame's record, give new specimens their IDs, and save it.

        Parameters
        ----------
        key : FrameKey
        change : callable
            Maps the current record to the new one. Nothing is saved if it returns its argument.
        id_stem : str, optional
            The stem of generated IDs. By default it derives from the photo's name.

        Returns
        -------
        before, after : ImageRecord
        """
        with self.lock():
            if not self._is_loaded:
                self.refresh()
            before = self.read_record(key)
            after = change(before)
            if after is not before:
                after = replace(after, entries=tuple(entry for entry in after.entries if not entry.is_empty))
                after = self._files.ids.assign_ids(before, after, lambda: id_stem or self._get_id_stem(key))
                self._files.write(remove_tracks(after) if self.clips.is_searched(key) else after)
        return before, after

    def set_scale(self, scale: Scale | None) -> None:
        """Set the scale of all photos that have none of their own."""
        with self.lock():
            self._write_settings(replace(self.settings, scale=scale))

    def set_attribute_sources(self, sources: AttributeSources) -> None:
        """Set where the specimens' attributes come from."""
        with self.lock():
            self._write_settings(replace(self.settings, attribute_sources=sources))

    def set_channel(self, channel: int) -> None:
        """Set the channel to read from files that are neither grey nor RGB."""
        with self.lock():
            self._write_settings(replace(self.settings, channel=channel))

    def set_frame_rate(self, frame_rate: float | None) -> None:
        """Set the frames a second of all clips; with None, use the times that their files state."""
        check_frame_rate(frame_rate)
        with self.lock():
            self._write_settings(replace(self.settings, frame_rate=frame_rate))

    def set_scheme(
        self,
        scheme: Scheme,
        old_landmark_indices: Sequence[int | None] | None = None,
        old_curve_indices: Sequence[int | None] | None = None,
    ) -> None:
        """Change the scheme. Saved points follow their landmarks.

        Parameters
        ----------
        scheme : Scheme
        old_landmark_indices, old_curve_indices : sequence of int or None, optional
            For each landmark or curve of `scheme`, its index in the old scheme, or None for a new one.
            By default all are new.
        """
        with self.lock():
            settings = self.settings
            unused_ids = count(settings.next_id)

            def map_ids(old_indices: Sequence[int | None], old_ids: Sequence[int]) -> tuple[int, ...]:
                return tuple(next(unused_ids) if index is None else old_ids[index] for index in old_indices)

            self._write_settings(
                replace(
                    settings,
                    scheme=validate_scheme(scheme),
                    landmark_ids=map_ids(
                        old_landmark_indices or [None] * len(scheme.names), settings.landmark_ids
                    ),
                    curve_ids=map_ids(old_curve_indices or [None] * len(scheme.curves), settings.curve_ids),
                    next_id=next(unused_ids),
                )
            )

    def stage(
        self,
        removed: Iterable[ImageRecord] = (),
        added: Iterable[ImageRecord] = (),
        detached: Iterable[ImageRecord] = (),
    ) -> None:
        """Replace records in memory. The next edit commits the change, unless another process edits first.

        Parameters
        ----------
        removed : iterable of ImageRecord
            Current records, attached or detached.
        added : iterable of ImageRecord
            Records to store under their keys.
        detached : iterable of ImageRecord
            Records to keep without a photo.
        """
        with self._thread_lock:
            self._files.stage(removed, added, detached)

    def stage_merge(self, other: "Project", settings: ProjectSettings) -> None:
        """Adopt `settings` in memory. The next edit marks `other`, a subdirectory's project, as merged."""
        with self._thread_lock:
            self._merged_stores.append(other.store)
            self._needs_settings_write = True
            self._adopt_settings(settings, self._settings_stamp)

    def has_staged_merge(self, store: Path) -> bool:
        """Return whether the records of the project in `store` are staged here."""
        return store in self._merged_stores

    def commit(self) -> None:
        """Create the store if necessary, and save all staged changes."""
        with self.lock():
            pass

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the project's lock, with staged changes committed."""
        try:
            (self.store / PHOTOS_DIRECTORY).mkdir(parents=True, exist_ok=True)
            with self._thread_lock, self._file_lock:
                self._read_settings()
                self._commit_staged()
                yield
        except Timeout as error:
            raise ShapefinderError(f"{self.store}: not saved; another window holds its lock") from error
        except OSError as error:
            raise ShapefinderError(f"{self.store}: not saved: {error.strerror}") from error

    def _commit_staged(self) -> None:
        if self._settings_stamp is None or self._needs_settings_write:
            self._write_settings(self.settings)
        self._files.commit()
        if self._merged_stores:
            if (model_path := self.model_path).parent != self.store:
                write_bytes(self.store / _MODEL_NAME, model_path.read_bytes())
            for store in self._merged_stores:
                write_text(store / _MERGED_MARKER, _MERGED_TEXT, backup=False)
            self._merged_stores = []

    def _read_clip_record(
        self, database: ClipDatabase, location: ClipLocation, saved: ImageRecord | None
    ) -> ImageRecord:
        clip, index = location
        frame = clip.clip.frames[index]
        predicted = database.read_record(index, self.settings) or ImageRecord(*frame.key)
        numbers = [
            clip.state.numbering.get_number(entry.specimen.track, index) for entry in predicted.entries
        ]
        return combine_records(
            frame.key, predicted, saved, numbers, get_layer_id_stem(frame) or self._get_id_stem(frame.key)
        )

    def _get_id_stem(self, key: FrameKey) -> str:
        name, frame = key
        self.register_photos([name])
        namesakes = sorted(self._names_by_stem[get_image_stem(Path(name)).casefold()], key=Path)
        photos = [Photo(self.root / namesake, UNKNOWN_SHAPE, frame=frame) for namesake in namesakes]
        return make_photo_stems(photos)[namesakes.index(name)]

    def _migrate_ids(self) -> None:
        """Stage the version 1 IDs that depend on other records. Each file alone determines the others."""
        self.refresh()
        self._needs_settings_write = True
        records = sorted(self._files.list_version_1_records(), key=get_sort_key)
        changed = [
            migrated
            for record, migrated in zip(records, assign_version_1_ids(records, self.root), strict=True)
            if [entry.specimen.id for entry in record.entries]
            != [entry.specimen.id for entry in migrated.entries]
        ]
        self.stage(added=changed)

    def _read_settings(self) -> int | None:
        """Read the settings if their file has changed, and return its format version in that case."""
        path = self.store / SETTINGS_NAME
        stamp = read_stamp(path)
        if stamp is None:
            self._settings_stamp = None  # The next edit writes the file again, from memory.
        elif stamp != self._settings_stamp:
            settings, version = read_settings(path)
            self._adopt_settings(settings, stamp)
            return version
        return None

    def _write_settings(self, settings: ProjectSettings) -> None:
        path = self.store / SETTINGS_NAME
        write_settings(path, settings)
        self._needs_settings_write = False
        self._adopt_settings(settings, read_stamp(path))

    def _adopt_settings(self, settings: ProjectSettings, stamp: FileStamp) -> None:
        self._settings_revision += 1
        self.settings, self._settings_stamp = settings, stamp
        if self._files.set_settings(settings):
            self._is_loaded = False


def get_layer_id_stem(frame: FrameSource) -> str:
    """Return the stem of the specimen IDs on a frame that has no file; empty for one that has."""
    return "" if frame.path else frame.label.replace(" ", "_")


def get_sort_key(record: ImageRecord) -> tuple[Path, int]:
    """Return the key that orders records as their frames are listed."""
    return Path(record.name), record.frame or 0


def is_merged(store: Path) -> bool:
    """Return whether the project in `store` continues in the project of a parent directory."""
    has_parent_project = any((parent / STORE_NAME).is_dir() for parent in store.parent.parents)
    return (store / _MERGED_MARKER).exists() and has_parent_project


def find_project_root(directory: Path) -> Path:
    """Return the nearest directory at or above `directory` that has a project, else `directory` itself."""
    directory = directory.resolve()
    stores = (path / STORE_NAME for path in (directory, *directory.parents))
    return next((store.parent for store in stores if store.is_dir() and not is_merged(store)), directory)
