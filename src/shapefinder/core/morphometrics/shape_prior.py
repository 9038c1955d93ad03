"""The point distribution model of de Souza and colleagues (BMVC 1997, section 3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.morphometrics.pose_prior import (
    PosePrior,
    compute_truncated_log_density,
    sample_truncated_normal,
)
from shapefinder.core.morphometrics.procrustes import align_procrustes, fit_pose
from shapefinder.core.runtime.arrays import Array, check_shape
from shapefinder.core.runtime.errors import ShapefinderError

_IMPUTATION_ITERATIONS = 10
# At unit centroid size, a smaller variance is rounding error.
_MIN_EIGENVALUE = 1e-18
# A small sample underestimates the variance outside its modes, so this fraction of the total is added.
_UNMODELLED_VARIANCE_FRACTION = 0.1
_MIN_RESIDUAL_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class ShapePrior:
    """A mean shape, its modes of variation, and the prior over pose.

    Attributes
    ----------
    template : (k, 2) ndarray
        The mean shape: centred, horizontal and 1 long.
    modes : (m, k, 2) ndarray
        The retained principal components; orthonormal.
    eigenvalues : 1-D ndarray
        The variance of every principal component, retained or not, at unit centroid size. The modes' weights
        have the same unit.
    pose_prior : PosePrior
    mirror_order : (k,) ndarray of int
        The permutation that exchanges left and right points, which is applied to a mirrored instance.
    """

    template: Array
    modes: Array
    eigenvalues: Array
    pose_prior: PosePrior
    mirror_order: Array

    def __post_init__(self) -> None:
        check_shape("template", self.template, (None, 2))
        check_shape("modes", self.modes, (None, *self.template.shape))
        check_shape("eigenvalues", self.eigenvalues[: len(self.modes)], (len(self.modes),))
        if sorted(self.mirror_order) != list(range(len(self.template))):
            raise ShapefinderError(f"mirror_order must be a permutation of 0 to {len(self.template) - 1}")

    @property
    def variance_explained(self) -> Array:
        """Each principal component's fraction of the total variance."""
        return self.eigenvalues / max(self.eigenvalues.sum(), _MIN_EIGENVALUE)

    @property
    def deviations(self) -> Array:
        """The (m,) standard deviations of the modes' weights."""
        return np.sqrt(self.eigenvalues[: len(self.modes)])

    @property
    def basis(self) -> Array:
        """The (m, k, 2) displacements of the template's points per unit of each weight."""
        return self.modes * np.linalg.norm(self.template)

    def reconstruct(self, weights: Array) -> Array:
        """Return the (..., k, 2) shapes, in template coordinates, for (..., m or fewer) weights."""
        return self.template + np.tensordot(weights, self.basis[: np.shape(weights)[-1]], axes=1)

    def reconstruct_in_image(self, pose: Pose, weights: Array) -> Array:
        """Return the (k, 2) shape, in image coordinates, for a pose and (m or fewer,) weights."""
        points = pose.to_image(self.reconstruct(weights))
        return points[self.mirror_order] if pose.mirrored else points

    def project(self, points: Array, mirrored: bool | None = None) -> tuple[Pose, Array]:
        """Decompose a shape into a pose and the modes' weights.

        Parameters
        ----------
        points : (k, 2) ndarray
            In image coordinates, with NaN for missing points.
        mirrored : bool, optional
            The pose's reflection. By default, the one that fits better.

        Returns
        -------
        pose : Pose
        weights : (m,) ndarray
        """
        points = self.impute_missing(points)
        pose = fit_pose(self.template, points, mirrored)
        residual = (pose.to_template(points) - self.template) / np.linalg.norm(self.template)
        return pose, np.tensordot(self.modes, residual, axes=2)

    def impute_missing(self, points: Array, mirrored: bool | None = None) -> Array:
        """Replace missing points by their conditional mean, given the known points.

        Parameters
        ----------
        points, mirrored
            As for `project`.

        Returns
        -------
        (k, 2) ndarray
            In image coordinates. The known points are unchanged.

        Raises
        ------
        ShapefinderError
            If a point is missing and fewer than two distinct points are known.
        """
        if not np.isnan(points).any():
            return points
        is_known = get_known_mask(points)
        pose = fit_pose(self.template, points, mirrored)
        offsets = (pose.to_template(points) - self.template).ravel()
        observed = np.repeat(is_known, 2)
        covariance = self.compute_covariance()
        coefficients = np.linalg.solve(covariance[np.ix_(observed, observed)], offsets[observed])
        expected_offsets = (covariance[:, observed] @ coefficients).reshape(-1, 2)
        return np.where(is_known[:, None], points, pose.to_image(self.template + expected_offsets))

    def compute_covariance(self) -> Array:
        """Return the (2k, 2k) covariance of the points in template coordinates, with a broad pose term."""
        scaled_modes = self.basis * self.deviations[:, None, None]
        shape_factors = scaled_modes.reshape(len(self.modes), self.template.size)
        ones = np.ones_like(self.template)
        # The displacements due to two translations, a scaling and a rotation.
        pose_factors = [ones * [1, 0], ones * [0, 1], self.template, self.template[:, ::-1] * [-1, 1]]
        factors = np.concatenate([shape_factors, np.reshape(pose_factors, (4, -1))])
        residual_variance = (
            self.eigenvalues[len(self.modes) :].sum()
            + _UNMODELLED_VARIANCE_FRACTION * self.eigenvalues.sum()
            + _MIN_RESIDUAL_VARIANCE
        )
        return factors.T @ factors + np.eye(self.template.size) * residual_variance * np.mean(
            self.template**2
        )

    def compute_log_density(self, pose: Pose, weights: Array, image_shape: tuple[int, int]) -> float:
        """Return the joint log density of a pose and (m,) weights; minus infinity beyond the truncation."""
        pose_log_density = self.pose_prior.compute_log_density(pose, image_shape)
        return pose_log_density + compute_truncated_log_density(weights, self.deviations)

    def sample(self, image_shape: tuple[int, int], rng: np.random.Generator) -> tuple[Pose, Array]:
        """Draw a pose, in an image of `image_shape` rows and columns, and (m,) weights."""
        pose = self.pose_prior.sample(image_shape, rng)
        return pose, sample_truncated_normal(rng, len(self.modes)) * self.deviations


