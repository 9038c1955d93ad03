"""Loading of the training images. Each is read once, and kept only at the resolutions that training uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.features.feature_pyramid import FeaturePyramid, build_roi_pyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.alignment import Alignment
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingImage, TrainingInstance
from shapefinder.core.training.trainers.cascade import select_finest_resolution
from shapefinder.core.training.trainers.segmenter import select_segmenter_resolution

# Boundary maps are computed at the resolution where an object covers about this many pixels.
_REFERENCE_AREA_PIXELS = 4000
_REFERENCE_LENGTH_RANGE = (80, 160)
_MIN_TEMPLATE_AREA = 1e-3

# The memory estimate for all instances' ROI pyramids. Padding is the total on one axis, in object lengths.
_ROI_MEMORY_BUDGET_BYTES = 1.2e9
_ROI_BYTES_PER_PIXEL = 8
_ROI_PADDING = 0.4


@dataclass(frozen=True)
class Resolutions:
    """The resolutions at which a detector reads an object, in pixels per object length.

    Attributes
    ----------
    reference_length : float
        For boundary maps.
    segmentation : float
        For the outline segmenter; 0 without one.
    refinement : float
        For the last stage of the landmark refiner; 0 without one.
    pb : float
        For the fragments that are traced on Pb; 0 without them.
    """

    reference_length: float
    segmentation: float
    refinement: float
    pb: float = 0

    @classmethod
    def from_alignment(cls, alignment: Alignment) -> "Resolutions":
        """Choose the resolutions from the specimens' median size and proportions, within a memory budget."""
        point_layout = alignment.point_layout
        best_placements = [placements[0] for placements in alignment.placements]
        median_size = float(np.median([placement.pose.size for placement in best_placements]))
        shapes = np.array([placement.shape for placement in best_placements])
        area = max(compute_area(point_layout.compute_region(alignment.template)), _MIN_TEMPLATE_AREA)
        reference_length = float(np.clip(np.sqrt(_REFERENCE_AREA_PIXELS / area), *_REFERENCE_LENGTH_RANGE))

        total_roi_area = (np.ptp(shapes, axis=1) + _ROI_PADDING).prod(axis=1).sum()
        max_resolution = np.sqrt(_ROI_MEMORY_BUDGET_BYTES / (_ROI_BYTES_PER_PIXEL * total_roi_area))
        refinement_size = min(median_size, max_resolution / 2)
        return cls(
            reference_length,
            select_segmenter_resolution(shapes, median_size) if point_layout.outline_point_count else 0,
            select_finest_resolution(refinement_size) if point_layout.annotated_point_count else 0,
        )

    @classmethod
    def from_detector(cls, detector: CategoryDetector) -> "Resolutions":
        """Return the resolutions at which `detector` was trained."""
        return cls(
            detector.reference_length,
            detector.segmenter.resolution if detector.segmenter else 0,
            detector.refiner.stages[-1].extractor.resolution if detector.refiner else 0,
        )


def load_training_images(
    examples: Sequence[AnnotatedImage],
    specimens_by_image: Sequence[Sequence[Specimen]],
    alignment: Alignment,
    resolutions: Resolutions,
) -> Work[list[TrainingImage]]:
    """Load the images that contribute positives or negatives, and assign cross-validation folds.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
        All annotated images.
    specimens_by_image : sequence of sequence of Specimen
        For each example, its specimens of the category.
    alignment : Alignment
        The alignment of those specimens, in the same order.
    resolutions : Resolutions
        Determines the finest pyramid levels that are kept.

    Returns
    -------
    list of TrainingImage
        The examples that have a specimen or a rejected detection, or are fully annotated.

    Raises
    ------
    ShapefinderError
        If an image with specimens is blank.
    """
    specimen_offsets = np.cumsum([0, *map(len, specimens_by_image)])
    positive_image_counts = np.cumsum([bool(specimens) for specimens in specimens_by_image])
    # Instances of one image are correlated, so they are in the same fold if there are enough images.
    split_by_image = positive_image_counts[-1] >= FOLD_COUNT - 1
    min_search_size = min(placements[0].pose.size for placements in alignment.placements) * Search().smallest
    search_resolution = max(resolutions.reference_length, resolutions.segmentation, resolutions.pb)
    roi_resolution = max(resolutions.reference_length, resolutions.segmentation, resolutions.refinement)

    def load_image(image_index: int) -> TrainingImage:
        example, specimens = examples[image_index], specimens_by_image[image_index]
        pixels = example.source.load()
        if specimens and _is_blank(pixels):
            raise ShapefinderError(f"{example.source.label}: is blank, but has annotations")
        image = InputImage.from_array(pixels)
        pyramid = image.build_pyramid(min_search_size / search_resolution)
        features = FeaturePyramid(pyramid, resolutions.reference_length)
        instances = []
        for specimen_index, specimen in enumerate(specimens, specimen_offsets[image_index]):
            placements = tuple(alignment.placements[specimen_index])
            is_box_only = alignment.is_box_only[specimen_index]
            fold = int(positive_image_counts[image_index] if split_by_image else specimen_index) % FOLD_COUNT
            best = placements[0]
            roi_features = build_roi_pyramid(image, best.points, best.pose.size, roi_resolution)
            instances.append(
                TrainingInstance(specimen, placements, is_box_only, fold, features, roi_features)
            )
        return TrainingImage(
            features,
            tuple(instances),
            fold=image_index % FOLD_COUNT,
            is_complete=example.complete,
            rejected=example.rejected,
            ignored=tuple(specimen for specimen in example.specimens if specimen.ignored),
            load_pixels=lambda: InputImage.from_array(example.source.load()),
        )

    image_indices = [
        index
        for index, example in enumerate(examples)
        if specimens_by_image[index] or example.complete or example.rejected
    ]
    return (yield from map_in_parallel(load_image, image_indices, report_progress=True))


def _is_blank(pixels: Array) -> bool:
    # Testing the first row first avoids a pass over nearly every photo.
    return bool((pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all())
