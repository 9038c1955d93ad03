"""Training, retraining and detection end to end, for each kind of annotation."""

import logging
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.parameters import PRESETS, Parameters, Search
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.geometry.boxes import compute_bounding_box, compute_box_iou, get_box_corners
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.polygons import interpolate_outline, resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.inference.completion import complete_landmarks
from shapefinder.core.inference.detection import detect
from shapefinder.core.runtime import jit, parallel
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training import pipeline
from shapefinder.core.training.data.synthetic_images import sample_distractor_outline
from shapefinder.core.training.model_training import train_steps
from shapefinder.sample import fish as sample

FAST_PARAMETERS = Parameters(max_rounds=1, pixel_steps=40, augment=False)
IMAGE_SHAPE = 120, 160
FISH = np.array([[0, -5], [-1.6, -3], [-2.8, -1], [-0.5, 3], [-1.5, 5], [1.5, 5], [0.5, 3], [1.4, -2.5]]) / 10
MOTH = np.array([[-5, 0], [-2, -1], [-3, -5], [2, -4], [5, 0], [2, 4], [-3, 5], [-2, 1]]) / 10


def draw_silhouette(outline, seed=0):
    """Return a dark shape on a noisy background."""
    return np.random.default_rng(seed).normal(190, 6, IMAGE_SHAPE) - 110 * compute_coverage(
        outline, IMAGE_SHAPE
    )


def draw_specimen(seed, template=FISH, mirrored=False):
    """Return an image of one animal, and its outline and landmarks."""
    rng = np.random.default_rng(seed)
    pose = Pose(*rng.normal([60, 80], 6), rng.uniform(75, 90), rng.normal(0, 5), mirrored)
    landmarks = pose.to_image(template + rng.normal(0, 0.01, template.shape))
    outline = interpolate_outline(landmarks)
    return draw_silhouette(outline, rng), Specimen(outline=outline, landmarks=landmarks)


def draw_ellipse(seed):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    template = np.column_stack([rng.uniform(0.27, 0.33) * np.cos(angles), 0.5 * np.sin(angles)])
    outline = Pose(*rng.normal([60, 80], 6), rng.uniform(75, 90), rng.normal(0, 5)).to_image(template)
    return draw_silhouette(outline, seed), Specimen(outline=outline)


def keep_box(specimen):
    return Specimen(box=specimen.bounds)


def keep_landmarks(specimen):
    return replace(specimen, outline=None)


def keep_outline(specimen):
    return replace(specimen, landmarks=None)


def make_example(image, *specimens, **frame_options):
    return AnnotatedImage(ArrayFrame(image, **frame_options), specimens)


def make_examples(*annotators, template=FISH):
    """Return nine examples, whose specimens pass through `annotators` in rotation."""
    examples = []
    for seed in range(9):
        image, specimen = draw_specimen(seed, template)
        examples.append(make_example(image, annotators[seed % len(annotators)](specimen)))
    return examples


def train_model(examples, scheme=Scheme(), parameters=FAST_PARAMETERS, previous=None):
    return run_to_completion(train_steps(examples, scheme, parameters, previous))


def compute_mean_error(points, expected):
    return np.linalg.norm(points - expected, axis=1).mean()


def reuses_components(previous, retrained):
    return retrained.detectors[0].components is previous.detectors[0].components


@pytest.fixture(scope="module")
def landmark_model():
    return train_model(make_examples(keep_landmarks))


@pytest.fixture(scope="module")
def curve_model():
    """Trained with one landmark missing on each specimen, a curve, and an outline through the landmarks."""
    scheme = replace(Scheme.numbered(8), outline=tuple(range(8)))
    return train_model(make_examples(annotate_with_curve), scheme)


def annotate_with_curve(specimen):
    landmarks = specimen.landmarks.copy()
    landmarks[int(landmarks[0, 0] * 100) % 8] = np.nan
    return Specimen(landmarks=landmarks, curves=(resample_polyline(specimen.outline[:25], 7, False),))


