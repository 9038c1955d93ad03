"""The trained stages that detect the objects of one category."""

from dataclasses import dataclass

from shapefinder.core.data.parameters import Search
from shapefinder.core.features.backbone import Backbone
from shapefinder.core.features.extractors import count_cell_channels
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.network import Network
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.cascade import RegressionStage
from shapefinder.core.models.error_model import CASCADE_SIGNALS, TOKEN_SIGNALS, ErrorModel
from shapefinder.core.models.part_classifier import PartClassifier
from shapefinder.core.models.proposal_filter import ProposalFilter
from shapefinder.core.models.refiner import LandmarkRefiner
from shapefinder.core.models.score_features import ScoreCalibration
from shapefinder.core.models.segmenter import IMAGE_INPUT_COUNT, SEGMENTER_INPUT_COUNT, OutlineSegmenter
from shapefinder.core.models.shape_description import MAX_TEMPLATE_COORDINATE, ShapeDescription
from shapefinder.core.models.token_refiner import TokenRefiner
from shapefinder.core.models.training_report import TrainingReport
from shapefinder.core.runtime.arrays import Array, check_range, check_shape
from shapefinder.core.runtime.errors import ShapefinderError

# A boundary network predicts the foreground and the boundary.
_BOUNDARY_MAP_COUNT = 2


@dataclass(frozen=True, eq=False)
class MixtureComponent:
    """One of the views or postures between which the root of the model switches.

    Attributes
    ----------
    mean_shape : (point_count, 2) ndarray
        In template coordinates. Placed by a window, it initializes the cascade.
    size_range : (float, float)
        The minimum and maximum length of the component's training instances, in pixels.
    proposal_filter : ProposalFilter
        Selects the windows that `tree` scores.
    tree : AndOrTree
    stages : tuple of RegressionStage
        The coarse cascade.
    quality_regressor : RegressionStage or None
        Estimates the quality of the cascade's fit, from 0 to 1. None without rescoring.
    """

    mean_shape: Array
    size_range: tuple[float, float]
    proposal_filter: ProposalFilter
    tree: AndOrTree
    stages: tuple[RegressionStage, ...]
    quality_regressor: RegressionStage | None = None

    def __post_init__(self) -> None:
        check_range("mean_shape", self.mean_shape, -MAX_TEMPLATE_COORDINATE, MAX_TEMPLATE_COORDINATE)
        check_range("size_range", self.size_range, 1)

    def validate(self, point_count: int, has_boundary_maps: bool, has_part_maps: bool) -> None:
        """Raise `ShapefinderError` unless the component is consistent with its detector."""
        check_shape("mean_shape", self.mean_shape, (point_count, 2))
        check_shape(
            "proposal_filter.weights",
            self.proposal_filter.weights,
            (None, None, count_cell_channels(has_part_maps)),
        )
        if self.tree.structure.has_part_maps != has_part_maps:
            raise ShapefinderError(f"tree.structure.has_part_maps: expected {has_part_maps}")
        for stage in self.stages:
            stage.validate(point_count, has_boundary_maps, has_part_maps)
        if self.quality_regressor:
            self.quality_regressor.validate(point_count, has_boundary_maps, has_part_maps, output_count=1)


@dataclass(frozen=True, eq=False)
class CategoryDetector:
    """Everything that detects one category. It is built once all its stages are trained.

    Attributes
    ----------
    category : str
    shape : ShapeDescription
    reference_length : float
        The object length, in pixels, at which boundaries are computed.
    boundary_network : Network or None
        Replaces the generic boundary map, if it was trained and passed validation.
    components : tuple of MixtureComponent
    calibration : ScoreCalibration
    refiner : LandmarkRefiner or None
        None without annotated landmarks or curves.
    segmenter : OutlineSegmenter or None
        None without annotated outlines, or with `Parameters.trace` off.
    part_classifier : PartClassifier or None
        If present, the proposal filters, trees, coarse cascades and segmenter read its part maps.
    token_refiner : TokenRefiner or None
        A second landmark estimate, from the backbone's tokens.
    error_model : ErrorModel or None
        Without it, as in format version 1, each refiner estimates its own errors.
    report : TrainingReport or None
        None in format version 1.
    """

    category: str
    shape: ShapeDescription
    reference_length: float
    boundary_network: Network | None
    components: tuple[MixtureComponent, ...]
    calibration: ScoreCalibration
    refiner: LandmarkRefiner | None = None
    segmenter: OutlineSegmenter | None = None
    part_classifier: PartClassifier | None = None
    token_refiner: TokenRefiner | None = None
    error_model: ErrorModel | None = None
    report: TrainingReport | None = None

    def __post_init__(self) -> None:
        point_count = self.shape.point_layout.point_count
        check_range("reference_length", self.reference_length, 1)
        check_range("len(components)", len(self.components), 1)
        if self.boundary_network:
            self.boundary_network.validate(IMAGE_INPUT_COUNT, _BOUNDARY_MAP_COUNT)
        for component in self.components:
            component.validate(point_count, bool(self.boundary_network), bool(self.part_classifier))
        if self.segmenter:
            self.segmenter.network.validate(SEGMENTER_INPUT_COUNT + bool(self.part_classifier), 1)
        for refiner in filter(
            None, [self.refiner, self.token_refiner.refiner if self.token_refiner else None]
        ):
            check_shape("refiner.mean_errors", refiner.mean_errors, (point_count,))
            for stage in refiner.stages:
                stage.validate(point_count, has_boundary_maps=False, has_part_maps=False)
        if self.error_model:
            signal_count = len(CASCADE_SIGNALS + TOKEN_SIGNALS if self.token_refiner else CASCADE_SIGNALS)
            expected_shape = signal_count, self.shape.point_layout.annotated_point_count
            check_shape("error_model.mean_signals", self.error_model.mean_signals, expected_shape)

    @property
    def needs_backbone(self) -> bool:
        """Whether any stage reads the backbone's tokens."""
        return bool(self.part_classifier or self.token_refiner)

    @property
    def search_resolution(self) -> float:
        """The finest resolution that detection reads before refinement, in pixels per object length."""
        pb_resolutions = [component.tree.structure.pb_resolution for component in self.components]
        return max(self.reference_length, self.segmenter.resolution if self.segmenter else 0, *pb_resolutions)

    def compute_finest_step(self, search: Search) -> float:
        """Return the width, in image pixels, of the finest pixel that `search` reads before refinement."""
        return float(self.shape.pose_prior.sizes.min() * search.smallest / self.search_resolution)

    def build_features(self, pyramid: Pyramid, backbone: Backbone | None) -> FeaturePyramid:
        """Return the features that this detector reads. A part classifier requires `backbone`."""
        part_maps = None
        if self.part_classifier:
            assert backbone
            part_maps = self.part_classifier.predict(backbone, pyramid)
        return FeaturePyramid(pyramid, self.reference_length, self.boundary_network, part_maps)
