"""Writes the table of measurements: a row for each specimen, and one unit in each column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import repeat
from pathlib import Path
from typing import Any

from shapefinder.core.data.clip import ClipIndex
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scale import ScaleSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.data.units import convert_scale, normalize_unit
from shapefinder.core.morphometrics.measurements import measure, measure_with_midline
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.formats import results_table as columns
from shapefinder.io.formats.attribute_columns import make_attribute_titles
from shapefinder.io.formats.coordinates import PIXEL_CENTRE, convert_to_xy, has_geometry
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.naming import format_photo_path, make_landmark_names
from shapefinder.io.formats.shape_matrix import detect_mirrored
from shapefinder.io.formats.shape_scores import compute_shape_scores
from shapefinder.io.spool import Spool
from shapefinder.io.tables import iterate_table_bytes

ShapeCells = Mapping[Specimen, Mapping[str, Any]]

_SHAPE_COLUMNS = ("size_px", "angle_deg", "doubt")
"""Those of a detection that an interpolated position leaves empty."""
_SIGNIFICANT_DIGITS = 7
"""More than any photo resolves."""
_TIME_DECIMALS = 9


def write_results_table(dataset: Dataset, path: Path) -> Export:
    """Encode the table, and a table of the photos if the rows do not account for all of them.

    Positions and landmarks are pixels from the photo's top left corner.
    """
    table, shape_cells = ResultsTable(path, dataset.scheme), compute_shape_cells(dataset)
    for photo in dataset.photos:
        table.add_photo(photo, shape_cells)
    return table.finish()


def compute_shape_cells(dataset: Dataset, is_partial: bool = False) -> ShapeCells:
    """Return the cells that depend on the other specimens: `mirrored` and the shape scores.

    If `dataset` `is_partial`, no PCA is fitted, and the scores are those that the detections store.
    """
    observed = dataset.map_specimens(lambda item: replace(item, ignored=True) if item.interpolated else item)
    specimens = [specimen for _, specimen in observed.specimens()]
    stored_scores = (getattr(specimen, "shape_scores", None) for specimen in specimens)
    all_scores = stored_scores if is_partial else compute_shape_scores(observed)
    return {
        specimen: {"mirrored": mirrored}
        | {
            f"pc{number}": round_value(score)
            for number, score in enumerate(() if scores is None else scores, 1)
        }
        for specimen, mirrored, scores in zip(
            specimens, detect_mirrored(specimens, dataset.scheme), all_scores, strict=True
        )
    }


class ResultsTable:
    """Collects the rows on disk, since the columns are known only after the last of them.

    Parameters
    ----------
    path : Path
        The absolute path of the table.
    scheme : Scheme
    """

    def __init__(self, path: Path, scheme: Scheme) -> None:
        self._path, self._scheme = path, scheme
        self._rows, self._photo_rows = Spool(path), Spool(path)
        self._clips = ClipIndex()
        self._format_path = lru_cache(maxsize=1)(partial(_format_path, path.parent))
        self._units: dict[str, None] = {}
        self._first_unit: str | None = None
        self._titles: dict[str, None] = {}
        self._measurement_titles = dict.fromkeys(measure(Specimen(), scheme))
        self._attribute_names: dict[str, None] = {}
        self._landmark_count = self._uncertainty_count = 0
        self._is_ascii, self._needs_photo_table = True, False

    def add_photo(self, photo: Photo, shape_cells: ShapeCells) -> dict[Specimen, Array | None]:
        """Add a row for each specimen, and return the midlines that measuring them gave."""
        image = self._format_path(photo.path)
        specimens = [specimen for specimen in photo.specimens if not specimen.ignored]
        self._photo_rows.append((image, photo.frame, len(specimens), photo.complete))
        self._needs_photo_table |= not _is_implied_by_rows(photo)
        self._is_ascii &= image.isascii()
        midlines = {}
        for specimen in specimens:
            converted = self._convert_unit(specimen)
            measurements, midlines[specimen] = measure_with_midline(converted, self._scheme)
            self._measurement_titles |= dict.fromkeys(measurements)
            values = measurements | _describe_position(specimen, photo)
            cells: dict[str, Any] = {title: round_value(value) for title, value in values.items()}
            cells |= {**_describe_identity(converted), **shape_cells.get(specimen, {})}
            cells |= {"image": image, "frame": photo.frame}
            if photo.time_s is not None:
                cells["time_s"] = round(photo.time_s, _TIME_DECIMALS)
            if specimen.track is not None:
                cells |= {"clip": self._clips.add_photo(photo), "track": specimen.track}
                cells["interpolated"] = specimen.interpolated
            self._add_row(cells, specimen)
        return midlines

    def finish(
        self, motion_titles: Sequence[str] = (), motion_rows: Iterable[Sequence[float]] = ()
    ) -> Export:
        """Return the files. `motion_rows` has the cells of `motion_titles` for each row that has a track."""
        names = make_landmark_names(self._scheme, self._landmark_count) if self._landmark_count else []
        is_tracked = "track" in self._titles
        is_reserved = columns.make_title_filter([*self._units], is_tracked)
        attribute_titles = make_attribute_titles(self._attribute_names, is_reserved)
        titles = [*columns.LEADING_COLUMNS, *self._measurement_titles]
        titles += [*filter(columns.MODE_TITLE.fullmatch, self._titles), *columns.PROVENANCE_COLUMNS]
        clip_titles = ["track", "time_s", "interpolated", "link_doubt", "clip"] if is_tracked else ["time_s"]
        position = titles.index("frame") + 1
        if is_tracked or "time_s" in self._titles:
            titles[position:position] = [*clip_titles, *motion_titles]
        uncertainty_titles = [f"uncertainty_{name}_px" for name in names[: self._uncertainty_count]]
        coordinate_titles = [f"{axis}_{name}" for name in names for axis in "xy"]
        header = [*titles, *uncertainty_titles, *attribute_titles.values(), "comment", *coordinate_titles]

        def iterate_rows() -> Iterator[list[Any]]:
            remaining_motion = iter(motion_rows) if motion_titles else repeat(())
            for cells, attributes, uncertainty, coordinates in self._rows:
                if "track" in cells:
                    cells["clip"] = clip_names[cells["clip"]]
                    cells |= zip(motion_titles, map(round_value, next(remaining_motion)), strict=True)
                cells |= zip(uncertainty_titles, uncertainty, strict=False)
                cells |= zip(coordinate_titles, coordinates, strict=False)
                cells |= {attribute_titles[name]: value for name, value in attributes.items()}
                yield [cells.get(title) for title in header]

        clip_names = self._clips.list_names()
        has_bom = not (self._is_ascii and "".join([*header, *clip_names]).isascii())
        files = [(self._path, iterate_table_bytes(header, iterate_rows(), has_bom))]
        # An earlier table of photos is rewritten, or it would be read back with these rows.
        if self._needs_photo_table or columns.read_photo_table(self._path):
            content = iterate_table_bytes(columns.PHOTO_COLUMNS, self._photo_rows, has_bom)
            files.append((self._path.with_suffix(columns.PHOTO_TABLE_SUFFIX), content))
        return Export(files)

    def _convert_unit(self, specimen: Specimen) -> Specimen:
        """Express the scale in the table's first unit, where that is possible."""
        unit = normalize_unit(specimen.unit)
        if specimen.scale is not None and self._first_unit is None:
            self._first_unit = unit
        if scale := convert_scale(specimen, self._first_unit or ""):
            return replace(specimen, scale=scale, unit=self._first_unit or "")
        return replace(specimen, unit=unit)

    def _add_row(self, cells: dict[str, Any], specimen: Specimen) -> None:
        coordinates, uncertainty = [], []
        if specimen.landmarks is not None and not specimen.interpolated:
            coordinates = convert_to_xy(specimen.landmarks).ravel().tolist()
            if isinstance(specimen, Detection) and specimen.uncertainty is not None:
                uncertainty = list(map(round_value, specimen.uncertainty.tolist()))
        self._rows.append((cells, dict(specimen.attributes), uncertainty, coordinates))
        self._titles |= dict.fromkeys(cells)
        self._units[cells["unit"]] = None
        self._attribute_names |= dict.fromkeys(specimen.attributes)
        self._landmark_count = max(self._landmark_count, len(coordinates) // 2)
        self._uncertainty_count = max(self._uncertainty_count, len(uncertainty))
        values = [*cells.values(), *specimen.attributes.values()]
        self._is_ascii &= all(value.isascii() for value in values if isinstance(value, str))


def round_value(value: float) -> float:
    """Round a measurement to the digits that tables show. A bool is unchanged."""
    return value if isinstance(value, bool) else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _format_path(output_directory: Path, path: Path) -> str:
    return format_photo_path(Photo(path, UNKNOWN_SHAPE), output_directory)


def _describe_identity(specimen: Specimen) -> dict[str, Any]:
    scale_source = "" if specimen.scale is None else str(specimen.scale_source or ScaleSource.ANNOTATION)
    cells = {
        title: getattr(specimen, title) for title in ("id", "name", "category", "scale", "unit", "comment")
    }
    return cells | {"scale_source": scale_source, "review": str(specimen.review)}


def _describe_position(specimen: Specimen, photo: Photo) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    if has_geometry(specimen):
        top, left, bottom, right = (edge + PIXEL_CENTRE for edge in specimen.bounds)
        cells |= zip(columns.BOX_COLUMNS, (left, top, right - left, bottom - top), strict=True)
        if all(photo.shape):
            cells["at_border"] = bool(min(top, left, photo.shape[0] - bottom, photo.shape[1] - right) < 1)
    if isinstance(specimen, Detection):
        pose = specimen.pose
        heading = columns.convert_angle_to_heading(pose.angle, pose.mirrored)
        values = (pose.column + PIXEL_CENTRE, pose.row + PIXEL_CENTRE, pose.size, heading)
        cells |= zip(columns.POSE_COLUMNS, values, strict=True)
        cells |= {"score": specimen.score, "doubt": specimen.doubt, "doubtful": bool(specimen.doubtful)}
        if specimen.track is not None:
            cells["link_doubt"] = specimen.link_doubt
    omitted_titles = _SHAPE_COLUMNS if specimen.interpolated else ()
    return {title: value for title, value in cells.items() if title not in omitted_titles}


def _is_implied_by_rows(photo: Photo) -> bool:
    """Return whether the photo and its `complete` flag follow from its rows in the table of specimens."""
    reviews = [specimen.review for specimen in photo.specimens if not specimen.ignored]
    return bool(reviews) and (photo.complete or ReviewStatus.UNREVIEWED in reviews)
