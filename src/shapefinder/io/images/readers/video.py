"""MP4, MOV and AVI videos: frame-exact when seeking, and decoded once when read in order."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import dropwhile
from pathlib import Path
from threading import Lock

import av
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.pixels import EXIF_ORIENTATIONS, compute_orientation_affine
from shapefinder.io.images.readers.series import ArrayKey, ColourMode, ImageSeries
from shapefinder.io.images.readers.video_index import (
    VideoIndex,
    open_video_stream,
    read_header_index,
    scan_packets,
)

_CACHE_PIXELS = 32_000_000
_MIN_CACHED_FRAMES, _MAX_CACHED_FRAMES = 8, 64
"""Recent frames serve threads that ask slightly out of order, and a user who steps backwards."""
_MAX_DECODERS = 2
"""So that the viewer and a background task do not make each other seek."""
_MAX_OPEN_VIDEOS = 2
_MAX_REORDERED_FRAMES = 16
"""The limit of H.264 and HEVC."""


def open_video(path: Path, format_name: str) -> ImageSeries:
    """Return the frames of a video in display order. `format_name` is FFmpeg's demuxer, mov or avi."""
    status = path.stat()
    return _open_video_version(
        path.resolve(), format_name, (status.st_ino, status.st_mtime_ns, status.st_size)
    )


@lru_cache(maxsize=64)
def _open_video_version(path: Path, format_name: str, version: tuple[int, ...]) -> ImageSeries:
    try:
        video = _Video(path, format_name)
    except (av.error.InvalidDataError, av.error.EOFError) as error:
        raise ShapefinderError(
            "is a video with no readable frame: its index is missing or damaged, as after an interrupted "
            "recording or copy"
        ) from error
    except av.error.DecoderNotFoundError as error:
        raise ShapefinderError("is a video with an unsupported codec: export it as H.264 in MP4") from error
    return ImageSeries(
        "TYXS",
        (video.frame_count, *video.plane_shape, 3 if video.pixel_format == "rgb24" else 1),
        video.read,
        ColourMode.PALETTE if video.palette is not None and video.palette.shape[1] > 1 else ColourMode.PLAIN,
        video.palette,
        orientation=video.orientation,
        pixel_size=video.pixel_size,
        read_times=lambda: video.times,
        warning=video.warning,
    )


class _Video:
    """The header and index of one version of a file. It holds no open file."""

    def __init__(self, path: Path, format_name: str) -> None:
        self.path, self.format_name = path, format_name
        container, stream = open_video_stream(path, format_name)
        with container:
            first_frame = next(container.decode(stream), None)
            index = read_header_index(container, stream) or scan_packets(path, format_name)
            if first_frame is None or not len(index.timestamps):
                raise ShapefinderError("is a video with no readable frame: it is empty or truncated")
            self.is_reordered = stream.codec_context.has_b_frames
            self._time_base = float(stream.time_base or 0)
            aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self._initial_index = index
        self.frame_count = len(index.timestamps)
        self.plane_shape = first_frame.height, first_frame.width
        self.pixel_format = _select_pixel_format(first_frame)
        # The demuxer supplies a palette once, so a decoder that has sought lacks it.
        self.palette = _read_palette(first_frame) if self.pixel_format == "pal8" else None
        self.orientation = _read_orientation(first_frame)
        self.pixel_size = PixelSize(aspect_ratio, 1, "") if aspect_ratio != 1 else None
        readable = format_count(self.frame_count, "frame")
        self.warning = f"is truncated; only the first {readable} can be read" if index.is_truncated else ""
        self.decoder_delay = 0
        """The packets by which output lags input, where no timestamp gives the display order."""
        if self.is_reordered and format_name == "avi":
            self.decoder_delay = int(np.searchsorted(index.timestamps, first_frame.dts or 0))

    @cached_property
    def index(self) -> VideoIndex:
        """The header lacks the display order of B-frames, so their packets are read on first use."""
        if self.is_reordered and self.format_name != "avi" and not self._initial_index.uses_pts:
            return scan_packets(self.path, self.format_name)
        return self._initial_index

    @cached_property
    def times(self) -> Array:
        """The seconds from the first frame to each frame."""
        times: Array = (self.index.timestamps - self.index.timestamps[0]) * self._time_base
        return times

    def read(self, key: ArrayKey) -> Array:
        """Decode the (rows, columns, samples) window `key[1:]` of frame `key[0]`."""
        frame_index, *window = key
        assert isinstance(frame_index, int)
        with _readers_lock:
            reader = _get_reader(self)
        return reader.read_pixels(frame_index)[tuple(window)]


