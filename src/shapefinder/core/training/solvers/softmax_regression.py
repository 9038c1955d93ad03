"""Linear softmax models on backbone tokens, and the projection that conditions their inputs."""

import numpy as np
from scipy.optimize import minimize

from shapefinder.core.runtime.arrays import Array

_COMPONENT_COUNT = 256
_MAX_PROJECTION_SAMPLES = 8000
# Components are divided by this power of their variance. 0.5 would whiten them fully.
_WHITENING_EXPONENT = 0.25
# L-BFGS takes a first step of length 1, and the optimum's norm is in the tens.
_WEIGHT_SCALE = 10


def fit_token_projection(tokens: Array) -> Array:
    """Fit a partly whitening principal component projection.

    Parameters
    ----------
    tokens : (n, token_size) ndarray

    Returns
    -------
    (token_size + 1, component_count) ndarray of float32
        An affine map whose last row is the offset. Projected tokens have a mean squared norm of 1,
        and their components are in order of increasing variance.
    """
    sample = tokens[:: len(tokens) // _MAX_PROJECTION_SAMPLES + 1].astype(np.float32)
    mean = sample.mean(axis=0)
    sample -= mean
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances = np.maximum(variances[-_COMPONENT_COUNT:], 1e-6 * variances[-1] + 1e-12)
    gains = variances**-_WHITENING_EXPONENT
    matrix = axes[:, -_COMPONENT_COUNT:] * gains / np.sqrt(variances @ gains**2)
    return np.vstack([matrix, -mean @ matrix]).astype(np.float32)


def fit_softmax(
    inputs: Array, targets: Array, axis: int, offsets: Array, regularization: float, iteration_count: int
) -> Array:
    """Minimize the cross-entropy of ``softmax(weights @ inputs + offsets)`` with L-BFGS.

    Parameters
    ----------
    inputs : (n, m, feature_count) ndarray of float32
        n groups of m tokens.
    targets : (output_count, n, m) ndarray of float32
        Target probabilities. Their sum along `axis` is the weight of that softmax in the loss.
    axis : int
        0 classifies each token among the outputs. 2 locates each output among a group's tokens.
    offsets : ndarray
        Fixed logits that broadcast against `targets`.
    regularization : float
        The factor of the squared weights, against the mean loss of a group.
    iteration_count : int

    Returns
    -------
    (output_count, feature_count) ndarray of float32
    """
    flat_inputs, group_count = inputs.reshape(-1, inputs.shape[-1]), len(inputs)
    masses = targets.sum(axis=axis, keepdims=True)

    def to_weights(variables: Array) -> Array:
        return (_WEIGHT_SCALE * variables).reshape(len(targets), -1).astype(np.float32)

    def compute_loss(variables: Array) -> tuple[float, Array]:
        weights = to_weights(variables)
        logits = (weights @ flat_inputs.T).reshape(targets.shape) + offsets
        logits -= logits.max(axis=axis, keepdims=True)
        exponentials = np.exp(logits)
        totals = exponentials.sum(axis=axis, keepdims=True)
        loss = (masses * np.log(totals)).sum(dtype=float) - (targets * logits).sum(dtype=float)
        residuals = exponentials * (masses / totals) - targets
        gradient = residuals.reshape(len(targets), -1) @ flat_inputs / group_count
        return (
            loss / group_count + regularization * float((weights**2).sum()),
            _WEIGHT_SCALE * (gradient + 2 * regularization * weights).ravel().astype(float),
        )

    start = np.zeros(len(targets) * flat_inputs.shape[1])
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": iteration_count})
    return to_weights(result.x)