@pytest.fixture
def training_log(caplog):
    caplog.set_level(logging.INFO, logger="shapefinder.core.training")
    return caplog


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_landmark_model_predicts_landmarks_and_no_outline(landmark_model, mirrored):
    image, expected = draw_specimen(20, mirrored=mirrored)
    (detection,) = detect(landmark_model, image)
    assert compute_mean_error(detection.landmarks, expected.landmarks) < 1
    assert (detection.pose.mirrored, detection.outline, len(detection.fragments)) == (mirrored, None, 6)
    assert detection.box == pytest.approx(compute_bounding_box(detection.landmarks))
    offsets = np.concatenate(detection.fragments)[:, None] - resample_polyline(
        expected.outline, 300, closed=True
    )
    assert np.median(np.linalg.norm(offsets, axis=-1).min(axis=1)) < 1.5


def test_search_settings_extend_the_sizes_and_angles(landmark_model):
    image, expected = draw_specimen(21)
    enlarged = np.kron(image.T, np.ones((2, 2)))
    (detection,) = detect(landmark_model, enlarged, Search(largest=2.5, angle_margin=180))
    assert compute_mean_error(detection.landmarks, 2 * expected.landmarks[:, ::-1] + 0.5) < 2


@pytest.mark.parametrize(
    "image", [np.zeros((90, 90)), np.ones((1, 1)), np.random.default_rng(0).random((200, 200, 3))]
)
def test_an_image_without_objects_gives_no_detections(landmark_model, image):
    assert detect(landmark_model, image) == []


def test_two_landmarks_are_completed_to_all(landmark_model):
    image, expected = draw_specimen(22, mirrored=True)
    given = np.where(np.isin(np.arange(8), [0, 4])[:, None], expected.landmarks, np.nan)
    completed = complete_landmarks(landmark_model, image, given)
    assert np.array_equal(completed[[0, 4]], given[[0, 4]])
    assert compute_mean_error(completed, expected.landmarks) < 1


def test_training_is_deterministic_for_any_thread_count(landmark_model, monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 1)
    image, _ = draw_specimen(23)
    (expected,) = detect(landmark_model, image)
    (detection,) = detect(train_model(make_examples(keep_landmarks)), image)
    assert detection.score == expected.score
    assert np.array_equal(detection.landmarks, expected.landmarks)


def test_warped_copies_calibrate_the_score_where_boxes_are_much_wider_than_the_landmarks():
    def annotate_midline(specimen):
        return Specimen(box=specimen.bounds, landmarks=specimen.landmarks[[0, 3, 6]])

    with patch.object(pipeline, "calibrate_scores", wraps=pipeline.calibrate_scores) as calibrate_scores:
        train_model(make_examples(annotate_midline), parameters=replace(FAST_PARAMETERS, augment=True))
    searches = calibrate_scores.call_args.args[2]
    copies = [search for search in searches if search.instances and not search.instances[0].is_original]
    assert np.mean([(search.match_indices >= 0).any() for search in copies]) > 0.7


def test_a_box_model_predicts_only_a_box():
    image, expected = draw_specimen(24)
    (detection,) = detect(train_model(make_examples(keep_box)), image)
    assert compute_box_iou(detection.box, expected.bounds) > 0.85
    assert (detection.landmarks, detection.outline, detection.shape_scores) == (None, None, None)


def test_an_outline_model_predicts_an_outline_and_its_points_also_after_retraining(training_log):
    model = train_model(make_examples(keep_outline))
    assert "the boundary network" in training_log.text
    assert "Mixture components: 1" in training_log.text
    image, expected = draw_specimen(25)
    for trained in model, train_model(make_examples(keep_outline), previous=model):
        (detection,), (flipped,) = detect(trained, image), detect(trained, image[:, ::-1])
        assert compute_iou(detection, expected) > 0.9
        assert detection.landmarks.shape == (25, 2)
        assert compute_mean_error(detection.landmarks, flipped.landmarks * [1, -1] + [0, 159]) < 3


def test_an_outline_model_rejects_other_shapes_of_the_same_colour_and_size():
    model = train_model(make_examples(keep_outline), parameters=replace(FAST_PARAMETERS, augment=True))
    rectangle = Pose(60, 80, 80).to_image(get_box_corners((-0.2, -0.5, 0.2, 0.5)))
    assert len(detect(model, draw_specimen(35)[0])) == 1
    assert detect(model, draw_silhouette(rectangle)) == detect(model, draw_ellipse(0)[0]) == []