class _Decoder:
    """An open file, and a position in it."""

    def __init__(self, video: _Video) -> None:
        self._video = video
        self._container, self._stream = open_video_stream(video.path, video.format_name)
        self._frames: Iterator[tuple[int, VideoFrame]] = iter(())
        self.position: int | None = None
        """The index of the last frame that was decoded; None where a seek is needed."""

    def seek(self, keyframe_timestamp: int) -> None:
        self._frames, self.position = self._decode_from(keyframe_timestamp), None

    def decode_through(self, target_index: int) -> Iterator[tuple[int, VideoFrame]]:
        """Yield the next frames with their indices, until one is at or after `target_index`."""
        self.position = None
        for frame_index, frame in self._frames:
            yield frame_index, frame
            if frame_index >= target_index:
                self.position = frame_index
                return

    def _decode_from(self, keyframe_timestamp: int) -> Iterator[tuple[int, VideoFrame]]:
        index, delay = self._video.index, self._video.decoder_delay
        self._container.seek(keyframe_timestamp, stream=self._stream)
        # A seek may land on an earlier keyframe.
        packets = dropwhile(
            lambda packet: (packet.pts if index.uses_pts else packet.dts) != keyframe_timestamp,
            self._container.demux(self._stream),
        )
        frame_index = -1
        for frame in self._decode_packets(packets):
            timestamp = frame.dts if self._video.is_reordered and not index.uses_pts else frame.pts
            if timestamp is None:  # Flushed at the end of the file.
                frame_index += 1
            else:
                frame_index = int(np.searchsorted(index.timestamps, timestamp)) - delay
            yield frame_index, frame

    def _decode_packets(self, packets: Iterator["av.Packet[av.VideoStream]"]) -> Iterator[VideoFrame]:
        with suppress(av.error.InvalidDataError):  # The end of a truncated file.
            for packet in packets:
                if packet.is_corrupt or not packet.size:
                    continue
                if not self._video.index.uses_pts:
                    packet.pts = packet.dts
                with suppress(av.error.InvalidDataError):  # Reported if the lost frame is requested.
                    yield from self._stream.decode(packet)
        yield from self._stream.decode(None)


class _Reader:
    """The decoders and recent frames of a video. It is thread-safe."""

    def __init__(self, video: _Video) -> None:
        self._video = video
        self._lock = Lock()
        self._decoders: list[_Decoder] = []
        self._cache: OrderedDict[int, VideoFrame] = OrderedDict()
        rows, columns = video.plane_shape
        self._cache_size = np.clip(_CACHE_PIXELS // (rows * columns), _MIN_CACHED_FRAMES, _MAX_CACHED_FRAMES)
        self._reformatter = VideoReformatter()

    def read_pixels(self, frame_index: int) -> Array:
        """Return the (rows, columns, samples) pixels of a frame, in a new array."""
        rows, columns = self._video.plane_shape
        with self._lock:
            frame = self._cache.get(frame_index) or self._decode_frame(frame_index)
            converted = self._reformatter.reformat(frame, columns, rows, self._video.pixel_format, threads=1)
            pixels = converted.to_ndarray()
            return np.atleast_3d(np.array(pixels if self._video.palette is None else pixels[0]))

    def _decode_frame(self, frame_index: int) -> VideoFrame:
        if frame_index == 0:
            # It needs no index, so a directory of long videos can be previewed without scanning them.
            container, stream = open_video_stream(self._video.path, self._video.format_name)
            with container:
                return self._cache.setdefault(0, next(container.decode(stream)))
        index = self._video.index
        if frame_index < len(index.timestamps):
            # With a delay, decoding must start early enough that some frame precedes the final flush.
            last_start = max(len(index.timestamps) - 1 - 2 * self._video.decoder_delay, 0)
            timestamp = index.timestamps[min(frame_index, last_start)]
            keyframe_count = max(int(np.searchsorted(index.keyframe_timestamps, timestamp, "right")), 1)
            # The B-frames that lead an open group of pictures need the keyframe before it.
            starts = index.keyframe_timestamps[:keyframe_count][:-3:-1].tolist() or [int(index.timestamps[0])]
            decoder = self._select_decoder(frame_index, starts[0])
            for start in starts if decoder.position is None else [None, *starts]:
                if start is not None:
                    decoder.seek(start)
                for decoded_index, frame in decoder.decode_through(frame_index):
                    self._cache[decoded_index] = frame
                    self._cache.move_to_end(decoded_index)
                    if len(self._cache) > self._cache_size:
                        self._cache.popitem(last=False)
                if frame_index in self._cache:
                    return self._cache[frame_index]
        raise ShapefinderError(f"frame {frame_index} is damaged and cannot be decoded")

    def _select_decoder(self, frame_index: int, keyframe_timestamp: int) -> _Decoder:
        """Return a decoder that reaches the frame sooner than a seek would, or else one with no position."""
        first_useful = np.searchsorted(self._video.index.timestamps, keyframe_timestamp)
        for decoder in self._decoders:
            position = decoder.position
            if position is not None and first_useful - _MAX_REORDERED_FRAMES <= position < frame_index:
                self._decoders.remove(decoder)
                break
        else:
            decoder = _Decoder(self._video) if len(self._decoders) < _MAX_DECODERS else self._decoders.pop(0)
            decoder.position = None
        self._decoders.append(decoder)
        return decoder


_get_reader = lru_cache(maxsize=_MAX_OPEN_VIDEOS)(_Reader)
_readers_lock = Lock()


def _select_pixel_format(frame: VideoFrame) -> str:
    """Return the format that frames are converted to: grey keeps its depth, and colour has 8 bits."""
    if not frame.format.name.startswith("gray"):
        return "pal8" if frame.format.name == "pal8" else "rgb24"
    return "gray" if frame.format.components[0].bits <= 8 else "gray16le"


def _read_palette(frame: VideoFrame) -> Array:
    """Return the (256, 3) colours, or the (256, 1) levels if all are grey, as in ImageJ's AVI files."""
    colours: Array = np.array(frame.to_ndarray()[1])[:, 1:]  # ARGB
    return colours if np.ptp(colours, axis=1).any() else colours[:, :1]


def _read_orientation(frame: VideoFrame) -> int:
    """Return the EXIF orientation that equals the frame's display matrix; 1 if none does."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    # The matrix multiplies (x, y) row vectors; the affine multiplies (row, column) column vectors.
    signs = np.sign(np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[1::-1, 1::-1].T)
    matches = (
        orientation
        for orientation in EXIF_ORIENTATIONS
        if np.array_equal(compute_orientation_affine((1, 1), orientation)[:2, :2], signs)
    )
    return next(matches, 1)
