"""Part maps: for each position of an image, the probabilities of the object and of each of its parts."""

from dataclasses import dataclass
from itertools import product
from math import ceil, sqrt

import numpy as np
import scipy

from shapefinder.core.features.backbone import TOKEN_SIZE, Backbone, upsample_maps
from shapefinder.core.features.extractors import PART_MAP_COUNT
from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

_UPSAMPLING = 2
# Attention is quadratic in the token count, so a large image is processed in overlapping blocks.
_MAX_BLOCK_SIDE = 36
_BLOCK_OVERLAP = 3
_MIN_GRID_SIDE = 2


@dataclass(frozen=True)
class TokenLayout:
    """How densely an image is covered with tokens.

    Attributes
    ----------
    token_count : int
        The number of tokens for a whole image, unless they would then be wider than `max_step`.
    max_step : float
        The greatest width of a token, in image pixels.
    """

    token_count: int
    max_step: float

    def __post_init__(self) -> None:
        check_range("token_count", self.token_count, 4, 10_000)
        check_range("max_step", self.max_step, 1)

    def place(self, image_shape: tuple[int, int]) -> tuple[Array, tuple[int, int]]:
        """Return the (2, 3) map from token to image coordinates, and the rows and columns of tokens."""
        step = min(sqrt(image_shape[0] * image_shape[1] / self.token_count), self.max_step)
        rows, columns = (max(round(length / step), _MIN_GRID_SIDE) for length in image_shape)
        first_centre = (np.subtract(image_shape, 1) - step * np.array([rows - 1, columns - 1])) / 2
        return np.column_stack([step * np.eye(2), first_centre]), (rows, columns)


@dataclass(frozen=True, eq=False)
class PartClassifier:
    """A linear softmax classifier of tokens.

    Attributes
    ----------
    layout : TokenLayout
    weights : (TOKEN_SIZE + 1, PART_MAP_COUNT) ndarray
        Give the logits of the background and then of each part. The last row is the bias.
    """

    layout: TokenLayout
    weights: Array

    def __post_init__(self) -> None:
        check_shape("the part classifier's weights", self.weights, (TOKEN_SIZE + 1, PART_MAP_COUNT))
        check_range("the part classifier's weights", self.weights)

    def predict(self, backbone: Backbone, pyramid: Pyramid) -> Pyramid:
        """Return the part maps of the whole image in `pyramid`; see `build_part_maps`."""
        matrix, shape = self.layout.place(pyramid.shape)
        return self.classify_tokens(
            extract_image_tokens(backbone, pyramid, matrix, shape), matrix, pyramid.shape
        )

    def classify_tokens(self, tokens: Array, matrix: Array, image_shape: tuple[int, int]) -> Pyramid:
        """Return the part maps of an image from its tokens, which `matrix` maps to image coordinates."""
        return build_part_maps(tokens @ self.weights[:-1] + self.weights[-1], matrix, image_shape)


def extract_image_tokens(
    backbone: Backbone, pyramid: Pyramid, matrix: Array, shape: tuple[int, int], gains: Array | None = None
) -> Array:
    """Return the result of `Backbone.extract_tokens` for a grid of any size, in time linear in its area."""
    if shape[0] * shape[1] <= _MAX_BLOCK_SIDE**2:
        return backbone.extract_tokens(pyramid, matrix, shape, gains)
    tokens = np.empty((*shape, TOKEN_SIZE), np.float32)
    for (top, bottom), (left, right) in product(*map(_split_axis, shape)):
        start = np.maximum([top - _BLOCK_OVERLAP, left - _BLOCK_OVERLAP], 0)
        rows, columns = np.minimum([bottom + _BLOCK_OVERLAP, right + _BLOCK_OVERLAP], shape) - start
        block_matrix = np.column_stack([matrix[:, :2], matrix @ [*start, 1]])
        block = backbone.extract_tokens(pyramid, block_matrix, (int(rows), int(columns)), gains)
        tokens[top:bottom, left:right] = block[
            top - start[0] : bottom - start[0], left - start[1] : right - start[1]
        ]
    return tokens


def build_part_maps(logits: Array, matrix: Array, image_shape: tuple[int, int]) -> Pyramid:
    """Convert the logits of an image's tokens to maps.

    Parameters
    ----------
    logits : (rows, columns, PART_MAP_COUNT) ndarray
    matrix : (2, 3) ndarray
        From `TokenLayout.place`.
    image_shape : (int, int)

    Returns
    -------
    Pyramid
        Channel 0 is the probability of the object, and the others are those of its parts.
    """
    probabilities = scipy.special.softmax(upsample_maps(np.moveaxis(logits, -1, 0), _UPSAMPLING), axis=0)
    probabilities[0] = 1 - probabilities[0]
    step = float(matrix[0, 0])
    top, left = (matrix[:, 2] + 0.5 - step / 2).tolist()
    level = PyramidLevel(np.empty(0), step / _UPSAMPLING, (top, left)).with_planes(probabilities)
    return Pyramid.from_finest_level(level, image_shape)


def _split_axis(length: int) -> list[tuple[int, int]]:
    count = ceil(length / (_MAX_BLOCK_SIDE - 2 * _BLOCK_OVERLAP))
    return [(length * index // count, length * (index + 1) // count) for index in range(count)]
