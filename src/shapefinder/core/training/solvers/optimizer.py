"""The optimiser that trains the boundary network and the segmenter's network."""

from collections.abc import Callable

import numpy as np

from shapefinder.core.features.network import Network
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, make_progress, map_in_parallel

SampleGenerator = Callable[[np.random.Generator], tuple[Array, Array, Array]]
"""Draws one training crop: the network's inputs, the target probabilities and the per-pixel loss weights."""

_BATCH_SIZE = 4
_FINE_TUNING_STEP_DIVISOR = 5

# The learning rate has a linear warm-up, then a linear decay.
_LEARNING_RATE = 0.02
_WARM_UP_STEP_COUNT = 20
# The decay would reach 0 at this multiple of the step count, so the last step still has an effect.
_DECAY_END = 1.02

# The weight of the newest gradient in the moving average: 1 minus the momentum coefficient.
_GRADIENT_WEIGHT = 0.15
_WEIGHT_DECAY = 0.03
# Added to the eigenvalues in orthogonalisation: a fraction of the largest, and a constant.
_RELATIVE_DAMPING = 1e-5
_ABSOLUTE_DAMPING = 1e-12


def count_fine_tuning_steps(step_count: int) -> int:
    """Return the number of steps for a trained network, given the `step_count` for a new one."""
    return max(step_count // _FINE_TUNING_STEP_DIVISOR, 1)


def train_network(
    network: Network, generate_sample: SampleGenerator, step_count: int, rng: np.random.Generator
) -> Work[Network]:
    """Train a network with Muon: Nesterov momentum with orthogonalised updates.

    Parameters
    ----------
    network : Network
        The initial weights, which are not modified.
    generate_sample : SampleGenerator
        Called from several threads, each with its own random generator.
    step_count : int
        The number of weight updates.
    rng : numpy.random.Generator
        Spawns the generator of each sample.

    Returns
    -------
    Network
        The trained copy.
    """
    steps = np.arange(1, step_count + 1, dtype=np.float32)
    learning_rates = _LEARNING_RATE * np.minimum(steps / _WARM_UP_STEP_COUNT, _DECAY_END - steps / step_count)
    layers = [layer.copy() for layer in network.layers]
    network = Network(tuple(layers))
    momenta = [np.zeros_like(layer) for layer in layers]

    def compute_sample_gradients(sample_rng: np.random.Generator) -> list[Array]:
        return network.compute_gradients(*generate_sample(sample_rng))

    for step, learning_rate in enumerate(learning_rates, 1):
        batch_gradients = yield from map_in_parallel(compute_sample_gradients, rng.spawn(_BATCH_SIZE))
        for layer, momentum, *gradients in zip(layers, momenta, *batch_gradients, strict=True):
            gradient = sum(gradients)
            momentum += _GRADIENT_WEIGHT * (gradient - momentum)
            update = _orthogonalise_update(momentum + _GRADIENT_WEIGHT * gradient)
            layer -= learning_rate * (update + _WEIGHT_DECAY * layer)
        yield make_progress(step / step_count)
    return network


def _orthogonalise_update(update: Array) -> Array:
    """Return U (UᵀU)^(-1/2) for the matrix U, with damping: its significant singular values become 1."""
    eigenvalues, eigenvectors = np.linalg.eigh(update.T @ update)
    damped = abs(eigenvalues) + _RELATIVE_DAMPING * eigenvalues[-1] + _ABSOLUTE_DAMPING
    return update @ (eigenvectors / np.sqrt(damped) @ eigenvectors.T)
