"""Synthetic photos of rulers and scale bars whose scale is known exactly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

# The tick interval in mm, and the tick length in mm at each multiple of it.
GRADUATIONS = {
    "mm": (1.0, {1: 3.0, 5: 4.5, 10: 6.0}),
    "half_mm": (0.5, {1: 2.0, 2: 3.0, 10: 4.5, 20: 6.0}),
    "cm_only": (1.0, {1: 3.0, 10: 6.0}),
    "inch_8": (25.4 / 8, {1: 3.5, 2: 4.5, 4: 5.5, 8: 7.0}),
    "inch_16": (25.4 / 16, {1: 2.5, 2: 3.5, 4: 4.5, 8: 5.5, 16: 7.0}),
    "inch_32": (25.4 / 32, {1: 1.7, 2: 2.5, 4: 3.5, 8: 4.5, 16: 5.5, 32: 7.0}),
    "inch_10": (2.54, {1: 3.0, 5: 4.5, 10: 6.0}),
    "uniform": (1.0, {1: 3.0}),
}
SUPERSAMPLING = 3
RULER_WIDTH_MM = 22


class SyntheticPhoto(NamedTuple):
    pixels: np.ndarray
    pixel_size: float
    marks: np.ndarray


def degrade(image, blur, rng, noise=0.015):
    noisy = ndimage.gaussian_filter(image, blur) + rng.normal(0, noise, image.shape)
    return (255 * noisy.clip(0, 1)).round().astype(np.uint8)


def draw_background(shape, rng):
    return 0.45 + 2 * ndimage.gaussian_filter(rng.normal(size=shape), 12)


@dataclass
class Camera:
    """Renders a plane with coordinates (u, v) in mm, whose origin is at `centre` in the image."""

    shape: tuple = (360, 480)
    pixels_per_mm: float = 8.0
    angle: float = 0.0
    centre: tuple | None = None
    perspective: float = 0.0
    blur: float = 0.6
    seed: int = 0

    def get_rotation(self):
        cosine, sine = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        return np.array([[sine, cosine], [cosine, -sine]])

    def get_centre(self):
        return np.array(self.shape) / 2 if self.centre is None else np.array(self.centre)

    def project(self, points):
        points = np.array(points, float)
        points /= 1 + self.perspective * points[:, :1]
        return self.get_centre() + self.pixels_per_mm * points @ self.get_rotation()

    def render(self, shade):
        """Photograph `shade(u, v)`, which is NaN where the background shows."""
        rng = np.random.default_rng(self.seed)
        rows, columns = (
            ((np.arange(size * SUPERSAMPLING) + 0.5) / SUPERSAMPLING - 0.5 - offset).astype(np.float32)
            for size, offset in zip(self.shape, self.get_centre(), strict=True)
        )
        u, v = (
            a * rows[:, None] + b * columns for a, b in (self.get_rotation() / self.pixels_per_mm).tolist()
        )
        depth = 1 - self.perspective * u
        values = shade(u / depth, v / depth)
        background = np.kron(draw_background(self.shape, rng), np.ones((SUPERSAMPLING, SUPERSAMPLING)))
        values = np.where(np.isnan(values), background, values)
        image = values.reshape(self.shape[0], SUPERSAMPLING, self.shape[1], SUPERSAMPLING).mean(axis=(1, 3))
        return degrade(image, self.blur, rng)


def is_on_tick(graduation, u, distance_from_edge):
    interval, lengths = GRADUATIONS[graduation]
    indices = np.rint(u / interval).astype(int)
    tick_lengths = np.select(
        [indices % multiple == 0 for multiple in lengths][::-1], [*lengths.values()][::-1]
    )
    return (np.abs(u - indices * interval) < 0.1) & (distance_from_edge < tick_lengths)


def draw_ruler(graduation="mm", opposite=None, length=44.0, is_inverted=False, **camera_settings):
    """The ticks start at v = -RULER_WIDTH_MM / 2, and the marks are at u = 0 and 20 mm or 1/2 inch."""
    camera, edge = Camera(**camera_settings), RULER_WIDTH_MM / 2

    def shade(u, v):
        is_ink = is_on_tick(graduation, u, v + edge)
        if opposite:
            is_ink |= is_on_tick(opposite, u, edge - v)
        values = np.where(is_ink != is_inverted, 0.1, 0.9)
        return np.where((np.abs(u) < length / 2) & (np.abs(v) < edge), values, np.nan)

    distance = 12.7 if graduation.startswith("inch") else 20
    marks = camera.project([[0, 1 - edge], [distance, 1 - edge]])
    return SyntheticPhoto(camera.render(shade), 1 / camera.pixels_per_mm, marks)


def draw_texture(kind, **camera_settings):
    def shade(u, v):
        if kind == "graph_paper":
            half_widths = [np.where(np.rint(w) % 5 == 0, 0.15, 0.08) for w in (u, v)]
            is_ink = (np.abs(u - np.rint(u)) < half_widths[0]) | (np.abs(v - np.rint(v)) < half_widths[1])
        elif kind == "stripes":
            is_ink = np.abs(u - np.rint(u)) < 0.1
        elif kind == "fish_scales":
            row = np.floor(v)
            is_ink = np.abs(np.hypot((u + row / 2) % 1 - 0.5, (v - row) / 2) - 0.45) < 0.08
        else:
            is_ink = np.zeros(u.shape, bool)
        return np.where(is_ink, 0.2, np.nan if kind == "plain" else 0.85)

    return Camera(**camera_settings).render(shade)


def draw_bar(
    length=120, label="100 um", position=(300, 260), has_caps=False, is_dark=False, angle=0, zoom=1.0, seed=0
):
    """A bar of `length` pixels that stands for 100 um, on an image that is then rotated and zoomed."""
    rng, shape, (row, column) = np.random.default_rng(seed), (360, 480), position
    overlay = Image.new("L", shape[::-1])
    canvas = ImageDraw.Draw(overlay)
    canvas.rectangle((column, row, column + length - 1, row + 4), 255)
    for x in (column, column + length) if has_caps else ():
        canvas.rectangle((x - 1, row - 5, x, row + 9), 255)
    canvas.text((column + length / 2, row - 8), label, 255, ImageFont.load_default(20), "ms")
    size = (round(shape[1] * zoom), round(shape[0] * zoom))
    overlay = overlay.rotate(angle, Image.Resampling.BICUBIC, expand=False).resize(
        size, Image.Resampling.LANCZOS
    )
    opacity = np.asarray(overlay) / 255
    image = (draw_background(opacity.shape, rng) - 0.2) * (1 - opacity) + opacity
    marks = np.array([[row + 2, column - 0.5], [row + 2, column + length - 0.5]])
    return SyntheticPhoto(degrade(1 - image if is_dark else image, 0.3, rng), 100 / length / zoom, marks)


@pytest.fixture(name="draw_ruler", scope="session")
def get_draw_ruler():
    return draw_ruler


@pytest.fixture(name="draw_texture", scope="session")
def get_draw_texture():
    return draw_texture


@pytest.fixture(name="draw_bar", scope="session")
def get_draw_bar():
    return draw_bar
