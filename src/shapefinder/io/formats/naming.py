"""Specimen IDs, photo paths and file names in exports."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.io.discovery import get_image_stem, get_qualified_stem
from shapefinder.io.path_resolution import get_home_directory, get_relative_path


def format_photo_path(photo: Photo, output_directory: Path) -> str:
    """Return the path of `photo` relative to `output_directory`, so that both can be moved together."""
    path = photo.path
    if not path.name:
        return ""
    if not path.is_absolute() and not path.exists():
        return path.as_posix()
    home = get_home_directory()
    # A relative path from outside the home directory would disclose the user's account name.
    if path.parent.resolve().is_relative_to(home) and not output_directory.is_relative_to(home):
        return f"~/{get_relative_path(home, path)}"
    return get_relative_path(output_directory, path)


def make_photo_stems(photos: Sequence[Photo]) -> list[str]:
    """Return a unique stem for each photo, with its directory's name where file stems collide."""
    stem_counts = Counter(get_image_stem(path).casefold() for path in {photo.path for photo in photos})
    stems = []
    for photo in photos:
        stem = get_image_stem(photo.path) or "specimen"
        if stem_counts[stem.casefold()] > 1:
            stem = get_qualified_stem(photo.path)
        stems.append(stem if photo.frame is None else f"{stem}_f{photo.frame}")
    return make_unique(stems)


def list_specimen_ids(dataset: Dataset, reserved: Iterable[str] = ()) -> list[str]:
    """Return a unique ID for each item of `dataset.specimens()`.

    A specimen keeps its `id`. Without one it gets its `name`, or else its photo's stem: `stem` for
    the photo's first specimen, then `stem_2`, `stem_3` and so on. An ID that is in use, in any
    letter case, gets the next free number.

    Parameters
    ----------
    dataset : Dataset
        The specimens. Ignored regions get no ID.
    reserved : iterable of str
        IDs that must not be given to a specimen that has none, such as those of deleted specimens.

    Returns
    -------
    list of str
        The IDs, in the order of `dataset.specimens()`.
    """
    requests: list[tuple[bool, bool, str, int]] = []
    for photo, stem in zip(dataset.photos, make_photo_stems(dataset.photos), strict=True):
        specimens = [specimen for specimen in photo.specimens if not specimen.ignored]
        for number, specimen in enumerate(specimens, 1):
            label = specimen.id or specimen.name
            requests.append((not specimen.id, not label, label or stem, 1 if label else number))

    # Stored IDs have priority over names, names over stems, and all of them over numbered IDs.
    ids = [""] * len(requests)
    used: set[str] = set()
    reserved_keys = {name.casefold() for name in reserved}
    for index in sorted(range(len(requests)), key=lambda index: requests[index][:2]):
        is_new, _, base, number = requests[index]
        key = base.casefold()
        if number == 1 and key not in used and not (is_new and key in reserved_keys):
            ids[index] = base
            used.add(key)
    used |= reserved_keys
    next_numbers: dict[str, int] = {}
    for index, (_, _, base, number) in enumerate(requests):
        if not ids[index]:
            key = base.casefold()
            candidates = count(max(number, next_numbers.get(key, 2)))
            number = next(candidate for candidate in candidates if f"{key}_{candidate}" not in used)
            ids[index], next_numbers[key] = f"{base}_{number}", number + 1
            used.add(f"{key}_{number}")
    return ids


def assign_specimen_ids(dataset: Dataset, reserved: Iterable[str] = ()) -> Dataset:
    """Return `dataset` with each specimen's `id` set as by `list_specimen_ids`.

    Call it before filtering or storing specimens: an assigned ID does not change when others are
    added or removed.
    """
    ids = iter(list_specimen_ids(dataset, reserved))
    photos = []
    for photo in dataset.photos:
        specimens = [
            specimen if specimen.ignored else replace(specimen, id=next(ids)) for specimen in photo.specimens
        ]
        photos.append(replace(photo, specimens=tuple(specimens)))
    return replace(dataset, photos=tuple(photos))


def make_unique(names: Sequence[str]) -> list[str]:
    """Return `names` with a number appended to each repeat. Case is ignored, as by most file systems."""
    used = {name.casefold() for name in names}
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        key = name.casefold()
        counts[key] += 1
        if counts[key] > 1:
            while f"{key}_{counts[key]}" in used:
                counts[key] += 1
            name = f"{name}_{counts[key]}"
            used.add(name.casefold())
        unique_names.append(name)
    return unique_names


def make_output_paths(path: Path, photos: Sequence[Photo], name_suffix: str) -> list[Path]:
    """Return an output path for each photo.

    One photo is written to `path` if that names a file. Otherwise `path`, without its extension,
    is a directory, and each file is named by its photo's stem and `name_suffix`.
    """
    if path.suffix and not path.is_dir() and len(photos) == 1:
        return [path]
    directory = path if path.is_dir() else path.with_suffix("")
    return [directory / f"{stem}{name_suffix}" for stem in make_photo_stems(photos)]


def make_clip_output_paths(path: Path, clip_names: Sequence[str], name_suffix: str) -> list[Path]:
    """Return `path` for one clip. For several, `path` without its extension is a directory of their files."""
    if len(clip_names) == 1:
        return [path]
    return [path.with_suffix("") / f"{stem}{name_suffix}" for stem in make_clip_stems(clip_names)]


def make_clip_stems(clip_names: Sequence[str]) -> list[str]:
    """Return a distinct file stem for each clip."""
    return make_unique(
        [get_image_stem(Path(name.replace("/", "_"))).replace("#", "") or "clip" for name in clip_names]
    )


def list_landmark_names(dataset: Dataset) -> list[str]:
    """Return a unique name for each landmark: the scheme's, or numbers if the scheme does not fit."""
    counts = [
        len(specimen.landmarks) for _, specimen in dataset.specimens() if specimen.landmarks is not None
    ]
    return make_landmark_names(dataset.scheme, max(counts, default=len(dataset.scheme.names)))


def make_landmark_names(scheme: Scheme, landmark_count: int) -> list[str]:
    """Return `landmark_count` unique names: those of `scheme` if it has as many, and else numbers."""
    if landmark_count == len(scheme.names):
        return make_unique(scheme.names)
    return [str(number) for number in range(1, landmark_count + 1)]
