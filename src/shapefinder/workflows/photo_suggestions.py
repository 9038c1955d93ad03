"""Choosing the photos whose annotation would improve a model most."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.inference.detection import detect
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import Steps
from shapefinder.io.backbone_weights import attach_backbone
from shapefinder.io.images.thumbnails import read_thumbnail

logger = logging.getLogger(__name__)

_THUMBNAIL_SHAPE = (24, 24)
_MAX_COMPARED_PHOTOS = 400
# The model runs on this many times as many photos as are suggested.
_SHORTLIST_FACTOR = 3
# An expected error of this fraction of the object's length counts like a missed specimen.
_MAX_ERROR = 0.05
_EPSILON = 1e-9
_STAGE = "Comparing the photos"


def suggest_photos(
    candidates: Sequence[FrameSource],
    annotated: Sequence[FrameSource],
    model: Model | None = None,
    count: int = 5,
) -> Steps[list[FrameSource]]:
    """Suggest photos that are typical of those unlike any annotated one, and that `model` explains poorly.

    Parameters
    ----------
    candidates : sequence of FrameSource
        Those that are also in `annotated`, or that cannot be read, are not suggested.
    annotated : sequence of FrameSource
    model : Model, optional
    count : int

    Returns
    -------
    list of FrameSource
        At most `count`, best first.
    """
    annotated_keys = {source.key for source in annotated}
    candidates = _subsample([source for source in candidates if source.key not in annotated_keys])
    reading = map_in_parallel(_describe_photo, [*candidates, *_subsample(annotated)], report_progress=True)
    descriptors = yield from rescale_progress(reading, 0, 0.5 if model else 1, _STAGE)
    candidates = [
        source for source, values in zip(candidates, descriptors, strict=False) if values is not None
    ]
    if not candidates:
        return []
    thumbnails = np.array([values for values in descriptors if values is not None])
    indices = _select_medoids(thumbnails, len(candidates), count * (_SHORTLIST_FACTOR if model else 1))
    shortlist = [candidates[index] for index in indices]
    if model is None:
        return shortlist
    model = yield from attach_backbone(model)
    rating = map_in_parallel(partial(_compute_difficulty, model), shortlist, report_progress=True)
    difficulties = yield from rescale_progress(rating, 0.5, 1, _STAGE)
    return [shortlist[index] for index in np.argsort(np.negative(difficulties), kind="stable")[:count]]


def _subsample(sources: Sequence[FrameSource]) -> list[FrameSource]:
    indices = np.linspace(0, len(sources) - 1, min(len(sources), _MAX_COMPARED_PHOTOS)).astype(int)
    return [sources[index] for index in indices]


def _describe_photo(source: FrameSource) -> Array | None:
    """Return a thumbnail with zero mean and unit norm, or None if the photo cannot be read."""
    try:
        thumbnail = np.nan_to_num(read_thumbnail(source, _THUMBNAIL_SHAPE).astype(float))
    except ShapefinderError as error:
        logger.warning("Not suggesting %s: %s", source.label, error)
        return None
    centred: Array = thumbnail - thumbnail.mean()
    descriptor: Array = centred / (np.linalg.norm(centred) + _EPSILON)
    return descriptor


def _select_medoids(thumbnails: Array, candidate_count: int, count: int) -> list[int]:
    """Greedily select the candidates that most reduce all candidates' distances to an annotated photo.

    The first `candidate_count` of `thumbnails` are the candidates, and the others are annotated.
    """
    flat, mirrored = (images.reshape(len(images), -1) for images in (thumbnails, thumbnails[..., ::-1]))
    distances = np.minimum(cdist(flat[:candidate_count], flat), cdist(flat[:candidate_count], mirrored)) ** 2
    nearest = distances[:, candidate_count:].min(axis=1, initial=distances.max())
    selected: list[int] = []
    for _ in range(min(count, candidate_count)):
        gains = np.maximum(nearest[:, None] - distances[:, :candidate_count], 0).sum(axis=0)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances[:, selected[-1]])
    return selected


def _compute_difficulty(model: Model, source: FrameSource) -> float:
    """Return 1 for a photo without detections, and otherwise its worst detection's doubt, from 0 to 1."""
    detections = detect(model, source.load())
    return max(
        (1 - detection.score * max(1 - detection.doubt / _MAX_ERROR, 0) for detection in detections),
        default=1,
    )
