"""Fitting the landmarks' error model to out-of-fold errors."""

from dataclasses import replace
from math import sqrt

import numpy as np
from scipy.optimize import minimize

from shapefinder.core.models.error_model import (
    CASCADE_SIGNALS,
    TOKEN_SIGNALS,
    ErrorModel,
    compute_error_features,
)
from shapefinder.core.runtime.arrays import Array

# The prior means of each signal's exponents, at the point and over the specimen. In each table they sum
# to about 1: the error is expected to grow in proportion to the signals.
_CASCADE_PRIOR = {"cascade_instability": (0.5, 0.3), "shape_residual": (0.1, 0.1)}
_TOKEN_PRIOR = {
    "cascade_instability": (0.15, 0.1),
    "shape_residual": (0.0, 0.05),
    "token_cascade_instability": (0.1, 0.05),
    "disagreement": (0.15, 0.1),
    "heatmap_deviation": (0.25, 0.15),
}
_EXPONENT_PRIOR_STD = 0.15
# The prior standard deviation of the log of a point's base error, around that of all points.
_POINT_PRIOR_STD = 0.5
# The gamma distribution's shape, halved because the errors of one specimen are correlated.
_LIKELIHOOD_WEIGHT = 1.2
# A fit is flagged above this multiple of the median expected error.
_REVIEW_FACTOR = 1.4
# Errors are in object lengths. A specimen that the detector missed must not decide the fit alone.
_ERROR_RANGE = (1e-6, 0.25)
OUT_OF_FOLD_BIAS = 1.2
"""The typical ratio of a new specimen's error to the out-of-fold error, in studies of 20 examples.

The augmented copies of every fold follow shape modes that were fitted to all folds.
"""
# A model of a few examples leaves about this fraction of a shape's deviation from the template unexplained.
_UNEXPLAINED_FRACTION = 0.4
# With this many examples, that prior has as much weight as their out-of-fold errors.
_PRIOR_INSTANCE_COUNT = 3


def fit_error_model(distances: Array, signals: Array) -> ErrorModel:
    """Fit a gamma regression with a log link, which predicts the mean error and not the median.

    Parameters
    ----------
    distances : (instance_count, k) ndarray
        The out-of-fold errors in object lengths; NaN for a point that is not annotated.
    signals : (instance_count, signal_count, k) ndarray
        The out-of-fold values of `CASCADE_SIGNALS`, followed by those of any `TOKEN_SIGNALS`.

    Returns
    -------
    ErrorModel
    """
    instance_count, signal_count, point_count = signals.shape
    prior = _CASCADE_PRIOR if signal_count == len(CASCADE_SIGNALS) else _TOKEN_PRIOR
    prior_weights = np.transpose([prior[name] for name in (CASCADE_SIGNALS + TOKEN_SIGNALS)[:signal_count]])
    mean_signals, is_known = signals.mean(axis=0), ~np.isnan(distances)
    errors = np.clip(distances[is_known], *_ERROR_RANGE)
    # The coefficients are the exponents, each point's offset, and a common offset that has no prior.
    indicators = np.eye(point_count)[np.nonzero(is_known)[1]]
    design = np.column_stack(
        [compute_error_features(signals, mean_signals)[is_known], indicators, np.ones(len(errors))]
    )
    weight_count = prior_weights.size
    means = np.concatenate([prior_weights.ravel(), np.zeros(point_count), [np.log(errors.mean())]])
    precisions = np.repeat([_EXPONENT_PRIOR_STD**-2, _POINT_PRIOR_STD**-2, 0], [weight_count, point_count, 1])

    def compute_loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
        log_means, deviations = design @ coefficients, coefficients - means
        ratios = errors * np.exp(-log_means)
        loss = _LIKELIHOOD_WEIGHT * (ratios + log_means).sum() + precisions @ deviations**2 / 2
        return float(loss), _LIKELIHOOD_WEIGHT * (1 - ratios) @ design + precisions * deviations

    # No signal may lower the expected error.
    bounds = [(0, None)] * weight_count + [(None, None)] * (point_count + 1)
    coefficients = minimize(compute_loss_and_gradient, means, jac=True, bounds=bounds).x
    mean_residual = mean_signals[CASCADE_SIGNALS.index("shape_residual")].mean()
    correction = _compute_small_sample_correction(instance_count, errors.mean(), mean_residual)
    base_errors = correction * np.exp(coefficients[weight_count:-1] + coefficients[-1])
    model = ErrorModel(base_errors, mean_signals, coefficients[:weight_count].reshape(2, -1), 0.0)
    median_error = float(np.median(model.predict(signals).mean(axis=1)))
    return replace(model, review_threshold=_REVIEW_FACTOR * median_error)


def _compute_small_sample_correction(instance_count: int, mean_error: float, mean_residual: float) -> float:
    """Return the expected ratio of a new specimen's error to the examples' mean out-of-fold error.

    That mean is optimistic: the template, the shape prior behind the augmented copies and the shrinkage have
    seen every fold. A sample's variance about the mean of n samples that include it is (n - 1) / n of the
    population's, and a new sample's is (n + 1) / n.

    It is also noisy, varying threefold between sets of three examples of one study. So it is shrunk towards a
    fraction of the shapes' mean residual from the template, which varies far less.
    """
    optimism = sqrt((instance_count + 1) / max(instance_count - 1, 1))
    prior_error = max(_UNEXPLAINED_FRACTION * mean_residual, _ERROR_RANGE[0])
    prior_weight = 1 / (1 + (instance_count / _PRIOR_INSTANCE_COUNT) ** 2)
    shrunk_error = (OUT_OF_FOLD_BIAS * mean_error) ** (1 - prior_weight) * prior_error**prior_weight
    return float(optimism * shrunk_error / mean_error)