def test_no_distractor_has_the_shape_of_the_object():
    rng, outline = np.random.default_rng(0), interpolate_outline(get_box_corners((-0.2, -0.35, 0.2, 0.35)))

    def compute_max_iou(avoided_outline):
        distractors = (sample_distractor_outline(avoided_outline, rng) for _ in range(200))
        return max(compute_polygon_overlap(distractor, outline)[0] for distractor in distractors)

    assert compute_max_iou(outline) <= 0.75 < compute_max_iou(get_box_corners((-0.01, -0.5, 0.01, 0.5)))


def test_distractors_do_not_suppress_elliptical_objects():
    examples = [make_example(*draw_ellipse(seed)) for seed in range(9)]
    image, expected = draw_ellipse(20)
    (detection,) = detect(train_model(examples, parameters=replace(FAST_PARAMETERS, augment=True)), image)
    assert compute_iou(detection, expected) > 0.9
    assert not detection.doubtful


def test_retraining_reuses_a_detector_that_makes_no_error(landmark_model, training_log):
    image, specimen = draw_specimen(12)
    examples = [*make_examples(keep_landmarks), make_example(image, keep_landmarks(specimen))]
    retrained = train_model(examples, previous=landmark_model)
    assert reuses_components(landmark_model, retrained)
    assert "Reusing the previous detector of 'specimen'" in training_log.text
    old, new = (model.detectors[0].refiner.stages[-1].weights for model in (landmark_model, retrained))
    assert not np.allclose(old, new)
    image, expected = draw_specimen(32, mirrored=True)
    assert compute_mean_error(detect(retrained, image)[0].landmarks, expected.landmarks) < 1.5


@pytest.mark.parametrize("error", ["false negative", "false positive"])
def test_retraining_replaces_a_detector_that_makes_an_error(landmark_model, error, training_log):
    image, specimen = draw_specimen(12, MOTH if error == "false negative" else FISH)
    specimens = [keep_landmarks(specimen)] if error == "false negative" else []
    examples = [*make_examples(keep_landmarks), make_example(image, *specimens)]
    assert not reuses_components(landmark_model, train_model(examples, previous=landmark_model))
    assert "a false negative or positive in 1 of the images" in training_log.text


def test_retraining_follows_a_landmark_that_was_moved_on_every_specimen(landmark_model):
    def move_landmark(specimen):
        landmarks = specimen.landmarks.copy()
        landmarks[2, 0] += 6
        return Specimen(landmarks=landmarks)

    image, specimen = draw_specimen(33)
    (detection,) = detect(train_model(make_examples(move_landmark), previous=landmark_model), image)
    assert np.linalg.norm(detection.landmarks[2] - move_landmark(specimen).landmarks[2]) < 1.5


def test_without_a_segmenter_the_outline_is_fitted_by_mcmc():
    parameters = replace(FAST_PARAMETERS, trace=False, mcmc_steps=200, learn_boundaries=False)
    model = train_model(make_examples(keep_outline), parameters=parameters)
    for mirrored in False, True:
        image, expected = draw_specimen(34, mirrored=mirrored)
        (detection,) = detect(model, image)
        assert compute_iou(detection, expected) > 0.8
        assert 0 < detection.doubt < 0.05


def test_mixed_annotations_give_outlines_and_landmarks_though_no_example_has_both():
    image, expected = draw_specimen(26)
    examples = make_examples(keep_landmarks, keep_outline, keep_landmarks, keep_box, keep_outline)
    (detection,) = detect(train_model(examples), image)
    assert compute_iou(detection, expected) > 0.88
    assert compute_mean_error(detection.landmarks, expected.landmarks) < 1.5


def test_curves_and_the_scheme_outline_are_predicted_despite_missing_landmarks(curve_model):
    image, expected = draw_specimen(27)
    (detection,) = detect(curve_model, image)
    assert compute_mean_error(detection.curves[0], annotate_with_curve(expected).curves[0]) < 1
    assert compute_iou(detection, expected) > 0.9


def test_points_outside_the_image_are_missing_and_not_extrapolated(curve_model):
    image, expected = draw_specimen(27)
    # The snout is landmark 0, and the start of the curve.
    left = int(expected.landmarks[0, 1]) + 7
    detection = detect(curve_model, image[:, left:], Search(min_score=0.01))[0]
    assert np.isnan(detection.landmarks[0]).all()
    assert compute_mean_error(detection.landmarks[1:], expected.landmarks[1:] - [0, left]) < 2
    assert (detection.curves[0].shape, detection.outline, detection.doubtful) == ((0, 2), None, True)