def defines_pose(points: Array) -> bool:
    """Return whether the (k, 2) `points` include two distinct ones that are not NaN."""
    return len(np.unique(points[~np.isnan(points).any(axis=1)], axis=0)) > 1


def get_known_mask(points: Array) -> Array:
    """Return which of (k, 2) points are not NaN; raise `ShapefinderError` if they cannot determine a pose."""
    is_known = ~np.isnan(points.sum(axis=1))
    distinct_count = len(np.unique(points[is_known], axis=0))
    if distinct_count < 2:
        raise ShapefinderError(f"estimating missing points needs 2 distinct points; got {distinct_count}")
    return is_known


def compute_mirror_order(count: int, pairs: Sequence[tuple[int, int]]) -> Array:
    """Return the permutation of `count` points that exchanges each (left, right) pair."""
    order = np.arange(count)
    for left, right in pairs:
        order[[left, right]] = right, left
    return order


def fit_shape_prior(
    shapes: Array,
    n_modes: int = Parameters.n_modes,
    pairs: Sequence[tuple[int, int]] = (),
    mirrored: Array | None = None,
) -> ShapePrior:
    """Fit the prior by Procrustes alignment and PCA, alternating with imputation if points are missing.

    Parameters
    ----------
    shapes : (n, k, 2) ndarray
        At least two shapes in image coordinates, with NaN for missing points.
    n_modes : int
        The maximum number of modes to retain.
    pairs : sequence of (int, int)
        The (left, right) point indices of a bilaterally symmetric object.
    mirrored : (n,) ndarray of bool, optional
        Which shapes are mirror images. By default this is estimated.

    Returns
    -------
    ShapePrior

    Raises
    ------
    ShapefinderError
        If there are too few shapes, or too many points are missing to align them.
    """
    shapes = np.asarray(shapes, float)
    if len(shapes) < 2:
        raise ShapefinderError(f"shape analysis needs at least 2 specimens, not {len(shapes)}")
    aligned, mirrored = align_procrustes(shapes, mirrored)
    mirror_order = compute_mirror_order(shapes.shape[1], pairs)

    aligned = np.where(np.isnan(aligned), np.nanmean(aligned, axis=0), aligned)
    prior = _fit_tangent_pca(aligned, shapes, mirrored, n_modes, mirror_order)
    for _ in range(_IMPUTATION_ITERATIONS if np.isnan(shapes).any() else 0):
        imputed = np.array([prior.impute_missing(*pair) for pair in zip(shapes, mirrored, strict=True)])
        aligned, _ = align_procrustes(imputed, mirrored)
        prior = _fit_tangent_pca(aligned, shapes, mirrored, n_modes, mirror_order)
    return prior


def _fit_tangent_pca(
    aligned: Array, shapes: Array, mirrored: Array, n_modes: int, mirror_order: Array
) -> ShapePrior:
    """Apply PCA to the aligned shapes' orthogonal projection onto the tangent space at their mean."""
    mean = aligned.mean(axis=0)
    mean -= mean.mean(axis=0)
    pole = mean.ravel() / np.linalg.norm(mean)
    vectors = aligned.reshape(len(aligned), -1)
    tangent = vectors - np.outer(vectors @ pole, pole)
    _, singular_values, components = np.linalg.svd(tangent - tangent.mean(axis=0), full_matrices=False)
    eigenvalues = singular_values**2 / (len(aligned) - 1)
    eigenvalues = eigenvalues[eigenvalues > _MIN_EIGENVALUE]
    modes = components[: min(n_modes, len(eigenvalues))]
    # An eigenvector's sign is arbitrary. Fixing it makes the scores reproducible across machines.
    modes = modes * np.sign(np.take_along_axis(modes, abs(modes).argmax(axis=1)[:, None], axis=1))
    template = mean / np.ptp(mean[:, 1])
    poses = [
        fit_pose(template, shape, bool(is_mirrored))
        for shape, is_mirrored in zip(shapes, mirrored, strict=True)
    ]
    pose_prior = PosePrior.from_poses(poses)
    return ShapePrior(template, modes.reshape(-1, *mean.shape), eigenvalues, pose_prior, mirror_order)
