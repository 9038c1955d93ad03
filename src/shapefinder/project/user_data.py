"""The per-user data directory: recent models, and projects that cannot be stored beside their photos."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import platformdirs

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_text
from shapefinder.project.store import STORE_NAME, Project, find_project_root

_MAX_RECENT_MODELS = 8
_RECENT_MODELS_NAME = "recent-models.json"


def get_data_directory() -> Path:
    """Return the per-user data directory, which may not exist yet."""
    return platformdirs.user_data_path("shapefinder", appauthor=False)


def list_recent_models() -> list[Path]:
    """Return the recently used model files that still exist, newest first."""
    try:
        paths = [Path(name) for name in json.loads((get_data_directory() / _RECENT_MODELS_NAME).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []
    return [path for path in paths if path.is_file()]


def add_recent_model(path: Path) -> None:
    """Put a model first among the recent ones. The list is a convenience, so a failed save is no error."""
    paths = list(dict.fromkeys([path.resolve(), *list_recent_models()]))[:_MAX_RECENT_MODELS]
    with suppress(ShapefinderError):
        write_text(
            get_data_directory() / _RECENT_MODELS_NAME, json.dumps(list(map(str, paths))), backup=False
        )


def open_directory_project(directory: Path) -> Project:
    """Return the project beside the photos, or one in the data directory if none can be created there."""
    project = Project(find_project_root(directory))
    digest = hashlib.sha256(bytes(project.root)).hexdigest()[:10]
    user_store = get_data_directory() / "projects" / f"{project.root.name}-{digest}" / STORE_NAME
    if not project.store.exists() and (user_store.exists() or not project.is_writable):
        return Project(project.root, user_store)
    return project


def find_layer_project(name: str) -> Project | None:
    """Return the project that has records for the file-less image `name`, if there is one."""
    projects = (Project(path) for path in sorted((get_data_directory() / "layers").glob("*")))
    return next((project for project in projects if project.has_records_for(name)), None)


def create_layer_project() -> Project:
    """Create a project for images that have no file."""
    return Project(get_data_directory() / "layers" / uuid4().hex[:12])
