"""The precedence between the widgets' keyboard shortcuts and napari's."""

from app_model.backends.qt import qkeysequence2modelkeybinding
from napari.layers import Image, Layer
from qtpy.QtGui import QShortcut
from qtpy.QtWidgets import QWidget

from shapefinder.plugin.layers.managed import is_managed_layer


def update_shortcuts(parent: QWidget, active_layer: Layer | None) -> None:
    """Enable the shortcuts in `parent` that cannot conflict with napari's for `active_layer`.

    Qt would otherwise deliver a key to the shortcut before napari sees it. On a user's Image layer, which
    is usually the photo, only the keys that napari binds there are disabled. On any other layer of the
    user's, all are.
    """
    for shortcut in parent.findChildren(QShortcut):
        if active_layer is None or is_managed_layer(active_layer):
            shortcut.setEnabled(True)
        elif isinstance(active_layer, Image):
            binding = qkeysequence2modelkeybinding(shortcut.key())
            shortcut.setEnabled(
                binding not in active_layer.keymap and binding not in active_layer.class_keymap
            )
        else:
            shortcut.setEnabled(False)
