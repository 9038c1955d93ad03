"""File and directory dialogs. Each returns None if the user cancels it."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from shapefinder.plugin.session.state import Session


def get_start_directory(session: Session) -> Path:
    """Return the directory in which dialogs open: the project's root, or else the home directory."""
    project = session.navigation.project
    return project.root if project and project.root.exists() else Path.home()


def ask_directory(parent: QWidget, title: str, start_directory: Path) -> Path | None:
    """Ask for an existing directory."""
    name = QFileDialog.getExistingDirectory(parent, title, str(start_directory))
    return Path(name) if name else None


def ask_open_path(parent: QWidget, title: str, start_directory: Path, name_filter: str) -> Path | None:
    """Ask for a file to read. `name_filter` is in Qt's syntax, as in "Models (*.shapefinder)"."""
    name, _ = QFileDialog.getOpenFileName(
        parent, title, str(start_directory), f"{name_filter};;All files (*)"
    )
    return Path(name) if name else None


def ask_save_path(
    parent: QWidget, title: str, default_path: Path, suffixes: Sequence[str] = ()
) -> Path | None:
    """Ask for a file to write, with one of `suffixes`, or else with the suffix of `default_path`."""
    name_filters = ";;".join(f"*{suffix}" for suffix in suffixes or [default_path.suffix])
    dialog = QFileDialog(parent, title, str(default_path), name_filters)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # The dialog appends the suffix itself, so that its overwrite confirmation concerns the right file.
    dialog.setDefaultSuffix(default_path.suffix)
    dialog.filterSelected.connect(lambda name_filter: dialog.setDefaultSuffix(name_filter.lstrip("*")))
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path
