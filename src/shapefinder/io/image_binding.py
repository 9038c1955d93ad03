"""Matching of parsed records with image files and frames, and conversion to the images' coordinates."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.text import format_truncated_list
from shapefinder.io.discovery import is_directory
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.coordinates import PIXEL_CENTRE, has_geometry, transform_geometry
from shapefinder.io.formats.exchange import HyperstackRecord, ParsedAnnotations
from shapefinder.io.images.reading import (
    count_frames,
    read_hyperstack_shape,
    read_image_shape,
    read_orientation_transform,
    read_pixel_size,
)
from shapefinder.io.path_resolution import PhotoResolver, find_misattributed_paths


@dataclass(frozen=True, eq=False)
class BoundRecords:
    """Records that have been matched with their images.

    Attributes
    ----------
    photos : dict
        For each annotation file, its records in pixels. The direction of y is still the file's.
    unmatched : list of str
        The stored name of each specimen whose image was not found.
    notes : list of str
        Messages for the user.
    """

    photos: dict[Path, list[Photo]]
    unmatched: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def bind_to_images(
    source: Path, parsed: Mapping[Path, ParsedAnnotations], images: Path | None
) -> BoundRecords:
    """Find each record's image and frame. Raise if no record has one.

    Parameters
    ----------
    source : Path
        The file or directory that the user named.
    parsed : mapping
        The content of each annotation file.
    images : Path or None
        The directory to search; by default that of the format's layout, or else of `source`.
    """
    layout_directories = {annotations.image_directory for annotations in parsed.values()}
    layout_directory = layout_directories.pop() if len(layout_directories) == 1 else None
    directory = images or layout_directory or (source if is_directory(source) else source.parent)
    if not directory.exists():
        raise FileError(f"{directory}: no such directory")
    bound = BoundRecords({file: [] for file in parsed})
    errors: list[FileError] = []
    get_frame_count, get_shape = cache(count_frames), cache(read_image_shape)
    for file, number, record, path in _resolve_paths(
        parsed, PhotoResolver(directory, parsed.keys()), bound.notes
    ):
        name = record.path.name or f"{file.name} record {number}"
        try:
            if path is not None:
                frame_count = get_frame_count(path)
                frame = _get_frame_index(record, path)
                shape = get_shape(path, frame if frame < frame_count else 0)
                photo = Photo(
                    path,
                    shape,
                    record.specimens,
                    frame if frame_count > 1 else None,
                    record.complete,
                    record.warning,
                    time_s=record.time_s,
                    clip=record.clip,
                )
                if frame >= frame_count > 1:
                    photo = replace(photo, warning=f"the stack has only {frame_count} frames")
                bound.photos[file].append(_convert_to_pixels(photo, record.shape, parsed[file]))
                continue
        except FileError as error:
            errors.append(error)
            name = f"{name} (unreadable)"
        bound.unmatched.extend([name] * max(1, len(record.specimens)))
    if any(bound.photos.values()):
        return bound
    if errors:
        raise errors[0]
    if not bound.unmatched:
        raise FileError(f"{source}: holds no annotations")
    names = format_truncated_list(list(dict.fromkeys(bound.unmatched)))
    raise FileError(
        f"{source}: none of its photos is under {directory} ({names}): name their directory with --images"
    )


def bind_without_images(parsed: Mapping[Path, ParsedAnnotations]) -> BoundRecords:
    """Return the records with their stored paths, shapes and coordinates."""
    return BoundRecords(
        {
            file: [
                Photo(
                    record.path,
                    record.shape,
                    record.specimens,
                    record.frame,
                    record.complete,
                    record.warning,
                    time_s=record.time_s,
                    clip=record.clip,
                )
                for record in annotations.photos
            ]
            for file, annotations in parsed.items()
        }
    )


def _resolve_paths(
    parsed: Mapping[Path, ParsedAnnotations], resolver: PhotoResolver, notes: list[str]
) -> Iterator[tuple[Path, int, Photo, Path | None]]:
    """Yield each record's file, its number in the file, the record, and its image's path or None."""
    paths: dict[tuple[Path, Path], Path | None] = {}
    claims: dict[Path, set[Path]] = defaultdict(set)
    stored_paths: dict[tuple[Path, Path], Path] = {}
    for file, annotations in parsed.items():
        names = dict.fromkeys(record.path for record in annotations.photos)
        for name in names:
            with add_path_to_errors(file):
                if annotations.named_after_file:
                    path = resolver.resolve_by_file_name(file, name)
                    if (
                        path is None
                        and len(parsed) == len(names) == 1
                        and (path := resolver.find_only_image())
                    ):
                        notes.append(
                            f"{file.name} names no photo, so it was matched with the only one, {path.name}."
                        )
                elif path := resolver.resolve_path(name, file.parent):
                    # A path that exists is certain, so it is ranked by its full form.
                    is_literal = path == resolver.find_existing(file.parent / name)
                    stored_paths[file, name] = Path(os.path.normpath(path)) if is_literal else name
                    claims[path].add(stored_paths[file, name])
            paths[file, name] = path
    misattributed = {path: find_misattributed_paths(path, names) for path, names in claims.items()}
    for file, annotations in parsed.items():
        for number, record in enumerate(annotations.photos, 1):
            path = paths[file, record.path]
            is_misattributed = (
                path in misattributed and stored_paths.get((file, record.path)) in misattributed[path]
            )
            yield file, number, record, None if is_misattributed else path


def _get_frame_index(record: Photo, path: Path) -> int:
    frame = record.frame or 0
    if not isinstance(record, HyperstackRecord) or not (record.time or record.counts_channels):
        return frame
    _, depth_count, channel_count = read_hyperstack_shape(path)
    if record.counts_channels:
        return frame // channel_count
    return record.time * (1 if record.frame is None else depth_count) + frame


def _convert_to_pixels(photo: Photo, stored_shape: tuple[int, int], annotations: ParsedAnnotations) -> Photo:
    """Convert the specimens to pixels of the upright image, and check the size that the record states."""
    affine = np.eye(3)
    if annotations.units == "fractions":
        affine = _make_scaling(*photo.shape)
    elif annotations.units == "calibrated" and (pixel_size := read_pixel_size(photo.path)):
        scaling = _make_scaling(1 / pixel_size.height, 1 / pixel_size.width)
        # Points that would lie outside the image were measured after removing its calibration.
        extents = [specimen.bounds[2:] for specimen in photo.specimens if has_geometry(specimen)]
        if (np.reshape(extents, (-1, 2)) * scaling.diagonal()[:2] <= max(photo.shape)).all():
            affine = scaling
    # A record whose width and height are exchanged was made on the pixels as stored.
    is_transposed = stored_shape != photo.shape and stored_shape == photo.shape[::-1]
    if annotations.ignores_exif or is_transposed:
        orientation = read_orientation_transform(photo.path)
        if not is_transposed or orientation[0, 0] == 0:
            affine, stored_shape = orientation @ affine, UNKNOWN_SHAPE
    if stored_shape not in (UNKNOWN_SHAPE, photo.shape):
        sizes = [f"{columns} x {rows}" for rows, columns in (stored_shape, photo.shape)]
        warning = f"it was annotated at {sizes[0]} pixels but is {sizes[1]}: was it resized or rotated?"
        photo = replace(photo, warning=warning)
    if np.array_equal(affine, np.eye(3)):
        return photo
    return replace(
        photo, specimens=tuple(transform_geometry(specimen, affine) for specimen in photo.specimens)
    )


def _make_scaling(row_factor: float, column_factor: float) -> Array:
    """Return the (3, 3) map that scales points about the image's corner."""
    affine = np.diag([row_factor, column_factor, 1.0])
    affine[:2, 2] = PIXEL_CENTRE * (affine.diagonal()[:2] - 1)
    return affine
