"""The features of one photo that successive edits of its specimens share."""

from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.features.pyramid import InputImage, Pyramid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.refinement import is_same_crop
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.models.token_localizer import extract_aligned_tokens
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

_MAX_CACHED_CROPS = 8
# The tokens are computed again once edits have moved a specimen by this fraction of its length.
_MAX_CROP_SHIFT = 0.05


class PhotoContext:
    """A model and a photo, with a cache of the backbone's results. Construction runs no stage of the model.

    Parameters
    ----------
    model : Model
    pixels : (rows, columns) or (rows, columns, 3) ndarray

    Attributes
    ----------
    model : Model
    image : InputImage
    """

    def __init__(self, model: Model, pixels: Array) -> None:
        self.model = model
        self.image = InputImage.from_array(pixels, None, model.max_shadow_ratio)
        self._part_maps: dict[CategoryDetector, Pyramid | None] = {}
        self._crops: list[tuple[CategoryDetector, Pose, Array]] = []

    def get_detector(self, specimen: Specimen) -> CategoryDetector:
        """Return the detector of the specimen's category, or the model's only detector."""
        categories = self.model.categories
        if specimen.category in categories:
            return self.model.detectors[categories.index(specimen.category)]
        if len(categories) > 1:
            raise ShapefinderError(
                f"the model has no category {specimen.category!r}; expected one of {', '.join(categories)}"
            )
        return self.model.detectors[0]

    def get_part_maps(self, detector: CategoryDetector) -> Pyramid | None:
        """Return the whole photo's part maps, or None if `detector` has no part classifier."""
        if detector.part_classifier and detector not in self._part_maps:
            pyramid = self.image.build_pyramid(detector.compute_finest_step(Search()))
            self._part_maps[detector] = detector.build_features(pyramid, self.model.backbone).part_maps
        return self._part_maps.get(detector)

    def get_tokens(self, detector: CategoryDetector, pose: Pose) -> tuple[Array, Pose]:
        """Return the tokens for the detector's localizer of a crop near `pose`, and that crop's pose."""
        assert detector.token_refiner and self.model.backbone
        for crop_detector, crop_pose, tokens in reversed(self._crops):
            if crop_detector is detector and is_same_crop(
                detector.shape.template, crop_pose, pose, _MAX_CROP_SHIFT
            ):
                return tokens, crop_pose
        grid = detector.token_refiner.localizer.grid
        tokens = extract_aligned_tokens(self.model.backbone, self.image, grid, pose)
        self._crops = [*self._crops, (detector, pose, tokens)][-_MAX_CACHED_CROPS:]
        return tokens, pose
