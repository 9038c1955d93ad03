"""A video of the specimens drawn on their frames, with each track's recent path."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapefinder.core.data.clip import ClipIndex
from shapefinder.core.data.dataset import Photo
from shapefinder.core.morphometrics.measurements import get_centre
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.discovery import OVERLAY_SUFFIX
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.naming import make_clip_output_paths
from shapefinder.io.formats.overlay import draw_overlay, get_displayed_frame, get_track_colour
from shapefinder.io.spool import open_spool_file
from shapefinder.io.video_encoding import VideoEncoder

_TRAIL_FRAME_COUNT = 40
_MAX_SIDE_PIXELS, _MIN_SIDE_PIXELS = 2048, 640
"""A larger frame is subsampled. A smaller one is enlarged, so that the labels do not hide the animals."""
_MIN_PLAYBACK_RATE, _MAX_PLAYBACK_RATE, _DEFAULT_PLAYBACK_RATE = 5, 61, 25
"""A time-lapse or a high-speed recording plays at the default rate."""
_RATE_FRAME_COUNT = 4
"""The first frames, whose median interval gives the rate."""
_CAPTION_LINES_PER_FRAME = 45
_COPY_CHUNK_BYTES = 2**20


class OverlayVideo:
    """Encodes the frames of clips as they come, clip after clip, into a file for each clip.

    Parameters
    ----------
    path : Path
        The absolute path of the file. With several clips, it names a directory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._clips = ClipIndex()
        self._encodings: list[_ClipEncoding] = []

    def add_photo(self, photo: Photo) -> None:
        """Draw and encode the next frame."""
        if self._clips.add_photo(photo) == len(self._encodings):
            if self._encodings:
                self._encodings[-1].flush()
            self._encodings.append(_ClipEncoding(self._path))
        self._encodings[-1].add_photo(photo)

    def finish(self) -> Export:
        """Return the files, which must be consumed before `close`."""
        paths = make_clip_output_paths(self._path, self._clips.list_names(), f"{OVERLAY_SUFFIX}.mp4")
        return Export(zip(paths, (encoding.iterate_bytes() for encoding in self._encodings), strict=True))

    def close(self) -> None:
        """Discard the temporary files."""
        for encoding in self._encodings:
            encoding.discard()


class _ClipEncoding:
    def __init__(self, path: Path) -> None:
        self._file = open_spool_file(path)
        self._encoder: VideoEncoder | None = None
        self._size: tuple[int, int] | None = None
        self._pending: list[tuple[Array, float | None]] = []
        self._recent_centres: deque[dict[int, Array]] = deque(maxlen=_TRAIL_FRAME_COUNT)

    def add_photo(self, photo: Photo) -> None:
        self._pending.append((self._draw_frame(photo), photo.time_s))
        if self._encoder or len(self._pending) == _RATE_FRAME_COUNT:
            self._encode_pending()

    def flush(self) -> None:
        self._encode_pending()
        if self._encoder:
            self._encoder.close()
            self._encoder = None

    def iterate_bytes(self) -> Iterator[bytes]:
        self.flush()
        self._file.seek(0)
        yield from iter(partial(self._file.read, _COPY_CHUNK_BYTES), b"")

    def discard(self) -> None:
        self._pending.clear()
        with suppress(OSError):  # The disk may be full.
            self.flush()
        self._file.close()

    def _encode_pending(self) -> None:
        for pixels, _ in self._pending:
            if self._encoder is None:
                rate = _select_playback_rate([time_s for _, time_s in self._pending])
                self._encoder = VideoEncoder(self._file, (pixels.shape[0], pixels.shape[1]), rate)
            self._encoder.add_frame(pixels)
        self._pending.clear()

    def _draw_frame(self, photo: Photo) -> Array:
        self._recent_centres.append(
            {item.track: get_centre(item) for item in photo.specimens if item.track is not None}
        )
        trails = defaultdict(list)
        for centres in self._recent_centres:
            for track in centres.keys() & self._recent_centres[-1].keys():
                trails[get_track_colour(track), track].append(centres[track])
        overlay = draw_overlay(
            get_displayed_frame(photo).open(),
            photo.specimens,
            _MAX_SIDE_PIXELS,
            min_length=_MIN_SIDE_PIXELS,
            trails=[(np.array(centres), colour) for (colour, _), centres in trails.items()],
        )
        self._size = self._size or overlay.size
        return np.asarray(_add_caption(overlay.resize(self._size), photo))


def _select_playback_rate(times: list[float | None]) -> float:
    interval = float(np.median(np.diff(np.array(times, float)))) if len(times) > 1 else np.nan
    is_watchable = 1 / _MAX_PLAYBACK_RATE <= interval <= 1 / _MIN_PLAYBACK_RATE
    return 1 / interval if is_watchable else _DEFAULT_PLAYBACK_RATE


def _add_caption(overlay: Image.Image, photo: Photo) -> Image.Image:
    caption = photo.path.name if photo.frame is None else f"frame {photo.frame}"
    caption += "" if photo.time_s is None else f"   {photo.time_s:.3f} s"
    font_size = max(overlay.size) // _CAPTION_LINES_PER_FRAME
    position = font_size / 2, overlay.height - font_size / 2
    ImageDraw.Draw(overlay).text(
        position,
        caption,
        "white",
        ImageFont.load_default(font_size),
        "ld",
        stroke_width=1,
        stroke_fill="black",
    )
    return overlay
