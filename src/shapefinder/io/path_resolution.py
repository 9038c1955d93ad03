"""Resolution of the image paths in annotation files, which may be stale or bare names."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list, normalize_name
from shapefinder.io.discovery import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    get_image_stem,
    get_qualified_stem,
    is_directory,
    walk_files,
)


def parse_stored_path(text: str) -> Path:
    """Parse a path that was written on any operating system, with or without quotes."""
    path = text.strip().strip('"').replace("\\", "/")
    return get_home_directory() / path[2:] if path.startswith("~/") else Path(path)


def get_home_directory() -> Path:
    """Return the home directory. Unlike `Path.home`, it does not raise for a user who has none."""
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111


def get_relative_path(directory: Path, file: Path) -> str:
    """Return a POSIX path to `file`, relative to the resolved `directory` if they are on one drive."""
    path = file.parent.resolve() / file.name
    return Path(os.path.relpath(path, directory) if path.drive == directory.drive else path).as_posix()


class PhotoResolver:
    """Finds the image file of a record.

    Parameters
    ----------
    directory : Path
        The directory to search, or one image. It is listed once, and only if a stored path is stale.
    excluded : collection of Path
        Files that are not photos, such as the label images being read.
    """

    def __init__(self, directory: Path, excluded: Collection[Path] = ()) -> None:
        self.directory = directory
        self._excluded = {path.resolve() for path in excluded}
        self._list_names = cache(_list_names)

    def resolve_path(self, stored: Path, base_directory: Path) -> Path | None:
        """Return the image that a file in `base_directory` calls `stored`, or None if there is none."""
        literal = self.find_existing(base_directory / stored)
        if literal and literal.is_relative_to(os.path.abspath(self.directory)):  # noqa: PTH100
            return literal
        if not stored.is_absolute() and (path := self.find_existing(self.directory / stored)):
            return path
        namesakes = self._paths_by_stem.get(normalize_name(get_image_stem(stored)), [])
        if not literal:
            namesakes = self._exclude_other_directories(stored.parent.name, namesakes)
        candidates = [path for path in namesakes if normalize_name(path.name) == normalize_name(stored.name)]
        if literal and len(candidates) != 1:
            return literal
        return _get_only_path(stored, select_closest_paths(stored, candidates or namesakes))

    def resolve_by_file_name(self, file: Path, name: Path) -> Path | None:
        """Return the image of an annotation `file` that stores no path, given the `name` derived from it."""
        if name.suffix.lower() in IMAGE_SUFFIXES and (path := self.resolve_path(name, file.parent)):
            return path
        directory = file.absolute().parent
        key = normalize_name(get_image_stem(name) or directory.name)
        namesakes = self._paths_by_stem.get(key) or self._paths_by_qualified_stem.get(key, [])
        siblings = [path for path in namesakes if path.parent == directory]
        if len(siblings) == 1:
            return siblings[0]
        if namesakes:
            # The siblings of a label image may be other label images, so they say nothing of its photo.
            if name.name and file.suffix.lower() not in IMAGE_SUFFIXES:
                namesakes = self._exclude_other_directories(directory.name, namesakes)
            return _get_only_path(name, select_closest_paths(file.absolute(), namesakes))
        images = [] if name.name else list(walk_files(directory, IMAGE_SUFFIXES))
        return images[0] if len(images) == 1 else None

    def find_only_image(self) -> Path | None:
        """Return the image in the search directory if there is exactly one."""
        paths = list(chain.from_iterable(self._paths_by_stem.values()))
        return paths[0] if len(paths) == 1 else None

    def find_existing(self, path: Path) -> Path | None:
        """Return the absolute `path` if an image has exactly that name."""
        # On a case-insensitive file system, a.JPG and a.jpg would otherwise pass for two photos.
        if path.name not in self._list_names(path.parent) or is_directory(path):
            return None
        return path.parent.resolve() / path.name if ".." in path.parts else path.absolute()

    def _exclude_other_directories(self, directory_name: str, namesakes: Sequence[Path]) -> list[Path]:
        """If the record's directory still holds photos, a namesake outside it is another photo."""
        key = normalize_name(directory_name)
        if key not in self._image_directory_names:
            return list(namesakes)
        return [path for path in namesakes if key in map(normalize_name, path.parent.parts)]

    @cached_property
    def _paths_by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        paths = (
            walk_files(self.directory, IMAGE_SUFFIXES) if is_directory(self.directory) else [self.directory]
        )
        for path in paths:
            if not self._excluded or path.resolve() not in self._excluded:
                index[normalize_name(get_image_stem(path))].append(path.absolute())
        return index

    @cached_property
    def _paths_by_qualified_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in chain.from_iterable(self._paths_by_stem.values()):
            index[normalize_name(get_qualified_stem(path))].append(path)
        return index

    @cached_property
    def _image_directory_names(self) -> set[str]:
        return {
            normalize_name(path.parent.name) for path in chain.from_iterable(self._paths_by_stem.values())
        }


def select_closest_paths(path: Path, namesakes: Sequence[Path]) -> list[Path]:
    """Return those of `namesakes` that have the most trailing directory names in common with `path`."""
    counts = [_count_common_directories(path, other) for other in namesakes]
    max_count = max(counts, default=0)
    return [other for other, count in zip(namesakes, counts, strict=True) if count == max_count]


def find_misattributed_paths(image: Path, stored_paths: Collection[Path]) -> set[Path]:
    """Return the stale paths that resolved to `image` although they name another file.

    Two paths name different files unless one is a suffix of the other. Of such paths, only one that is
    closer to `image` than the others can be right.
    """

    def rank_path(stored: Path) -> tuple[int, bool]:
        return _count_common_directories(stored, image), stored.suffix.lower() == image.suffix.lower()

    def is_same_file(first: Path, second: Path) -> bool:
        depths = [sum(part != ".." for part in path.parent.parts) for path in (first, second)]
        suffixes = {path.suffix.lower() for path in (first, second)} & set(IMAGE_SUFFIXES)
        return _count_common_directories(first, second) >= min(depths) and len(suffixes) <= 1

    return {
        stored
        for stored in stored_paths
        if any(
            not is_same_file(stored, other) and rank_path(other) >= rank_path(stored)
            for other in stored_paths
        )
    }


def _get_only_path(stored: Path, candidates: Sequence[Path]) -> Path | None:
    # A phone gives the video of a Live Photo the photo's name.
    candidates = [path for path in candidates if path.suffix.lower() not in VIDEO_SUFFIXES] or candidates
    if len(candidates) > 1:
        names = format_truncated_list([str(path) for path in candidates])
        raise ShapefinderError(
            f"{stored.name} could be any of {names}: name the right directory with --images"
        )
    return candidates[0] if candidates else None


def _list_names(directory: Path) -> set[str]:
    try:
        return {path.name for path in directory.iterdir()}
    except (OSError, ValueError):
        return set()


def _count_common_directories(first: Path, second: Path) -> int:
    """Return the length of the common suffix of the two paths' directories."""
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return [*(normalize_name(left) == normalize_name(right) for left, right in pairs), False].index(False)
