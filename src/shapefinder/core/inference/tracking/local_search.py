"""The detector's stages, applied to the surroundings of one animal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from shapefinder.core.data.specimen import Detection
from shapefinder.core.features.backbone import PATCH_SIZE
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.overlap import compute_hull, compute_polygon_overlap
from shapefinder.core.geometry.polygons import orient_anticlockwise
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.candidates import Candidates, fit_shapes, score_windows
from shapefinder.core.inference.coarse_detection import CoarseDetection, is_partial_outline
from shapefinder.core.inference.detection import drop_extrapolated_points, refine_detection
from shapefinder.core.inference.local_detection import propose_in_crop
from shapefinder.core.inference.tracking.appearance import PATCH_RESOLUTION, locate_contrast
from shapefinder.core.inference.tracking.motion import apply_mirroring, remove_mirroring
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.models.part_classifier import extract_image_tokens
from shapefinder.core.models.windows import ANGLE_STEP, SearchRange, Windows
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array

# Features are computed this many animal lengths beyond the points that are fitted.
_CONTEXT_MARGIN = 0.3
# An animal extends this many lengths from its centre.
_ANIMAL_RADIUS = 0.6
# A score draws on the best three windows of an object, so a scan fits three.
_FITS_PER_OBJECT = 3

# A scan scores and fits this many windows, and at most this many for one object.
_PROPOSAL_COUNT, _PROPOSALS_PER_OBJECT = 32, 8
_FIT_COUNT = 12
_SCAN_SIZE_FACTOR = 1.08
# Two fits are the same hypothesis if their mean point distance is below this fraction of the length.
_MAX_DUPLICATE_DISTANCE = 0.06
# Landmarks along a midline enclose no area, so their hull is widened to this fraction of the length.
_MIN_FOOTPRINT_WIDTH = 0.3
_OCTAGON = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
# An outline that overlaps the fitted shape less has leaked into a neighbour, or covers a fragment.
_MIN_OUTLINE_IOU = 0.4


@dataclass(frozen=True, eq=False)
class Observation:
    """A hypothesis that an animal has a certain shape in one frame.

    Attributes
    ----------
    detector : CategoryDetector
    features : FeaturePyramid or None
        Those of the surroundings; None for an animal that has not moved, whose shape is not fitted again.
    points : (point_count, 2) ndarray
        The coarse fit, in image coordinates.
    mirrored : bool
    log_odds : float
        The detector's, that this is an animal.
    component_index : int
    seed : Pose or None
        The peak of an appearance from which the fit started, if it has stayed there.
    """

    detector: CategoryDetector
    features: FeaturePyramid | None
    points: Array
    mirrored: bool
    log_odds: float
    component_index: int = 0
    seed: Pose | None = None

    @cached_property
    def pose(self) -> Pose:
        """The unmirrored pose with the fit's centre, length and heading."""
        return remove_mirroring(fit_pose(self.detector.shape.template, self.points, self.mirrored))

    @cached_property
    def footprint(self) -> Array:
        """The (n, 2) polygon that the animal occupies."""
        region = self.detector.shape.compute_object_regions(self.points)
        if self.detector.shape.point_layout.outline_point_count:
            return region
        width = np.ptp(self.pose.to_template(region)[:, 0])
        padding = max(_MIN_FOOTPRINT_WIDTH - width, 0) / 2 * self.pose.size
        return compute_hull((region[:, None] + padding * _OCTAGON).reshape(-1, 2))


def can_rotate(detector: CategoryDetector) -> bool:
    """Return whether the detector's objects have a heading, which boxes alone do not give."""
    return not detector.shape.point_layout.is_boxes_only


