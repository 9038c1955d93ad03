"""The pretrained backbone: a frozen vision transformer that ONNX Runtime runs on the CPU."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from threading import Lock
from typing import Any

import numpy as np

from shapefinder.core.features.hog_cells import compute_cubic_weights
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError

PATCH_SIZE = 14
"""The width of the pixel patch that one token describes."""
TOKEN_WIDTH = 384
"""The number of values in a token after one transformer block."""
TOKEN_SIZE = 2 * TOKEN_WIDTH
"""The number of values in a token that `Backbone.extract_tokens` returns."""
POSITION_GRID_SIZE = 37
"""The rows and columns of the pretrained position embeddings."""

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


class BackboneUnavailableError(FileError):
    """The backbone's weights are missing or damaged. The message names them and says how to get them."""


class Backbone:
    """Computes tokens. It is safe across threads, and each call runs on the calling thread alone.

    A pickled backbone holds its graph, so a Dask worker needs no weights of its own.

    Parameters
    ----------
    read_graph : callable
        Returns the result of `build_backbone_graph`, or raises `BackboneUnavailableError`. It is called
        on first use.
    """

    def __init__(self, read_graph: Callable[[], bytes]) -> None:
        self._read_graph = read_graph
        self._lock = Lock()
        self._session: Any = None

    def __repr__(self) -> str:
        return "Backbone()"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_backbone, (self._read_graph(),)

    def load(self) -> None:
        """Read the graph now rather than on first use, or raise `BackboneUnavailableError`."""
        self._get_session()

    def extract_tokens(
        self, pyramid: Pyramid, matrix: Array, shape: tuple[int, int], gains: Array | None = None
    ) -> Array:
        """Compute the tokens of one crop.

        Parameters
        ----------
        pyramid : Pyramid
            The image.
        matrix : (2, 3) ndarray
            The affine map from token coordinates, with token centres on integers, to image coordinates.
        shape : (int, int)
            The rows and columns of tokens.
        gains : (3, 1, 1) ndarray of float32, optional
            Factors for red, green and blue, with which training simulates other lighting.

        Returns
        -------
        (*shape, TOKEN_SIZE) ndarray of float32
        """
        rows, columns = shape
        first_pixel = (1 - PATCH_SIZE) / (2 * PATCH_SIZE)
        pixel_to_token = [[1 / PATCH_SIZE, 0, first_pixel], [0, 1 / PATCH_SIZE, first_pixel], [0, 0, 1]]
        (planes,) = pyramid.warp((matrix @ pixel_to_token)[None], (rows * PATCH_SIZE, columns * PATCH_SIZE))
        # A pyramid holds the square root of brightness. A grey plane broadcasts to three.
        planes = planes**2 if gains is None else np.minimum(planes**2 * gains, 1)
        planes = (planes - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        patches = planes.reshape(3, rows, PATCH_SIZE, columns, PATCH_SIZE).transpose(1, 3, 0, 2, 4)
        inputs = {
            "patches": patches.reshape(1, rows * columns, -1),
            "row_weights": compute_resampling_matrix(POSITION_GRID_SIZE, rows),
            "column_weights": compute_resampling_matrix(POSITION_GRID_SIZE, columns),
        }
        (tokens,) = self._get_session().run(None, inputs)
        return tokens[0, -rows * columns :].reshape(rows, columns, TOKEN_SIZE)

    def _get_session(self) -> Any:
        with self._lock:
            if self._session is None:
                graph = self._read_graph()
                # ONNX Runtime reports usage to Microsoft unless this is set before it is imported.
                os.environ["ORT_DISABLE_TELEMETRY"] = "1"
                import onnxruntime

                onnxruntime.disable_telemetry_events()
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = 1
                self._session = onnxruntime.InferenceSession(
                    graph, options, providers=["CPUExecutionProvider"]
                )
            return self._session


@lru_cache(maxsize=1)
def _restore_backbone(graph: bytes) -> Backbone:
    """Unpickle a backbone. A worker that receives a model again keeps the session that it has built."""
    return Backbone(lambda: graph)


@cache
def compute_resampling_matrix(source_count: int, target_count: int) -> Array:
    """Return the (target_count, source_count) float32 weights of anti-aliased cubic resampling."""
    ratio = source_count / target_count
    offsets = ((np.arange(target_count) + 0.5) * ratio - 0.5)[:, None] - np.arange(source_count)
    weights = compute_cubic_weights(offsets / max(ratio, 1))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def upsample_maps(maps: Array, factor: int) -> Array:
    """Enlarge (..., rows, columns) maps `factor` times by cubic interpolation."""
    rows, columns = maps.shape[-2:]
    row_weights = compute_resampling_matrix(rows, factor * rows)
    return row_weights @ maps @ compute_resampling_matrix(columns, factor * columns).T
