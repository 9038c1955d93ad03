"""The interface to one 2D frame of a file, an array or a napari layer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.arrays import Array

FrameKey = tuple[str, int | None]
"""A frame's `name` and its `frame` index."""


def format_frame_label(name: str, frame: int | None) -> str:
    """Return an image's `name` for messages, with the `frame` index if there is one."""
    return name if frame is None else f"{name} frame {frame}"


class Sliceable(Protocol):
    """(rows, columns) or (rows, columns, 3) pixels, such as a NumPy, Dask or Zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSource(ABC):
    """One photo, or one frame of a stack or clip. No pixel is read before `open` or `load`.

    A stack is a list of frame sources. Reading them in order is sequential access: a reader may keep
    its position between consecutive frames.

    Attributes
    ----------
    name : str
        Identifies the image among the others of a run. In a project it is the path from the project's root.
    frame : int or None
        The index in the stack or clip, from 0; None for an image with one frame.
    path : Path or None
        The file that holds the pixels, if there is one.
    """

    name: str = ""
    frame: int | None = None
    path: Path | None = None

    @property
    def key(self) -> FrameKey:
        """The key of this frame's record in a project."""
        return self.name, self.frame

    @property
    def label(self) -> str:
        """The name for messages, with the frame index if there is one."""
        return format_frame_label(self.name, self.frame)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns) after EXIF rotation."""
        rows, columns = self.open().shape[:2]
        return rows, columns

    @abstractmethod
    def open(self) -> Sliceable:
        """Return the (rows, columns) or (rows, columns, 3) pixels, lazily where the source allows it."""

    def load(self) -> Array:
        """Return all pixels as an in-memory array."""
        return np.asarray(self.open())

    def read_scale(self) -> Scale | None:
        """Return the pixel size that the source's metadata state, if any."""
        return None

    def read_time(self) -> float | None:
        """Return the seconds since the first frame of the clip, if the source states them."""
        return None


@dataclass(frozen=True, eq=False)
class ArrayFrame(FrameSource):
    """A frame whose (rows, columns) or (rows, columns, 3) `pixels` are an array, which may be lazy."""

    pixels: Sliceable

    def open(self) -> Sliceable:
        """Return `pixels`."""
        return self.pixels
