"""napari's Open for annotation files, models and videos. The workbench creates their layers."""

from collections.abc import Callable
from pathlib import Path

Paths = str | list[str]

_NO_LAYERS = [(None,)]
"""napari's sentinel for a reader that succeeded without adding a layer."""


def get_reader(path: Paths) -> Callable[[Paths], list[tuple[None]]] | None:
    """Return the reader for a single `path`, and None for several: those are imported as a directory."""
    return _read_file if isinstance(path, str) or len(path) == 1 else None


def _read_file(path: Paths) -> list[tuple[None]]:
    from shapefinder.io.discovery import VIDEO_SUFFIXES
    from shapefinder.plugin.opening import open_annotations, open_model, open_video

    file = Path(path if isinstance(path, str) else path[0])
    openers = {".shapefinder": open_model, **dict.fromkeys(VIDEO_SUFFIXES, open_video)}
    openers.get(file.suffix.lower(), open_annotations)(file)
    return _NO_LAYERS
