"""Ridge regression that also fits the leave-one-fold-out models, at little more than the cost of one fit."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from shapefinder.core.runtime.arrays import Array

_VARIANCE_EPSILON = 1e-6


def fit_ridge(inputs: Array, outputs: Array, folds: Array, fold_count: int, regularization: float) -> Array:
    """Fit one linear model without each fold, and one on all samples.

    Parameters
    ----------
    inputs : (sample_count, feature_count) ndarray
        The predictors.
    outputs : (sample_count, output_count) ndarray
        The regression targets.
    folds : (sample_count,) ndarray of int
        The fold of each sample, from 0 to `fold_count - 1`.
    fold_count : int
        The number of cross-validation folds.
    regularization : float
        The L2 penalty as a fraction of the total sum of squares of the centred inputs.

    Returns
    -------
    (fold_count + 1, feature_count + 1, output_count) ndarray of float32
        Model i < `fold_count` excludes fold i; the last uses all samples. Each model's last row is its bias.
    """
    input_mean = inputs.mean(axis=0)
    design = np.empty((len(inputs), inputs.shape[1] + 1), np.float32)
    np.subtract(inputs, input_mean, out=design[:, :-1])
    sum_of_squares = float(np.vdot(design[:, :-1], design[:, :-1])) + _VARIANCE_EPSILON
    design[:, -1] = bias_feature = np.sqrt(sum_of_squares / len(inputs))
    penalty = np.float32(regularization * sum_of_squares)
    solve_folds = _solve_primal if len(inputs) > design.shape[1] else _solve_dual
    weights = np.array(solve_folds(design, outputs.astype(np.float32), folds, fold_count, penalty))
    weights[:, -1] = bias_feature * weights[:, -1] - input_mean @ weights[:, :-1]
    return weights


def _solve_cholesky(matrix: Array, right_hand_side: Array) -> Array:
    return cho_solve(cho_factor(matrix, check_finite=False), right_hand_side, check_finite=False)


def _solve_primal(
    design: Array, outputs: Array, folds: Array, fold_count: int, penalty: np.float32
) -> list[Array]:
    """Solve the normal equations, subtracting each fold's terms from the totals."""
    fold_data = [(design[folds == fold], outputs[folds == fold]) for fold in range(fold_count)]
    fold_scatters = [x.T @ x for x, _ in fold_data]
    fold_moments = [x.T @ y for x, y in fold_data]
    total_scatter = sum(fold_scatters) + penalty * np.eye(design.shape[1], dtype=np.float32)
    total_moment = np.asarray(sum(fold_moments))
    fold_weights = [
        _solve_cholesky(total_scatter - scatter, total_moment - moment)
        for scatter, moment in zip(fold_scatters, fold_moments, strict=True)
    ]
    return [*fold_weights, _solve_cholesky(total_scatter, total_moment)]


def _solve_dual(
    design: Array, outputs: Array, folds: Array, fold_count: int, penalty: np.float32
) -> list[Array]:
    """Solve for the dual coefficients, with submatrices of one Gram matrix."""
    gram = design @ design.T + penalty * np.eye(len(design), dtype=np.float32)
    coefficients = np.zeros((fold_count + 1, *outputs.shape), np.float32)
    for fold in range(fold_count + 1):
        included = folds != fold
        if included.any():
            coefficients[fold, included] = _solve_cholesky(
                gram[np.ix_(included, included)], outputs[included]
            )
    return [design.T @ fold_coefficients for fold_coefficients in coefficients]
