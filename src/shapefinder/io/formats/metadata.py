"""A specimen's fields other than its geometry, as JSON, for formats that have no keys of their own for them.

Each format stores the same keys wherever it has room: in a comment, a property or a sidecar file.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.scale import ScaleSource
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, convert_to_xy, has_geometry
from shapefinder.io.formats.exchange import validate_scale
from shapefinder.io.limits import MAX_COORDINATE

Metadata = Mapping[str, Any]

METADATA_KEY = "shapefinder"
"""The name of the property, column or tag that holds the metadata in another program's format."""
SIDECAR_SUFFIX = ".shapefinder.json"
UNREVIEWED: Metadata = {"review": ReviewStatus.UNREVIEWED.value}

_COMPACT_DIGITS = 7
_TEXT_FIELDS = {"specimen_id": "id", **{key: key for key in ("name", "category", "comment", "unit")}}
_ARRAY_FIELDS = ("shape_scores", "uncertainty")


def encode_provenance(specimen: Specimen, digits: int = _COMPACT_DIGITS) -> dict[str, Any]:
    """Return the attributes, scale source, review status, track and prediction, omitting defaults.

    Parameters
    ----------
    specimen : Specimen
        A specimen or detection.
    digits : int
        The number of significant digits of floats.

    Returns
    -------
    dict
        JSON values. The pose's x and y are pixels from the photo's top left corner.
    """

    def round_value(value: float) -> float | None:
        return None if math.isnan(value) else float(f"{value:.{digits}g}")  # JSON has no NaN

    metadata: dict[str, Any] = {}
    if specimen.attributes:
        metadata["attributes"] = dict(specimen.attributes)
    if specimen.scale is not None and specimen.scale_source not in (None, ScaleSource.ANNOTATION):
        metadata["scale_source"] = str(specimen.scale_source)
    if specimen.review != ReviewStatus.MANUAL or isinstance(specimen, Detection):
        metadata["review"] = str(specimen.review)
    if specimen.track is not None:
        metadata["track"] = int(specimen.track)
    if specimen.interpolated:
        metadata["interpolated"] = True
    if isinstance(specimen, Detection):
        if specimen.link_doubt:
            metadata["link_doubt"] = round_value(specimen.link_doubt)
        pose = specimen.pose
        x, y = convert_to_xy(np.array([pose.row, pose.column])).tolist()
        numbers = {"x": x, "y": y, "size": pose.size, "angle": pose.angle}
        metadata["score"] = round_value(specimen.score)
        metadata["pose"] = {key: round_value(value) for key, value in numbers.items()}
        metadata["pose"]["mirrored"] = bool(pose.mirrored)
        metadata |= {"doubt": round_value(specimen.doubt), "doubtful": bool(specimen.doubtful)}
        for key in _ARRAY_FIELDS:
            if (values := getattr(specimen, key)) is not None:
                metadata[key] = [round_value(value) for value in np.ravel(values).tolist()]
    return metadata


def encode_metadata(specimen: Specimen) -> dict[str, Any]:
    """Return `encode_provenance` together with the ID, name, category, comment and scale."""
    metadata = {key: value for key, field in _TEXT_FIELDS.items() if (value := getattr(specimen, field))}
    if specimen.scale is not None:
        metadata["pixel_size"] = float(specimen.scale)
    return metadata | encode_provenance(specimen)


def apply_metadata(specimen: Specimen, metadata: Metadata) -> Specimen:
    """Return `specimen` with the fields that `metadata` holds; as a `Detection` given a score and pose."""
    changes: dict[str, Any] = {
        field: str(metadata[key]) for key, field in _TEXT_FIELDS.items() if metadata.get(key) is not None
    }
    if "pixel_size" in metadata:
        changes["scale"] = validate_scale(metadata["pixel_size"])
    if isinstance(attributes := metadata.get("attributes"), dict):
        changes["attributes"] = {
            str(key): str(value) for key, value in attributes.items() if value is not None
        }
    if metadata.get("scale_source"):
        changes["scale_source"] = ScaleSource(metadata["scale_source"])
    # Another program's COCO file may use the key for something else.
    if type(track := metadata.get("track")) is int and 0 < track <= MAX_COORDINATE:
        changes |= {"track": track, "interpolated": metadata.get("interpolated") is True}
    is_detection = isinstance(metadata.get("pose"), dict) and metadata.get("score") is not None
    if metadata.get("review") or is_detection:
        changes["review"] = ReviewStatus(metadata.get("review") or ReviewStatus.UNREVIEWED)
    if not is_detection:
        return replace(specimen, **changes)
    values = {field.name: getattr(specimen, field.name) for field in fields(Specimen)}
    prediction = _decode_prediction(metadata)
    # The format may hold no landmarks, or another program may have changed their number.
    if specimen.landmarks is None or len(prediction.get("uncertainty", ())) != len(specimen.landmarks):
        prediction.pop("uncertainty", None)
    return Detection(**values | changes, **prediction)


