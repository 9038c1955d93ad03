"""The basic controls and layouts of all panels. Every control requires a tooltip."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QColor, QKeySequence, QPalette, QShortcut
from qtpy.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget
from superqt import QCollapsible

from shapefinder.plugin.colours import GREY
from shapefinder.plugin.session.state import Session

WARNING_STYLE = "background: rgba(240, 96, 42, 80); padding: 4px; border-radius: 3px;"
"""Tints the background and leaves the text colour to the theme, so that it is legible in light and dark."""
BOLD_STYLE = "font-weight: bold;"
PANEL_MARGIN = 4

_ROW_SPACING, _COLUMN_SPACING = 4, 5
_MIN_COMBO_BOX_CHARACTERS = 3

Widget = TypeVar("Widget", bound=QWidget)


class Button(QPushButton):
    """A push button that shows an input error from its action as a status message.

    Parameters
    ----------
    session : Session
        Receives the error messages.
    text, tooltip : str
        The label, and the tooltip while the button is enabled.
    action : callable
        Called without arguments on a click.
    keys : sequence of str
        Keyboard shortcuts, which work while the button is visible.
    is_primary : bool
        Whether to emphasise it as the panel's main action.
    """

    def __init__(
        self,
        session: Session,
        text: str,
        tooltip: str,
        action: Callable[[], object],
        keys: Sequence[str] = (),
        is_primary: bool = False,
    ) -> None:
        super().__init__(text)
        self._status, self._action = session.status, action
        self._enabled_tooltip = f"{tooltip} Key: {' or '.join(keys)}" if keys else tooltip
        self.setToolTip(self._enabled_tooltip)
        # A click leaves the keyboard focus on the canvas, where the space bar pans.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        if is_primary:
            self.setStyleSheet("QPushButton { font-weight: bold; padding: 6px; }")
        self.clicked.connect(self._run_action)
        for key in keys:
            shortcut = QShortcut(QKeySequence(key), self)
            shortcut.activated.connect(self.click)
            shortcut.activatedAmbiguously.connect(self.click)

    def set_disabled_reason(self, reason: str) -> None:
        """Disable the button and show `reason` as its tooltip. An empty `reason` enables it."""
        self.setEnabled(not reason)
        self.setToolTip(reason or self._enabled_tooltip)

    def _run_action(self) -> None:
        with self._status.catch_errors():
            self._action()


class WrappingLabel(QLabel):
    """Selectable plain text that is hidden while it is empty, and never widens the dock.

    With `reserved_line_count`, it always takes the height of that many lines, so that the controls below it
    do not move when the text wraps.
    """

    def __init__(self, text: str = "", style: str = "", reserved_line_count: int = 0) -> None:
        super().__init__(text)
        self._reserved_line_count = reserved_line_count
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setMinimumWidth(1)
        self.setStyleSheet(style)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        if not text:
            self.hide()

    def show_text(self, text: str) -> None:
        """Display `text`, or hide the label if `text` is empty."""
        self.setText(text)
        self.setVisible(bool(text or self._reserved_line_count))
        if self._reserved_line_count:
            # The theme's font and padding are not yet set in the constructor.
            self.ensurePolished()
            margins = self.contentsMargins()
            text_height = self._reserved_line_count * (self.fontMetrics().lineSpacing() + 1)
            self.setMinimumHeight(text_height + margins.top() + margins.bottom())


class Panel(QWidget):
    """A widget that displays the session, and refreshes itself only while it is visible."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        session.changed.connect(self._refresh_if_visible)

    def refresh(self) -> None:
        """Update the controls from the session."""
        raise NotImplementedError

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def _refresh_if_visible(self) -> None:
        if self.isVisible():
            self.refresh()


def with_tooltip(widget: Widget, tooltip: str) -> Widget:
    """Set the tooltip of `widget`, and return the widget."""
    widget.setToolTip(tooltip)
    return widget


def create_check_box(
    text: str, tooltip: str, on_clicked: Callable[[bool], object] | None = None
) -> QCheckBox:
    """Return a check box. `on_clicked` is called for the user's clicks only, and not by `setChecked`."""
    check_box = with_tooltip(QCheckBox(text), tooltip)
    check_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if on_clicked:
        check_box.clicked.connect(on_clicked)
    return check_box


def create_combo_box(tooltip: str, items: Iterable[str] = ()) -> QComboBox:
    """Return a combo box that never widens the dock, and leaves the keyboard focus on the canvas."""
    combo_box = with_tooltip(QComboBox(), tooltip)
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(_MIN_COMBO_BOX_CHARACTERS)
    combo_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    combo_box.addItems(list(items))
    return combo_box


def create_row(*widgets: QWidget, stretch_index: int | None = None) -> QWidget:
    """Return a container with `widgets` side by side. The one at `stretch_index` takes the spare width."""
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(_ROW_SPACING)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == stretch_index))
    return container


def create_labelled_row(widgets_by_label: dict[str, QWidget]) -> QWidget:
    """Return a container with each widget after its label. The widgets share the spare width equally."""
    container = create_row()
    layout = container.layout()
    assert isinstance(layout, QHBoxLayout)
    for label, widget in widgets_by_label.items():
        layout.addWidget(QLabel(label))
        layout.addWidget(widget, 1)
    return container


def create_column(*widgets: QWidget) -> QWidget:
    """Return a container with `widgets` one below the other, to be shown and hidden together."""
    container = QWidget()
    set_column_layout(container, *widgets)
    return container


def set_column_layout(parent: QWidget, *widgets: QWidget, margin: int = 0) -> QVBoxLayout:
    """Lay out `widgets` one below the other in `parent`, and return the layout."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(_COLUMN_SPACING)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def create_collapsible(title: str, tooltip: str, *widgets: QWidget) -> QCollapsible:
    """Return a collapsed section that shows `widgets` when its title is clicked."""
    section = QCollapsible(title)
    button = with_tooltip(section.toggleButton(), tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.setStyleSheet("QPushButton { text-align: left; background: transparent; padding: 2px; }")
    # The arrows are rendered once, in the palette's text colour. Grey is legible in both themes.
    palette = button.palette()
    palette.setColor(QPalette.ColorRole.WindowText, QColor(GREY))
    button.setPalette(palette)
    section.setCollapsedIcon("▶")
    section.setExpandedIcon("▼")
    section.setDuration(0)
    layout, content = section.layout(), section.content()
    assert layout is not None
    layout.setContentsMargins(0, 0, 0, 0)
    section.addWidget(create_column(*widgets))
    # QCollapsible only limits the content's height. Hiding it also suspends its panels and their shortcuts.
    content.hide()
    section.toggled.connect(content.setVisible)
    content.installEventFilter(_HeightUpdater(section))
    return section


class _HeightUpdater(QObject):
    """Updates the height limit of an expanded section when its content gains or loses a control."""

    def __init__(self, section: QCollapsible) -> None:
        super().__init__(section)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        section = self.parent()
        is_layout_change = event is not None and event.type() == QEvent.Type.LayoutRequest
        if is_layout_change and isinstance(section, QCollapsible) and section.isExpanded():
            section.expand(animate=False)
        return False
