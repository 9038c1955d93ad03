"""The JSON files of a project's records and settings, and of landmark schemes.

Keys are explicit, and an absent key takes its default. Points are [row, column]. Landmarks and curves are
stored under IDs that never change, so reordering a scheme rewrites one file and cannot shift a point.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shapefinder.core.data.clip import check_frame_rate
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_text
from shapefinder.io.attributes.table import AttributeRow, AttributeTable
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.limits import MAX_ANNOTATION_BYTES, check_limit
from shapefinder.io.serialization.structuring import structure_json, unstructure_json
from shapefinder.project.attributes import AttributeSources
from shapefinder.project.migration import assign_version_1_ids, migrate_record_from_version_1
from shapefinder.project.records import (
    ImageRecord,
    ImportOrigin,
    LandmarkOrigin,
    RulerRecord,
    SpecimenRecord,
    Status,
    convert_to_line,
)

VERSION = 2
"""The format of the project files that are written."""
_SCHEME_VERSION = 1

Json = dict[str, Any]
Value = TypeVar("Value")


@dataclass(frozen=True)
class ProjectSettings:
    """The settings that apply to all photos of a project.

    Attributes
    ----------
    scheme : Scheme
    landmark_ids, curve_ids : tuple of int
        The permanent ID of each landmark and curve of the scheme.
    next_id : int
        The first landmark or curve ID that was never used.
    scale : Scale or None
        The scale of photos that have none of their own.
    channel : int
        The channel to read from files that are neither grey nor RGB.
    attribute_sources : AttributeSources
    frame_rate : float or None
        Frames a second, in place of the times that the clips' files state.
    """

    scheme: Scheme = field(default_factory=Scheme)
    landmark_ids: tuple[int, ...] = ()
    curve_ids: tuple[int, ...] = ()
    next_id: int = 1
    scale: Scale | None = None
    channel: int = 0
    attribute_sources: AttributeSources = field(default_factory=AttributeSources)
    frame_rate: float | None = None


def read_scheme(path: Path) -> Scheme:
    """Read a file that `write_scheme` wrote."""
    return read_json(path, _decode_scheme)[0]


def write_scheme(path: Path, scheme: Scheme) -> None:
    """Write a landmark scheme as JSON."""
    write_text(path, _format_json({"version": _SCHEME_VERSION, **unstructure_json(scheme)}))


def validate_scheme(scheme: Scheme) -> Scheme:
    """Return `scheme`. Raise ShapefinderError for an invalid index, pair or name."""
    scheme.check_references()
    paired = [index for pair in scheme.pairs for index in pair]
    if repeated := [index for index in paired if paired.count(index) > 1]:
        raise ShapefinderError(
            f"landmark {scheme.names[repeated[0]]!r} can be in only one left and right pair, "
            "and not with itself"
        )
    distance_names = [distance.name for distance in scheme.distances]
    for kind, names in (("landmark", list(scheme.names)), ("distance", distance_names)):
        if not all(names):
            raise ShapefinderError(f"{kind} {names.index('') + 1} has no name; each needs a name of its own")
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise ShapefinderError(f"{duplicate!r} is repeated; each {kind} needs a name of its own")
    return scheme


def read_settings(path: Path) -> tuple[ProjectSettings, int]:
    """Read a project's settings. Also return the file's format version."""
    return read_json(path, _decode_settings)


def write_settings(path: Path, settings: ProjectSettings) -> None:
    """Write a project's settings atomically."""
    content = {
        "version": VERSION,
        "scheme": unstructure_json(settings.scheme),
        "landmark_ids": settings.landmark_ids,
        "curve_ids": settings.curve_ids,
        "next_id": settings.next_id,
        "scale": _encode_scale(settings.scale),
        "channel": settings.channel,
        "frame_rate": settings.frame_rate,
        "name_pattern": settings.attribute_sources.name_pattern,
        "attribute_table": _encode_attribute_table(settings.attribute_sources.table),
    }
    write_text(path, _format_json(content), backup=False)


def read_record(path: Path, settings: ProjectSettings) -> tuple[ImageRecord, int]:
    """Read an image's record. Also return the file's format version."""
    return read_json(path, lambda content: decode_record(content, settings))


