"""A small U-Net that classifies pixels, at a few thousand multiplications per pixel.

The layers work on padded feature maps (see `convolution`) at half the input's resolution or less: the input
is rearranged by space-to-depth, and the output by depth-to-space.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shapefinder.core.features.convolution import apply_box_blur, compute_filter_gradient, convolve
from shapefinder.core.features.pooling import get_opponent_matrix
from shapefinder.core.runtime.arrays import Array, check_range, check_shape
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES, add_scaled, load, store, zeros

STRIDE = 16
"""Inputs are padded to a multiple of this many pixels."""

_PIXELS_PER_CELL = 4  # Of the 2 x 2 blocks of space-to-depth.
_TAP_COUNT = 9  # Of a 3 x 3 filter.
_MEAN_POOLING_FACTOR = 0.25
_INITIAL_VARIANCE_GAIN = 1.5
_INITIAL_OUTPUT_SCALE = 0.1

_CONTRAST_WINDOW_PIXELS = 13
_CONTRAST_EPSILON = 0.01
_LIGHTNESS_OFFSET = 0.6
_COLOUR_GAINS = np.array([4, 8, 8], np.float32)[:, None, None]


class _LayerSpec(NamedTuple):
    """A 3 x 3 convolution with a ReLU, and the resampling of its input."""

    channels: int
    is_pooled: bool = False
    skip_source: int | None = None
    """If set, the input is upsampled and added to the output of the layer with this index."""


_HIDDEN_LAYERS = (
    _LayerSpec(16),
    _LayerSpec(32, is_pooled=True),
    _LayerSpec(32, is_pooled=True),
    _LayerSpec(32),
    _LayerSpec(32, is_pooled=True),
    _LayerSpec(32),
    _LayerSpec(32, skip_source=3),
    _LayerSpec(16, skip_source=1),
    _LayerSpec(16, skip_source=0),
)


def compute_sigmoid(log_odds: Array) -> Array:
    """Return the logistic function. It is faster than scipy's `expit`, and gives no subnormal numbers."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def compute_network_inputs(planes: Array) -> Array:
    """Convert an image to the network's input channels.

    Parameters
    ----------
    planes : (1 or 3, rows, columns) ndarray of float32
        Grey or RGB, in [0, 1].

    Returns
    -------
    (4, rows, columns) ndarray of float32
        Lightness, red-green, yellow-blue and locally normalised contrast, each of order 1.
    """
    inputs = np.empty((4, *planes.shape[1:]), np.float32)
    flat_planes = planes.reshape(len(planes), -1)
    np.matmul(get_opponent_matrix(len(planes)), flat_planes, out=inputs[:3].reshape(3, -1))
    high_pass = inputs[0] - apply_box_blur(inputs[0], _CONTRAST_WINDOW_PIXELS)
    inputs[3] = high_pass / (apply_box_blur(abs(high_pass), _CONTRAST_WINDOW_PIXELS) + _CONTRAST_EPSILON)
    inputs[0] -= _LIGHTNESS_OFFSET
    inputs[:3] *= _COLOUR_GAINS
    return inputs


