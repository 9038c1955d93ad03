"""Detection in a whole photo: the search is widened until it explains the photo, and the count prior applied.

Tiles and regions are searched with `detect_tiled` alone, since they need not hold a specimen.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, hypot

import numpy as np

from shapefinder.core.data.frame_source import Sliceable
from shapefinder.core.data.parameters import MAX_LARGEST, MIN_SMALLEST, Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.inference.count_prior import apply_count_prior
from shapefinder.core.inference.detection import detect_in_features
from shapefinder.core.inference.feature_cache import FeatureCache
from shapefinder.core.inference.model_variants import remove_angle_prior, remove_token_refiners, rescale_model
from shapefinder.core.inference.scores import MIN_PROMOTED_SCORE, compute_log_odds, compute_score
from shapefinder.core.inference.tiling import detect_tiled, plan_search_tiles
from shapefinder.core.models.model import Model
from shapefinder.core.models.photo_statistics import PhotoStatistics
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps

logger = logging.getLogger(__name__)

# A detection is evidence for a search by the amount that its log odds exceed this.
_MIN_EVIDENCE_LOG_ODDS = 1.5
_MIN_EVIDENCE_SCORE = compute_score(_MIN_EVIDENCE_LOG_ODDS)
# Subtracted from the log odds of a detection that is flagged for review, as an unstable fit is.
_DOUBTFUL_PENALTY = 2.0
# A search explains a photo if this fraction of the expected specimens reach these log odds.
_MIN_EXPLAINED_FRACTION = 1 / 3
_MIN_EXPLAINED_LOG_ODDS = 3.0
# A search replaces the best so far if it has this much more evidence. A wider one tests more windows, so
# its best false detection scores higher.
_RESCALED_MARGIN = 0.25
_WIDENED_MARGIN = 1.0
# A photo has another resolution if its diagonal is beyond the training photos' range by the first ratio.
# Beyond the second it is a slide or a thumbnail, whose size does not predict its objects'.
_MIN_RESOLUTION_RATIO = 1.3
_MAX_RESOLUTION_RATIO = 6.0
# The last step extends the range of sizes by this factor at both ends.
_SIZE_EXTENSION = 2.0
_MIN_OBJECT_PIXELS = 32
# A larger image takes minutes to search, and is searched once.
_MAX_WIDENED_PIXEL_COUNT = 64e6


@dataclass(frozen=True, eq=False)
class _SearchStep:
    """A variant of the search. It is accepted if it has `margin` more evidence than the best so far."""

    name: str
    model: Model
    search: Search
    margin: float


@dataclass(frozen=True, eq=False)
class _PhotoSearcher:
    """Searches one photo repeatedly. While the photo is a single tile, its features are shared."""

    pixels: Sliceable
    max_shadow_ratio: float
    threads: int | None

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(InputImage.from_array(np.asarray(self.pixels), None, self.max_shadow_ratio))

    def detect(self, model: Model, search: Search) -> Steps[list[Detection]]:
        if len(plan_search_tiles(model, self.pixels.shape, search)) > 1:
            return (yield from detect_tiled(model, self.pixels, search, self.threads))
        yield Progress("Detecting", 0.0)
        return detect_in_features(model, self._cache, search)


def search_photo(
    model: Model, image: Sliceable, search: Search = Search(), threads: int | None = None
) -> Steps[list[Detection]]:
    """Detect the objects in a whole photo of any size.

    Parameters
    ----------
    model : Model
        One without `photo_statistics` never widens its search, and expects no number of specimens.
    image : (rows, columns) or (rows, columns, 3) array-like
        It may be lazy; only slices of a large image are loaded.
    search : Search
    threads : int, optional
        The number of tiles searched at once; by default one for each core.

    Yields
    ------
    Progress

    Returns
    -------
    list of Detection
        In descending order of score.
    """
    statistics = model.photo_statistics
    fixed_count = search.specimen_count or int(bool(statistics and statistics.has_one_specimen_per_photo))
    # Which search wins, and which detection is promoted, must not depend on `search.min_score`.
    min_score = min(search.min_score, MIN_PROMOTED_SCORE if fixed_count else _MIN_EVIDENCE_SCORE)
    searcher = _PhotoSearcher(image, model.max_shadow_ratio, threads)
    detections = yield from searcher.detect(model, replace(search, min_score=min_score))

    if (
        statistics
        and search.widen
        and (search.specimen_count or not statistics.has_empty_photos)
        and image.shape[0] * image.shape[1] <= _MAX_WIDENED_PIXEL_COUNT
    ):
        expected_count = fixed_count or statistics.median_specimen_count
        steps = _list_search_steps(model, search, _estimate_zoom(statistics, image.shape))
        selection = _select_search_step(searcher, steps, detections, expected_count)
        if step := (yield from rescale_progress(selection, 1, 1, "Detecting")):
            logger.info("Widened the search to %s", step.name)
            detecting = searcher.detect(step.model, replace(step.search, min_score=min_score))
            detections = yield from rescale_progress(detecting, 1, 1, "Detecting")
    if fixed_count:
        detections = apply_count_prior(detections, fixed_count)
    return [detection for detection in detections if detection.score >= search.min_score]


def _estimate_zoom(statistics: PhotoStatistics, image_shape: tuple[int, ...]) -> float | None:
    """Return the photo's size relative to the training photos', or None if that implies no other zoom."""
    ratios = hypot(*image_shape[:2]) / statistics.diagonals
    if ratios.min() <= _MIN_RESOLUTION_RATIO and ratios.max() >= 1 / _MIN_RESOLUTION_RATIO:
        return None
    zoom = float(np.median(ratios))
    return zoom if 1 / _MAX_RESOLUTION_RATIO <= zoom <= _MAX_RESOLUTION_RATIO else None


def _list_search_steps(model: Model, search: Search, zoom: float | None) -> Iterator[_SearchStep]:
    """Yield the wider searches, cheapest first. A variant is built only when it is needed."""
    models = {"the examples' sizes": model}
    if zoom and zoom * model.size_range[1] >= _MIN_OBJECT_PIXELS:
        name = f"{zoom:.2g} times the examples' sizes"
        models[name] = rescale_model(model, zoom)
        yield _SearchStep(name, models[name], search, _RESCALED_MARGIN)
    if not all(detector.shape.pose_prior.has_uniform_angle for detector in model.detectors):
        for name, variant in models.items():
            yield _SearchStep(f"all angles at {name}", remove_angle_prior(variant), search, _WIDENED_MARGIN)
    smallest = max(search.smallest / _SIZE_EXTENSION, _MIN_OBJECT_PIXELS / model.size_range[0], MIN_SMALLEST)
    extended = replace(
        search,
        smallest=min(smallest, search.smallest),
        largest=min(search.largest * _SIZE_EXTENSION, MAX_LARGEST),
    )
    yield _SearchStep("all angles and more sizes", remove_angle_prior(model), extended, _WIDENED_MARGIN)


def _select_search_step(
    searcher: _PhotoSearcher,
    steps: Iterator[_SearchStep],
    detections: Sequence[Detection],
    expected_count: int,
) -> Steps[_SearchStep | None]:
    """Try `steps` until the photo is explained; return the best, or None if that gave `detections`."""
    best_step, best_log_odds = None, _list_log_odds(detections, expected_count)
    for step in steps:
        # At another resolution, parts or groups of specimens can seem to explain the photo, so the
        # rescaled search is always tried.
        if step.margin > _RESCALED_MARGIN and _is_explained(best_log_odds, expected_count):
            break
        trial_search = replace(step.search, min_score=_MIN_EVIDENCE_SCORE)
        trial = yield from searcher.detect(remove_token_refiners(step.model), trial_search)
        log_odds = _list_log_odds(trial, expected_count)
        if _sum_evidence(log_odds) - _sum_evidence(best_log_odds) > step.margin * expected_count:
            best_step, best_log_odds = step, log_odds
    return best_step


def _list_log_odds(detections: Sequence[Detection], count: int) -> list[float]:
    """Return the log odds of the first `count` detections, less the penalty of a doubtful one."""
    return [compute_log_odds(item.score) - _DOUBTFUL_PENALTY * item.doubtful for item in detections[:count]]


def _sum_evidence(log_odds: Sequence[float]) -> float:
    return sum(max(value - _MIN_EVIDENCE_LOG_ODDS, 0) for value in log_odds)


def _is_explained(log_odds: Sequence[float], expected_count: int) -> bool:
    confident_count = sum(value >= _MIN_EXPLAINED_LOG_ODDS for value in log_odds)
    return confident_count >= ceil(_MIN_EXPLAINED_FRACTION * expected_count)
