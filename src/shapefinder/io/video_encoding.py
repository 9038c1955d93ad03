"""Encoding of frames as an MP4 video that common players open."""

from fractions import Fraction
from typing import IO

import av
import numpy as np
from av.video.reformatter import Colorspace

from shapefinder.core.runtime.arrays import Array

_MAX_RATE_DENOMINATOR = 1001
"""That of the NTSC rates, such as 30000/1001."""
# A constant rate factor of 18 is about visually lossless. The preset also keeps the lookahead short.
_ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast"}


class VideoEncoder:
    """Writes H.264 frames to a seekable binary file as they come.

    Parameters
    ----------
    file : file object
    shape : tuple of int
        The (rows, columns) of every frame. An odd side gains a pixel, which 4:2:0 sampling needs.
    frame_rate : float
        Frames a second.
    """

    def __init__(self, file: IO[bytes], shape: tuple[int, int], frame_rate: float) -> None:
        self._padding = (0, shape[0] % 2), (0, shape[1] % 2), (0, 0)
        self._container = av.open(file, "w", "mp4")
        rate = Fraction(frame_rate).limit_denominator(_MAX_RATE_DENOMINATOR)
        self._stream = self._container.add_stream("libx264", rate, _ENCODER_OPTIONS)
        context = self._stream.codec_context
        context.height, context.width = (length + length % 2 for length in shape)
        context.pix_fmt = "yuv420p"
        # Without the tag, players take large frames for BT.709.
        context.colorspace = Colorspace.ITU601

    def add_frame(self, pixels: Array) -> None:
        """Encode (rows, columns, 3) uint8 `pixels`."""
        frame = av.VideoFrame.from_ndarray(np.pad(pixels, self._padding, "edge"), "rgb24")
        self._container.mux(self._stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU601")))

    def close(self) -> None:
        """Write the remaining frames and the index. The file stays open."""
        self._container.mux(self._stream.encode())
        self._container.close()
