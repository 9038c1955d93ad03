"""An outline model's accuracy: under perturbations, by fitting method, and as curves.

    python tests/benchmarks/outlines.py TRAIN TEST

The set needs one outlined object in each photo.
"""

import csv
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from console import create_parser, print_header, print_row
from landmarks import map_on_threads
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

import shapefinder
from shapefinder import Curve, Scheme, Specimen
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.geometry.polygons import orient_anticlockwise, resample_polyline
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.inference.detection import detect
from shapefinder.workflows.examples import build_examples

CURVE_POINT_COUNT = 20
DENSE_POINT_COUNT = 1000
CROP_FRACTION = 0.2
MIN_MATCH_IOU = 0.5
MCMC_STEP_COUNT = 300


def add_patch(image, outline, intensity, opacity):
    """Blend in a disc on the object's upper edge, a third of its length in diameter."""
    top, left, _, right = compute_bounding_box(outline)
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    relative_radius = np.hypot(rows - top, columns - (left + right) / 2) / ((right - left) / 6)
    alpha = opacity * np.clip(5 * (1 - relative_radius), 0, 1)[..., None]
    return (image + alpha * (intensity - image.astype(float))).astype(image.dtype), outline


def add_crossing_object(image, outline):
    """Paste a transposed copy of the object across its centre."""
    top, left, bottom, right = compute_bounding_box(outline)
    shift = np.round([top + bottom - left - right, left + right - top - bottom]).astype(int) // 2
    rows, columns = np.nonzero(compute_coverage(outline, image.shape[:2]) > 0.5)
    targets = np.clip(np.stack([columns, rows], axis=1) + shift, 0, np.subtract(image.shape[:2], 1))
    image = image.copy()
    image[tuple(targets.T)] = image[rows, columns]
    return image, outline


def crop_object(image, outline, select_axis):
    """Crop `CROP_FRACTION` of the object's box off the axis that `select_axis` picks by extent."""
    extents = np.ptp(outline, axis=0)
    axis = select_axis(extents)
    shape = list(image.shape[:2])
    shape[axis] = int(outline[:, axis].max() - CROP_FRACTION * extents[axis])
    return image[: shape[0], : shape[1]], np.minimum(outline, np.subtract(shape, 0.5))


PERTURBATIONS = {
    "None": lambda image, outline: (image, outline),
    "Glare": partial(add_patch, intensity=255, opacity=0.7),
    "Shadow": partial(add_patch, intensity=0, opacity=0.6),
    "Crossed by another": add_crossing_object,
    "A fifth of its length cut off": partial(crop_object, select_axis=np.argmax),
    "A fifth of its width cut off": partial(crop_object, select_axis=np.argmin),
}


def evaluate_examples(model, examples, perturbation="None"):
    """Return (3, examples): the IoU, uncertainty and score of the best-overlapping detections."""

    def evaluate_example(example):
        image, outline = PERTURBATIONS[perturbation](example.source.load(), example.specimens[0].outline)
        expected = Specimen(outline=outline)
        results = (
            (compute_iou(detection, expected), detection.doubt, detection.score)
            for detection in detect(model, image)
        )
        return max(results, default=(0, 0, 0))

    return np.array(map_on_threads(evaluate_example, examples)).T


def report_perturbations(model, examples):
    print_header("Change to the test photos", "Missed", "Mean IoU of the others")
    for name in PERTURBATIONS:
        ious = evaluate_examples(model, examples, name)[0]
        print_row(name, int((ious < MIN_MATCH_IOU).sum()), ious[ious >= MIN_MATCH_IOU].mean())


def report_fitting_methods(model, examples):
    print_header("Outline from", "Mean IoU", "Rank correlation of error with uncertainty", "With a low score")
    cascade_model = replace(
        model, detectors=tuple(replace(detector, segmenter=None) for detector in model.detectors)
    )
    mcmc_model = replace(cascade_model, parameters=replace(model.parameters, mcmc_steps=MCMC_STEP_COUNT))
    for name, variant in {"The cascade": cascade_model, "MCMC": mcmc_model, "The segmenter": model}.items():
        ious, uncertainties, scores = evaluate_examples(variant, examples)
        is_detected = ious > 0
        correlations = [
            spearmanr(-ious[is_detected], predictor[is_detected])[0] if predictor.any() else ""
            for predictor in (uncertainties, -scores)
        ]
        print_row(name, ious[is_detected].mean(), *correlations)


