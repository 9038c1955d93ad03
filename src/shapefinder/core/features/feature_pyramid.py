"""An image pyramid with lazily computed boundary maps and contour fragments for each octave."""

from dataclasses import dataclass, field

import numpy as np

from shapefinder.core.features.contours.boundary import compute_boundary_strength
from shapefinder.core.features.contours.linking import Fragments, link_fragments
from shapefinder.core.features.contours.pb import SCALE_COUNT, compute_pb
from shapefinder.core.features.network import Network, compute_network_inputs
from shapefinder.core.features.pyramid import InputImage, Pyramid, PyramidLevel, warp_by_level
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.runtime.arrays import Array

_ROI_MARGIN = 0.2  # As a fraction of the object's size.
# From the pixels of a padded crop at half the resolution to those of the padded crop.
_HALF_TO_FULL_RESOLUTION = [[2, 0, -0.5], [0, 2, -0.5], [0, 0, 1]]


@dataclass(frozen=True, eq=False)
class FeaturePyramid:
    """The features of one image. Each octave is computed on first use and then cached.

    Attributes
    ----------
    pyramid : Pyramid
        The image.
    reference_length : float
        An object's boundaries are read in the octave where its length is nearest to this many pixels.
    boundary_network : Network or None
        Predicts foreground and boundary probabilities. Without it, the generic boundary map is used.
    part_maps : Pyramid or None
        The probabilities of the object and its parts, from the backbone's tokens.
    """

    pyramid: Pyramid
    reference_length: float
    boundary_network: Network | None = None
    part_maps: Pyramid | None = None
    _maps: dict[int, Pyramid] = field(default_factory=dict, init=False)
    _fragments: dict[int, Fragments] = field(default_factory=dict, init=False)
    _pb_fragments: dict[int, Fragments] = field(default_factory=dict, init=False)

    def select_octave(self, sizes: float | Array, length: float | None = None) -> Array:
        """Return the level index at which objects of `sizes` image pixels are about `length` pixels long.

        By default, `length` is `reference_length`.
        """
        finest_size = (length or self.reference_length) * self.pyramid.levels[0].step
        octaves = np.round(np.log2(np.divide(sizes, finest_size)))
        return np.clip(octaves, 0, len(self.pyramid.levels) - 1).astype(int)

    def get_boundary_maps(self, octave: int) -> Pyramid:
        """Return the pyramid of an octave's probability maps, whose last channel is the boundary map."""
        if octave not in self._maps:
            level = self.pyramid.levels[octave]
            planes = level.to_planes()
            maps = (
                self.boundary_network.predict(compute_network_inputs(planes))
                if self.boundary_network
                else compute_boundary_strength(planes)[None]
            )
            self._maps[octave] = Pyramid.from_finest_level(level.with_planes(maps), self.pyramid.shape)
        return self._maps[octave]

    def get_fragments(self, octave: int) -> Fragments:
        """Return an octave's contour fragments, in image coordinates."""
        if octave not in self._fragments:
            level = self.get_boundary_maps(octave).levels[0]
            self._fragments[octave] = _link_in_image(level, level.to_planes()[-1])
        return self._fragments[octave]

    def compute_pb_map(self, octave: int) -> Array:
        """Return the (rows, columns) multiscale Pb of an octave. Only its fragments are cached."""
        return compute_pb([level.to_planes() for level in self.pyramid.levels[octave : octave + SCALE_COUNT]])

    def get_pb_fragments(self, octave: int) -> Fragments:
        """Return the contour fragments of an octave's Pb, in image coordinates."""
        if octave not in self._pb_fragments:
            level = self.pyramid.levels[octave]
            self._pb_fragments[octave] = _link_in_image(level, self.compute_pb_map(octave))
        return self._pb_fragments[octave]

    def crop_boundary_maps(self, matrices: Array, shape: tuple[int, int], sizes: Array) -> Array:
        """Extract crops of the probability maps.

        Parameters
        ----------
        matrices : (n, 2, 3) ndarray
            Affine maps from crop to image coordinates.
        shape : (int, int)
            The rows and columns of each crop.
        sizes : (n,) ndarray
            The length of each crop's object in image pixels, which selects the octave.

        Returns
        -------
        (n, 1 or 2, *shape) ndarray of float32
        """
        return warp_by_level(self.get_boundary_maps, self.select_octave(sizes), matrices, shape)

    def extract_crops(
        self, matrices: Array, shape: tuple[int, int], sizes: Array
    ) -> tuple[Array, Array | None]:
        """Extract padded crops of the image and of the boundary network's maps.

        Parameters
        ----------
        matrices, shape, sizes
            As for `crop_boundary_maps`. `shape` includes one pixel of padding on each edge.

        Returns
        -------
        crops : (n, 1 or 3, *shape) ndarray of float32
        maps : (n, 2, shape[0] // 2 + 1, shape[1] // 2 + 1) ndarray of float32, or None without a network
            At half the resolution, which suffices because only the cells' means are used.
        """
        crops = self.pyramid.warp(matrices, shape)
        if not self.boundary_network:
            return crops, None
        half_shape = shape[0] // 2 + 1, shape[1] // 2 + 1
        return crops, self.crop_boundary_maps(matrices @ _HALF_TO_FULL_RESOLUTION, half_shape, sizes)


def _link_in_image(level: PyramidLevel, strength: Array) -> Fragments:
    """Link a boundary map that has the geometry of `level`, and return fragments in image coordinates."""
    fragments = link_fragments(strength)
    fragments.points[:, :2] = level.to_image(fragments.points[:, :2])
    return fragments


def build_roi_pyramid(image: InputImage, points: Array, size: float, resolution: float) -> FeaturePyramid:
    """Build the feature pyramid of the region of interest around one object.

    Parameters
    ----------
    image : InputImage
    points : (k, 2) ndarray
        The object's points, in image coordinates.
    size : float
        The object's length in image pixels.
    resolution : float
        The object's length in pixels in the finest crop to be extracted.

    Returns
    -------
    FeaturePyramid
        Without a boundary network.
    """
    top, left, bottom, right = compute_bounding_box(points)
    margin = _ROI_MARGIN * size
    box = top - margin, left - margin, bottom + margin, right + margin
    return FeaturePyramid(image.build_pyramid(size / resolution, box), resolution)
