"""Prefetching of image files for display, as multiscale pyramids where they are very large."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import dask.array
import numpy as np

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.plugin.session.tasks import submit_in_background

_MAX_IN_MEMORY_PIXELS = 64 * 2**20
_TILE_SIZE = 2048


class ImageCache:
    """The pyramids of a few frames, such as the current frame and its two neighbours."""

    def __init__(self) -> None:
        self._futures: dict[FrameSource, Future[list[Any]]] = {}

    def load_pyramid(self, frame: FrameSource) -> Future[list[Any]]:
        """Start loading `frame` unless it is cached. The future's result is its levels, finest first."""
        if frame not in self._futures:
            self._futures[frame] = submit_in_background(partial(_build_pyramid, frame))
        return self._futures[frame]

    def retain_only(self, frames: Sequence[FrameSource]) -> None:
        """Evict every frame that is not in `frames`."""
        for evicted in self._futures.keys() - frames:
            self._futures.pop(evicted).cancel()


def _build_pyramid(frame: FrameSource) -> list[Any]:
    pixels: Any = frame.open()
    if pixels.shape[0] * pixels.shape[1] <= _MAX_IN_MEMORY_PIXELS:
        return [np.asarray(pixels)]
    chunks = (_TILE_SIZE, _TILE_SIZE, 3)[: pixels.ndim]
    levels = [dask.array.from_array(pixels, chunks, name=False, meta=np.empty(0, pixels.dtype))]
    while max(levels[-1].shape) > _TILE_SIZE:
        levels.append(levels[-1][::2, ::2])
    return [*levels[:-1], np.asarray(levels[-1])]
