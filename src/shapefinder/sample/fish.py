"""Synthetic images of fish on a pond bed, with ground truth outlines and landmarks."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.ndimage import gaussian_filter, shift

from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.scheme import Distance, Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array

# Name, height above the midline, distance from the snout, and whether the outline has a corner there.
_LANDMARKS = (
    ("snout", 0.0, 0.0, False),
    ("forehead", 0.058, 0.06, False),
    ("nape", 0.108, 0.17, False),
    ("back", 0.132, 0.28, False),
    ("dorsal fin origin", 0.135, 0.37, True),
    ("dorsal fin tip", 0.24, 0.46, True),
    ("dorsal fin rear tip", 0.15, 0.59, True),
    ("dorsal fin insertion", 0.098, 0.57, True),
    ("upper peduncle", 0.052, 0.72, False),
    ("upper tail base", 0.048, 0.81, False),
    ("upper tail tip", 0.155, 1.0, True),
    ("tail fork", 0.0, 0.925, True),
    ("lower tail tip", -0.15, 0.99, True),
    ("lower tail base", -0.047, 0.81, False),
    ("lower peduncle", -0.046, 0.76, False),
    ("anal fin insertion", -0.058, 0.7, True),
    ("anal fin tip", -0.165, 0.69, True),
    ("anal fin origin", -0.094, 0.59, True),
    ("pelvic fin insertion", -0.125, 0.44, True),
    ("pelvic fin tip", -0.2, 0.47, True),
    ("pelvic fin origin", -0.13, 0.37, True),
    ("belly", -0.124, 0.28, False),
    ("breast", -0.102, 0.18, False),
    ("throat", -0.07, 0.09, False),
    ("chin", -0.036, 0.028, False),
)
_MEAN_POINTS = np.array([(height, axial) for _, height, axial, _ in _LANDMARKS])
_CORNERS = [index for index, (*_, corner) in enumerate(_LANDMARKS) if corner]
_DORSAL_EDGE, _VENTRAL_EDGE = [0, 1, 2, 3, 4, 7, 8, 9], [0, 24, 23, 22, 21, 20, 18, 17, 15, 14, 13]
_FIN_TIPS, _FIN_ROOTS = [5, 6, 10, 11, 12, 16, 19], [4, 7, 9, 9, 13, 17, 20]
VERTICES_PER_LANDMARK = 6
IMAGE_SHAPE = (480, 640)
_MAX_OVERLAP = 0.08
_MAX_FISH_COUNT = 6
_BORDER_MARGIN = 10

FISH_SCHEME = Scheme(
    names=tuple(name for name, *_ in _LANDMARKS),
    outline=tuple(range(len(_LANDMARKS))),
    distances=(Distance("fork length", 0, 11), Distance("body depth", 4, 20)),
)
FISH_TEMPLATE = _MEAN_POINTS * (-1, 1)
"""The scheme's (25, 2) landmarks on a typical fish that is 1 long, as (row, column)."""


def draw_fish_image(seed: int = 0, fish_count: int = 4) -> tuple[Array, tuple[Specimen, ...]]:
    """Render an image of fish.

    Parameters
    ----------
    seed : int
        The same seed gives the same image.
    fish_count : int
        From 0 to 6.

    Returns
    -------
    image : (480, 640, 3) uint8 array
    specimens : tuple of Specimen
        Each has an outline and the landmarks of `FISH_SCHEME`.
    """
    rng = np.random.default_rng(seed)
    image = draw_background(rng)
    specimens = []
    for points, bend, pose in _sample_placements(rng, fish_count):
        outline = bend_and_place(build_outline(points), bend, pose)
        paint_fish(image, compute_coverage(outline), points, bend, pose, rng)
        specimens.append(
            Specimen(outline=outline, landmarks=outline[::VERTICES_PER_LANDMARK].copy(), category="fish")
        )
    image *= 1 + 0.16 * _generate_smooth_noise(rng, 3)[..., None]
    image = gaussian_filter(image, (0.5, 0.5, 0)) + rng.normal(0, 0.012, (*IMAGE_SHAPE, 1))
    return (255 * image.clip(0, 1)).round().astype(np.uint8), tuple(specimens)


def draw_examples(image_count: int = 5) -> list[AnnotatedImage]:
    """Return `image_count` annotated images of four fish, with seeds from 1. Seed 0 is left for testing."""
    images = {seed: draw_fish_image(seed) for seed in range(1, image_count + 1)}
    return [
        AnnotatedImage(ArrayFrame(image, name=f"fish-{seed}"), specimens)
        for seed, (image, specimens) in images.items()
    ]