def write_record(path: Path, record: ImageRecord, settings: ProjectSettings) -> None:
    """Write an image's record atomically."""
    write_text(path, _format_json(encode_record(record, settings)), backup=False)


def encode_record(record: ImageRecord, settings: ProjectSettings) -> Json:
    """Return the JSON of an image's record."""
    return {
        "version": VERSION,
        "photo": record.name,
        "frame": record.frame,
        "time_s": record.time_s,
        "shape": record.shape,
        "complete": record.complete,
        "searched": record.searched,
        "scale": _encode_scale(record.scale),
        "ruler": _encode_ruler(record.ruler),
        "warning": record.warning,
        "retired_ids": record.retired_ids,
        "specimens": [_encode_entry(entry, settings) for entry in record.entries],
        "file_version": record.file_version,
        "fingerprint": record.fingerprint,
        "content_fingerprint": record.content_fingerprint,
    }


def decode_record(content: Json, settings: ProjectSettings) -> ImageRecord:
    """Invert `encode_record`, for any format version. Landmarks that the scheme has lost are omitted."""
    is_version_1 = content["version"] == 1
    if is_version_1:
        content = migrate_record_from_version_1(content)
    rows, columns = content["shape"]
    entries = (_decode_entry(item, settings) for item in content["specimens"])
    record = ImageRecord(
        name=str(content["photo"]),
        frame=None if content.get("frame") is None else int(content["frame"]),
        shape=(int(rows), int(columns)),
        fingerprint=str(content.get("fingerprint", "")),
        entries=tuple(entry for entry in entries if not entry.is_empty),
        complete=bool(content.get("complete", False)),
        searched=bool(content.get("searched", False)),
        scale=_decode_scale(content.get("scale")),
        ruler=_decode_ruler(content.get("ruler")),
        content_fingerprint=str(content.get("content_fingerprint", "")),
        file_version=tuple(map(int, content.get("file_version", ()))),
        warning=str(content.get("warning", "")),
        retired_ids=tuple(map(str, content.get("retired_ids", ()))),
        time_s=_decode_float(content.get("time_s")),
    )
    return assign_version_1_ids([record])[0] if is_version_1 else record


def read_json(path: Path, decode: Callable[[Json], Value]) -> tuple[Value, int]:
    """Return `decode` of a project file's content, and its format version. A damaged file is an error."""
    with add_path_to_errors(path, "is damaged, or was not written by Shapefinder"):
        check_limit(path.stat().st_size, MAX_ANNOTATION_BYTES, "bytes")
        content = json.loads(path.read_bytes())
        if content["version"] > VERSION:
            raise ShapefinderError(f"has the newer format version {content['version']}: update Shapefinder")
        return decode(content), content["version"]


