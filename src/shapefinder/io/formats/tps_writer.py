"""Writing of TPS files: as the points lie on the photos, or prepared for geomorph."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.data.units import convert_to_common_unit, get_first_unit
from shapefinder.core.morphometrics.semilandmarks import (
    Slider,
    fill_missing_curves,
    list_chain_sliders,
    list_outline_sliders,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.coordinates import convert_to_xy, has_points
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.metadata import encode_provenance
from shapefinder.io.formats.naming import format_photo_path
from shapefinder.io.formats.shape_matrix import build_shape_matrix, encode_specimen_table
from shapefinder.io.formats.tps import SERIAL_NUMBER, VARIABLES_PREFIX
from shapefinder.io.text import format_number, split_lines


@dataclass(frozen=True, eq=False, kw_only=True)
class _OutputRecord:
    """One record. Points are already the file's x, y."""

    landmarks: Array
    curves: Sequence[Array] = ()
    outlines: Sequence[Array] = ()
    image: str
    id: str
    scale: float | None
    comment: str
    metadata: dict[str, Any]


def write_tps(dataset: Dataset, path: Path) -> Export:
    """Encode the points where they lie on the photos, so that tpsDig can show them."""
    rows = [
        (photo, _prepare_specimen(specimen, dataset.scheme))
        for photo, specimen in dataset.specimens()
        if has_points(specimen)
    ]
    specimens = [specimen for _, specimen in rows]
    omitted_count = dataset.specimen_count - len(rows)
    if omitted_count and not rows:
        raise ShapefinderError("TPS cannot hold boxes alone: write .json or .csv")
    scales, notes = convert_to_common_unit(specimens)
    if omitted_count:
        notes.append(f"Left out {omitted_count} of the specimens: TPS cannot hold boxes alone.")

    landmark_counts = {len(specimen.landmarks) for specimen in specimens if specimen.landmarks is not None}
    missing_landmarks = np.full((max(landmark_counts, default=0), 2), np.nan)
    unit = get_first_unit(specimens)
    has_several_categories = len({specimen.category for specimen in specimens}) > 1
    records = []
    for index, (photo, specimen) in enumerate(rows):
        height = photo.shape[0]
        metadata = _collect_metadata(photo, specimen, specimen.id) | {
            "category": specimen.category if has_several_categories else None,
            "pixel_size": None if scales else specimen.scale,
            "unit": (unit if scales else specimen.unit) or None,
        }
        landmarks = missing_landmarks if specimen.landmarks is None else specimen.landmarks
        records.append(
            _OutputRecord(
                landmarks=convert_to_xy(landmarks, height),
                curves=[convert_to_xy(curve, height) for curve in specimen.curves],
                outlines=[] if specimen.outline is None else [convert_to_xy(specimen.outline, height)],
                image=format_photo_path(photo, path.parent),
                id=specimen.id,
                scale=scales[index] if scales else None,
                comment=specimen.comment,
                metadata=metadata,
            )
        )
    files = [(path, _encode_records(records))]

    curve_layouts = {tuple(map(len, specimen.curves)) for specimen in specimens}
    if len(landmark_counts) > 1 or len(curve_layouts) > 1 or any(record.outlines for record in records):
        notes.append("geomorph cannot read outlines or unequal records: for it, write the geomorph format.")
    elif curve_layouts:
        (lengths,) = curve_layouts
        ends = len(missing_landmarks) + np.cumsum(lengths, dtype=int)
        chains = [range(end - length, end) for end, length in zip(ends, lengths, strict=True)]
        if sliders := list_chain_sliders(chains) or list_outline_sliders(dataset.scheme):
            files.append(_encode_slider_table(path, sliders))
    return Export(files, notes)


def write_geomorph(dataset: Dataset, path: Path) -> Export:
    """Encode the shape matrix, with the semilandmarks under LM= so that `readland.tps` needs no option."""
    matrix = build_shape_matrix(dataset)
    records = []
    for index, (photo, specimen) in enumerate(matrix.rows):
        metadata = _collect_metadata(photo, specimen, matrix.ids[index]) | {
            "derived": True,
            "mirrored": matrix.mirrored[index] or None,
            "unit": (matrix.scales and matrix.unit) or None,
        }
        records.append(
            _OutputRecord(
                landmarks=matrix.xy[index],
                image=photo.path.name,
                id=matrix.ids[index],
                scale=matrix.scales[index] if matrix.scales else None,
                comment=specimen.comment,
                metadata=metadata,
            )
        )
    files = [(path, _encode_records(records)), encode_specimen_table(matrix, path)]
    if matrix.sliders:
        files.append(_encode_slider_table(path, matrix.sliders))
    return Export(files, matrix.notes)


