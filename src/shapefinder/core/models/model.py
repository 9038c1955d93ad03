"""A trained model: one detector for each category, with the settings and the scheme of its training."""

from dataclasses import dataclass, field

import numpy as np

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.features.backbone import Backbone
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.feature_configuration import FEATURE_CONFIGURATION, FeatureConfiguration
from shapefinder.core.models.photo_statistics import PhotoStatistics
from shapefinder.core.models.summary import summarise_detector
from shapefinder.core.runtime.arrays import Array, check_range


@dataclass(frozen=True, eq=False)
class TreeDiagram:
    """The geometry of one mixture component's And-Or tree, in template coordinates.

    Attributes
    ----------
    category : str
    component_index : int
        The component's index within its category.
    landmarks : (landmark_count, 2) ndarray
        The landmarks of the component's mean shape.
    annotated_points : (annotated_point_count, 2) ndarray
        Its landmarks, followed by its curves' points.
    outline : (outline_point_count, 2) ndarray
        Its outline; empty if the category has none.
    blocks : list of (Box, list of ndarray)
        Each or-node's block, with a typical (n, 2) contour for each of its leaves.
    """

    category: str
    component_index: int
    landmarks: Array
    annotated_points: Array
    outline: Array
    blocks: list[tuple[Box, list[Array]]]


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model.

    Attributes
    ----------
    parameters : Parameters
        The settings with which it was trained.
    scheme : Scheme
        The landmarks and curves of its detections.
    detectors : tuple of CategoryDetector
        One for each category. Only the core reads them.
    channel : int or None
        The image channel on which it was trained, if one was selected.
    training_fingerprints : tuple of str
        Content fingerprints of its training images; empty if they are unknown.
    feature_configuration : FeatureConfiguration
        The feature definitions with which it was trained.
    photo_statistics : PhotoStatistics or None
        None in a model of format version 1.
    backbone : Backbone or None
        Present if `needs_backbone`. It is not stored in the model file.
    """

    parameters: Parameters
    scheme: Scheme
    detectors: tuple[CategoryDetector, ...]
    channel: int | None = None
    training_fingerprints: tuple[str, ...] = ()
    feature_configuration: FeatureConfiguration = FEATURE_CONFIGURATION
    photo_statistics: PhotoStatistics | None = None
    backbone: Backbone | None = field(default=None, metadata={"is_stored": False})

    def __post_init__(self) -> None:
        check_range("len(detectors)", len(self.detectors), 1)
        self.feature_configuration.check_supported()

    @property
    def size_range(self) -> tuple[float, float]:
        """The minimum and maximum length of the training specimens, in pixels."""
        sizes = np.concatenate([detector.shape.pose_prior.sizes for detector in self.detectors])
        return float(sizes.min()), float(sizes.max())

    @property
    def max_shadow_ratio(self) -> float:
        """The argument of `InputImage.from_array` that removes a dark level which the examples lacked."""
        return self.photo_statistics.max_shadow_ratio if self.photo_statistics else 1.0

    @property
    def needs_backbone(self) -> bool:
        """Whether detection needs the pretrained backbone's weights."""
        return any(detector.needs_backbone for detector in self.detectors)

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories that the model detects."""
        return tuple(detector.category for detector in self.detectors)

    @property
    def has_annotated_points(self) -> bool:
        """Whether any category was trained on landmarks or curves, and not only on outlines or boxes."""
        return any(detector.shape.point_layout.annotated_point_count for detector in self.detectors)

    @property
    def has_landmarks(self) -> bool:
        """Whether detections have annotated landmarks, rather than none or evenly spaced outline points."""
        return bool(self.scheme.names) and self.has_annotated_points

    def summary(self) -> str:
        """Return each category's expected recall and landmark error, and what uses the backbone, as text."""
        return "\n".join(
            line for detector in self.detectors for line in summarise_detector(detector, self.scheme.names)
        )

    def compute_finest_step(self, search: Search) -> float:
        """Return the width, in image pixels, of the finest pixel that `search` reads before refinement."""
        return min(detector.compute_finest_step(search) for detector in self.detectors)

    def list_tree_diagrams(self) -> list[TreeDiagram]:
        """Return the geometry of each category's mixture components, for drawing."""
        diagrams = []
        for detector in self.detectors:
            layout = detector.shape.point_layout
            for index, component in enumerate(detector.components):
                points = component.mean_shape
                diagrams.append(
                    TreeDiagram(
                        category=detector.category,
                        component_index=index,
                        landmarks=points[: layout.landmark_count],
                        annotated_points=points[: layout.annotated_point_count],
                        outline=points[len(points) - layout.outline_point_count :],
                        blocks=component.tree.list_blocks(),
                    )
                )
        return diagrams
