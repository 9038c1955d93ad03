"""The progress bar and the status message, below every panel."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QProgressBar, QScrollArea

from shapefinder.plugin.precompilation import is_compiling
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import DETECTING, EVALUATING, TRACKING, TRAINING
from shapefinder.plugin.widgets.controls import (
    WARNING_STYLE,
    Button,
    Panel,
    WrappingLabel,
    create_column,
    create_row,
    set_column_layout,
    with_tooltip,
)

_MAX_SECONDS_SHOWN = 90
"""A longer remaining time is shown in minutes."""
_HEIGHT_IN_LINES = 5
"""The footer's height is fixed, so that no control moves when a message or the progress bar appears."""
_MAX_MESSAGE_CHARACTERS = 500
"""A longer message is truncated. Its tooltip has the full text."""


class Footer(Panel):
    """The running task with its Cancel button, and the latest status message."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.stage_label = WrappingLabel()
        self.progress_bar = with_tooltip(QProgressBar(), "The task's progress.")
        self.cancel_button = Button(
            session, "Cancel", "Stop the task. The last model and all saved work are kept.", self._cancel_task
        )
        self.message_label = WrappingLabel()
        progress_row = create_row(self.progress_bar, self.cancel_button, stretch_index=0)
        self._task_controls = create_column(self.stage_label, progress_row)
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        message_area = QScrollArea()
        message_area.setWidgetResizable(True)
        message_area.setFrameShape(QFrame.Shape.NoFrame)
        message_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        message_area.setMinimumHeight(1)
        message_area.setWidget(create_column(self.message_label))
        set_column_layout(self, self._task_controls, message_area).setStretchFactor(message_area, 1)
        session.task.progressed.connect(self.refresh)
        session.status.changed.connect(self.refresh)

    def refresh(self) -> None:
        task, status = self.session.task, self.session.status
        self.setFixedHeight(_HEIGHT_IN_LINES * self.fontMetrics().lineSpacing())
        self._task_controls.setVisible(task.is_running)
        self.progress_bar.setValue(round(100 * task.progress.fraction))
        self.stage_label.show_text(self._format_stage())
        style = WARNING_STYLE if status.is_error else ""
        if style != self.message_label.styleSheet():
            self.message_label.setStyleSheet(style)
        is_long = len(status.text) > _MAX_MESSAGE_CHARACTERS
        ending = "… (hover for the full message)" if is_long else ""
        self.message_label.show_text(status.text[:_MAX_MESSAGE_CHARACTERS] + ending)
        self.message_label.setToolTip(status.text if is_long else "")

    def _format_stage(self) -> str:
        task = self.session.task
        stage = task.progress.stage
        text = stage if stage.startswith(task.title) else f"{task.title}: {stage}"
        if is_compiling() and task.title in (TRAINING, DETECTING, TRACKING, EVALUATING):
            return f"{text} (the first run also compiles the detector)"
        if (seconds := task.estimate_remaining_seconds()) is None:
            return text
        duration = f"{seconds / 60:.0f} min" if seconds > _MAX_SECONDS_SHOWN else f"{seconds:.0f} s"
        return f"{text}, about {duration} left"

    def _cancel_task(self) -> None:
        self.session.status.show_status(f"{self.session.task.title} was cancelled.")
        self.session.task.cancel()
        self.session.navigation.reload_record()
