"""Detection in an image of any size, one tile at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from math import ceil

import numpy as np
from threadpoolctl import threadpool_limits

from shapefinder.core.data.frame_source import Sliceable
from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.data.specimen_overlap import compute_iou, is_same_object
from shapefinder.core.features.intensity_range import IntensityLevels
from shapefinder.core.features.pyramid import convert_to_finite
from shapefinder.core.inference.detection import detect
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps

# Large objects are searched in a downsampled image, each pixel of which takes about 100 bytes.
_MAX_DOWNSAMPLED_TILE_SIZE = 1280
_MAX_TILE_SIZE = 4096
# Both are fractions of the largest object's length. The margin covers half of that object, the
# tolerance and some context.
_MARGIN_FRACTION = 0.8
_CENTRE_TOLERANCE_FRACTION = 0.15
_READING_PROGRESS_FRACTION = 0.05


@dataclass(frozen=True)
class Tile:
    """A rectangle of an image. The tiles' cores partition the image.

    Attributes
    ----------
    rows, columns : range
        The core, in pixels.
    margin : int
        The width of the border that is searched with the core, in pixels.
    """

    rows: range
    columns: range
    margin: int

    @property
    def origin(self) -> tuple[int, int]:
        """The image (row, column) of the first pixel that `read` returns."""
        return max(self.rows.start - self.margin, 0), max(self.columns.start - self.margin, 0)

    def read(self, image: Sliceable) -> Array:
        """Return the pixels of the core and its margin."""
        top, left = self.origin
        return np.asarray(image[top : self.rows.stop + self.margin, left : self.columns.stop + self.margin])

    def contains_centre(self, detection: Detection, tolerance: float) -> bool:
        """Return whether a detection's centre is within `tolerance` pixels of the core."""
        return all(
            span.start - tolerance <= coordinate <= span.stop + tolerance
            for span, coordinate in ((self.rows, detection.pose.row), (self.columns, detection.pose.column))
        )


def detect_tiled(
    model: Model,
    image: Sliceable,
    search: Search = Search(),
    threads: int | None = None,
    tile_size: int | None = None,
) -> Steps[list[Detection]]:
    """Detect the objects in an image, reading it in tiles if it is too large to search whole.

    Parameters
    ----------
    model : Model
    image : (rows, columns) or (rows, columns, 3) array-like
        It may be lazy; only slices of a large image are loaded.
    search : Search
    threads : int, optional
        The number of tiles searched at once; by default one for each core.
    tile_size : int, optional
        The maximum width and height of a tile's core, in pixels. By default it is derived from the
        objects' size.

    Yields
    ------
    Progress

    Returns
    -------
    list of Detection
        In descending order of score.
    """
    max_length = model.size_range[1] * search.largest
    tiles = plan_search_tiles(model, image.shape, search, tile_size)
    yield Progress("Detecting", 0.0)
    if len(tiles) == 1:
        return detect(model, np.asarray(image), search)

    with threadpool_limits(1):
        # All tiles share one intensity range, or the same object would score differently in two of them.
        reading = map_in_parallel(partial(_read_levels, image), tiles, report_progress=True, threads=threads)
        tile_levels = yield from rescale_progress(reading, 0, _READING_PROGRESS_FRACTION, "Reading")
        # The core of a tile in a slide's unscanned corner may be all NaN.
        tiles = [tile for tile, levels in zip(tiles, tile_levels, strict=True) if levels]
        if not tiles:
            raise ShapefinderError("the image has no finite pixel value")
        image_levels = IntensityLevels.merge([levels for levels in tile_levels if levels])
        intensity_range = image_levels.compute_range(model.max_shadow_ratio)
        detect_crop = partial(detect, model, search=search, intensity_range=intensity_range)
        detecting = map_in_parallel(
            partial(_detect_in_tile, detect_crop, image), tiles, report_progress=True, threads=threads
        )
        tile_detections = yield from rescale_progress(detecting, _READING_PROGRESS_FRACTION, 1, "Detecting")
    # Two tiles may each locate an object's centre just across their seam, so both keep it at first.
    retained = [
        (tile, detection)
        for tile, detections in zip(tiles, tile_detections, strict=True)
        for detection in detections
        if tile.contains_centre(detection, _CENTRE_TOLERANCE_FRACTION * max_length)
    ]
    return _remove_duplicates(retained, max_length / 2)


