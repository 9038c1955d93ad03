"""Coordinates for programs that show an image file as it is stored, such as ImageJ and napari."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.io.formats.coordinates import transform_geometry
from shapefinder.io.images.reading import read_hyperstack_shape, read_orientation_transform


def convert_to_stored_pixels(photo: Photo) -> Photo:
    """Return `photo` with its specimens in the coordinates of its file before EXIF rotation."""
    if not photo.path.is_file():
        return photo
    affine = np.linalg.inv(read_orientation_transform(photo.path))
    return replace(
        photo, specimens=tuple(transform_geometry(specimen, affine) for specimen in photo.specimens)
    )


def split_frame_index(path: Path, frame: int) -> tuple[int, ...]:
    """Return `frame` as (time, depth) if the stack at `path` has both axes, else as (frame,)."""
    time_count, depth_count, _ = read_hyperstack_shape(path) if path.exists() else (1, 1, 1)
    return divmod(frame, depth_count) if min(time_count, depth_count) > 1 else (frame,)
