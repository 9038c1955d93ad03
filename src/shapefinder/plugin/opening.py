"""Opening the workbench from outside it, as napari's reader and the demo do."""

from pathlib import Path

import napari

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.plugin.workbench import Workbench


def open_workbench(viewer: napari.Viewer | None = None) -> Workbench:
    """Return the workbench of `viewer`, by default the current viewer. Dock and show it if necessary."""
    viewer = viewer or napari.current_viewer()
    if viewer is None:
        raise ShapefinderError("no napari window is open")
    # napari's menu names the dock differently from `add_plugin_dock_widget`, which would open a second one.
    docked = [widget for widget in viewer.window.dock_widgets.values() if type(widget) is Workbench]
    workbench = (
        docked[0] if docked else viewer.window.add_plugin_dock_widget("napari-shapefinder", "Workbench")[1]
    )
    assert isinstance(workbench, Workbench)
    dock = workbench.parentWidget()
    assert dock is not None
    dock.show()
    dock.raise_()
    return workbench


def open_model(path: Path) -> None:
    """Make the model file `path` the active model, and show the Detect tab."""
    workbench = open_workbench()
    workbench.context.session.active_model.load_file(path)
    workbench.show_panel("Detect")


def open_video(path: Path) -> None:
    """Show the video `path` in the workbench, with the project of its directory."""
    open_workbench().context.sources.open_video(path)


def open_annotations(path: Path) -> None:
    """Import the annotation file `path` into the project of its photos, and show them."""
    open_workbench().context.sources.import_annotations(path)
