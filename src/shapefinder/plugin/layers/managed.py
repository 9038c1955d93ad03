"""The layers that Shapefinder adds to the viewer, as opposed to the user's layers."""

from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer

VIEWER_ID_KEY = "shapefinder"
"""The metadata key that marks a managed layer, whatever its name. The value is the `id` of its viewer."""


def is_managed_layer(layer: Layer) -> bool:
    """Return whether Shapefinder created `layer`."""
    return VIEWER_ID_KEY in layer.metadata


class ManagedLayer:
    """A layer that only displays the session. If the user deletes it, the next redraw creates another.

    Parameters
    ----------
    viewer : Viewer
        The viewer that holds the layer.
    name : str
        The layer's initial name.
    """

    def __init__(self, viewer: Viewer, name: str) -> None:
        self._viewer, self._name = viewer, name
        self._layer: Any = None

    @property
    def layer(self) -> Any:
        """The napari layer, or None while it is not in the viewer."""
        return self._layer if self._layer in self._viewer.layers else None

    def remove(self) -> None:
        """Remove the layer from the viewer."""
        if self.layer is not None:
            self._viewer.layers.remove(self._layer)
        self._layer = None

    def _add_to_viewer(self, layer: Layer) -> None:
        """Add `layer`, in place of the current one if there is one."""
        layers, previous = self._viewer.layers, self.layer
        layer.metadata[VIEWER_ID_KEY] = id(self._viewer)
        self._layer = layer
        # napari paints at once when it gains or loses a slider, and the overlays must then have an image.
        layers.insert(len(layers) if previous is None else layers.index(previous) + 1, layer)
        if previous is not None:
            layers.remove(previous)

    def _add_unselected(self, layer: Layer) -> None:
        """Add `layer`, and keep the managed layer that has the keyboard and the mouse selected."""
        active_layer = self._viewer.layers.selection.active
        self._add_to_viewer(layer)
        if active_layer is not None and is_managed_layer(active_layer):
            self._viewer.layers.selection.active = active_layer


class ManagedImageLayer(ManagedLayer):
    """A managed Image layer."""

    def show_pyramid(self, levels: list[Any], **attributes: Any) -> None:
        """Display an image. The existing layer is reused where possible, which is faster than adding one.

        Parameters
        ----------
        levels : list of array-like
            (rows, columns) or (rows, columns, 3) resolution levels, finest first.
        **attributes
            Keyword arguments of `napari.layers.Image`, for a newly created layer.
        """
        layer, finest = self.layer, levels[0]
        is_plain = layer is not None and layer.ndim == 2 and not layer.multiscale
        if is_plain and len(levels) == 1 and layer.data.ndim == finest.ndim:
            layer.data = finest
            if finest.dtype != np.uint8 or layer.contrast_limits != [0, 255]:
                layer.reset_contrast_limits_range()
                layer.reset_contrast_limits()
            return
        data = finest if len(levels) == 1 else levels
        self._add_unselected(Image(data, name=self._name, rgb=finest.ndim == 3, **attributes))
