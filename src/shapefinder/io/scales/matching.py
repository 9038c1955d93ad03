"""Assigning the scales in a file to photos, without giving a photo the scale of a namesake."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.text import normalize_name
from shapefinder.io.discovery import get_image_stem
from shapefinder.io.errors import PathName
from shapefinder.io.images.fingerprint import compute_fingerprint, match_fingerprints
from shapefinder.io.images.frames import FileFrame

_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")
"""On any system, since the file may come from another one."""


@dataclass(frozen=True)
class ScaleEntry:
    """The scale that a file gives for the photo at the stored `path`: for one `frame`, or else for all."""

    path: Path
    scale: Scale
    frame: int | None = None


class _MatchRank(NamedTuple):
    """How well a stored path describes a photo. Ranks compare field by field."""

    is_same_file: bool
    shared_directory_count: int
    has_same_suffix: bool


@dataclass(frozen=True, eq=False)
class ScaleTable:
    """The scales of a study's photos.

    Attributes
    ----------
    source : Path
        The file that was read. Stored paths are relative to its directory.
    entries : sequence of ScaleEntry
    """

    source: Path
    entries: Sequence[ScaleEntry]

    def get_scale(self, photo: PathName, frame: int | None = None) -> Scale | None:
        """Return the scale of one photo. `match_photos` also tells apart photos that share a name."""
        return self.match_photos([(Path(photo), frame)])[0]

    def match_photos(self, photos: Sequence[tuple[Path, int | None]]) -> list[Scale | None]:
        """Return the scale of each photo of a run.

        Names match in any case, with or without the extension. An entry belongs to the one photo that
        its path describes best, and to none if it describes several equally well.

        Parameters
        ----------
        photos : sequence of (path, frame)

        Raises
        ------
        FileError
            If the file gives one photo different scales.
        """
        absolute_paths = [Path(os.path.abspath(path)) for path, _ in photos]  # noqa: PTH100
        paths_by_stem: dict[str, set[Path]] = defaultdict(set)
        for path in absolute_paths:
            paths_by_stem[_get_stem_key(path)].add(path)
        entries_by_path: dict[Path, dict[int | None, set[Scale]]] = {}
        for stem, paths in paths_by_stem.items():
            entries_by_path |= self._assign_entries(self._entries_by_stem.get(stem, {}), paths)

        results = []
        for path, (_, frame) in zip(absolute_paths, photos, strict=True):
            scales_by_frame = entries_by_path.get(path, {})
            scales = scales_by_frame.get(frame or 0) or scales_by_frame.get(None, set())
            if len(scales) > 1:
                raise FileError(f"{self.source}: gives {path.name} {len(scales)} different scales")
            results.append(next(iter(scales), None))
        return results

    @cached_property
    def _entries_by_stem(self) -> dict[str, dict[Path, list[ScaleEntry]]]:
        index: dict[str, dict[Path, list[ScaleEntry]]] = defaultdict(lambda: defaultdict(list))
        for entry in self.entries:
            index[_get_stem_key(entry.path)][entry.path].append(entry)
        return index

    @cached_property
    def _stored_directories(self) -> set[Path]:
        return {entry.path.parent for entry in self.entries}

    def _assign_entries(
        self, entries: dict[Path, list[ScaleEntry]], paths: Iterable[Path]
    ) -> dict[Path, dict[int | None, set[Scale]]]:
        """Return the scales by frame of each of `paths`. All of them and all `entries` share one stem."""
        ranks_by_path: dict[Path, dict[Path, _MatchRank]] = defaultdict(dict)
        for stored in entries:
            ranks = {path: rank for path in paths if (rank := self._rank_match(stored, path))}
            best_paths = _select_best(ranks)
            if len({path.resolve() for path in best_paths}) == 1:
                for path in best_paths:
                    ranks_by_path[path][stored] = ranks[path]
        scales: dict[Path, dict[int | None, set[Scale]]] = defaultdict(lambda: defaultdict(set))
        for path, stored_ranks in ranks_by_path.items():
            for stored in _select_best(stored_ranks):
                for entry in entries[stored]:
                    scales[path][entry.frame].add(entry.scale)
        return scales

    def _rank_match(self, stored: Path, path: Path) -> _MatchRank | None:
        """Return None if `stored` describes another photo than the one at `path`."""
        shared_count = _count_shared_directories(stored.parent, path.parent)
        has_same_suffix = normalize_name(stored.suffix) == normalize_name(path.suffix)
        literal_path = self.source.parent / stored
        if os.path.exists(literal_path) and get_image_stem(stored) != stored.name:  # noqa: PTH110
            is_same_file = literal_path.resolve() == path.resolve()
            is_match = is_same_file or _is_same_image(literal_path, path)
            return _MatchRank(is_same_file, shared_count, has_same_suffix) if is_match else None

        if {*stored.parent.parts} - {".."}:
            # The directories of an absolute path change with the computer; those of a relative one do not.
            if not shared_count and not _ABSOLUTE_PATH.match(stored.as_posix()):
                return None
            counts = (_count_shared_directories(other, path.parent) for other in self._stored_directories)
            if shared_count < max(counts):
                return None
        return _MatchRank(False, shared_count, has_same_suffix)


def _get_stem_key(path: Path) -> str:
    return normalize_name(get_image_stem(path))


def _select_best(ranks: dict[Path, _MatchRank]) -> list[Path]:
    best_rank = max(ranks.values(), default=None)
    return [path for path, rank in ranks.items() if rank == best_rank]


def _count_shared_directories(first: Path, second: Path) -> int:
    """Return how many trailing components the two directories have in common."""
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: normalize_name(pair[0]) == normalize_name(pair[1]), pairs))


def _is_same_image(first: Path, second: Path) -> bool:
    """Return whether one file is a copy of the other, in any format but at the same size."""
    try:
        match = match_fingerprints(*(compute_fingerprint(FileFrame(path=path)) for path in (first, second)))
    except FileError:
        return False
    return match is not None and round(match.zoom, 9) == 1