def _sample_placements(rng: np.random.Generator, fish_count: int) -> list[tuple[Array, float, Pose]]:
    """Return the unbent landmarks, bend and pose of fish that lie inside the image and barely overlap."""
    if not 0 <= fish_count <= _MAX_FISH_COUNT:
        raise ValueError(f"fish_count must be from 0 to {_MAX_FISH_COUNT}, not {fish_count}")
    placements: list[tuple[Array, float, Pose]] = []
    occupied = np.zeros(IMAGE_SHAPE, bool)
    while len(placements) < fish_count:
        points, bend = sample_body_shape(rng), rng.uniform(-0.22, 0.22)
        row, column = rng.uniform(0, IMAGE_SHAPE)
        pose = Pose(row, column, rng.uniform(150, 205), rng.uniform(-22, 22), bool(rng.integers(2)))
        polygon = bend_and_place(points, bend, pose)
        if (polygon < _BORDER_MARGIN).any() or (polygon > np.subtract(IMAGE_SHAPE, _BORDER_MARGIN)).any():
            continue
        body = compute_coverage(polygon, supersampling=1) > 0
        if occupied[body].mean() <= _MAX_OVERLAP:
            occupied |= body
            placements.append((points, bend, pose))
    return placements


def sample_body_shape(rng: np.random.Generator) -> Array:
    """Return (25, 2) landmarks as (height, axial position), with random depth, proportions and fins."""
    height, axial = _MEAN_POINTS.T
    depth, head, taper = rng.uniform(-1, 1, 3)
    points = np.column_stack(
        [
            height * (1 + 0.16 * depth + 0.25 * taper * (axial - 0.4)),
            axial + 0.025 * head * np.sin(np.pi * axial),
        ]
    )
    fins = points[_FIN_TIPS] - points[_FIN_ROOTS]
    points[_FIN_TIPS] += fins * rng.uniform(-0.12, 0.12, (len(fins), 1))
    return points


def build_outline(points: Array) -> Array:
    """Join the corners with splines. Every `VERTICES_PER_LANDMARK`th vertex is a landmark."""
    segments = []
    for start, end in zip(_CORNERS, [*_CORNERS[1:], _CORNERS[0] + len(points)], strict=True):
        knots = points[np.arange(start, end + 1) % len(points)]
        chords = np.r_[0, np.linalg.norm(np.diff(knots, axis=0), axis=1).cumsum()]
        arc_positions = np.interp(
            np.arange((end - start) * VERTICES_PER_LANDMARK) / VERTICES_PER_LANDMARK,
            np.arange(len(knots)),
            chords,
        )
        segment = CubicSpline(chords, knots)(arc_positions)
        if len(knots) == 2:  # A fin's edge is slightly convex.
            normal = (knots[1] - knots[0])[::-1] * (1, -1)
            segment += 0.06 * np.sin(np.pi * arc_positions / chords[1])[:, None] * normal
        segments.append(segment)
    return np.roll(np.concatenate(segments), _CORNERS[0] * VERTICES_PER_LANDMARK, axis=0)


def _compute_midline_offset(axial: Array, bend: float) -> Array:
    return bend * (axial - 0.35) ** 2


def bend_and_place(points: Array, bend: float, pose: Pose) -> Array:
    """Map (n, 2) `points`, as (height, axial position), to (row, column) on a fish with `bend` and `pose`."""
    height, axial = points.T
    return pose.to_image(np.column_stack([-height - _compute_midline_offset(axial, bend), axial - 0.5]))


def compute_coverage(outline: Array, supersampling: int = 4, shape: tuple[int, ...] = IMAGE_SHAPE) -> Array:
    """Return the fraction of each pixel of an image of `shape` that lies inside `outline`."""
    canvas = Image.new("L", (shape[1] * supersampling, shape[0] * supersampling))
    ImageDraw.Draw(canvas).polygon(((outline[:, ::-1] + 0.5) * supersampling).ravel().tolist(), fill=255)
    return np.asarray(canvas.reduce(supersampling), np.float32) / 255


def paint_fish(
    image: Array, coverage: Array, points: Array, bend: float, pose: Pose, rng: np.random.Generator
) -> None:
    """Paint a fish with the unbent landmarks `points`, and its shadow, onto the float RGB `image`."""
    image *= 1 - 0.35 * gaussian_filter(shift(coverage, (7, 4), order=0), 5)[..., None]
    inside = coverage > 0
    below, axial = (pose.to_template(np.argwhere(inside)) + np.array([0, 0.5])).T
    colour = _compute_skin_colours(-below - _compute_midline_offset(axial, bend), axial, points, rng)
    image[inside] = _blend(image[inside], colour, coverage[inside])