def test_each_category_is_labelled_and_keeps_its_landmark_order():
    def annotate_moth(specimen):
        return replace(keep_landmarks(specimen), category="moth")

    model = train_model(make_examples(keep_landmarks) + make_examples(annotate_moth, template=MOTH))
    (fish_image, _), (moth_image, expected) = draw_specimen(28), draw_specimen(29, MOTH)
    detections = detect(model, np.hstack([moth_image, fish_image]))
    detections.sort(key=lambda detection: detection.pose.column)
    assert [detection.category for detection in detections] == ["moth", "specimen"]
    assert compute_mean_error(detections[0].landmarks, expected.landmarks) < 1.5


def test_a_mirrored_fit_of_a_bilateral_animal_keeps_left_and_right():
    scheme = replace(Scheme.numbered(8), pairs=((1, 7), (2, 6), (3, 5)))
    model = train_model(make_examples(keep_landmarks, template=MOTH), scheme)
    (detector,) = model.detectors
    always_mirrored = replace(detector, shape=replace(detector.shape, mirror_log_odds=50.0))
    image, expected = draw_specimen(30, MOTH)
    (detection,) = detect(replace(model, detectors=(always_mirrored,)), image)
    assert detection.pose.mirrored
    assert compute_mean_error(detection.landmarks, expected.landmarks) < 1.5


def test_the_paper_preset_detects_by_contours_alone():
    model = train_model(make_examples(keep_landmarks), parameters=replace(PRESETS["paper"], max_rounds=2))
    image, expected = draw_specimen(31)
    best = detect(model, image, Search(min_score=0.05, angle_margin=0))[0]
    assert model.detectors[0].components[0].tree.leaf_weights.shape[2] < 740
    assert compute_box_iou(best.box, expected.bounds) > 0.7


def test_default_parameters_detect_the_sample_fish():
    model = run_to_completion(train_steps(sample.draw_examples(3), sample.FISH_SCHEME))
    assert model.parameters == Parameters()
    image, specimens = sample.draw_fish_image(11)
    detections = detect(model, image)
    assert len(detections) == len(specimens)
    for expected in specimens:
        detection = max(detections, key=lambda detection: compute_iou(detection, expected))
        assert compute_mean_error(detection.landmarks, expected.landmarks) < 0.03 * detection.pose.size
        assert compute_iou(detection, expected) > 0.9


def test_progress_rises_to_one_and_reports_the_objective():
    reports = []
    run_to_completion(train_steps(make_examples(keep_box)[:3], parameters=FAST_PARAMETERS), reports.append)
    fractions = np.array([progress.fraction for progress in reports])
    assert (np.diff(fractions) >= -1e-9).all()
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert all(progress.stage for progress in reports)
    assert sum(progress.objective is not None for progress in reports) == 1


def list_kernels_with_several_specializations():
    paper_parameters = replace(PRESETS["paper"], max_rounds=1, mcmc_steps=10)
    for parameters in replace(FAST_PARAMETERS, backbone="off"), paper_parameters:
        detect(train_model(make_examples(replace)[:5], parameters=parameters), draw_specimen(0)[0])
    return [kernel.__name__ for kernel in jit._kernels if len(kernel.signatures) > 1]


def test_only_the_expected_kernels_have_several_specializations():
    # A new process, because other tests call kernels with other types.
    program = (
        f"import runpy; print(*runpy.run_path({__file__!r})['list_kernels_with_several_specializations']())"
    )
    names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(names) <= {"_reduce", "_dot", "correlate"}


def add_specimen(specimen, **frame_options):
    return lambda examples: [*examples, make_example(np.zeros((9, 9)), specimen, **frame_options)]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda examples: examples[:2], "too few examples"),
        (lambda examples: [replace(example, complete=False) for example in examples], "fully annotated"),
        (add_specimen(Specimen(landmarks=50 * FISH[:5]), name="odd.jpg"), "odd.jpg.* has 5"),
        (add_specimen(Specimen(outline=np.zeros((4, 2)))), "degenerate"),
        (add_specimen(Specimen(landmarks=FISH)), "in pixels"),
    ],
)
def test_invalid_annotations_are_rejected_with_the_cause(corrupt, message):
    with pytest.raises(ShapefinderError, match=message):
        train_model(corrupt(make_examples(keep_landmarks)))
