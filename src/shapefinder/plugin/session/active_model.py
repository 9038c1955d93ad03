"""The model that detection uses."""

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, Signal

from shapefinder.project.user_data import add_recent_model

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model


class ActiveModel(QObject):
    """The model in use and its file. `changed` is emitted whenever they are replaced."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._model: Model | None = None
        self._path: Path | None = None

    @property
    def model(self) -> "Model | None":
        """The model; None until one is trained or loaded."""
        return self._model

    @property
    def path(self) -> Path | None:
        """The model's file; None until a model is trained or loaded."""
        return self._path

    def set_model(self, model: "Model", path: Path) -> None:
        """Use `model`, which is stored at `path`, and add it to the recent models."""
        self._model, self._path = model, path
        add_recent_model(path)
        self.changed.emit()

    def load_file(self, path: Path) -> None:
        """Use the model stored at `path`. If the file cannot be read, the current model stays active."""
        from shapefinder.io.serialization.model_file import load_model

        self.set_model(load_model(path), path)
