"""Image pyramids, and the affine warps that extract rotated and scaled crops from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.intensity_range import IntensityLevels, estimate_white_level
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES, gather_pairs, store

MAX_LEVEL_VALUE = 65535
"""The uint16 pixel value that represents 1."""
_MIN_LEVEL_SIZE = 8
_BAND_PIXELS = 400
# A level may be coarser than a crop that is extracted from it by this factor.
_MAX_UPSAMPLING = 1.2


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """An image, or a region of it, at one resolution.

    Attributes
    ----------
    pixels : (rows, columns, channels) ndarray of uint16
    step : int
        The width of one of these pixels, in image pixels.
    origin : (int, int)
        The row and column of the image at which the region starts.
    """

    pixels: Array
    step: float
    origin: tuple[float, float] = (0, 0)

    def with_planes(self, planes: Array) -> "PyramidLevel":
        """Return a level of the same geometry that holds (channels, rows, columns) values in [0, 1]."""
        pixels = np.stack((planes * MAX_LEVEL_VALUE + 0.5).astype(np.uint16), axis=-1)
        return PyramidLevel(pixels, self.step, self.origin)

    def to_planes(self) -> Array:
        """Return the pixels as (channels, rows, columns) float32 in [0, 1]."""
        return np.ascontiguousarray(self.pixels.transpose(2, 0, 1), np.float32) / np.float32(MAX_LEVEL_VALUE)

    def to_image(self, points: Array) -> Array:
        """Map (..., 2) points from this level's pixel coordinates to the image's."""
        return (points + 0.5) * self.step + self.origin - 0.5

    def warp(self, matrices: Array, shape: tuple[int, int]) -> Array:
        """Extract crops by bilinear interpolation, replicating the border.

        Parameters
        ----------
        matrices : (n, 2, 3) ndarray
            Affine maps from crop to image coordinates.
        shape : (int, int)
            The rows and columns of each crop.

        Returns
        -------
        (n, channels, *shape) ndarray of float32
            In [0, 1].
        """
        level_matrices = matrices / self.step
        level_matrices[:, :, 2] += (0.5 - np.array(self.origin)) / self.step - 0.5
        crops = np.empty((len(matrices), self.pixels.shape[2], *shape), np.float32)
        pixels = self.pixels if self.pixels.shape[1] > 1 else self.pixels.repeat(2, axis=1)
        _warp_bilinear(pixels, np.ascontiguousarray(level_matrices, np.float32), crops)
        return crops


@dataclass(frozen=True, eq=False)
class Pyramid:
    """An image at successively halved resolutions.

    Attributes
    ----------
    levels : tuple of PyramidLevel
        Finest first. Those of an `InputImage` hold the square root of intensity.
    shape : (int, int)
        The rows and columns of the whole image at full resolution.
    """

    levels: tuple[PyramidLevel, ...]
    shape: tuple[int, int]

    @classmethod
    def from_finest_level(cls, finest: PyramidLevel, shape: tuple[int, int]) -> "Pyramid":
        """Build the pyramid of an image of `shape` by repeatedly halving the level `finest`."""
        levels = [finest]
        while min((finer := levels[-1].pixels).shape[:2]) >= 2 * _MIN_LEVEL_SIZE:
            coarser = np.empty((finer.shape[0] // 2, finer.shape[1] // 2, finer.shape[2]), np.uint16)
            _halve_resolution(finer, coarser)
            levels.append(PyramidLevel(coarser, 2 * levels[-1].step, finest.origin))
        return cls(tuple(levels), shape)

    def select_level(self, steps: float | Array) -> Array:
        """Return the level indices for crops whose pixels are `steps` image pixels wide."""
        octaves = np.log2(np.maximum(np.multiply(steps, _MAX_UPSAMPLING) / self.levels[0].step, 1))
        return np.minimum(octaves, len(self.levels) - 1).astype(int)

    def warp(self, matrices: Array, shape: tuple[int, int]) -> Array:
        """Extract crops as `PyramidLevel.warp` does, each from the level that matches its scale."""
        indices = self.select_level(np.hypot(matrices[:, 0, 1], matrices[:, 1, 1]))
        return warp_by_level(self.levels.__getitem__, indices, matrices, shape)


def warp_by_level(
    get_source: Callable[[int], PyramidLevel | Pyramid],
    indices: Array,
    matrices: Array,
    shape: tuple[int, int],
) -> Array:
    """Extract crops from several sources, with one warp for each source.

    Parameters
    ----------
    get_source : callable
        Returns the source that has a given index.
    indices : (n,) ndarray of int
        The source of each crop; n is at least 1.
    matrices, shape
        As for `PyramidLevel.warp`.

    Returns
    -------
    (n, channels, *shape) ndarray of float32
    """
    first_index, *other_indices = sorted(set(indices.tolist()))
    first_crops = get_source(first_index).warp(matrices[indices == first_index], shape)
    if not other_indices:
        return first_crops
    crops = np.empty((len(matrices), *first_crops.shape[1:]), np.float32)
    crops[indices == first_index] = first_crops
    for index in other_indices:
        crops[indices == index] = get_source(index).warp(matrices[indices == index], shape)
    return crops


@dataclass(frozen=True, eq=False)
class InputImage:
    """A validated image.

    Attributes
    ----------
    pixels : (rows, columns, 1 or 3) ndarray of uint8 or float32
        Finite, contiguous and read-only, with black at 0.
    white_level : float
        The pixel value of full intensity.
    """

    pixels: Array
    white_level: float

    @classmethod
    def from_array(
        cls, image: Array, intensity_range: tuple[float, float] | None = None, max_shadow_ratio: float = 1.0
    ) -> "InputImage":
        """Validate and convert an image. Non-finite pixels are replaced by the median.

        Parameters
        ----------
        image : (rows, columns) or (rows, columns, 1 or 3) ndarray
            Of a boolean, integer or floating-point type.
        intensity_range : (float, float), optional
            The values of black and white. By default black is 0, or the minimum if that is negative, and
            white is the maximum without hot pixels, so that bit depth and exposure have no effect.
        max_shadow_ratio : float
            Without `intensity_range`, a dark level is subtracted from data other than uint8 until its
            darkest region is at most this fraction of white.

        Returns
        -------
        InputImage

        Raises
        ------
        ShapefinderError
            If `image` has another shape or type, is empty, or has no finite value.
        """
        image = np.asarray(image)
        pixels = image[..., None] if image.ndim == 2 else image
        has_valid_shape = pixels.ndim == 3 and pixels.shape[2] in (1, 3) and pixels.size > 0
        if not has_valid_shape or pixels.dtype.kind not in "buif":
            raise ShapefinderError(f"expected a grey or RGB image, not {image.dtype} of shape {image.shape}")
        if pixels.dtype != np.uint8:
            pixels = convert_to_finite(pixels)
            black, white = intensity_range or IntensityLevels.from_pixels(pixels).compute_range(
                max_shadow_ratio
            )
            np.clip(pixels, black, white, out=pixels)
            pixels -= black
        else:
            black, white = intensity_range or (0, estimate_white_level(pixels))
        # numba compiles writable and read-only arrays separately, so every image is made read-only.
        pixels = np.ascontiguousarray(pixels).view()
        pixels.flags.writeable = False
        return cls(pixels, white - black)

    def build_pyramid(self, min_step: float = 1.0, box: Box | None = None) -> Pyramid:
        """Build the pyramid of the square root of normalised intensity.

        Parameters
        ----------
        min_step : float
            The smallest pixel width of the crops to be extracted, in image pixels. Finer levels are omitted.
        box : Box, optional
            The region to cover, in image pixels. By default, the whole image.

        Returns
        -------
        Pyramid
        """
        rows, columns, channels = self.pixels.shape
        step = int(2 ** np.floor(np.log2(np.clip(min_step * _MAX_UPSAMPLING, 1, min(rows, columns)))))
        corners = np.reshape((0, 0, rows, columns) if box is None else box, (2, 2)) // step
        last_pixel = np.array([rows, columns]) // step - 1
        (top, left), (bottom, right) = np.clip(corners, 0, last_pixel).astype(int).tolist()
        finest = np.empty((bottom + 1 - top, right + 1 - left, channels), np.uint16)
        origin = top * step, left * step
        gain = 1 / self.white_level if self.white_level > 0 else 0.0
        _reduce(self.pixels, *origin, step, gain, finest)
        return Pyramid.from_finest_level(PyramidLevel(finest, step, origin), (rows, columns))


def convert_to_finite(pixels: Array) -> Array:
    """Return a float32 copy in which the median replaces non-finite values; raise if there is no other."""
    converted = pixels.astype(np.float32)
    is_finite = np.isfinite(converted)
    if not is_finite.any():
        raise ShapefinderError("the image has no finite pixel value")
    if not is_finite.all():
        converted[~is_finite] = np.median(converted[is_finite])
    return converted


@kernel
def _reduce(source: Array, top: int, left: int, step: int, gain: float, out: Array) -> None:
    """Write the square root of `gain` times the mean of each `step` x `step` block from (`top`, `left`)."""
    rows, columns, channels = out.shape
    width = columns * step * channels
    column_sums = np.empty(width + step * channels, np.float32)
    block_sums = np.empty(width, np.float32)
    scale = np.float32(gain / (step * step))
    flat_source, flat_out = source.reshape(source.shape[0], -1), out.reshape(rows, -1)
    for row in range(rows):
        for x in range(len(column_sums)):
            column_sums[x] = 0
        for offset in range(step):
            source_row = flat_source[top + row * step + offset, left * channels :]
            for x in range(width):
                column_sums[x] += source_row[x]
        for x in range(width):
            block_sums[x] = column_sums[x]
        for offset in range(1, step):
            shifted = column_sums[offset * channels :]
            for x in range(width):
                block_sums[x] += shifted[x]
        for x in range(width):
            root = np.sqrt(min(block_sums[x] * scale, np.float32(1)))
            block_sums[x] = root * np.float32(MAX_LEVEL_VALUE) + np.float32(0.5)
        out_row = flat_out[row]
        for channel in range(channels):
            for x in range(columns):
                value = block_sums[np.uint64(x * step * channels + channel)]
                out_row[np.uint64(x * channels + channel)] = value


@kernel
def _halve_resolution(source: Array, out: Array) -> None:
    """Write the rounded mean of each 2 x 2 block."""
    rows, columns, channels = out.shape
    for row in range(rows):
        upper, lower = source[2 * row], source[2 * row + 1]
        for channel in range(channels):
            for x in range(columns):
                left, right = np.uint64(2 * x), np.uint64(2 * x + 1)
                upper_sum = upper[left, channel] + upper[right, channel]
                total = upper_sum + lower[left, channel] + lower[right, channel]
                out[row, x, channel] = (total + 2) >> 2


@kernel
def _warp_bilinear(pixels: Array, matrices: Array, out: Array) -> None:
    """Write the crops of `PyramidLevel.warp`. `pixels` must have at least two columns.

    Addressing, gathering and interpolation are separate loops over a band of rows, so that each vectorises.
    """
    rows, columns, channels = pixels.shape
    crop_count, _, height, width = out.shape
    flat_pixels, flat_out = pixels.reshape(-1), out.reshape(crop_count, channels, -1)
    band_height = min(max(_BAND_PIXELS // width, 1), height)
    scratch = np.empty((4, band_height * width), np.float32)
    ys, xs, y_weights, x_weights = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(band_height * width):
        ys[i], xs[i] = i // width, i % width
    capacity, row_stride = band_height * width + LANES, columns * channels * (rows > 1)
    corner_indices = np.zeros(capacity, np.uint32)
    # gathered[0] holds the channels of the two upper neighbours, and gathered[1] those of the two lower.
    gathered = np.empty((2, 2 * channels, capacity), np.float32)
    max_row, max_column, zero = np.float32(rows - 1), np.float32(columns - 1), np.float32(0)
    max_top, max_left = np.float32(max(rows - 2, 0)), np.float32(columns - 2)
    for n in range(crop_count):
        yy, yx, xy, xx = matrices[n, 0, 0], matrices[n, 0, 1], matrices[n, 1, 0], matrices[n, 1, 1]
        for band_top in range(0, height, band_height):
            pixel_count = min(band_height, height - band_top) * width
            y0 = yy * np.float32(band_top) + matrices[n, 0, 2]
            x0 = xy * np.float32(band_top) + matrices[n, 1, 2]
            for i in range(pixel_count):
                row, column = y0 + yy * ys[i] + yx * xs[i], x0 + xy * ys[i] + xx * xs[i]
                # This form of clamping also maps NaN into the image.
                row = min(row, max_row) if row > zero else zero
                column = min(column, max_column) if column > zero else zero
                top, left = min(np.floor(row), max_top), min(np.floor(column), max_left)
                y_weights[i], x_weights[i] = row - top, column - left
                corner_indices[i] = (np.int32(top) * columns + np.int32(left)) * channels
            for dy in range(2):
                for pair in range(channels):
                    offset, target = dy * row_stride + 2 * pair, 2 * (dy * channels + pair) * capacity
                    for i in range(0, pixel_count, LANES):
                        first, second = gather_pairs(flat_pixels, offset, corner_indices, i)
                        store(gathered, target + i, first)
                        store(gathered, target + capacity + i, second)
            for channel in range(channels):
                upper_left, upper_right = gathered[0, channel], gathered[0, channels + channel]
                lower_left, lower_right = gathered[1, channel], gathered[1, channels + channel]
                out_band = flat_out[n, channel, band_top * width :]
                for i in range(pixel_count):
                    upper = upper_left[i] + x_weights[i] * (upper_right[i] - upper_left[i])
                    lower = lower_left[i] + x_weights[i] * (lower_right[i] - lower_left[i])
                    out_band[i] = (upper + y_weights[i] * (lower - upper)) * np.float32(1 / MAX_LEVEL_VALUE)
