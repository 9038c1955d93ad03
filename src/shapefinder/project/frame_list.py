"""The open frames, with lookups whose time does not depend on the length of a clip."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

from shapefinder.core.data.frame_source import FrameKey, FrameSource


class FrameList(Sequence[FrameSource]):
    """An immutable list of `frames`, in which those of one image are consecutive and ascending."""

    def __init__(self, frames: Iterable[FrameSource] = ()) -> None:
        self._frames = list(frames)
        starts = [
            index
            for index, frame in enumerate(self._frames)
            if index == 0 or frame.name != self._frames[index - 1].name
        ]
        stops = [*starts[1:], len(self._frames)]
        self._indices_by_name = {
            self._frames[start].name: range(start, stop) for start, stop in zip(starts, stops, strict=False)
        }

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[FrameSource]:
        return iter(self._frames)

    @overload
    def __getitem__(self, index: int) -> FrameSource: ...
    @overload
    def __getitem__(self, index: slice) -> list[FrameSource]: ...
    def __getitem__(self, index: int | slice) -> FrameSource | list[FrameSource]:
        return self._frames[index]

    def __contains__(self, frame: object) -> bool:
        return isinstance(frame, FrameSource) and self.get_frame(frame.key) is frame

    @property
    def names(self) -> Iterable[str]:
        """The name of each image."""
        return self._indices_by_name.keys()

    def get_image_indices(self, name: str) -> range:
        """Return the indices of the frames of the image `name`."""
        return self._indices_by_name.get(name, range(0))

    def find_index(self, key: FrameKey) -> int | None:
        """Return the index of the frame that has `key`, if there is one."""
        indices = self.get_image_indices(key[0])
        if key[1] is None:
            return indices.start if indices and self._frames[indices.start].frame is None else None
        return find_frame_index(self._frames, key, indices)

    def get_frame(self, key: FrameKey) -> FrameSource | None:
        """Return the frame that has `key`, if there is one."""
        index = self.find_index(key)
        return None if index is None else self._frames[index]


def find_frame_index(frames: Sequence[FrameSource], key: FrameKey, indices: range) -> int | None:
    """Return which of `indices` has `key`, if any. The `frames` at them are of one image, and ascending."""
    index = bisect_left(frames, key[1] or 0, indices.start, indices.stop, key=lambda frame: frame.frame or 0)
    return index if index in indices and frames[index].key == key else None


def merge_frame_lists(frame_lists: Sequence[FrameList]) -> FrameList:
    """Return the images of all lists. An image that several hold has the frames of the last."""
    if len(set(map(id, frame_lists))) == 1:
        return frame_lists[0]
    owners = {name: frames for frames in frame_lists for name in frames.names}
    return FrameList(
        frames[index] for name, frames in owners.items() for index in frames.get_image_indices(name)
    )
