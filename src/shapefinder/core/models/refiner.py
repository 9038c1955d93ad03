"""The fine stages of the cascade, which locate landmarks and estimate their errors."""

from dataclasses import dataclass, field

import numpy as np

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.models.cascade import (
    CIRCULAR_OFFSETS,
    RegressionStage,
    apply_displacements,
    compute_pose_matrices,
)
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

# A fit is flagged for review above this relative instability.
_MAX_RELATIVE_INSTABILITY = 1.6
_MAX_START_COUNT = 64
_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class LandmarkRefiner:
    """High-resolution regression stages, with a model of their error.

    A point's instability is the weighted sum, over the stages, of its displacement and of the
    disagreement between starts; see `compute_instability`.

    Attributes
    ----------
    stages : tuple of RegressionStage
        In ascending order of resolution.
    shrinkage : (stage_count, point_count, 2, 2) ndarray
        The linear map applied to each predicted displacement, fitted on out-of-fold predictions.
    mean_errors : (point_count,) ndarray
        Each point's mean out-of-fold error, as a fraction of the object's length.
    mean_instability : (point_count,) ndarray
        Each point's mean out-of-fold instability.
    error_exponent : float
        The expected error is `mean_errors` times the relative instability to this power.
    start_offsets : (start_count, 2) ndarray
        The shifted starts over which each stage averages, in that stage's pixels.
    """

    stages: tuple[RegressionStage, ...]
    shrinkage: Array
    mean_errors: Array
    mean_instability: Array
    error_exponent: float
    start_offsets: Array = field(default_factory=CIRCULAR_OFFSETS.copy)

    def __post_init__(self) -> None:
        check_range("len(stages)", len(self.stages), 1)
        check_shape("mean_errors", self.mean_errors, (None,))
        check_shape("shrinkage", self.shrinkage, (len(self.stages), len(self.mean_errors), 2, 2))
        check_shape("mean_instability", self.mean_instability, self.mean_errors.shape)
        check_shape("start_offsets", self.start_offsets, (None, 2))
        check_range("start_offsets", self.start_offsets)
        check_range("len(start_offsets)", len(self.start_offsets), 1, _MAX_START_COUNT)

    @property
    def finest_resolution(self) -> float:
        """The object's length in the pixels of the last stage."""
        return self.stages[-1].extractor.resolution

    def refine(
        self,
        features: FeaturePyramid,
        template: Array,
        points: Array,
        mirrored: bool,
        is_fixed: Array | None = None,
    ) -> tuple[Array, Array]:
        """Refine one coarse fit.

        Parameters
        ----------
        features : FeaturePyramid
            The object's surroundings at `finest_resolution`.
        template : (point_count, 2) ndarray
        points : (point_count, 2) ndarray
            The coarse fit, in image coordinates.
        mirrored : bool
        is_fixed : (point_count,) ndarray of bool, optional
            The points that must not move.

        Returns
        -------
        points : (point_count, 2) ndarray
        instability : (point_count,) ndarray
        """
        shapes, instability = points[None], np.zeros(len(self.mean_errors))
        for stage, shrinkage in zip(self.stages, self.shrinkage, strict=True):
            pose_matrices = compute_pose_matrices(template, shapes, np.array([mirrored]))
            displacements, deviations = stage.predict_displacements(
                features, shapes, pose_matrices, self.start_offsets
            )
            moved_count = displacements.shape[1]
            shrunk_displacements = np.einsum("nki,kij->nkj", displacements, shrinkage[:moved_count])
            if is_fixed is not None:
                shrunk_displacements[:, is_fixed[:moved_count]] = 0
            shapes = apply_displacements(shapes, shrunk_displacements, pose_matrices)
            instability[:moved_count] += compute_instability(stage, displacements, deviations)[0]
        return shapes[0], instability

    def estimate_errors(self, instability: Array) -> Array:
        """Return each point's expected error in object lengths, where no `ErrorModel` applies."""
        ratios = (instability + _EPSILON) / (self.mean_instability + _EPSILON)
        return self.mean_errors * (ratios * np.sqrt(ratios.mean())) ** self.error_exponent

    def is_unstable(self, errors: Array) -> bool:
        """Return whether the expected `errors` of the first points are unusually high."""
        mean_error = self.mean_errors[: len(errors)].mean()
        return bool(errors.mean() > _MAX_RELATIVE_INSTABILITY**self.error_exponent * mean_error)


def compute_instability(stage: RegressionStage, displacements: Array, deviations: Array) -> Array:
    """Return one stage's contribution to each point's instability. Finer stages have more weight.

    Parameters
    ----------
    stage : RegressionStage
    displacements : (..., moved_count, 2) ndarray
    deviations : (..., moved_count) ndarray
        Both as `RegressionStage.predict_displacements` returns them.

    Returns
    -------
    (..., moved_count) ndarray
    """
    return (np.linalg.norm(displacements, axis=-1) + deviations) * np.sqrt(stage.extractor.resolution)
