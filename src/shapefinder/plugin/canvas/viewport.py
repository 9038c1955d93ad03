"""The position of the current frame in napari's world, and the part of it that the camera shows."""

from typing import Any

import numpy as np
from napari import Viewer

from shapefinder.core.geometry.boxes import Box, compute_bounding_box, get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.layers.frame import LayerFrame, get_layer
from shapefinder.plugin.layers.transforms import apply_affine, compute_frame_to_world, compute_unit_factors
from shapefinder.plugin.session.navigation import Navigation

_MIN_FIELD_OF_VIEW = 32
"""The smallest side that `fit_box` zooms to, in image pixels. It applies to a single point too."""


class Viewport:
    """The camera in the pixel coordinates of the current frame, whatever the transform of its layer."""

    def __init__(self, viewer: Viewer, navigation: Navigation) -> None:
        self._viewer, self._navigation = viewer, navigation
        self._layer_transform: dict[str, Any] = {}

    @property
    def screen_pixel_size(self) -> float:
        """The length of one screen pixel, in image pixels."""
        world_per_pixel = np.sqrt(abs(np.linalg.det(self._compute_image_to_world())))
        return float(1 / (self._viewer.scene.camera.zoom * world_per_pixel))

    def convert_to_image(self, world_positions: Any) -> Array:
        """Return the (..., 2) image coordinates (row, column) of (..., ndim) `world_positions`."""
        world_to_image = np.linalg.inv(self._compute_image_to_world())
        return apply_affine(world_to_image, np.asarray(world_positions)[..., -2:])

    def get_visible_region(self) -> Box:
        """Return the bounding box of what the canvas shows. It may extend beyond the image."""
        camera = self._viewer.scene.camera
        half_size = np.array(self._viewer.canvas.size) / camera.zoom / 2
        centre = np.array(camera.center[-2:])
        corners = get_box_corners((*(centre - half_size), *(centre + half_size)))
        return compute_bounding_box(self.convert_to_image(corners))

    def intersects_box(self, box: Box) -> bool:
        """Return whether any part of `box` is visible."""
        top, left, bottom, right = self.get_visible_region()
        return box[0] <= bottom and box[1] <= right and box[2] >= top and box[3] >= left

    def fit_box(self, box: Box, fill_fraction: float) -> None:
        """Move the camera so that `box` fills `fill_fraction` of the canvas's width or height."""
        low, high = np.reshape(box, (2, 2))
        padding = np.maximum(_MIN_FIELD_OF_VIEW - (high - low), 0) / 2
        corners = get_box_corners((*(low - padding), *(high + padding)))
        world_corners = apply_affine(self._compute_image_to_world(), corners)
        camera = self._viewer.scene.camera
        camera.center = tuple(world_corners.mean(axis=0))
        zoom_limits = np.array(self._viewer.canvas.size) / np.ptp(world_corners, axis=0)
        camera.zoom = fill_fraction * float(zoom_limits.min())

    def get_layer_transform(self) -> dict[str, Any]:
        """Return the `scale`, `affine` and `units` that align a layer with the current frame.

        The same dictionary is returned for as long as its values are valid, so callers compare by identity.
        """
        frame = self._navigation.frame
        assert frame is not None
        layer = get_layer(frame)
        scale = np.ones(2) if layer is None else np.array(layer.scale[-2:])
        transform: dict[str, Any] = {
            "scale": scale,
            "affine": compute_frame_to_world(frame) @ np.diag([*1 / scale, 1]),
            "units": ("pixel", "pixel") if layer is None else tuple(layer.units[-2:]),
        }
        previous = self._layer_transform
        if not all(np.array_equal(value, previous.get(name, ())) for name, value in transform.items()):
            self._layer_transform = transform
        return self._layer_transform

    def _compute_image_to_world(self) -> Array:
        frame = self._navigation.frame
        if not isinstance(frame, LayerFrame):
            return np.eye(3)
        factors = compute_unit_factors(frame.layer, self._viewer.layers.extent.units)
        matrix: Array = np.diag([*factors, 1]) @ compute_frame_to_world(frame)
        return matrix
