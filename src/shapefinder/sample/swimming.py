"""A synthetic clip of swimming fish whose motion is known."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path

import numpy as np

from shapefinder.core.data.clip import Clip
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.polygons import compute_centroid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.atomic import write_bytes
from shapefinder.sample import fish

FRAME_RATE = 25
MAX_FRAME_COUNT = 80
"""The fastest fish would then leave the image."""

_CLIP_NAME = "swimming"
_MAX_BEND = 0.21
_SHADOW_MARGIN_PIXELS = 24
_NOISE_DEVIATION = 0.012


@dataclass(frozen=True)
class SwimmingFish:
    """A fish whose centroid moves along a straight line while its tail beats.

    Attributes
    ----------
    start : tuple of float
        The centroid's (row, column) in the first frame.
    heading : float
        In degrees, anticlockwise from the image's x axis.
    speed : float
        In pixels a second.
    tail_beat_hz : float
    length : float
        In pixels.
    """

    start: tuple[float, float]
    heading: float
    speed: float
    tail_beat_hz: float
    length: float

    def compute_position(self, time_s: float) -> Array:
        """Return the centroid's (row, column) at `time_s`."""
        radians = math.radians(self.heading)
        direction = np.array([-math.sin(radians), math.cos(radians)])
        position: Array = self.start + self.speed * time_s * direction
        return position


SEPARATE_FISH = (
    SwimmingFish((110, 110), 4, 115, 2.3, 170),
    SwimmingFish((370, 525), -176, 90, 3.4, 160),
    SwimmingFish((240, 130), 0, 70, 1.7, 165),
)
"""Three fish that never touch."""
CROSSING_FISH = (SwimmingFish((150, 110), -12, 120, 2.3, 170), SwimmingFish((180, 525), -166, 110, 3.4, 160))
"""Two fish that overlap from about frame 30 to frame 60."""


@dataclass(frozen=True, eq=False)
class SwimmingClip:
    """Fish like those of `draw_fish_image`, in 480 x 640 frames that are rendered when they are read.

    Attributes
    ----------
    frame_count : int
        From 2 to `MAX_FRAME_COUNT`, at `FRAME_RATE`.
    animals : tuple of SwimmingFish
        The truth of tracks 1, 2 and so on.
    seed : int
        Sets the background, the bodies and the noise.
    """

    frame_count: int = 75
    animals: tuple[SwimmingFish, ...] = SEPARATE_FISH[:2]
    seed: int = 0

    def __post_init__(self) -> None:
        if not 2 <= self.frame_count <= MAX_FRAME_COUNT:
            raise ValueError(f"frame_count must be from 2 to {MAX_FRAME_COUNT}, not {self.frame_count}")

    @cached_property
    def clip(self) -> Clip:
        """The frames and their times."""
        frames = [_RenderedFrame(self, name=_CLIP_NAME, frame=index) for index in range(self.frame_count)]
        return Clip(_CLIP_NAME, frames, np.arange(self.frame_count) / FRAME_RATE)

    def get_specimens(self, index: int) -> tuple[Specimen, ...]:
        """Return the true outlines, landmarks and tracks in frame `index`."""
        outlines = (self._place_fish(number, index)[0] for number in range(len(self.animals)))
        return tuple(
            Specimen(
                outline=outline,
                landmarks=outline[:: fish.VERTICES_PER_LANDMARK].copy(),
                category="fish",
                track=track,
            )
            for track, outline in enumerate(outlines, 1)
        )

    def build_dataset(self, path: Path | None = None) -> Dataset:
        """Return the truth of every frame. `path` is the result of `write`, if the frames are in a file."""
        photos = (
            Photo(
                path or Path(_CLIP_NAME),
                fish.IMAGE_SHAPE,
                self.get_specimens(index),
                index,
                source=None if path else frame,
                time_s=self.clip.get_time(index),
            )
            for index, frame in enumerate(self.clip.frames)
        )
        return Dataset(tuple(photos), fish.FISH_SCHEME)

    def draw_frame(self, index: int) -> Array:
        """Return the (480, 640, 3) uint8 pixels of frame `index`."""
        image = self._background.copy()
        for number, (points, _) in enumerate(self._bodies):
            outline, bend, pose = self._place_fish(number, index)
            # Painting a window around the fish is several times as fast as painting the frame.
            top, left = np.maximum(outline.min(axis=0).astype(int) - _SHADOW_MARGIN_PIXELS, 0)
            bottom, right = outline.max(axis=0).astype(int) + _SHADOW_MARGIN_PIXELS
            window = image[top:bottom, left:right]
            coverage = fish.compute_coverage(outline - (top, left), shape=window.shape[:2])
            window_pose = replace(pose, row=pose.row - top, column=pose.column - left)
            skin_rng = np.random.default_rng([self.seed, number])
            fish.paint_fish(window, coverage, points, bend, window_pose, skin_rng)
        noise = np.random.default_rng([self.seed, index]).standard_normal((*fish.IMAGE_SHAPE, 1), np.float32)
        pixels: Array = (255 * (image + _NOISE_DEVIATION * noise).clip(0, 1)).round().astype(np.uint8)
        return pixels

    def write(self, path: Path) -> Path:
        """Write the clip as an MP4 file, and return its absolute path."""
        from shapefinder.io.video_encoding import VideoEncoder

        content = BytesIO()
        encoder = VideoEncoder(content, fish.IMAGE_SHAPE, FRAME_RATE)
        for index in range(self.frame_count):
            encoder.add_frame(self.draw_frame(index))
        encoder.close()
        write_bytes(path, content.getvalue())
        return path.absolute()

    @cached_property
    def _background(self) -> Array:
        return fish.draw_background(np.random.default_rng(self.seed))

    @cached_property
    def _bodies(self) -> list[tuple[Array, Array]]:
        """The unbent landmarks and outline of each fish."""
        rng = np.random.default_rng(self.seed)
        shapes = [fish.sample_body_shape(rng) for _ in self.animals]
        return [(points, fish.build_outline(points)) for points in shapes]

    def _place_fish(self, number: int, index: int) -> tuple[Array, float, Pose]:
        """Return the outline, bend and pose of `animals[number]` in frame `index`."""
        animal, time_s = self.animals[number], index / FRAME_RATE
        bend = _MAX_BEND * math.sin(2 * math.pi * animal.tail_beat_hz * time_s + number)
        # The template faces left, and a mirrored fish keeps its back up.
        is_mirrored = math.cos(math.radians(animal.heading)) > 0
        angle = -animal.heading if is_mirrored else animal.heading % 360 - 180
        pose = Pose(0, 0, animal.length, angle, is_mirrored)
        outline = fish.bend_and_place(self._bodies[number][1], bend, pose)
        offset = animal.compute_position(time_s) - compute_centroid(outline)
        return outline + offset, bend, replace(pose, row=offset[0], column=offset[1])


@dataclass(frozen=True, eq=False)
class _RenderedFrame(FrameSource):
    swimming_clip: SwimmingClip

    @property
    def shape(self) -> tuple[int, int]:
        return fish.IMAGE_SHAPE

    def open(self) -> Array:
        return self.swimming_clip.draw_frame(self.frame or 0)

    def read_time(self) -> float:
        return (self.frame or 0) / FRAME_RATE