def _prepare_specimen(specimen: Specimen, scheme: Scheme) -> Specimen:
    """Give each record the same number of points, as geomorph needs, without losing a drawn outline.

    A curve that was not drawn becomes NA, and a predicted outline is left out if there are landmarks.
    """
    if len(specimen.curves) == len(scheme.curves):
        specimen = fill_missing_curves(specimen, scheme.curves)
    if isinstance(specimen, Detection) and specimen.landmarks is not None:
        return replace(specimen, outline=None)
    return specimen


def _collect_metadata(photo: Photo, specimen: Specimen, stored_id: str) -> dict[str, Any]:
    """Return the fields that the record's keys do not imply. None stands for an omitted field."""
    is_id_implied = " ".join(split_lines(stored_id)).strip() == specimen.id
    return encode_provenance(specimen) | {
        "specimen_id": None if is_id_implied and not SERIAL_NUMBER.fullmatch(stored_id) else specimen.id,
        "name": specimen.name if specimen.name not in ("", stored_id) else None,
        "frame": photo.frame,
        "complete": None if photo.complete or specimen.review == ReviewStatus.UNREVIEWED else False,
    }


def _encode_records(records: Sequence[_OutputRecord]) -> bytes:
    # geomorph reads the first line that contains SCALE as the scale, and needs one in all records or none.
    if any(record.scale is None and "SCALE" in f"{record.id} {record.image}" for record in records):
        records = [
            replace(record, scale=1, metadata=record.metadata | {"unscaled": True}) for record in records
        ]
    return "".join(map(_format_record, records)).encode(errors="replace")


def _format_record(record: _OutputRecord) -> str:
    lines = [f"LM={len(record.landmarks)}", *_format_points(record.landmarks)]
    for key, blocks in (("CURVES", record.curves), ("OUTLINES", record.outlines)):
        lines += [f"{key}={len(blocks)}"] if blocks else []
        for points in blocks:
            lines += [f"POINTS={len(points)}", *_format_points(points)]
    scale = "" if record.scale is None else format_number(record.scale)
    values = {"IMAGE": record.image, "ID": record.id, "SCALE": scale}
    # geomorph takes the first line that contains a key's letters anywhere, as CICHLID.jpg contains ID.
    key_order = min(permutations(values), key=lambda keys: _find_shadowed_keys(keys, values))
    lines += [f"{key}={' '.join(split_lines(values[key]))}" for key in key_order if values[key]]
    # A landmark just outside the image must not be read back as a missing one.
    metadata = record.metadata | {"negatives": bool((record.landmarks < 0).any()) or None}
    if comment := _append_metadata(record.comment, metadata):
        lines += [
            line if line.startswith(VARIABLES_PREFIX) else f"COMMENT={line}" for line in split_lines(comment)
        ]
    return "\n".join(lines) + "\n"


def _append_metadata(comment: str, metadata: dict[str, Any]) -> str:
    values = {key: value for key, value in sorted(metadata.items()) if value is not None}
    if not values:
        return comment
    separator = "\n" if split_lines(comment)[-1].startswith(VARIABLES_PREFIX) else " " if comment else ""
    return f"{comment}{separator}{json.dumps(values)}"


def _find_shadowed_keys(key_order: tuple[str, ...], values: dict[str, str]) -> list[bool]:
    """Return whether an earlier line contains each key's letters, the most important key first."""
    return [
        any(key in values[earlier_key] for earlier_key in key_order[: key_order.index(key)])
        for key in ("SCALE", "ID", "IMAGE")
    ]


def _format_points(xy: Array) -> list[str]:
    return [f"{format_number(x)} {format_number(y)}" for x, y in xy.tolist()]


def _encode_slider_table(tps_path: Path, sliders: Sequence[Slider]) -> tuple[Path, bytes]:
    """Return the path and content of the CSV file for geomorph's `gpagen(curves=)`, which counts from 1."""
    rows = [f"{before + 1},{slide + 1},{after + 1}\n" for before, slide, after in sliders]
    return tps_path.with_suffix(".sliders.csv"), "".join(["before,slide,after\n", *rows]).encode()