class FrameSearcher:
    """Searches parts of one frame. Its methods may be called from several threads.

    Parameters
    ----------
    model : Model
    pixels : (rows, columns) or (rows, columns, 3) ndarray

    Attributes
    ----------
    model : Model
    image : InputImage
    pyramid : Pyramid
        The whole frame, at the resolution of an `Appearance`.
    """

    def __init__(self, model: Model, pixels: Array) -> None:
        self.model = model
        self.image = InputImage.from_array(pixels, None, model.max_shadow_ratio)
        self.pyramid = self.image.build_pyramid(model.size_range[0] / PATCH_RESOLUTION)
        self._anchors: WeakKeyDictionary[Observation, Array] = WeakKeyDictionary()

    def build_features(self, detector: CategoryDetector, pose: Pose, radius: float = 0.0) -> FeaturePyramid:
        """Return the features of an animal at `pose`, or else of any within `radius` of its lengths."""
        if radius:
            extent = np.array([[-1], [1]]) * (radius + _ANIMAL_RADIUS) * pose.size
            points = np.array([pose.row, pose.column]) + extent
        else:
            template = detector.shape.template
            points = pose.to_image(np.concatenate([template, -template, template * (-1, 1)]))
        low, high = self._clip_corners(points, _CONTEXT_MARGIN * pose.size)
        resolution = detector.search_resolution
        pyramid, part_maps = self.image.build_pyramid(pose.size / resolution, (*low, *high)), None
        if classifier := detector.part_classifier:
            assert self.model.backbone
            # The tokens have the size that they have in a search of the whole frame.
            step = float(classifier.layout.place(pyramid.shape)[0][0, 0])
            rows, columns = np.maximum(np.ceil((high - low) / step), 2).astype(int).tolist()
            first_centre = (low + high - step * np.array([rows - 1, columns - 1])) / 2
            matrix = np.column_stack([step * np.eye(2), first_centre])
            source = self.image.build_pyramid(step / PATCH_SIZE, (*(low - step), *(high + step)))
            tokens = extract_image_tokens(self.model.backbone, source, matrix, (rows, columns))
            part_maps = classifier.classify_tokens(tokens, matrix, pyramid.shape)
        return FeaturePyramid(pyramid, detector.reference_length, detector.boundary_network, part_maps)

    def fit_at_pose(
        self,
        detector: CategoryDetector,
        features: FeaturePyramid,
        pose: Pose,
        variant: tuple[int, bool] | None = None,
    ) -> Observation:
        """Fit the shape at the unmirrored `pose`.

        `variant` is a component index and a mirror state. By default it is the one that scores best there.
        """
        shape, components = detector.shape, detector.components
        mirror_states = (False, True) if shape.pose_prior.allows_mirroring else (False,)
        variants = [variant] if variant else list(product(range(len(components)), mirror_states))
        poses = [apply_mirroring(pose, mirrored) for _, mirrored in variants]
        windows = Windows.from_poses(poses, np.array([index for index, _ in variants]))
        windows = score_windows(shape, components, features, windows)
        best = int(windows.scores.argmax())
        fit = fit_shapes(shape, components, features, windows[best : best + 1])
        # The window stands in for its neighbours, whose support the calibration expects.
        copies = np.zeros(_FITS_PER_OBJECT, int)
        candidates = Candidates(fit.windows[copies], fit.points[copies], fit.quality[copies])
        log_odds = float(candidates.score_features[0] @ detector.calibration.candidate_weights)
        component_index, mirrored = variants[best]
        return Observation(detector, features, fit.points[0], mirrored, log_odds, component_index)

    def scan_surroundings(self, detector: CategoryDetector, pose: Pose, radius: float) -> list[Observation]:
        """Fit the best windows of any heading and the length of `pose`, within `radius` of its lengths."""
        features, prior = self.build_features(detector, pose, radius), detector.shape.pose_prior
        corners = self._clip_corners(
            np.array([[pose.row, pose.column]]), (radius + _ANIMAL_RADIUS) * pose.size
        )
        sizes = pose.size / _SCAN_SIZE_FACTOR, pose.size * _SCAN_SIZE_FACTOR
        search_range = SearchRange(*sizes, prior.list_search_angles(0, ANGLE_STEP), prior.allows_mirroring)
        windows = propose_in_crop(detector, features, corners, search_range, self.model.parameters)
        windows = windows[
            np.linalg.norm(windows.centres - (pose.row, pose.column), axis=1) < radius * pose.size
        ]
        windows = windows[windows.select_top(_PROPOSAL_COUNT, _PROPOSALS_PER_OBJECT)]
        windows = score_windows(detector.shape, detector.components, features, windows)
        return _fit_windows(detector, features, windows[windows.select_top(_FIT_COUNT, _FITS_PER_OBJECT)])

    def refine_observation(self, observation: Observation, landmarks_mirrored: bool) -> Detection:
        """Segment the outline and refine the landmarks of an observation.

        Points that are sampled on the outline get the order of the mirror state `landmarks_mirrored`.
        """
        detector, pose = observation.detector, apply_mirroring(observation.pose, observation.mirrored)
        coarse = CoarseDetection(pose, 0, observation.points, float(expit(observation.log_odds)))
        region = detector.shape.point_layout.compute_region(observation.points)
        if detector.segmenter:
            assert observation.features
            segmentation = detector.segmenter.segment(observation.features, pose, region)
            is_partial = (
                is_partial_outline(segmentation, self.pyramid.shape)
                or compute_polygon_overlap(region, segmentation.outline)[0] < _MIN_OUTLINE_IOU
            )
            coarse = replace(
                coarse,
                outline=segmentation.outline,
                uncertainty=segmentation.uncertainty,
                is_partial=is_partial,
            )
        elif detector.shape.point_layout.outline_point_count:
            coarse = replace(coarse, outline=orient_anticlockwise(region))
        detection = refine_detection(self.model, detector, self.image, coarse)
        landmarks, is_sampled = detection.landmarks, not self.model.has_annotated_points
        if landmarks is not None and is_sampled and observation.mirrored != landmarks_mirrored:
            # A bend to the other side is fitted as a mirror image, whose points run the other way round.
            expected = apply_mirroring(observation.pose, landmarks_mirrored).to_image(detector.shape.template)
            orders = landmarks[np.subtract.outer(*2 * [np.arange(len(landmarks))])]
            landmarks = orders[np.square(orders - expected).sum(axis=(1, 2)).argmin()]
            detection = replace(detection, landmarks=landmarks)
        return drop_extrapolated_points(self.model, detection, self.pyramid.shape)

    def locate_anchor(self, observation: Observation) -> Array:
        """Return the (2,) centre of the contrast in an observation's footprint."""
        if observation not in self._anchors:
            self._anchors[observation] = locate_contrast(
                self.pyramid, observation.pose, observation.footprint
            )
        return self._anchors[observation]

    def compute_border_distance(self, pose: Pose) -> float:
        """Return the distance from `pose` to the frame's border, in its lengths; negative outside."""
        centre = np.array([pose.row, pose.column]) + 0.5
        return float(min(centre.min(), (self.pyramid.shape - centre).min())) / pose.size

    def _clip_corners(self, points: Array, margin: float) -> Array:
        """Return the (2, 2) integer corners of the points' bounding box plus `margin`, within the frame."""
        corners = [points.min(axis=0) - margin, points.max(axis=0) + margin]
        return np.clip(corners, 0, self.pyramid.shape).astype(int)


def _fit_windows(detector: CategoryDetector, features: FeaturePyramid, windows: Windows) -> list[Observation]:
    """Return the distinct fits in tree-scored `windows`, best first."""
    if not len(windows):
        return []
    candidates = fit_shapes(detector.shape, detector.components, features, windows)
    log_odds = candidates.score_features @ detector.calibration.candidate_weights
    observations: list[Observation] = []
    for index in np.argsort(-log_odds).tolist():
        # Fits are not averaged, since a thin outline and its mirror image would collapse to a line.
        points, mirrored = candidates.points[index], bool(windows.mirrored[index])
        if not _is_duplicate(observations, points, mirrored):
            scalars = float(log_odds[index]), int(windows.component_indices[index])
            observations.append(Observation(detector, features, points, mirrored, *scalars))
    return observations


def _is_duplicate(observations: Sequence[Observation], points: Array, mirrored: bool) -> bool:
    return any(
        other.mirrored == mirrored
        and np.linalg.norm(other.points - points, axis=1).mean() < _MAX_DUPLICATE_DISTANCE * other.pose.size
        for other in observations
    )
