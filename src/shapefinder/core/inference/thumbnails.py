"""Crops of specimens in a common position, size and orientation, for a contact sheet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.data.specimen import Detection, Specimen, drop_missing_points
from shapefinder.core.data.specimen_overlap import get_region
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.example_matching import fit_principal_pose
from shapefinder.core.morphometrics.procrustes import align_procrustes, fit_pose
from shapefinder.core.morphometrics.shape_prior import defines_pose
from shapefinder.core.runtime.arrays import Array

_MARGIN = 0.1  # On each side, as a fraction of the specimen's length.
_MAX_INTENSITY = 255


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """An aligned crop, with the specimen's geometry in the crop's pixels.

    Attributes
    ----------
    pixels : (rows, columns, 3) ndarray of uint8
    landmarks : (k, 2) ndarray or None
    outline : (n, 2) ndarray or None
    """

    pixels: Array
    landmarks: Array | None
    outline: Array | None


def compute_thumbnail_template(specimens: Sequence[Specimen]) -> Array | None:
    """Return the horizontal (k, 2) mean of the specimens with complete landmarks, or None without any."""
    shapes = [specimen.landmarks for specimen in specimens if specimen.landmarks is not None]
    shapes = [shape for shape in shapes if defines_pose(shape) and not np.isnan(shape).any()]
    if not shapes:
        return None
    modal_count = np.bincount([*map(len, shapes)]).argmax()
    aligned, _ = align_procrustes(np.array([shape for shape in shapes if len(shape) == modal_count]))
    return aligned.mean(axis=0)


def render_thumbnail(
    pixels: Array, specimen: Specimen, template: Array | None = None, shape: tuple[int, int] = (96, 160)
) -> Thumbnail:
    """Crop a specimen so that it is horizontal and fills the thumbnail.

    Parameters
    ----------
    pixels : (rows, columns) or (rows, columns, 3) ndarray
        The specimen's photo.
    specimen : Specimen
    template : (k, 2) ndarray, optional
        From `compute_thumbnail_template`. The specimen is rotated and mirrored to match it.
    shape : (int, int)
        The thumbnail's rows and columns.

    Returns
    -------
    Thumbnail
    """
    region, landmarks = get_region(specimen), specimen.landmarks
    if (
        template is not None
        and landmarks is not None
        and len(landmarks) == len(template)
        and defines_pose(landmarks)
    ):
        pose = fit_pose(template, landmarks)
    elif isinstance(specimen, Detection) and specimen.outline is not None:
        pose = specimen.pose
    else:
        pose = Pose(0, 0, 1) if specimen.outline is None else fit_principal_pose(region)
    points = pose.to_template(
        region if landmarks is None else np.vstack([region, drop_missing_points(landmarks)])
    )
    low, high = points.min(axis=0), points.max(axis=0)
    extent = high - low + 2 * _MARGIN * max((high - low).max(), 1 / pose.size)
    step = float((extent / shape).max())
    corner = pose.to_image((low + high) / 2 - step * np.subtract(shape, 1) / 2)
    crop = Pose.from_centre(corner, pose.size * step, pose.angle, pose.mirrored)

    box = compute_bounding_box(crop.to_image(get_box_corners((-1, -1, *shape))))
    (planes,) = InputImage.from_array(pixels).build_pyramid(crop.size, box).warp(crop.matrix[None], shape)
    # A pyramid holds the square root of brightness.
    colours = np.round(_MAX_INTENSITY * np.broadcast_to(planes, (3, *shape)) ** 2).astype(np.uint8)
    return Thumbnail(
        np.ascontiguousarray(colours.transpose(1, 2, 0)),
        None if landmarks is None else crop.to_template(landmarks),
        None if specimen.outline is None else crop.to_template(specimen.outline),
    )
