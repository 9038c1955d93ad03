"""From a dataset to aligned shape variables: point selection, imputation, superimposition and arching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapefinder.analysis.statistics.arching import project_out, simulate_arching_vector
from shapefinder.analysis.statistics.fourier import (
    compute_fourier_coefficients,
    embed_coefficients,
    normalize_fourier_coefficients,
)
from shapefinder.analysis.statistics.ordination import MIN_VARIANCE, compute_total_ss
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.analysis.statistics.superimposition import restrict_sliders, superimpose_steps
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.morphometrics.semilandmarks import Slider
from shapefinder.core.morphometrics.shape_prior import ShapePrior, fit_shape_prior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps
from shapefinder.io.formats.shape_matrix import ShapeMatrix, build_shape_matrix

_MIN_SUBSET_SIZE = 3
_MIN_FOURIER_POINT_COUNT = 64

ArchingModel = Callable[[Array], Array]
"""Maps the (point_count, 2) mean shape to the unit direction of arching."""


@dataclass(frozen=True, eq=False)
class AlignedShapes:
    """The shape variables of every digitisation. Points are (row, column).

    Attributes
    ----------
    matrix : ShapeMatrix
        The specimens, their IDs, scales and mirroring, and all their points.
    point_indices : tuple of int
        The indices in `matrix` of the analysed points.
    points : ndarray, shape (specimen_count, point_count, 2)
        Those points in pixels, after mirroring and imputation.
    is_imputed : ndarray of bool, shape (specimen_count, point_count)
    coordinates : ndarray, shape (specimen_count, point_count, 2)
        The Procrustes coordinates in tangent space, or the embedding of the Fourier coefficients.
    sliders : tuple of (int, int, int)
        The semilandmarks that slid, as indices in `points`.
    prior : ShapePrior
        The point distribution model of `points`, which imputed the missing ones.
    arching_vector : ndarray of shape (point_count, 2), or None
        The direction that was projected out.
    arching_fraction : float
        The fraction of the variance that this removed.
    """

    matrix: ShapeMatrix
    point_indices: tuple[int, ...]
    points: Array
    is_imputed: Array
    coordinates: Array
    sliders: tuple[Slider, ...]
    prior: ShapePrior
    arching_vector: Array | None = None
    arching_fraction: float = 0.0

    @property
    def specimens(self) -> list[Specimen]:
        """The specimens of `matrix`."""
        return [specimen for _, specimen in self.matrix.rows]

    def compute_centroid_sizes(self) -> Array:
        """Return the (specimen_count,) centroid sizes before sliding, in `matrix.unit`."""
        centred = self.points - self.points.mean(axis=1, keepdims=True)
        sizes: Array = np.linalg.norm(centred, axis=(1, 2)) * (self.matrix.scales or 1)
        return sizes


def convert_to_xy(points: Array) -> Array:
    """Return (..., 2) points as (x, y) with y up, given (row, column)."""
    return points[..., ::-1] * (1, -1)


def convert_from_xy(points: Array) -> Array:
    """Invert `convert_to_xy`."""
    return points[..., ::-1] * (-1, 1)


def align_shapes_steps(
    dataset: Dataset, settings: ShapeSettings, arching_model: ArchingModel = simulate_arching_vector
) -> Steps[AlignedShapes]:
    """Compute the shape variables of the landmarks and semilandmarks, or else of the outlines.

    Parameters
    ----------
    dataset : Dataset
        Its photos are not read. Specimens without points are left out.
    settings : ShapeSettings
    arching_model : callable, optional
        Used with `settings.remove_arching`.

    Returns
    -------
    AlignedShapes
    """
    if settings.harmonics:
        if all(specimen.outline is None for _, specimen in dataset.specimens()):
            raise ShapefinderError(f"harmonics={settings.harmonics} needs outlines, and no specimen has one")
        dataset = dataset.map_specimens(lambda specimen: replace(specimen, landmarks=None, curves=()))
        dataset = replace(dataset, scheme=Scheme())
    matrix = build_shape_matrix(dataset)
    if len(matrix.rows) < 2:
        raise ShapefinderError(f"shape analysis needs at least 2 specimens, not {len(matrix.rows)}")
    point_indices = select_point_indices(settings, matrix.xy.shape[1])
    points = convert_from_xy(matrix.xy[:, point_indices])
    is_imputed = np.isnan(points.sum(axis=2))
    if is_imputed.all(axis=0).any():
        number = point_indices[is_imputed.all(axis=0).argmax()] + 1
        raise ShapefinderError(f"landmark {number} is missing from every specimen")
    prior = fit_shape_prior(points, settings.n_modes, mirrored=np.zeros(len(points), bool))
    points = np.array([prior.impute_missing(configuration, mirrored=False) for configuration in points])

    sliders: list[Slider] = []
    if settings.slide or settings.sliders:
        sliders = restrict_sliders(settings.sliders or matrix.sliders, point_indices)
        if not sliders:
            raise ShapefinderError(
                "no semilandmark can slide: the points have no curves, and no sliders are given"
            )
    if settings.harmonics:
        coordinates = _embed_outlines(matrix, settings.harmonics)
    else:
        coordinates = yield from superimpose_steps(points, sliders)
    aligned = AlignedShapes(
        matrix, tuple(point_indices), points, is_imputed, coordinates, tuple(sliders), prior
    )
    if not settings.remove_arching:
        return aligned
    vector = arching_model(coordinates.mean(axis=0))
    straightened = project_out(coordinates, vector)
    fraction = 1 - compute_total_ss(straightened) / max(compute_total_ss(coordinates), MIN_VARIANCE)
    return replace(aligned, coordinates=straightened, arching_vector=vector, arching_fraction=fraction)


def select_point_indices(settings: ShapeSettings, point_count: int) -> list[int]:
    """Return the sorted indices of the analysed points, after checking every index in `settings`."""
    index_lists: dict[str, Sequence[int]] = {
        "landmarks": settings.landmarks,
        "sliders": [index for slider in settings.sliders for index in slider],
        "wireframe": [index for chain in settings.wireframe for index in chain],
    }
    for name, indices in index_lists.items():
        for index in indices:
            if not 0 <= index < point_count:
                raise ShapefinderError(
                    f"{name} refers to point {index + 1} (index {index}) of only {point_count}"
                )
    subset = sorted(set(settings.landmarks))
    if 0 < len(subset) < _MIN_SUBSET_SIZE:
        raise ShapefinderError(
            f"landmarks selects {len(subset)} points; expected at least {_MIN_SUBSET_SIZE}"
        )
    return subset or list(range(point_count))


def _embed_outlines(matrix: ShapeMatrix, harmonic_count: int) -> Array:
    """The corresponding points of `matrix` decide each outline's facing and the end at which it starts."""
    descriptors = []
    for (_, specimen), points, is_mirrored in zip(matrix.rows, matrix.xy, matrix.mirrored, strict=True):
        assert specimen.outline is not None
        outline = convert_to_xy(specimen.outline) * (-1 if is_mirrored else 1, 1)
        coefficients = compute_fourier_coefficients(outline, harmonic_count)
        if np.linalg.det(coefficients[0]) < 0:
            # The outline runs clockwise; reversing it negates the sine terms.
            coefficients = coefficients * (1, -1)
        descriptors.append(normalize_fourier_coefficients(coefficients, points[0] - points.mean(axis=0)))
    point_count = max(_MIN_FOURIER_POINT_COUNT, 2 * harmonic_count + 2)
    return convert_from_xy(embed_coefficients(np.array(descriptors), point_count))
