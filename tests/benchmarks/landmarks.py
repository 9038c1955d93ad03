"""A landmark model's accuracy: under perturbations, in shape statistics, and by training set size.

    python tests/benchmarks/landmarks.py --set TRAIN TEST [--set TRAIN TEST]... [--empty IMAGE...]
    python tests/benchmarks/landmarks.py --results DIRECTORY...

Uncertainty is pooled over all sets; the rest is measured on the first. `--empty` names images with no object.
`--results` trains nothing: it compares the shape variance of each directory's detections (`found.json`) with
that of its annotations (`truth.json`), both in COCO format.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from console import create_parser, print_header, print_row
from PIL import Image
from threadpoolctl import threadpool_limits

import shapefinder
from shapefinder import Search
from shapefinder.core.data.specimen_overlap import is_same_object
from shapefinder.core.inference.detection import detect
from shapefinder.core.morphometrics.procrustes import align_procrustes
from shapefinder.core.morphometrics.shape_prior import fit_shape_prior
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.workflows.examples import build_examples

MAX_ERROR_PERCENT = 10.0  # of the specimen's length; also the error of a missed specimen
LARGE_ERROR_PERCENT = 1.5
TRAINING_PHOTO_COUNTS = (3, 5, 10)


def resize(image, points, factor):
    size = [round(length * factor) for length in image.shape[1::-1]]
    resized = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
    return resized, (points + 0.5) * np.divide(resized.shape[:2], image.shape[:2]) - 0.5


def rotate_90(image, points):
    return np.rot90(image), np.stack([image.shape[1] - 1 - points[..., 1], points[..., 0]], axis=-1)


def mirror(image, points):
    return image[:, ::-1], points * [1, -1] + [0, image.shape[1] - 1]


PERTURBATIONS = {
    "None": (lambda image, points: (image, points), Search()),
    "Mirrored": (mirror, Search()),
    "Darkened by half": (lambda image, points: (image // 2, points), Search()),
    "Scaled by 0.8": (partial(resize, factor=0.8), Search()),
    "Rotated by 90 degrees": (rotate_90, Search(angle_margin=180)),
    "Rotated by 180 degrees": (
        lambda image, points: rotate_90(*rotate_90(image, points)),
        Search(angle_margin=180),
    ),
    "Scaled by 0.5": (partial(resize, factor=0.5), Search(smallest=0.35)),
}


@dataclass(frozen=True)
class Predictions:
    """Annotated (specimens, landmarks, 2) points and those of the nearest detections, NaN for a miss."""

    expected: np.ndarray
    actual: np.ndarray
    uncertainty: np.ndarray
    false_detection_count: int

    @property
    def miss_count(self):
        return int(np.isnan(self.actual).all(axis=(1, 2)).sum())

    @property
    def lengths(self):
        """(specimens, 1) maximum distances between two annotated landmarks."""
        distances = np.linalg.norm(self.expected[:, None] - self.expected[:, :, None], axis=-1)
        return np.nanmax(distances, axis=(1, 2))[:, None]

    @property
    def errors(self):
        """(specimens, landmarks) errors in percent of length; NaN where no landmark was annotated."""
        errors = 100 * np.linalg.norm(self.actual - self.expected, axis=-1) / self.lengths
        return np.where(np.isnan(self.expected[..., 0]), np.nan, np.fmin(errors, MAX_ERROR_PERCENT))


def map_on_threads(function, items):
    return run_to_completion(rescale_progress(map_in_parallel(function, items), 0, 1))


def match_nearest(expected, detections):
    """Return `expected`, and the landmarks and uncertainty of the detection nearest to them."""
    if not detections:
        return expected, np.full_like(expected, np.nan), np.full(len(expected), np.nan)
    nearest = min(detections, key=lambda detection: np.nanmean((detection.landmarks - expected) ** 2))
    return expected, nearest.landmarks, nearest.uncertainty


def predict(model, examples, perturbation="None"):
    perturb, search = PERTURBATIONS[perturbation]

    def predict_image(example):
        landmarks = np.array([specimen.landmarks for specimen in example.specimens])
        image, landmarks = perturb(example.source.load(), landmarks)
        detections = detect(model, image, search)
        return [match_nearest(points, detections) for points in landmarks], max(
            len(detections) - len(landmarks), 0
        )

    image_matches, false_counts = zip(*map_on_threads(predict_image, examples), strict=True)
    columns = zip(*(match for matches in image_matches for match in matches), strict=True)
    return Predictions(*map(np.array, columns), sum(false_counts))


def report_perturbations(model, examples):
    print_header("Change to the test photos", "Missed", "False", "Error, % of length")
    for name in PERTURBATIONS:
        predictions = predict(model, examples, name)
        print_row(
            name, predictions.miss_count, predictions.false_detection_count, np.nanmean(predictions.errors)
        )


def report_shape_statistics(predictions):
    """Project both sets of landmarks on the principal components of the annotated ones."""
    prior = fit_shape_prior(predictions.expected)

    def compute_statistics(points):
        return [*prior.project(points)[1][:3], np.linalg.norm(points - points.mean(axis=0))]

    is_complete = ~np.isnan(predictions.expected + predictions.actual).any(axis=(1, 2))
    expected, actual = (
        np.array([*map(compute_statistics, shapes[is_complete])])
        for shapes in (predictions.expected, predictions.actual)
    )
    print_header(f"Detected against annotated, {len(actual)} specimens", "Correlation", "Slope")
    for name, x, y in zip(["PC1", "PC2", "PC3", "Centroid size"], expected.T, actual.T, strict=True):
        print_row(name, np.corrcoef(x, y)[0, 1], np.polyfit(x, y, 1)[0])
    print_header("Landmark", *range(1, predictions.expected.shape[1] + 1))
    print_row("Error, % of length", *np.nanmean(predictions.errors, axis=0))


def report_uncertainty(prediction_sets):
    errors = np.concatenate([predictions.errors.ravel() for predictions in prediction_sets])
    uncertainties = np.concatenate(
        [(predictions.uncertainty / predictions.lengths).ravel() for predictions in prediction_sets]
    )
    is_known = ~np.isnan(errors + uncertainties)
    errors, uncertainties = errors[is_known], uncertainties[is_known]
    is_large = errors > LARGE_ERROR_PERCENT
    is_top_decile = uncertainties >= np.quantile(uncertainties, 0.9)
    print_header(
        "Points", f"Errors above {LARGE_ERROR_PERCENT}%", "Fraction of them in the most uncertain tenth"
    )
    print_row(len(errors), int(is_large.sum()), is_large[is_top_decile].sum() / is_large.sum())


def report_empty_images(model, paths):
    def count_detections(search, path):
        return len(detect(model, shapefinder.read_image(path), search))

    print_header("Images with no object", "Search", "Detections")
    for name, search in ("Default", Search()), ("Sizes from 0.05", Search(smallest=0.05)):
        print_row(len(paths), name, sum(map_on_threads(partial(count_detections, search), paths)))


def report_learning_curve(dataset, examples):
    print_header("Training photos", "Missed", "Error, % of length")
    for count in TRAINING_PHOTO_COUNTS:
        predictions = predict(shapefinder.train(replace(dataset, photos=dataset.photos[:count])), examples)
        print_row(count, predictions.miss_count, np.nanmean(predictions.errors))


def read_landmark_pairs(directory):
    """Return the annotated and the detected landmarks of each match in which none is missing."""
    truth, results = (shapefinder.read_annotations(directory / name) for name in ("truth.json", "found.json"))
    detections = {Path(photo.label).name: photo.specimens for photo in results.photos}
    pairs = []
    for photo, specimen in truth.specimens():
        matches = [
            detection
            for detection in detections.get(Path(photo.label).name, ())
            if detection.score >= Search().min_score and is_same_object(detection, specimen)
        ]
        if specimen.landmarks is not None and matches:
            pairs.append((specimen.landmarks, max(matches, key=lambda match: match.score).landmarks))
    return [pair for pair in pairs if not np.isnan(pair).any()]


def report_shape_variance(directories):
    """Compare the total Procrustes variances, after one superimposition of both sets."""
    print_header("Set", "Specimens", "Predicted over manual shape variance")
    for directory in directories:
        if len(pairs := read_landmark_pairs(directory)) > 1:
            aligned, _ = align_procrustes(np.concatenate(pairs))
            manual, predicted = (aligned[start::2].var(axis=0).sum() for start in (0, 1))
            print_row(directory.name, len(pairs), predicted / manual)


def main():
    parser = create_parser(__doc__)
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--set", nargs=2, action="append", type=shapefinder.read_annotations)
    inputs.add_argument("--results", nargs="+", type=Path)
    parser.add_argument("--empty", nargs="+", default=[])
    options = parser.parse_args()
    if options.results:
        report_shape_variance(options.results)
        return
    models = [shapefinder.train(training_set) for training_set, _ in options.set]
    test_examples = [build_examples(test_set) for _, test_set in options.set]
    prediction_sets = [*map(predict, models, test_examples)]
    report_uncertainty(prediction_sets)
    report_shape_statistics(prediction_sets[0])
    report_perturbations(models[0], test_examples[0])
    if options.empty:
        report_empty_images(models[0], options.empty)
    report_learning_curve(options.set[0][0], test_examples[0])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
