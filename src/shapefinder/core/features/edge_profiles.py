"""The edge-profile likelihood of de Souza and colleagues (BMVC 1997, section 4)."""

import numpy as np

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.geometry.polygons import compute_inward_normals
from shapefinder.core.runtime.arrays import Array

PROFILE_RADIUS = 4
"""The number of samples on each side of the outline."""
_OFFSETS = np.arange(-PROFILE_RADIUS, PROFILE_RADIUS + 1)
_OFFSET_SIGMA = 1.5  # In samples.
# Added to every edge strength, so that a profile without an edge normalises to uniform and not to noise.
_PSEUDOCOUNT = 0.05


def compute_profile_matrices(
    features: FeaturePyramid, outlines: Array, sizes: Array
) -> tuple[Array, tuple[int, int]]:
    """Compute the one-row crops that run along the inward normals of outlines.

    Parameters
    ----------
    features : FeaturePyramid
        Samples are one pixel apart at its `reference_length`, and at least one image pixel apart.
    outlines : (n, k, 2) ndarray
        Anticlockwise, in image coordinates.
    sizes : (n,) ndarray
        The objects' lengths in image pixels.

    Returns
    -------
    matrices : (n * k, 2, 3) ndarray
        Affine maps from crop to image coordinates.
    shape : (int, int)
        ``(1, 2 * PROFILE_RADIUS + 1)``.
    """
    spacings = np.maximum(sizes / features.reference_length, 1)
    steps = compute_inward_normals(outlines) * spacings[:, None, None]
    matrices = np.stack([np.zeros_like(steps), steps, outlines - PROFILE_RADIUS * steps], axis=-1)
    return matrices.reshape(-1, 2, 3), (1, len(_OFFSETS))


def extract_profiles(features: FeaturePyramid, outlines: Array, sizes: Array) -> Array:
    """Sample the probability maps along the inward normals of outlines.

    Parameters
    ----------
    features, outlines, sizes
        As for `compute_profile_matrices`.

    Returns
    -------
    (n, k, map_count, 2 * PROFILE_RADIUS + 1) ndarray of float32
        From outside to inside.
    """
    matrices, shape = compute_profile_matrices(features, outlines, sizes)
    crops = features.crop_boundary_maps(matrices, shape, sizes.repeat(outlines.shape[1]))
    return crops.reshape(*outlines.shape[:2], -1, len(_OFFSETS))


def compute_log_likelihood(strengths: Array) -> Array:
    """Compute the log-likelihood of outlines from their edge profiles.

    Each profile is normalised to a distribution and multiplied by a Gaussian centred on the outline. The
    maximum of that product is the likelihood of the point.

    Parameters
    ----------
    strengths : (..., k, 2 * PROFILE_RADIUS + 1) ndarray
        The boundary strengths along the normals at k points.

    Returns
    -------
    (...) ndarray
        Summed over the points.
    """
    smoothed = strengths + _PSEUDOCOUNT
    probabilities = smoothed / smoothed.sum(axis=-1, keepdims=True)
    gaussian = np.exp(-0.5 * (_OFFSETS / _OFFSET_SIGMA) ** 2) / (_OFFSET_SIGMA * np.sqrt(2 * np.pi))
    return np.log((probabilities * gaussian).max(axis=-1)).sum(axis=-1)
