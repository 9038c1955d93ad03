"""Similarity transforms of specimens."""

from dataclasses import replace

import numpy as np

from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array


def transform_specimen(specimen: Specimen, affine: Array) -> Specimen:
    """Return `specimen` as it lies in a rotated, flipped or resized copy of its image.

    Parameters
    ----------
    specimen : Specimen
    affine : (3, 3) array
        The similarity transform of (row, column, 1) from the original image to the copy.
    """
    linear, offset = affine[:2, :2], affine[:2, 2]
    zoom = float(np.sqrt(abs(np.linalg.det(linear))))

    def transform(points: Array) -> Array:
        return points @ linear.T + offset

    specimen = replace(
        specimen,
        box=specimen.box and compute_bounding_box(transform(get_box_corners(specimen.box))),
        outline=None if specimen.outline is None else transform(specimen.outline),
        landmarks=None if specimen.landmarks is None else transform(specimen.landmarks),
        curves=tuple(map(transform, specimen.curves)),
        scale=specimen.scale and specimen.scale / zoom,
    )
    if not isinstance(specimen, Detection):
        return specimen
    matrix = linear @ specimen.pose.matrix
    pose = Pose.from_centre(
        matrix[:, 2] + offset,
        specimen.pose.size * zoom,
        float(np.degrees(np.arctan2(-matrix[0, 1], matrix[0, 0]))),
        bool(np.linalg.det(matrix[:, :2]) < 0),
    )
    return replace(
        specimen,
        pose=pose,
        fragments=tuple(map(transform, specimen.fragments)),
        uncertainty=None if specimen.uncertainty is None else specimen.uncertainty * zoom,
    )
