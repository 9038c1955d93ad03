"""Textons: clusters of a filter bank's responses, which are the texture cue of Pb."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapefinder.core.features.convolution import correlate
from shapefinder.core.runtime.arrays import Array

TEXTON_COUNT = 16
"""The number of clusters. It is a multiple of the vector width of `correlate`."""

_FILTER_RADIUS = 3
_FILTER_WIDTH = 2 * _FILTER_RADIUS + 1
_FILTER_ORIENTATION_COUNT = 6
# The standard deviations across and along an oriented filter, in pixels.
_SIGMA_ACROSS, _SIGMA_ALONG = 0.8, 1.6
_KMEANS_SAMPLE_COUNT = 2000
_KMEANS_ITERATIONS = 6


@cache
def build_filter_bank() -> Array:
    """Return an odd and an even Gaussian derivative at each orientation, and a centre-surround filter.

    Returns
    -------
    (13, 49) ndarray of float32
        Flattened 7 x 7 filters, each with zero mean and unit L1 norm.
    """
    y, x = np.mgrid[-_FILTER_RADIUS : _FILTER_RADIUS + 1, -_FILTER_RADIUS : _FILTER_RADIUS + 1].reshape(2, -1)
    angles = np.arange(_FILTER_ORIENTATION_COUNT)[:, None] * np.pi / _FILTER_ORIENTATION_COUNT
    across = (y * np.cos(angles) + x * np.sin(angles)) / _SIGMA_ACROSS
    along = (x * np.cos(angles) - y * np.sin(angles)) / _SIGMA_ALONG
    gaussians = np.exp(-(across**2 + along**2) / 2)
    centre, surround = (np.exp(-(y**2 + x**2) / (2 * sigma**2)) for sigma in (_SIGMA_ACROSS, _SIGMA_ALONG))
    filters = np.vstack(
        [across * gaussians, (across**2 - 1) * gaussians, centre / centre.sum() - surround / surround.sum()]
    )
    filters -= filters.mean(axis=1, keepdims=True)
    return np.asarray(filters / abs(filters).sum(axis=1, keepdims=True), np.float32)


def assign_textons(lightness: Array) -> Array:
    """Cluster an image's filter responses by k-means, and label each pixel with its nearest cluster.

    Parameters
    ----------
    lightness : (rows, columns) ndarray of float32

    Returns
    -------
    (rows, columns) ndarray of int
        Below `TEXTON_COUNT`. The same image always gives the same labels.
    """
    rows, columns = lightness.shape
    padded, filter_bank = np.pad(lightness, _FILTER_RADIUS, mode="symmetric"), build_filter_bank()
    rng = np.random.default_rng(0)
    sample_rows, sample_columns = rng.integers((rows, columns), size=(_KMEANS_SAMPLE_COUNT, 2)).T
    patches = sliding_window_view(padded, (_FILTER_WIDTH, _FILTER_WIDTH))[sample_rows, sample_columns]
    centroids = _fit_centroids(patches.reshape(len(patches), -1) @ filter_bank.T)

    # The nearest centroid c maximizes c · response - |c|² / 2, which is one filter for each centroid.
    filters = np.ascontiguousarray(filter_bank.T @ centroids.T).reshape(_FILTER_WIDTH, _FILTER_WIDTH, -1)
    biases = -(centroids**2).sum(axis=1) / 2
    starts = (np.arange(rows)[:, None] * padded.shape[1] + np.arange(columns)).ravel()
    affinities = np.empty((rows, columns, TEXTON_COUNT), np.float32)
    correlate(
        padded.reshape(-1), starts, padded.shape[1], 1, filters, biases, -np.inf, affinities.reshape(-1)
    )
    return np.asarray(affinities.argmax(axis=2))


def _fit_centroids(responses: Array) -> Array:
    """Run Lloyd's algorithm on (n, filter_count) responses, from the first `TEXTON_COUNT` of them."""
    centroids = responses[:TEXTON_COUNT]
    for _ in range(_KMEANS_ITERATIONS):
        labels = (responses @ centroids.T - (centroids**2).sum(axis=1) / 2).argmax(axis=1)
        membership = (np.arange(TEXTON_COUNT)[:, None] == labels).astype(np.float32)
        sizes = membership.sum(axis=1, keepdims=True)
        centroids = np.where(sizes > 0, membership @ responses / np.maximum(sizes, 1), centroids)
    return centroids
