"""The dock widgets: the whole workbench, and each of its panels alone."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from napari import Viewer
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QSizePolicy, QTabWidget, QWidget

from shapefinder.plugin.context import ViewerContext, get_context
from shapefinder.plugin.precompilation import compile_in_background
from shapefinder.plugin.widgets.annotate import AnnotatePanel
from shapefinder.plugin.widgets.controls import PANEL_MARGIN, Panel, set_column_layout
from shapefinder.plugin.widgets.detect import DetectPanel
from shapefinder.plugin.widgets.footer import Footer
from shapefinder.plugin.widgets.navigator import Navigator
from shapefinder.plugin.widgets.shapes import ShapesPanel
from shapefinder.plugin.widgets.shortcuts import update_shortcuts
from shapefinder.plugin.widgets.train import TrainPanel

_WIDTH_CHARACTERS, _MIN_WIDTH, _PREFERRED_HEIGHT = 52, 370, 700


class _Tab(NamedTuple):
    create_panel: Callable[[ViewerContext], Panel]
    tooltip: str


_TABS = {
    "Annotate": _Tab(AnnotatePanel, "Annotate about 20 specimens."),
    "Train": _Tab(TrainPanel, "Train a model on them."),
    "Detect": _Tab(DetectPanel, "Detect all the others, review them and export."),
    "Shapes": _Tab(ShapesPanel, "Analyse how their shapes vary."),
}


class Workbench(QWidget):
    """Annotate, train, detect, correct and retrain in one dock.

    Parameters
    ----------
    napari_viewer : Viewer
        The viewer, which napari passes by this name.

    Attributes
    ----------
    context : ViewerContext
        The state that all of the viewer's Shapefinder widgets share.
    panels : dict
        The panel of each tab, by title.
    """

    titles: ClassVar[tuple[str, ...]] = tuple(_TABS)

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.context = context = get_context(napari_viewer)
        self.navigator, self.footer = Navigator(context), Footer(context.session)
        self.panels: dict[str, Any] = {title: _TABS[title].create_panel(context) for title in self.titles}
        self.tabs = QTabWidget()
        self.tabs.setTabBarAutoHide(True)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        for index, (title, panel) in enumerate(self.panels.items()):
            scroll_area = QScrollArea()
            scroll_area.setWidgetResizable(True)
            scroll_area.setFrameShape(QFrame.Shape.NoFrame)
            scroll_area.setWidget(panel)
            self.tabs.addTab(scroll_area, f"{index + 1} {title}")
            self.tabs.setTabToolTip(index, _TABS[title].tooltip)
        self.tabs.tabBarClicked.connect(self._clear_status)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setMinimumWidth(self.sizeHint().width())
        layout = set_column_layout(self, self.navigator, self.tabs, self.footer, margin=PANEL_MARGIN)
        layout.setStretchFactor(self.tabs, 1)
        context.tools.active_layer_changed.connect(self._update_shortcuts)
        self._update_shortcuts()
        compile_in_background()

    def show_panel(self, title: str) -> Any:
        """Switch to the tab `title`, and return its panel."""
        self.tabs.setCurrentIndex(self.titles.index(title))
        return self.panels[title]

    def sizeHint(self) -> QSize:
        width = max(self.fontMetrics().averageCharWidth() * _WIDTH_CHARACTERS, _MIN_WIDTH)
        return QSize(width, _PREFERRED_HEIGHT)

    def showEvent(self, event: Any) -> None:
        self.context.set_widget_visible(self, True)

    def hideEvent(self, event: Any) -> None:
        with suppress(RuntimeError):  # At interpreter exit, Qt may delete the canvas first.
            self.context.set_widget_visible(self, False)

    def _clear_status(self) -> None:
        self.context.session.status.clear()

    def _update_shortcuts(self) -> None:
        update_shortcuts(self, self.context.viewer.layers.selection.active)


class AnnotateWidget(Workbench):
    """The Annotate panel alone."""

    titles = ("Annotate",)


class TrainWidget(Workbench):
    """The Train panel alone."""

    titles = ("Train",)


class DetectWidget(Workbench):
    """The Detect panel alone."""

    titles = ("Detect",)


class ShapesWidget(Workbench):
    """The Shapes panel alone."""

    titles = ("Shapes",)
