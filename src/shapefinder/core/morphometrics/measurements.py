"""Size measurements of a specimen. They use only its annotated or detected points, never imputed ones."""

import math

import numpy as np

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.diameter import compute_diameter
from shapefinder.core.geometry.polygons import compute_arc_lengths, compute_area, interpolate_outline
from shapefinder.core.morphometrics.midline import fit_body_axis
from shapefinder.core.runtime.arrays import Array


def measure(specimen: Specimen, scheme: Scheme) -> dict[str, float]:
    """Measure a specimen's length, depth, area, perimeter, centroid size and the scheme's distances.

    Length follows the midline of the outline. Without an outline it is the maximum distance between two
    landmarks.

    Parameters
    ----------
    specimen : Specimen
    scheme : Scheme
        Defines the distances, and the landmarks that form the outline if the specimen has none.

    Returns
    -------
    dict of str to float
        NaN where the points for a measurement are missing. Each key ends in its unit: `length_px` and
        `area_px2` are always present, and a scale in millimetres adds `length_mm` and `area_mm2`. A scale
        with an unnamed unit adds `length_scaled`. Everything is NaN for an interpolated position.
    """
    return measure_with_midline(specimen, scheme)[0]


def measure_with_midline(specimen: Specimen, scheme: Scheme) -> tuple[dict[str, float], Array | None]:
    """Return `measure` of the specimen, and the (n, 2) midline of its outline if it has one."""
    measurements = dict.fromkeys(("length", "depth", "area", "perimeter", "centroid_size"), math.nan)
    landmarks, midline = None if specimen.interpolated else specimen.landmarks, None
    if landmarks is not None and len(landmarks) > 1 and not np.isnan(landmarks).any():
        measurements["length"] = compute_diameter(landmarks)
        measurements["centroid_size"] = float(np.linalg.norm(landmarks - landmarks.mean(axis=0)))
    outline = get_body_outline(specimen, scheme)
    if outline is not None:
        measurements["area"] = compute_area(outline)
        measurements["perimeter"] = float(compute_arc_lengths(np.concatenate([outline, outline[:1]]))[-1])
        measurements["length"], measurements["depth"], midline = fit_body_axis(outline)
    for distance in scheme.distances:
        name = distance.name
        while name in measurements:
            name += "_distance"
        measurements[name] = math.nan
        if landmarks is not None and max(distance.start, distance.end) < len(landmarks):
            measurements[name] = math.dist(landmarks[distance.start], landmarks[distance.end])

    scales = {"px": 1.0} | ({} if specimen.scale is None else {specimen.unit or "scaled": specimen.scale})
    return {
        f"{name}_{unit}{'2' * (name == 'area')}": value * scale ** (2 if name == "area" else 1)
        for unit, scale in scales.items()
        for name, value in measurements.items()
    }, midline


def get_centre(specimen: Specimen) -> Array:
    """Return the (2,) position of a detection's pose, or else the mean landmark, or else the box's centre."""
    if isinstance(specimen, Detection):
        return np.array([specimen.pose.row, specimen.pose.column])
    if specimen.landmarks is not None and specimen.landmarks.size and not np.isnan(specimen.landmarks).any():
        return specimen.landmarks.mean(axis=0)
    return np.reshape(specimen.bounds, (2, 2)).mean(axis=0)


def get_body_outline(specimen: Specimen, scheme: Scheme) -> Array | None:
    """Return the polygon from which a specimen's area, perimeter and depth are measured.

    Parameters
    ----------
    specimen : Specimen
    scheme : Scheme

    Returns
    -------
    (n, 2) ndarray or None
        The specimen's outline, or else the spline through the landmarks of `scheme.outline`. None if there
        are fewer than three of those or one is missing, and for an interpolated position.
    """
    if specimen.interpolated:
        return None
    if specimen.outline is not None:
        return specimen.outline
    landmarks = specimen.landmarks
    if landmarks is None or len(scheme.outline) < 3 or max(scheme.outline) >= len(landmarks):
        return None
    points = landmarks[list(scheme.outline)]
    return None if np.isnan(points).any() else interpolate_outline(points)
