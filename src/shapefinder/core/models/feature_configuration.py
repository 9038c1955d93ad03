"""The compiled-in constants that give a model's weights their meaning."""

from dataclasses import dataclass, fields

from shapefinder.core.features import hog_cells
from shapefinder.core.features.contours import boundary, descriptor
from shapefinder.core.features.crop import CROP_MARGIN
from shapefinder.core.features.edge_profiles import PROFILE_RADIUS
from shapefinder.core.models.and_or_tree.latent_inference import DEFORMATION_SCALE, MIN_FRAGMENT_LENGTH
from shapefinder.core.models.and_or_tree.window_features import BIAS_FEATURE
from shapefinder.core.models.score_features import CANDIDATE_FEATURES, OUTLINE_FEATURES
from shapefinder.core.models.segmenter import COLOUR_BIN_COUNT
from shapefinder.core.runtime.errors import ShapefinderError


@dataclass(frozen=True)
class FeatureConfiguration:
    """The feature definitions with which a model was trained.

    These cannot vary between models, so a model that records other values than `FEATURE_CONFIGURATION`
    is rejected: its weights would be applied to different features.

    Attributes
    ----------
    revision : int
        Incremented for any change of a feature's definition that the other fields do not reflect.
    cell_orientation_count, cell_channel_count : int
        The orientation bins and the total channels of a HOG cell.
    boundary_orientation_count : int
        The orientations at which the generic boundary map is evaluated.
    contour_sample_count, contour_bins_per_sample : int
        The layout of the contour descriptor.
    min_fragment_length : float
        The shortest contour that a leaf considers, in cells.
    deformation_scale : float
        The factor from a block's displacement in cells to its deformation features.
    bias_feature : float
        The value of the root's constant feature.
    crop_margin : float
        The padding of the segmenter's crop, as a fraction of the object's length.
    colour_bin_count : int
        The bins per channel of the segmenter's colour histograms.
    profile_radius : int
        The half length of an edge profile, in samples.
    score_features : tuple of str
        The names of the calibration weights' columns.
    """

    revision: int
    cell_orientation_count: int
    cell_channel_count: int
    boundary_orientation_count: int
    contour_sample_count: int
    contour_bins_per_sample: int
    min_fragment_length: float
    deformation_scale: float
    bias_feature: float
    crop_margin: float
    colour_bin_count: int
    profile_radius: int
    score_features: tuple[str, ...]

    def check_supported(self) -> None:
        """Raise `ShapefinderError` if this release computes different features."""
        for field in fields(self):
            value, expected = getattr(self, field.name), getattr(FEATURE_CONFIGURATION, field.name)
            if value != expected:
                raise ShapefinderError(
                    f"feature_configuration.{field.name} is {value!r:.200}, but this release computes "
                    f"features with {expected!r}; train the model again"
                )


FEATURE_CONFIGURATION = FeatureConfiguration(
    revision=1,
    cell_orientation_count=hog_cells.ORIENTATION_COUNT,
    cell_channel_count=hog_cells.CHANNEL_COUNT,
    boundary_orientation_count=boundary.ORIENTATION_COUNT,
    contour_sample_count=descriptor.SAMPLE_COUNT,
    contour_bins_per_sample=descriptor.BINS_PER_SAMPLE,
    min_fragment_length=MIN_FRAGMENT_LENGTH,
    deformation_scale=DEFORMATION_SCALE,
    bias_feature=BIAS_FEATURE,
    crop_margin=CROP_MARGIN,
    colour_bin_count=COLOUR_BIN_COUNT,
    profile_radius=PROFILE_RADIUS,
    score_features=tuple(feature.name for feature in CANDIDATE_FEATURES + OUTLINE_FEATURES),
)
"""The features that this release computes."""