def plan_search_tiles(
    model: Model, image_shape: tuple[int, ...], search: Search, tile_size: int | None = None
) -> list[Tile]:
    """Return the tiles in which `detect_tiled`, given the same arguments, searches an image."""
    max_length = model.size_range[1] * search.largest
    if not tile_size:
        downsampling = max(model.compute_finest_step(search), 1)
        tile_size = ceil(max(min(_MAX_DOWNSAMPLED_TILE_SIZE * downsampling, _MAX_TILE_SIZE), 2 * max_length))
    return plan_tiles(image_shape[0], image_shape[1], tile_size, ceil(_MARGIN_FRACTION * max_length))


def plan_tiles(row_count: int, column_count: int, tile_size: int, margin: int) -> list[Tile]:
    """Partition an image into tiles of nearly equal size.

    Parameters
    ----------
    row_count, column_count : int
        The image's shape.
    tile_size : int
        The maximum width and height of a core, in pixels.
    margin : int
        In pixels.

    Returns
    -------
    list of Tile
        A single tile if the image has no more pixels than one tile with its margin.
    """
    if row_count * column_count <= (tile_size + 2 * margin) ** 2:
        return [Tile(range(row_count), range(column_count), margin)]
    spans = product(_split_evenly(row_count, tile_size), _split_evenly(column_count, tile_size))
    return [Tile(rows, columns, margin) for rows, columns in spans]


def translate_detection(detection: Detection, offset: tuple[float, float]) -> Detection:
    """Return a detection in a crop in the coordinates of its image; the crop starts at `offset`."""
    row_offset, column_offset = offset
    box, pose = detection.box, detection.pose
    if box is not None:
        box = box[0] + row_offset, box[1] + column_offset, box[2] + row_offset, box[3] + column_offset
    return replace(
        detection,
        box=box,
        outline=None if detection.outline is None else detection.outline + offset,
        landmarks=None if detection.landmarks is None else detection.landmarks + offset,
        curves=tuple(curve + offset for curve in detection.curves),
        fragments=tuple(fragment + offset for fragment in detection.fragments),
        pose=replace(pose, row=pose.row + row_offset, column=pose.column + column_offset),
    )


def _split_evenly(length: int, max_span: int) -> list[range]:
    count = ceil(length / max_span)
    return [range(*bounds) for bounds in pairwise(length * index // count for index in range(count + 1))]


def _read_levels(image: Sliceable, tile: Tile) -> IntensityLevels | None:
    """Return the intensity levels of a tile's core, or None if it has no finite value."""
    pixels = replace(tile, margin=0).read(image)
    if pixels.dtype.kind == "f":
        return IntensityLevels.from_pixels(convert_to_finite(pixels)) if np.isfinite(pixels).any() else None
    levels = IntensityLevels.from_pixels(pixels)
    # As in `InputImage.from_array`, 8-bit data has no dark level.
    return replace(levels, shadow=0) if pixels.dtype == np.uint8 else levels


def _detect_in_tile(
    detect_crop: Callable[[Array], list[Detection]], image: Sliceable, tile: Tile
) -> list[Detection]:
    return [translate_detection(detection, tile.origin) for detection in detect_crop(tile.read(image))]


def _remove_duplicates(tile_detections: Iterable[tuple[Tile, Detection]], radius: float) -> list[Detection]:
    """Drop each detection that another tile found with a higher score, within `radius` pixels.

    Detections of the same tile are never compared, since `detect` has already suppressed duplicates.
    """
    from scipy.spatial import KDTree  # slow to import, and most runs have a single tile

    ranked = sorted(tile_detections, key=lambda pair: -pair[1].score)
    tiles, detections = [tile for tile, _ in ranked], [detection for _, detection in ranked]
    centres = np.reshape([(detection.pose.row, detection.pose.column) for detection in detections], (-1, 2))
    duplicates: set[int] = set()
    for index, neighbours in enumerate(KDTree(centres).query_ball_point(centres, radius)):
        if index in duplicates:
            continue
        lower_ranked = [other for other in neighbours if other > index and other not in duplicates]
        for other_tile in {tiles[other] for other in lower_ranked} - {tiles[index]}:
            # At most one detection of the other tile is the same object, however close the others are.
            _, best_match = max(
                (compute_iou(detections[index], detections[other]), other)
                for other in lower_ranked
                if tiles[other] == other_tile
            )
            if is_same_object(detections[index], detections[best_match]):
                duplicates.add(best_match)
    return [detection for index, detection in enumerate(detections) if index not in duplicates]
