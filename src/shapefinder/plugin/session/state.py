"""The parts of a window's state, and the one signal that announces their changes."""

from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, Signal

from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.plugin.session.active_model import ActiveModel
from shapefinder.plugin.session.history import EditHistory
from shapefinder.plugin.session.navigation import Navigation
from shapefinder.plugin.session.selection import Selection
from shapefinder.plugin.session.status import StatusMessage
from shapefinder.plugin.session.tasks import BackgroundTask, create_debounce_timer
from shapefinder.project.store import Project

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model


class Session(QObject):
    """The state of one window. Each part exposes read-only properties, and changes only through its methods.

    Attributes
    ----------
    status : StatusMessage
    task : BackgroundTask
    navigation : Navigation
    selection : Selection
    history : EditHistory
    active_model : ActiveModel
    changed : Signal()
        Emitted once for any burst of changes, after the current event. Listeners then refresh themselves.
    """

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.status = StatusMessage()
        self.task = BackgroundTask()
        self.navigation = Navigation(self.status)
        self.selection = Selection(self.navigation, self.status)
        self.history = EditHistory(self.navigation, self.selection, self.status)
        self.active_model = ActiveModel()
        self._change_timer = create_debounce_timer(self.changed.emit, self)
        for part in (self.task, self.navigation, self.selection, self.history, self.active_model):
            part.changed.connect(self.notify_changed)
        self.task.failed.connect(self.status.show_error)

    def notify_changed(self) -> None:
        """Emit `changed` as soon as the current event has been handled."""
        self._change_timer.start(0)

    def get_project_model(self) -> "Model | None":
        """Return the active model, if it was trained in the open project."""
        project = self.navigation.project
        return self.active_model.model if project and self.active_model.path == project.model_path else None

    def reload_project(self) -> None:
        """Read all records again in the background, as is needed after a change of the scheme."""
        self.navigation.reload_record()
        if (project := self.navigation.project) is not None:
            self.task.start("Reading the project", _refresh_steps(project), lambda _: None)


def _refresh_steps(project: Project) -> Steps[None]:
    yield Progress("Reading", 0)
    project.refresh()
