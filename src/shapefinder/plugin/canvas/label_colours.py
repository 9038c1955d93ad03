"""The choice of a label colour that contrasts with the image behind the label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Layer

from shapefinder.plugin.canvas.items import LayerItem

_LABEL_SCREEN_PIXELS = 16
"""The side of the square that a label covers, above and to the right of its landmark."""
_MAX_SAMPLES_PER_AXIS = 8
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_MIN_LIGHT_LUMA = 0.45
_DARK_LABEL_COLOUR = "#000000"


def assign_label_colours(
    items: Sequence[LayerItem], pixels: Any, image_layer: Layer, screen_pixel_size: float
) -> list[LayerItem]:
    """Return the landmark `items`, with a dark label wherever the displayed image is light.

    Parameters
    ----------
    items : sequence of LayerItem
    pixels : (rows, columns) or (rows, columns, 3) array, or None
        The image. A lazy array is not read, since that would block the GUI thread.
    image_layer : Layer
        Displays `pixels`, with its contrast limits and colormap.
    screen_pixel_size : float
        The length of one screen pixel, in image pixels.
    """
    if not isinstance(pixels, np.ndarray) or not isinstance(image_layer, Image):
        return list(items)
    offsets = np.linspace(0, _LABEL_SCREEN_PIXELS * screen_pixel_size, _MAX_SAMPLES_PER_AXIS)
    low, high = image_layer.contrast_limits

    def is_background_light(item: LayerItem) -> bool:
        rows = np.clip(item.points[0, 0] - offsets, 0, pixels.shape[0] - 1).astype(int)
        columns = np.clip(item.points[0, 1] + offsets, 0, pixels.shape[1] - 1).astype(int)
        samples = np.nan_to_num(pixels[np.ix_(rows, columns)].astype(float))
        values = np.clip((samples - low) / (high - low), 0, 1)
        colours = values if values.ndim == 3 else image_layer.colormap.map(values.ravel())
        return bool(np.median(colours[..., :3] @ _LUMA_WEIGHTS) > _MIN_LIGHT_LUMA)

    return [
        replace(item, label_colour=_DARK_LABEL_COLOUR) if item.label and is_background_light(item) else item
        for item in items
    ]
