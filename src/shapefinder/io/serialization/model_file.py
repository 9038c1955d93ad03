"""The model file: one versioned zip of JSON and arrays. Loading it runs no code and writes nothing."""

import json
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_bytes
from shapefinder.io.backbone_weights import get_backbone
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.limits import check_archive
from shapefinder.io.serialization.archive import add_member, read_document, read_member, write_object
from shapefinder.io.serialization.migrations import MODEL_FORMAT_VERSION, migrate_model
from shapefinder.io.serialization.structuring import structure_json

_HEADER_MEMBER = "shapefinder.json"
_ROOT_NAME = "model"


def save_model(model: Model, path: PathName) -> None:
    """Write a model file atomically. The same model gives the same bytes.

    Parameters
    ----------
    model : Model
        A trained or loaded model.
    path : str or os.PathLike
        The output file, by convention with the suffix ".shapefinder".
    """
    content = BytesIO()
    with ZipFile(content, "w") as archive:
        add_member(archive, _HEADER_MEMBER, json.dumps({"version": MODEL_FORMAT_VERSION}).encode())
        write_object(archive, _ROOT_NAME, model)
    write_bytes(path, content.getvalue())


def load_model(path: PathName) -> Model:
    """Read a model file that this or an earlier release wrote.

    Parameters
    ----------
    path : str or os.PathLike
        A file that `save_model` wrote.

    Returns
    -------
    Model

    Raises
    ------
    ShapefinderError
        If the file is not a model, is damaged, or needs a later release.
    """
    with add_path_to_errors(path, "is not a Shapefinder model, or is damaged"), ZipFile(path) as archive:
        check_archive(archive)
        version = _read_format_version(archive)
        try:
            document = read_document(archive, _ROOT_NAME)
            migrate_model(document, version)
            model = structure_json(Model, document, _ROOT_NAME)
            return replace(model, backbone=get_backbone()) if model.needs_backbone else model
        except ShapefinderError as error:
            raise ShapefinderError(f"is a damaged model, or from another release: {error}") from error


def _read_format_version(archive: ZipFile) -> int:
    if _HEADER_MEMBER not in archive.namelist():
        raise ShapefinderError(f"is not a Shapefinder model: it has no {_HEADER_MEMBER}")
    version = json.loads(read_member(archive, _HEADER_MEMBER))["version"]
    if type(version) is not int or version < 1:
        raise ShapefinderError(f"is a damaged model: expected a positive format version, got {version!r:.40}")
    if version > MODEL_FORMAT_VERSION:
        raise ShapefinderError(
            f"is from a newer version (model format {version}; this release reads up to "
            f"{MODEL_FORMAT_VERSION}): update Shapefinder"
        )
    return version
