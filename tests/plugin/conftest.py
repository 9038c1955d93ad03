"""A real napari window, and a driver that operates it with mouse and key events.

Creating a window takes seconds, so all tests share one. Each test gets a new workbench and session.
"""

import gc
import shutil
from contextlib import contextmanager

import napari
import napari_builtins
import numpy as np
import pytest
from napari import settings as napari_settings
from npe2 import PluginManifest
from PIL import Image
from qtpy.QtCore import QEvent, QPoint, Qt, QTimer
from qtpy.QtGui import QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QScrollArea

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.plugin import context, workbench
from shapefinder.plugin.opening import open_workbench
from shapefinder.project import user_data
from shapefinder.project.importing import import_dataset
from shapefinder.project.store import Project
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image

LEFT_BUTTON = Qt.MouseButton.LeftButton
TASK_TIMEOUT_MILLISECONDS, TIMEOUT_MILLISECONDS = 900_000, 60_000
# napari drops mouse moves that follow each other faster.
MOVE_INTERVAL_MILLISECONDS = 25


class GuiDriver:
    """Sends events to the window, as the window system does, so that Qt finds the widget under them."""

    def __init__(self, viewer, qtbot, monkeypatch):
        self.viewer, self._qtbot, self._monkeypatch = viewer, qtbot, monkeypatch
        self.workbench = open_workbench(viewer)
        self.context = self.workbench.context
        self.session, self.canvas = self.context.session, self.context.canvas
        self.navigation, self.selection = self.session.navigation, self.session.selection
        self.status, self.history = self.session.status, self.session.history
        # Only the tests of proposals switch them on: they would add specimens to every other test's photos.
        self.context.tools.specimen_proposer.set_automatic(False)
        self.window = viewer.window._qt_window
        self.window.resize(1400, 900)
        self.activate_window()

    def activate_window(self):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)

    def wait_until(self, condition, timeout=TIMEOUT_MILLISECONDS):
        self._qtbot.waitUntil(condition, timeout=timeout)

    def wait_until_idle(self):
        """Wait until no task is running and the current frame is displayed, with all its layers drawn."""
        QApplication.processEvents()
        self.wait_until(lambda: not self.session.task.is_running, TASK_TIMEOUT_MILLISECONDS)
        self.wait_until(lambda: not self.context.tools.refitter.is_refitting, TASK_TIMEOUT_MILLISECONDS)
        QApplication.processEvents()
        self.wait_until(lambda: self.canvas.is_ready or not self.navigation.frame or self._has_image_failed())
        for _ in range(3):
            QApplication.processEvents()
        self.wait_until(lambda: not self.canvas.is_drawing and not self.canvas.tracks.is_loading)

    def choose_path(self, path):
        """Make the next file dialogs return `path`."""
        self._monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
        self._monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        self._monkeypatch.setattr(QFileDialog, "exec", lambda _: 1)
        self._monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(path)])

    def open_directory(self, directory):
        self.choose_path(directory)
        self.click_widget(self.workbench.navigator.open_button)

    def open_video(self, path):
        self.choose_path(path)
        self.click_widget(self.workbench.navigator.open_video_button)

    def import_file(self, path):
        self.choose_path(path)
        self.click_widget(self.workbench.navigator.import_button)

    def export_file(self, path, format_title):
        controls = self.open_tab("Detect").export
        controls.format_list.setCurrentIndex(
            controls.format_list.findText(format_title, Qt.MatchFlag.MatchStartsWith)
        )
        self.choose_path(path)
        self.click_widget(controls.export_button)

    def open_photo(self, index):
        self.navigation.open_frame(self.navigation.frames[index])
        self.wait_until_idle()

    def open_tab(self, title):
        tab_bar = self.workbench.tabs.tabBar()
        self.click_widget(tab_bar, tab_bar.tabRect(self.workbench.titles.index(title)).center())
        return self.workbench.panels[title]

    def open_train_tab(self):
        panel = self.open_tab("Train")
        self.wait_until(panel.train_button.isEnabled)
        return panel

    def expand_section(self, section):
        self.click_widget(section.toggleButton())

    def click_widget(self, widget, position=None, wait=True):
        QApplication.processEvents()
        assert widget.isVisible() and widget.isEnabled(), widget.toolTip()
        for area in self.workbench.findChildren(QScrollArea):
            if area.isAncestorOf(widget):
                area.ensureWidgetVisible(widget)
        window, position = widget.window(), position or QPoint(8, widget.height() // 2)
        QTest.mouseClick(window.windowHandle(), LEFT_BUTTON, pos=widget.mapTo(window, position))
        if wait:
            self.wait_until_idle()

    def press_keys(self, *keys):
        for key in keys:
            combination = QKeySequence(key)[0]
            QTest.keyClick(self.window.windowHandle(), combination.key(), combination.keyboardModifiers())
            self.wait_until_idle()

    def click_canvas(self, *world_points, button=LEFT_BUTTON):
        for world_point in world_points:
            position = self._map_to_window(world_point)
            QTest.mouseMove(self.window.windowHandle(), position)
            QTest.mouseClick(self.window.windowHandle(), button, pos=position)
            self.wait_until_idle()

    def right_click_canvas(self, world_point):
        self.click_canvas(world_point, button=Qt.MouseButton.RightButton)

    def drag_on_canvas(self, *world_points):
        handle, positions = self.window.windowHandle(), [*map(self._map_to_window, world_points)]
        QTest.mouseMove(handle, positions[0])
        QTest.mousePress(handle, LEFT_BUTTON, pos=positions[0])
        for position in positions[1:]:
            QTest.qWait(MOVE_INTERVAL_MILLISECONDS)
            QTest.mouseMove(handle, position)
        QTest.qWait(MOVE_INTERVAL_MILLISECONDS)
        QTest.mouseRelease(handle, LEFT_BUTTON, pos=positions[-1])
        self.wait_until_idle()

    def read_saved_entries(self):
        """Return the current frame's entries, as another program would read them from disk."""
        project = self.navigation.project
        return Project(project.root, project.store).read_record(self.navigation.frame.key).entries

    def get_table_texts(self, column):
        model = self.workbench.panels["Detect"].review.table.model()
        return [model.index(row, column).data() for row in range(model.rowCount())]

    def _has_image_failed(self):
        return self.status.is_error and self.canvas._image_request._future is None

    def _map_to_window(self, world_point):
        """Use vispy's own transform, so that the plugin's arithmetic is not checked against itself."""
        canvas = self.viewer.window._qt_viewer.canvas
        transform = canvas.view.scene.node_transform(canvas.view.canvas.scene)
        x, y = transform.map([world_point[1], world_point[0]])[:2]
        assert 0 <= x < canvas.native.width() and 0 <= y < canvas.native.height()
        return canvas.native.mapTo(self.window, QPoint(round(x), round(y)))


@contextmanager
def open_viewer():
    viewer = napari.Viewer()
    try:
        yield viewer
    finally:
        viewer.close()


def reset_viewer(viewer):
    """Remove the layers, the docks and the plugin's state."""
    viewer.window.remove_dock_widget("all")
    if (viewer_context := context._contexts_by_viewer_id.pop(id(viewer), None)) is not None:
        viewer_context.session.task.cancel()
        viewer_context.tools.specimen_proposer.set_automatic(False)
        viewer.mouse_drag_callbacks.pop()
        # The shared viewer's events still start the discarded context's timers. If another thread collects
        # the context meanwhile, Qt defers its deletion, and a timer would fire on a finalized object.
        for owner in viewer_context.session, viewer_context.canvas, viewer_context.tools.refitter:
            for timer in owner.findChildren(QTimer):
                timer.blockSignals(True)
    viewer.layers.clear()
    viewer.reset_view()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    QApplication.processEvents()


@pytest.fixture(scope="session")
def shared_viewer(qapp):
    with pytest.MonkeyPatch.context() as monkeypatch:
        # Default settings, which are never saved to the user's file.
        monkeypatch.setattr(napari_settings, "_SETTINGS", None)
        settings = napari_settings.get_settings(path=None)
        # On a busy machine a key click outlasts the default, and napari then reverts the mode that it chose.
        settings.application.hold_button_delay = TIMEOUT_MILLISECONDS / 1000
        with open_viewer() as viewer:
            # napari runs a full garbage collection whenever a layer is removed, which this makes fast.
            gc.freeze()
            yield viewer
            gc.unfreeze()


@pytest.fixture(autouse=True)
def _isolate_user_data(tmp_path_factory, monkeypatch):
    data_directory = tmp_path_factory.mktemp("user data")
    monkeypatch.setattr(user_data, "get_data_directory", lambda: data_directory)
    monkeypatch.setattr(workbench, "compile_in_background", lambda: None)


@pytest.fixture
def plugin_manager(npe2pm, request):
    """A plugin manager with only napari's built-in plugin and this checkout's manifest."""
    npe2pm.register(PluginManifest.from_file(request.config.rootpath / "napari.yaml"))
    npe2pm.register(PluginManifest.from_file(f"{napari_builtins.__path__[0]}/builtins.yaml"))
    return npe2pm


@pytest.fixture
def viewer(shared_viewer, plugin_manager):
    """The shared viewer, empty and without the workbench."""
    yield shared_viewer
    reset_viewer(shared_viewer)


@pytest.fixture
def gui(viewer, qtbot, monkeypatch):
    return GuiDriver(viewer, qtbot, monkeypatch)


@pytest.fixture
def second_gui(gui, qtbot, monkeypatch):
    with open_viewer() as viewer:
        yield GuiDriver(viewer, qtbot, monkeypatch)


@pytest.fixture(scope="session")
def samples():
    """The (image, specimens) of five photos with four fish each. `model` is trained on the first three."""
    return [draw_fish_image(seed) for seed in (1, 2, 3, 20, 21)]


@pytest.fixture
def photo_directory(tmp_path, samples):
    """The five photos of `samples`, without annotations."""
    directory = tmp_path / "pond é"
    directory.mkdir()
    for index, (image, _) in enumerate(samples):
        Image.fromarray(np.asarray(image)).save(directory / f"{index}.png", compress_level=1)
    return directory


@pytest.fixture
def annotations(photo_directory, samples):
    """The twelve fish of the first three photos."""
    photos = (Photo(photo_directory / f"{index}.png", (480, 640), samples[index][1]) for index in range(3))
    return Dataset(tuple(photos), FISH_SCHEME)


@pytest.fixture
def annotated_directory(photo_directory, annotations):
    """`photo_directory`, with `annotations` in its project."""
    run_to_completion(import_dataset(Project(photo_directory), annotations))
    return photo_directory


@pytest.fixture
def annotate_panel(gui, photo_directory):
    """The Annotate panel on `photo_directory`, with a scheme of three landmarks and a curve."""
    Project(photo_directory).set_scheme(Scheme(("snout", "tail", "belly"), curves=(Curve("back", 5, 0, 1),)))
    gui.open_directory(photo_directory)
    return gui.workbench.panels["Annotate"]


@pytest.fixture
def detect_panel(gui, annotated_directory, model_path):
    """The Detect panel on `annotated_directory`, whose project has a trained model."""
    shutil.copy(model_path, Project(annotated_directory).model_path)
    gui.open_directory(annotated_directory)
    gui.wait_until(lambda: gui.session.active_model.model is not None)
    return gui.open_tab("Detect")