def _decode_prediction(metadata: Metadata) -> dict[str, Any]:
    pose = metadata["pose"]
    ((row, column),) = convert_from_xy([float(pose["x"]), float(pose["y"])]).tolist()
    return {
        "score": float(metadata["score"]),
        "pose": Pose(row, column, float(pose["size"]), float(pose["angle"]), bool(pose["mirrored"])),
        "doubt": float(metadata.get("doubt") or 0),
        "doubtful": bool(metadata.get("doubtful")),
        "link_doubt": float(metadata.get("link_doubt") or 0),
    } | {key: np.array(metadata[key], dtype=float).ravel() for key in _ARRAY_FIELDS if key in metadata}


def format_json(value: Any) -> str:
    """Return compact ASCII JSON on one line."""
    return json.dumps(value, separators=(",", ":"))


def encode_photo_metadata(is_complete: bool, specimens: Sequence[tuple[Specimen, Array]]) -> dict[str, Any]:
    """Return a photo's metadata, for formats that cannot attach any to a shape.

    Parameters
    ----------
    is_complete : bool
        Whether every object in the photo is annotated.
    specimens : sequence of (Specimen, (n, 2) ndarray)
        Each specimen, and its points as the format's reader will return them.

    Returns
    -------
    dict
        JSON values for `apply_photo_metadata`.
    """
    entries = []
    for specimen, points in specimens:
        centre = (np.nanmin(points, axis=0) + np.nanmax(points, axis=0)) / 2
        entries.append({"centre": centre.round(_COMPACT_DIGITS).tolist()} | encode_metadata(specimen))
    return {"complete": is_complete, "specimens": entries}


def apply_photo_metadata(photo: Photo, metadata: Metadata | None) -> Photo:
    """Apply the result of `encode_photo_metadata` to `photo`.

    Entries are matched with specimens by position, since another program may have added, removed or
    reordered specimens.
    """
    if not metadata:
        return photo
    specimens, entries = list(photo.specimens), metadata["specimens"]
    indices = [index for index, specimen in enumerate(specimens) if has_geometry(specimen)]
    if indices and entries:
        from scipy.optimize import linear_sum_assignment

        corners = np.reshape([specimens[index].bounds for index in indices], (-1, 2, 2))
        centres = np.array([entry["centre"] for entry in entries], dtype=float)
        distances = np.linalg.norm(corners.mean(axis=1)[:, None] - centres, axis=2)
        radii = np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1) / 2 + 10.0**-_COMPACT_DIGITS
        for row, column in zip(*linear_sum_assignment(distances), strict=True):
            if distances[row, column] <= radii[row]:
                specimens[indices[row]] = apply_metadata(specimens[indices[row]], entries[column])
    return replace(photo, specimens=tuple(specimens), complete=bool(metadata["complete"]))


def encode_sidecar(path: Path, document: Metadata) -> tuple[Path, bytes]:
    """Return the path and content of the sidecar file of the annotation file `path`."""
    return path.with_suffix(SIDECAR_SUFFIX), f"{format_json(document)}\n".encode()


def read_sidecar(path: Path) -> dict[str, Any]:
    """Return the content of the sidecar file of the annotation file `path`; empty if there is none."""
    sidecar_path = path.with_suffix(SIDECAR_SUFFIX)
    if not sidecar_path.is_file():
        return {}
    with add_path_to_errors(sidecar_path, "is not a valid metadata file"):
        return dict(AnnotationFile(sidecar_path).parse_json())