@dataclass(frozen=True, eq=False)
class Network:
    """The weights of a U-Net.

    Attributes
    ----------
    layers : tuple of (fan_in + 1, channels) ndarray of float32
        Each layer's weights, with the bias as the last row. The last layer is a 1 x 1 convolution.
    """

    layers: tuple[Array, ...]

    @classmethod
    def initialize(cls, inputs: int, outputs: int, rng: np.random.Generator) -> "Network":
        """Create an untrained network of `inputs` and `outputs` channels, by He initialisation."""
        layers = []
        for fan_in, channels in _list_weight_shapes(inputs, outputs):
            weights = rng.normal(0, np.sqrt(_INITIAL_VARIANCE_GAIN / fan_in), (fan_in, channels))
            layers.append(np.vstack([weights, np.zeros(channels)]))
        layers[-1] *= _INITIAL_OUTPUT_SCALE
        return cls(tuple(layer.astype(np.float32) for layer in layers))

    def validate(self, inputs: int, outputs: int) -> None:
        """Raise `ShapefinderError` unless the layers have the shapes of `initialize` and bounded weights."""
        shapes = _list_weight_shapes(inputs, outputs)
        if len(self.layers) != len(shapes):
            raise ShapefinderError(f"the network has {len(self.layers)} layers; expected {len(shapes)}")
        for index, (layer, (fan_in, channels)) in enumerate(zip(self.layers, shapes, strict=True)):
            check_shape(f"network layer {index}", layer, (fan_in + 1, channels))
            check_range(f"the weights of network layer {index}", layer)

    def adapt_to(self, other: "Network") -> "Network":
        """Transfer this network's weights to another number of channels.

        Parameters
        ----------
        other : Network
            Has at least as many inputs and at most as many outputs. It supplies the extra inputs' weights.

        Returns
        -------
        Network
            With the shapes of `other`.
        """
        first_layer, channels = other.layers[0].copy(), _HIDDEN_LAYERS[0].channels
        filters = self.layers[0][:-1].reshape(_TAP_COUNT, -1, channels)
        first_layer[:-1].reshape(_TAP_COUNT, -1, channels)[:, : filters.shape[1]] = filters
        first_layer[-1] = self.layers[0][-1]
        last_layer = self.layers[-1][:, : other.layers[-1].shape[1]].copy()
        return Network((first_layer, *self.layers[1:-1], last_layer))

    def predict(self, inputs: Array) -> Array:
        """Return (outputs, rows, columns) probabilities for (inputs, rows, columns) float32 planes."""
        return compute_sigmoid(self._run_forward(inputs)[0])

    def compute_gradients(self, inputs: Array, targets: Array, weights: Array) -> list[Array]:
        """Backpropagate the weighted sum of the pixels' binary cross-entropies.

        Parameters
        ----------
        inputs : (inputs, rows, columns) ndarray of float32
            `rows` and `columns` are multiples of `STRIDE`.
        targets : (outputs, rows, columns) ndarray
            The true probabilities.
        weights : ndarray
            Each pixel's weight in the loss, broadcast against `targets`.

        Returns
        -------
        list of ndarray
            The gradient with respect to each of `layers`.
        """
        logits, layer_inputs, activations = self._run_forward(inputs)
        delta = _space_to_depth(
            ((compute_sigmoid(logits) - targets) * weights).astype(np.float32, copy=False)
        )
        flat_delta = delta.reshape(-1, delta.shape[2])
        weight_gradient = activations[-1].reshape(len(flat_delta), -1).T @ flat_delta
        bias_gradient = np.ones(len(flat_delta), np.float32) @ flat_delta
        gradients = [np.vstack([weight_gradient, bias_gradient])]
        delta = (flat_delta @ self.layers[-1][:-1].T).reshape(activations[-1].shape)
        skip_deltas: dict[int, Array] = {}
        for index, spec in reversed(list(enumerate(_HIDDEN_LAYERS))):
            delta *= activations[index] > 0
            gradients.append(compute_filter_gradient(layer_inputs[index], delta))
            if index == 0:
                break
            delta = convolve(delta, _transpose_filters(self.layers[index]), -np.inf)
            if spec.is_pooled:
                skip_delta = skip_deltas.get(index - 1)
                if skip_delta is None:
                    skip_delta = np.zeros_like(activations[index - 1])
                delta = _add_upsampled(skip_delta, delta, _MEAN_POOLING_FACTOR)
            elif spec.skip_source is not None:
                skip_deltas[spec.skip_source], delta = delta, _pool_sums(delta, 1.0)
        return gradients[::-1]

    def _run_forward(self, inputs: Array) -> tuple[Array, list[Array], list[Array]]:
        """Return the logits, and each hidden layer's padded input and activation."""
        values = _space_to_depth(inputs)
        layer_inputs: list[Array] = []
        activations: list[Array] = []
        for layer, spec in zip(self.layers, _HIDDEN_LAYERS, strict=False):
            if spec.is_pooled:
                values = _pool_sums(values, _MEAN_POOLING_FACTOR)
            elif spec.skip_source is not None:
                values = _add_upsampled(activations[spec.skip_source], values, 1.0)
            layer_inputs.append(values)
            values = convolve(values, layer, 0.0)
            activations.append(values)
        last_layer = self.layers[-1]
        logits = np.empty((last_layer.shape[1] // _PIXELS_PER_CELL, *inputs.shape[1:]), np.float32)
        cell_outputs = values.reshape(-1, values.shape[2]) @ last_layer[:-1]
        _depth_to_space(cell_outputs.reshape(*values.shape[:2], -1), last_layer[-1], logits)
        return logits, layer_inputs, activations


def _list_weight_shapes(inputs: int, outputs: int) -> list[tuple[int, int]]:
    """Return each layer's (fan_in, channels), without the bias."""
    channels = [_PIXELS_PER_CELL * inputs] + [spec.channels for spec in _HIDDEN_LAYERS]
    hidden = [(_TAP_COUNT * in_channels, out_channels) for in_channels, out_channels in pairwise(channels)]
    return [*hidden, (channels[-1], _PIXELS_PER_CELL * outputs)]


def _transpose_filters(layer: Array) -> Array:
    """Return the weights of the transposed convolution, which maps output gradients to input gradients."""
    filters = layer[:-1].reshape(_TAP_COUNT, -1, layer.shape[1])
    _, in_channels, out_channels = filters.shape
    transposed = np.zeros((_TAP_COUNT * out_channels + 1, in_channels), np.float32)
    transposed[:-1].reshape(_TAP_COUNT, out_channels, in_channels)[::-1] = filters.mT
    return transposed


@kernel
def _space_to_depth(planes: Array) -> Array:
    """Extend planes to a multiple of `STRIDE`, and return a padded map with 2 x 2 pixels in each cell."""
    plane_count, rows, columns = planes.shape
    height, width = -(-rows // STRIDE) * STRIDE // 2, -(-columns // STRIDE) * STRIDE // 2
    out = np.zeros((height + 2, width + 2, _PIXELS_PER_CELL * plane_count), np.float32)
    for y in range(2 * height):
        out_row = out[y // 2 + 1, 1:]
        for plane in range(plane_count):
            source_row = planes[plane, min(y, rows - 1)]
            channel = np.uint64(_PIXELS_PER_CELL * plane + 2 * (y & 1))
            for x in range(width):
                out_row[x, channel] = source_row[np.uint64(min(2 * x, columns - 1))]
                out_row[x, channel + np.uint64(1)] = source_row[np.uint64(min(2 * x + 1, columns - 1))]
    return out


@kernel
def _depth_to_space(values: Array, bias: Array, out: Array) -> None:
    """Write the inverse of `_space_to_depth` of ``values + bias`` to the planes `out`."""
    plane_count, rows, columns = out.shape
    for y in range(rows):
        source_row = values[y // 2 + 1, 1:]
        for plane in range(plane_count):
            out_row, first_channel = out[plane, y], _PIXELS_PER_CELL * plane + 2 * (y & 1)
            for x in range(columns):
                channel = np.uint64(first_channel + (x & 1))
                out_row[x] = source_row[np.uint64(x >> 1), channel] + bias[channel]


@kernel
def _pool_sums(values: Array, factor: float) -> Array:
    """Return `factor` times the sums of a padded map's 2 x 2 blocks, as a padded map."""
    rows, columns, channels = values.shape
    out = np.zeros((rows // 2 + 1, columns // 2 + 1, channels), np.float32)
    for row in range(1, rows // 2):
        for column in range(1, columns // 2):
            for lane in range(0, channels, LANES):
                total, start = zeros(), ((2 * row - 1) * columns + 2 * column - 1) * channels + lane
                for offset in (0, 1, columns, columns + 1):
                    total = add_scaled(total, load(values, start + offset * channels), factor)
                store(out, (row * out.shape[1] + column) * channels + lane, total)
    return out


@kernel
def _add_upsampled(fine: Array, coarse: Array, factor: float) -> Array:
    """Return `fine` plus `factor` times `coarse` upsampled by 2. The paddings coincide and stay zero."""
    rows, columns, channels = fine.shape
    out = np.empty(fine.shape, np.float32)
    for row in range(rows):
        for column in range(columns):
            fine_start = (row * columns + column) * channels
            coarse_start = ((row + 1) // 2 * coarse.shape[1] + (column + 1) // 2) * channels
            for lane in range(0, channels, LANES):
                total = add_scaled(load(fine, fine_start + lane), load(coarse, coarse_start + lane), factor)
                store(out, fine_start + lane, total)
    return out
