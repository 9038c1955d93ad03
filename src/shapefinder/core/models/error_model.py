"""The expected error of each landmark, from the signals that refinement gives."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

CASCADE_SIGNALS = ("cascade_instability", "shape_residual")
"""The signals of every detector with a refiner."""
TOKEN_SIGNALS = ("token_cascade_instability", "disagreement", "heatmap_deviation")
"""The further signals of a detector with a token refiner."""

# Added to a signal's ratio to its mean, so that a value that is near zero by chance counts little.
_RATIO_OFFSET = 0.3
_MAX_ERROR = 0.5  # In object lengths.
_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A log-linear model of the annotated points' errors, fitted on out-of-fold predictions.

    Attributes
    ----------
    base_errors : (k,) ndarray
        Each point's expected error, in object lengths, when all signals equal their means.
    mean_signals : (signal_count, k) ndarray
        The means of `CASCADE_SIGNALS`, followed by those of any `TOKEN_SIGNALS`.
    weights : (2, signal_count) ndarray
        The exponents of each signal's relative value at the point, and of its mean over the specimen.
    review_threshold : float
        A fit whose mean expected error exceeds this is flagged for review.
    """

    base_errors: Array
    mean_signals: Array
    weights: Array
    review_threshold: float

    def __post_init__(self) -> None:
        check_shape("base_errors", self.base_errors, (None,))
        check_shape("mean_signals", self.mean_signals, (None, len(self.base_errors)))
        check_shape("weights", self.weights, (2, len(self.mean_signals)))
        check_range("base_errors", self.base_errors, 0)
        check_range("mean_signals", self.mean_signals, 0)
        check_range("weights", self.weights)

    def predict(self, signals: Array) -> Array:
        """Return the (..., k) expected errors, in object lengths, for (..., signal_count, k) `signals`."""
        features = compute_error_features(signals, self.mean_signals)
        return np.minimum(self.base_errors * np.exp(features @ self.weights.ravel()), _MAX_ERROR)


def compute_error_features(signals: Array, mean_signals: Array) -> Array:
    """Return the (..., k, 2 * signal_count) logarithms to which `ErrorModel.weights` apply."""
    ratios = ((signals + _EPSILON) / (mean_signals + _EPSILON) + _RATIO_OFFSET) / (1 + _RATIO_OFFSET)
    specimen_ratios = np.broadcast_to(ratios.mean(axis=-1, keepdims=True), ratios.shape)
    return np.log(np.concatenate([ratios, specimen_ratios], axis=-2)).mT


def compute_shape_residuals(template: Array, points: Array, mirrored: bool) -> Array:
    """Return the distance of each of (point_count, 2) `points` from the aligned template, in its lengths."""
    return np.linalg.norm(fit_pose(template, points, mirrored).to_template(points) - template, axis=1)
