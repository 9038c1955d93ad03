"""Naming a model file by its study and date."""

from datetime import datetime
from pathlib import Path

from shapefinder.project.store import STORE_NAME

_DEFAULT_STEM = "model"


def describe_model(path: Path) -> str:
    """Return a label such as 'stickleback, 8 Jan 2027 11:40', without opening the file.

    The study is the file's name or, for a file with the default name, that of the study's directory.
    The date is the time at which the file was written, and is left out if the file is gone.
    """
    path = path.absolute()
    study = path.stem
    if study == _DEFAULT_STEM:
        study = (path.parents[1] if path.parent.name == STORE_NAME else path.parent).name or study
    try:
        written = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
    except OSError:
        return study
    return f"{study}, {written.day} {written:%b %Y %H:%M}"
