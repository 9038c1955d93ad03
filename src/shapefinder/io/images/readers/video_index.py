"""The timestamps and keyframes of a video, read without decoding it."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_FRAMES, check_limit

_MAX_CONSECUTIVE_INTERVAL = 1.5
"""In median intervals. At the end of a truncated file, a longer one means that a frame is missing."""


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Locates each frame of a video. Timestamps are integers in the stream's time base.

    Attributes
    ----------
    timestamps : ndarray of shape (frames,)
        Ascending, one for each frame that is displayed.
    keyframe_timestamps : ndarray of shape (keyframes,)
        Ascending. An edit list may hide the first keyframe, which then precedes `timestamps`.
    uses_pts : bool
        The values are the packets' presentation timestamps, and not their decoding timestamps.
    is_truncated : bool
        The file ends before its last frame.
    """

    timestamps: Array
    keyframe_timestamps: Array
    uses_pts: bool = False
    is_truncated: bool = False


def open_video_stream(path: Path, format_name: str) -> tuple[InputContainer, VideoStream]:
    """Open a local file with the demuxer `format_name`, and return it with its main video stream.

    FFmpeg would otherwise choose the protocol from the name and the demuxer from the content, so that
    a playlist that is named as a video could open other files and URLs.
    """
    options = {"protocol_whitelist": "file"}
    container = av.open(f"file:{path.absolute()}", "r", format_name, container_options=options)
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream):
        container.close()
        raise ShapefinderError("has no video stream")
    return container, stream


def read_header_index(container: InputContainer, stream: VideoStream) -> VideoIndex | None:
    """Return the decoding timestamps that the header lists; None if it does not match the file."""
    entries = stream.index_entries
    check_limit(len(entries), MAX_FRAMES, "frames")
    if not len(entries) or (container.format.name != "avi" and len(entries) != stream.frames):
        return None
    last_entry = entries[len(entries) - 1]
    if last_entry.pos + last_entry.size > (container.size or 0):
        return None
    rows = ((entry.timestamp, entry.is_keyframe, entry.is_discard) for entry in entries)
    timestamps, is_keyframe, is_hidden = np.fromiter(rows, (np.int64, 3), len(entries)).T
    if container.format.name == "avi" and (not stream.frames or _ends_early(timestamps, stream.frames)):
        return None
    return VideoIndex(timestamps[is_hidden == 0], timestamps[is_keyframe == 1])


def scan_packets(path: Path, format_name: str) -> VideoIndex:
    """Index a video by reading each of its packets, up to the first incomplete one."""
    uses_pts = format_name != "avi"  # AVI stores no presentation timestamps.
    timestamps, keyframe_timestamps = array("q"), array("q")
    packet_count, last_dts, is_truncated = 0, 0, False
    container, stream = open_video_stream(path, format_name)
    with container:
        try:
            for packet in container.demux(stream):
                timestamp = packet.pts if uses_pts else packet.dts
                if is_truncated := packet.is_corrupt:
                    break
                if timestamp is None or not packet.size:
                    continue
                packet_count, last_dts = packet_count + 1, packet.dts or 0
                check_limit(packet_count, MAX_FRAMES, "frames")
                if packet.is_keyframe:
                    keyframe_timestamps.append(timestamp)
                if not packet.is_discard:
                    timestamps.append(timestamp)
        except av.error.InvalidDataError:
            is_truncated = True
        sorted_timestamps = np.unique(timestamps)
        is_truncated |= (
            packet_count < len(stream.index_entries)
            if uses_pts
            else _ends_early(sorted_timestamps, stream.frames)
        )
        is_reordered = stream.codec_context.has_b_frames
    if is_truncated and uses_pts and is_reordered:
        sorted_timestamps = _drop_frames_after_gap(sorted_timestamps, last_dts)
    return VideoIndex(sorted_timestamps, np.unique(keyframe_timestamps), uses_pts, is_truncated)


def _ends_early(timestamps: Array, tick_count: int) -> bool:
    """An AVI header counts ticks, of which a frame may last several."""
    return not len(timestamps) or bool(timestamps[-1] + np.diff(timestamps).max(initial=1) < tick_count)


def _drop_frames_after_gap(timestamps: Array, last_dts: int) -> Array:
    """B-frames are stored after a later frame. Without them, that frame would get the wrong index."""
    if len(timestamps) < 2:
        return timestamps
    intervals = np.diff(timestamps)
    is_gap = (intervals > _MAX_CONSECUTIVE_INTERVAL * np.median(intervals)) & (timestamps[1:] > last_dts)
    return timestamps[: is_gap.argmax() + 1] if is_gap.any() else timestamps