def _compute_skin_colours(height: Array, axial: Array, points: Array, rng: np.random.Generator) -> Array:
    """Return the (n, 3) colours at n positions on an unbent fish."""
    tail_base = points[9, 1]
    top, bottom = (
        PchipInterpolator(points[edge, 1], points[edge, 0])(axial.clip(0.002, tail_base))
        for edge in (_DORSAL_EDGE, _VENTRAL_EDGE)
    )
    relative_height = (2 * height - top - bottom) / (top - bottom)  # -1 at the belly, 1 at the back
    tones = np.array([[0.86, 0.84, 0.76], [0.9, 0.89, 0.82], [0.68, 0.71, 0.64], [0.2, 0.27, 0.22]])
    tones *= rng.uniform(0.9, 1.08, 3)
    body = np.column_stack([np.interp(relative_height, [-1, -0.5, 0.15, 1], tone) for tone in tones.T])
    gill = axial - points[2, 1] - 0.045 + 0.06 * relative_height**2
    scales = np.cos(150 * axial + 14 * relative_height) * np.cos(150 * axial - 14 * relative_height)
    bars = np.cos(52 * axial + rng.uniform(0, 7)).clip(0) * (relative_height + 0.3).clip(0, 1)
    body *= (1 + (gill > 0) * (0.06 * scales - rng.uniform(0.1, 0.45) * bars))[:, None]
    body *= (1 - 0.4 * np.exp(-((gill / 0.006) ** 2)) * (relative_height < 0.6))[:, None]
    mouth = np.exp(-(((height + 0.008 + 0.25 * axial) / 0.004) ** 2)) * (axial < 0.05)
    body *= (1 - 0.6 * mouth)[:, None]

    rays = np.where(
        axial > tail_base, 42 * np.arctan2(height, axial - 0.7), 230 * (axial - 0.8 * abs(height))
    )
    fin = np.array([0.72, 0.36, 0.2]) * rng.uniform(0.85, 1.15, 3) * (1 + 0.14 * np.cos(rays))[:, None]
    beyond_body = np.maximum(
        (abs(relative_height) - 1) * 15, (axial - tail_base - 0.02 + 0.02 * relative_height**2) * 60
    )
    colour = _blend(body, fin, beyond_body + 0.5)
    pectoral = np.hypot((axial - points[2, 1] - 0.115) / 0.065, (height + 0.3 * axial - 0.022) / 0.02)
    colour = _blend(colour, fin, 0.7 * (5 - 5 * pectoral).clip(0, 1))
    from_eye = np.hypot(axial - points[1, 1] - 0.022, height - 0.35 * points[1, 0])
    colour = _blend(colour, np.array([0.9, 0.78, 0.4]), (0.025 - from_eye) * 250)
    return _blend(colour, np.array([0.03, 0.03, 0.04]), (0.016 - from_eye) * 250)


def _blend(background: Array, foreground: Array, opacity: Array) -> Array:
    blended: Array = background + (foreground - background) * opacity.clip(0, 1)[..., None]
    return blended


def _generate_smooth_noise(rng: np.random.Generator, row_count: int) -> Array:
    """Return smooth noise of about unit variance, interpolated from a grid with `row_count` rows."""
    coarse = Image.fromarray(rng.standard_normal((row_count, row_count * 4 // 3), np.float32))
    return np.asarray(coarse.resize(IMAGE_SHAPE[::-1], Image.Resampling.BICUBIC))


def draw_background(rng: np.random.Generator) -> Array:
    """Return silt, pebbles and weed as a float RGB image."""
    canvas = Image.new("RGB", (2 * IMAGE_SHAPE[1], 2 * IMAGE_SHAPE[0]), (84, 108, 104))
    draw = ImageDraw.Draw(canvas)
    angles = np.linspace(0, 2 * np.pi, 24)
    for _ in range(90):
        centre, radius, phase = rng.uniform(0, canvas.size), 7 + rng.exponential(11), rng.uniform(0, 7, 2)
        radii = radius * (1 + 0.2 * np.cos(2 * angles + phase[0]) + 0.08 * np.cos(3 * angles + phase[1]))
        polygon = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        tone = rng.uniform(75, 150) * rng.uniform((0.9, 0.97, 0.88), (1.05, 1.03, 0.98))
        for offset, size, light in ((3, 1.05, 0.6), (0, 1, 0.92), (-0.12 * radius, 0.72, 1)):
            fill = tuple(int(value) for value in light * tone)
            draw.polygon((centre + offset + size * polygon).ravel().tolist(), fill=fill)
    stem_positions = np.linspace(0, 1, 30)
    for root in np.repeat(rng.uniform(0, canvas.width, 4), 4):
        x = (
            root
            + rng.normal(0, 130) * stem_positions
            + 22 * stem_positions * np.sin(7 * stem_positions + rng.uniform(0, 7))
        )
        y = canvas.height - rng.uniform(300, 850) * stem_positions
        half_width = rng.uniform(5, 11) * np.sqrt(1 - stem_positions)
        blade = np.column_stack([np.r_[x - half_width, (x + half_width)[::-1]], np.r_[y, y[::-1]]])
        green = int(rng.uniform(85, 135))
        draw.polygon(blade.ravel().tolist(), fill=(green // 2, green, green // 2))
    grain = 1 + 0.06 * _generate_smooth_noise(rng, 14) + 0.04 * _generate_smooth_noise(rng, 150)
    background: Array = np.asarray(canvas.reduce(2), np.float32) / 255 * grain[..., None]
    return background
