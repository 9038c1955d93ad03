"""Measurement of the training photos' specimen counts, resolution, dark level and appearance."""

from collections.abc import Sequence
from functools import partial
from math import hypot
from typing import NamedTuple

import numpy as np

from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.data.specimen_overlap import get_region
from shapefinder.core.features.appearance import APPEARANCE_CROP_SIZE, compute_appearance
from shapefinder.core.features.backbone import PATCH_SIZE, Backbone
from shapefinder.core.features.intensity_range import IntensityLevels
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.part_classifier import TokenLayout
from shapefinder.core.models.photo_statistics import PhotoStatistics
from shapefinder.core.models.token_novelty import ImageTokens, TokenPrototype
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel

# Each measured photo is decoded again, so their number and their total number of pixels are bounded.
_MAX_PHOTO_COUNT = 40
_MIN_PHOTO_COUNT = 6
_PIXEL_BUDGET = 60e6
# Each photo of a token prototype costs a pass of the backbone.
_MAX_PROTOTYPE_PHOTO_COUNT = 8


class _Measurement(NamedTuple):
    shape: tuple[int, int]
    shadow_ratio: float
    appearances: list[Array]


def measure_photos(examples: Sequence[AnnotatedImage]) -> Work[PhotoStatistics]:
    """Measure the training photos.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
        At least one has a specimen that is not ignored.

    Returns
    -------
    PhotoStatistics
    """
    first, *others = (
        example for example in examples if any(not specimen.ignored for specimen in example.specimens)
    )
    measurements = yield from map_in_parallel(_measure_photo, [first])
    photo_count = np.clip(_PIXEL_BUDGET // np.prod(measurements[0].shape), _MIN_PHOTO_COUNT, _MAX_PHOTO_COUNT)
    indices = np.linspace(len(others) - 1, 0, min(int(photo_count) - 1, len(others))).round().astype(int)
    measurements += yield from map_in_parallel(_measure_photo, [others[index] for index in indices])
    appearances = np.concatenate([measurement.appearances for measurement in measurements])
    return PhotoStatistics(
        specimen_counts=np.array([len(example.specimens) for example in examples if example.complete], int),
        diagonals=np.array([hypot(*measurement.shape) for measurement in measurements]),
        max_shadow_ratio=max(measurement.shadow_ratio for measurement in measurements),
        appearance_means=appearances.mean(axis=0),
        appearance_deviations=appearances.std(axis=0),
    )


def fit_token_prototypes(
    examples: Sequence[AnnotatedImage], detectors: Sequence[CategoryDetector], backbone: Backbone
) -> Work[tuple[TokenPrototype, ...]]:
    """Return a prototype for each of `detectors` that has a part classifier, from a sample of `examples`."""
    # With many photos, the part classifier has seen enough other objects, and a sample misses their variety.
    if len(examples) > _MAX_PHOTO_COUNT:
        return ()
    prototypes = []
    for detector in detectors:
        if not detector.part_classifier:
            continue
        jobs = [
            (example, regions)
            for example in examples
            if (regions := _list_regions(example, detector.category))
        ]
        indices = (
            np.linspace(0, len(jobs) - 1, min(len(jobs), _MAX_PROTOTYPE_PHOTO_COUNT)).round().astype(int)
        )
        sampled_examples, sampled_regions = zip(*(jobs[index] for index in indices), strict=True)
        extract = partial(_extract_tokens, backbone, detector.part_classifier.layout)
        images = yield from map_in_parallel(extract, sampled_examples)
        prototypes.append(TokenPrototype.from_examples(detector.category, images, sampled_regions))
    return tuple(prototypes)


def _list_regions(example: AnnotatedImage, category: str) -> list[Array]:
    return [get_region(item) for item in example.specimens if item.category == category and not item.ignored]


def _extract_tokens(backbone: Backbone, layout: TokenLayout, example: AnnotatedImage) -> ImageTokens:
    image = InputImage.from_array(example.source.load())
    matrix, _ = layout.place((image.pixels.shape[0], image.pixels.shape[1]))
    return ImageTokens.from_pyramid(backbone, layout, image.build_pyramid(matrix[0, 0] / PATCH_SIZE))


def _measure_photo(example: AnnotatedImage) -> _Measurement:
    image = InputImage.from_array(example.source.load())
    regions = [get_region(specimen) for specimen in example.specimens if not specimen.ignored]
    min_extent = min(np.ptp(region, axis=0).max() for region in regions)
    pyramid = image.build_pyramid(min_extent / APPEARANCE_CROP_SIZE)
    return _Measurement(
        pyramid.shape,
        IntensityLevels.from_pixels(image.pixels).shadow_ratio,
        [compute_appearance(pyramid, region) for region in regions],
    )