def reverse_curves(curves):
    return tuple(curve[::-1] for curve in curves[::-1])


def split_outline(outline, pose):
    """Return a specimen with the ends of the long axis as landmarks, and the outline's halves as curves."""
    polygon = resample_polyline(orient_anticlockwise(outline), DENSE_POINT_COUNT, closed=True)
    long_axis = pose.matrix[:, 1]
    polygon = np.roll(polygon, -(polygon @ long_axis).argmin(), axis=0)
    end_index = int((polygon @ long_axis).argmax())
    curves = polygon[: end_index + 1], np.vstack([polygon[end_index:], polygon[:1]])
    # The first curve is the same side of the animal, whichever way it faces.
    return Specimen(
        landmarks=polygon[[0, end_index]], curves=reverse_curves(curves) if pose.mirrored else curves
    )


def convert_to_curves(model, dataset):
    """Split each outline at the object's ends, as the outline model locates them."""

    def convert_photo(photo):
        detection = detect(model, shapefinder.read_image(photo.path), shapefinder.Search(min_score=0.01))[0]
        return replace(photo, specimens=(split_outline(photo.specimens[0].outline, detection.pose),))

    curves = Curve("side 1", CURVE_POINT_COUNT, 0, 1), Curve("side 2", CURVE_POINT_COUNT, 1, 0)
    photos = tuple(map_on_threads(convert_photo, dataset.photos))
    return replace(dataset, photos=photos, scheme=Scheme(("end 1", "end 2"), curves=curves))


def compute_curve_errors(expected, detection):
    """Return each point's distance to the annotated curves and to its own semilandmark, in % of length."""
    points = np.vstack(detection.curves)
    is_inside_image = np.repeat([len(curve) > 0 for curve in detection.curves], CURVE_POINT_COUNT)
    # A fish on its back or belly has no side by which to tell its two curves apart.
    semilandmark_sets = [
        np.vstack([resample_polyline(curve, CURVE_POINT_COUNT, False) for curve in curves])[is_inside_image]
        for curves in (expected.curves, reverse_curves(expected.curves))
    ]
    curve_errors = KDTree(np.vstack(expected.curves)).query(points)[0]
    point_errors = min(
        (np.linalg.norm(points - targets, axis=1) for targets in semilandmark_sets), key=np.sum
    )
    return 100 * np.array([curve_errors, point_errors]) / np.linalg.norm(np.subtract(*expected.landmarks))


def report_curves(model, training_set, test_set, directory):
    shapefinder.write_annotations(convert_to_curves(model, training_set), directory / "curves.tps")
    dataset = shapefinder.read_annotations(directory / "curves.tps")
    curves = tuple(replace(curve, n_points=CURVE_POINT_COUNT) for curve in dataset.scheme.curves)
    curve_model = shapefinder.train(replace(dataset, scheme=replace(dataset.scheme, curves=curves)))

    expected = {
        photo.path.resolve(): photo.specimens[0] for photo in convert_to_curves(model, test_set).photos
    }
    detected = shapefinder.detect_files(curve_model, list(expected)).dataset
    errors = [
        compute_curve_errors(expected[photo.path.resolve()], photo.specimens[0])
        for photo in detected.photos
        if photo.specimens and any(map(len, photo.specimens[0].curves))
    ]
    shapefinder.write_annotations(detected, directory / "detected.tps", "geomorph")
    with (directory / "detected.sliders.csv").open() as table:
        slider_count = len(list(csv.DictReader(table)))
    print_header("Curves, in % of length", "Detected", "Mean", "Median", "Sliders written")
    for name, values in zip(
        ("From the annotated outline", "From its semilandmark"), np.hstack(errors), strict=True
    ):
        print_row(name, f"{len(errors)} of {len(expected)}", values.mean(), np.median(values), slider_count)


def main(directory):
    parser = create_parser(__doc__)
    parser.add_argument("train", type=shapefinder.read_annotations)
    parser.add_argument("test", type=shapefinder.read_annotations)
    parser.add_argument("--model", type=shapefinder.load_model, help="a model trained on TRAIN, to save time")
    options = parser.parse_args()
    model = options.model or shapefinder.train(options.train)
    examples = build_examples(options.test)
    report_perturbations(model, examples)
    report_fitting_methods(model, examples)
    report_curves(model, options.train, options.test, directory)


if __name__ == "__main__":
    with threadpool_limits(1), tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