def _format_json(content: Json) -> str:
    """Put each key and each specimen on its own line, so that version control shows useful differences."""
    lines = []
    for name, value in content.items():
        if name == "specimens":
            text = "[" + ",".join(f"\n    {json.dumps(item, ensure_ascii=False)}" for item in value) + "\n  ]"
        else:
            text = json.dumps(value, ensure_ascii=False)
        lines.append(f'  "{name}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _decode_scheme(content: Json) -> Scheme:
    if "names" not in content:
        raise KeyError("names")
    return validate_scheme(structure_json(Scheme, content, "scheme"))


def _decode_settings(content: Json) -> ProjectSettings:
    scheme = _decode_scheme(content["scheme"])
    landmark_ids, curve_ids = tuple(content.get("landmark_ids", ())), tuple(content.get("curve_ids", ()))
    if (len(landmark_ids), len(curve_ids)) != (len(scheme.names), len(scheme.curves)):
        raise ValueError("landmark_ids and curve_ids do not match the scheme")
    check_frame_rate(frame_rate := _decode_float(content.get("frame_rate")))
    return ProjectSettings(
        scheme,
        landmark_ids,
        curve_ids,
        next_id=int(content.get("next_id", max((0, *landmark_ids, *curve_ids)) + 1)),
        scale=_decode_scale(content.get("scale")),
        channel=int(content.get("channel", 0)),
        frame_rate=frame_rate,
        attribute_sources=AttributeSources(
            str(content.get("name_pattern", "")), _decode_attribute_table(content.get("attribute_table"))
        ),
    )


def _encode_entry(entry: SpecimenRecord, settings: ProjectSettings) -> Json:
    specimen = entry.specimen
    content: Json = {
        "key": entry.key,
        "id": specimen.id,
        "status": entry.status,
        "corrected": entry.is_corrected,
        "name": specimen.name,
        "category": specimen.category,
        "tags": entry.tags,
        "note": specimen.comment,
        "attributes": dict(specimen.attributes),
        "user_text": entry.has_user_text,
        "requested": entry.is_requested,
        "excluded": specimen.ignored,
        "track": None if specimen.track is None else int(specimen.track),
        "interpolated": bool(specimen.interpolated),
        "scale": specimen.scale,
        "unit": specimen.unit,
        "scale_source": specimen.scale_source,
        "imported": entry.imported and {"file": entry.imported.file, "digest": entry.imported.digest},
        "box": specimen.box and [float(coordinate) for coordinate in specimen.box],
        "outline": _encode_array(specimen.outline),
        "curves": {
            str(curve_id): curve.tolist()
            for curve_id, curve in zip(settings.curve_ids, specimen.curves, strict=False)
            if len(curve)
        },
    }
    if specimen.landmarks is not None and settings.landmark_ids:
        content["landmarks"] = _encode_landmarks(entry, specimen.landmarks, settings.landmark_ids)
    elif specimen.landmarks is not None:
        content["outline_points"] = [_encode_point(point) for point in specimen.landmarks]
    if isinstance(specimen, Detection):
        content["detection"] = {
            "score": float(specimen.score),
            "doubt": float(specimen.doubt),
            "doubtful": bool(specimen.doubtful),
            "link_doubt": float(specimen.link_doubt),
            "pose": {
                "row": float(specimen.pose.row),
                "column": float(specimen.pose.column),
                "size": float(specimen.pose.size),
                "angle": float(specimen.pose.angle),
                "mirrored": bool(specimen.pose.mirrored),
            },
            "shape_scores": _encode_array(specimen.shape_scores),
            "fragments": [fragment.astype(float).round(1).tolist() for fragment in specimen.fragments],
        }
    return content


def _encode_landmarks(entry: SpecimenRecord, points: Array, landmark_ids: tuple[int, ...]) -> Json:
    if len(points) != len(landmark_ids):
        raise ShapefinderError(f"{len(points)} landmarks, but the project has {len(landmark_ids)}")
    errors = entry.specimen.uncertainty if isinstance(entry.specimen, Detection) else None
    return {
        str(landmark_id): {
            "origin": origin,
            "point": _encode_point(points[index]),
            **({} if errors is None or np.isnan(errors[index]) else {"error": float(errors[index])}),
        }
        for index, (landmark_id, origin) in enumerate(zip(landmark_ids, entry.origins, strict=True))
        if origin is not LandmarkOrigin.PENDING
    }


def _decode_entry(content: Json, settings: ProjectSettings) -> SpecimenRecord:
    landmarks, origins, errors = _decode_landmarks(content, settings.landmark_ids)
    curves = tuple(
        _decode_points(content.get("curves", {}).get(str(curve_id), [])) for curve_id in settings.curve_ids
    )
    box, outline = content.get("box"), content.get("outline")
    common: Json = {
        "box": tuple(np.reshape(box, 4).astype(float).tolist()) if box else None,
        "outline": _decode_points(outline) if outline else None,
        "landmarks": landmarks,
        "curves": curves if any(len(curve) for curve in curves) else (),
        "category": str(content.get("category", Specimen.category)),
        "ignored": bool(content.get("excluded", False)),
        "id": str(content.get("id", "")),
        "name": str(content.get("name", "")),
        "comment": str(content.get("note", "")),
        "attributes": {name: str(value) for name, value in content.get("attributes", {}).items()},
        "scale": _decode_float(content.get("scale")),
        "track": None if content.get("track") is None else int(content["track"]),
        "interpolated": bool(content.get("interpolated", False)),
        "unit": str(content.get("unit", "")),
        "scale_source": _decode_scale_source(content.get("scale_source")),
    }
    detection, imported = content.get("detection"), content.get("imported")
    return SpecimenRecord(
        _decode_detection(detection, common, errors) if detection else Specimen(**common),
        Status(content["status"]),
        origins,
        tags=tuple(map(str, content.get("tags", ()))),
        key=str(content["key"]),
        is_corrected=bool(content.get("corrected", False)),
        has_user_text=bool(content.get("user_text", False)),
        is_requested=bool(content.get("requested", False)),
        imported=ImportOrigin(str(imported["file"]), str(imported["digest"])) if imported else None,
    )


def _decode_landmarks(
    content: Json, landmark_ids: tuple[int, ...]
) -> tuple[Array | None, tuple[LandmarkOrigin, ...], Array | None]:
    """Return the (k, 2) landmarks, their origins, and their (k,) expected errors."""
    items = [content.get("landmarks", {}).get(str(landmark_id), {}) for landmark_id in landmark_ids]
    if any(items):
        errors = np.array([item.get("error", np.nan) for item in items], float)
        return (
            _decode_points([item.get("point") for item in items]),
            tuple(LandmarkOrigin(item["origin"]) if item else LandmarkOrigin.PENDING for item in items),
            None if np.isnan(errors).all() else errors,
        )
    if "outline_points" in content and not landmark_ids:
        points = _decode_points(content["outline_points"])
        return points, (LandmarkOrigin.PREDICTED,) * len(points), None
    return None, (), None


def _decode_detection(content: Json, common: Json, errors: Array | None) -> Detection:
    pose, shape_scores = content["pose"], content.get("shape_scores")
    return Detection(
        **common,
        score=float(content["score"]),
        doubt=float(content.get("doubt", 0)),
        doubtful=bool(content.get("doubtful", False)),
        link_doubt=float(content.get("link_doubt", 0)),
        pose=Pose(
            float(pose["row"]),
            float(pose["column"]),
            float(pose["size"]),
            float(pose.get("angle", 0)),
            bool(pose.get("mirrored", False)),
        ),
        shape_scores=None if shape_scores is None else np.array(shape_scores, float),
        fragments=tuple(map(_decode_points, content.get("fragments", ()))),
        uncertainty=errors,
    )


def _encode_scale(scale: Scale | None) -> Json | None:
    return None if scale is None else {"size": scale.size, "unit": scale.unit, "source": scale.source}


def _decode_scale(content: Json | None) -> Scale | None:
    if content is None:
        return None
    source = _decode_scale_source(content.get("source"))
    return Scale(float(content["size"]), str(content.get("unit", "")), source)


def _decode_scale_source(name: str | None) -> ScaleSource | None:
    return None if name is None else ScaleSource(name)


def _encode_ruler(ruler: RulerRecord | None) -> Json | None:
    return (
        None if ruler is None else {"line": ruler.line, "automatic": ruler.is_automatic, "note": ruler.note}
    )


def _decode_ruler(content: Json | None) -> RulerRecord | None:
    if content is None:
        return None
    line = convert_to_line(content["line"]) if content.get("line") else None
    return RulerRecord(line, bool(content.get("automatic", False)), str(content.get("note", "")))


def _encode_attribute_table(table: AttributeTable | None) -> Json | None:
    if table is None:
        return None
    rows = [
        {"line": row.line_number, "id": row.id, "image": row.image, "values": dict(row.values)}
        for row in table.rows
    ]
    return {"file": str(table.source), "columns": table.columns, "rows": rows}


def _decode_attribute_table(content: Json | None) -> AttributeTable | None:
    if content is None:
        return None
    rows = (
        AttributeRow(
            int(row["line"]),
            str(row["id"]),
            str(row["image"]),
            {name: str(value) for name, value in row["values"].items()},
        )
        for row in content["rows"]
    )
    return AttributeTable(Path(content["file"]), tuple(map(str, content["columns"])), tuple(rows))


def _decode_float(value: Any) -> float | None:
    return None if value is None else float(value)


def _encode_array(array: Array | None) -> Any:
    return None if array is None else array.tolist()


def _encode_point(point: Array) -> Any:
    return None if np.isnan(point).any() else point.tolist()


def _decode_points(points: list[Any]) -> Array:
    """Return (n, 2) points, with NaN for null."""
    return np.array([point or (np.nan, np.nan) for point in points], float).reshape(len(points), 2)
