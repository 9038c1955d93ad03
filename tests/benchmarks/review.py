"""A simulated review, with and without refitting, and how well the predicted errors match the true ones.

    python tests/benchmarks/review.py MODEL TEST [--tolerance PERCENT]

The reviewer moves a specimen's worst landmark to its annotated position until all are within the tolerance.
A specimen that the model misses is first detected by a click.
"""

import time
from dataclasses import replace

import numpy as np
from console import create_parser, print_header, print_row
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

import shapefinder
from shapefinder.core.data.specimen_overlap import is_same_object
from shapefinder.core.inference.detection import detect
from shapefinder.workflows.examples import build_examples
from shapefinder.workflows.review import PhotoContext, detect_at_point, prepare_refit, refit_landmarks

WORST_FIT_COUNT = 10


def compute_length(landmarks):
    return np.nanmax(np.linalg.norm(landmarks[:, None] - landmarks, axis=-1))


def compute_errors(landmarks, expected):
    """Return errors in percent of length: infinite for a missing landmark, NaN for an unannotated one."""
    errors = 100 * np.linalg.norm(landmarks - expected, axis=1) / compute_length(expected)
    return np.where(np.isnan(errors) & ~np.isnan(expected[:, 0]), np.inf, errors)


def simulate_review(context, detection, expected, tolerance):
    """Return the CPU seconds of the refit after each move, and how many correct landmarks became wrong."""
    prepare_refit(context, detection)
    landmarks, is_fixed = detection.landmarks, np.zeros(len(expected), bool)
    durations, degraded_count = [], 0
    while np.nanmax(errors := compute_errors(landmarks, expected)) > tolerance:
        worst, moved = np.nanargmax(errors), landmarks.copy()
        moved[worst], is_fixed[worst] = expected[worst], True
        start = time.process_time()
        landmarks = refit_landmarks(context, replace(detection, landmarks=moved), is_fixed, landmarks)
        durations.append(time.process_time() - start)
        degraded_count += ((errors <= tolerance) & (compute_errors(landmarks, expected) > tolerance)).sum()
    return durations, degraded_count


def iterate_fits(model, examples):
    """Yield each annotated specimen's photo context, detection and annotated landmarks."""
    for example in examples:
        pixels = example.source.load()
        context, detections = PhotoContext(model, pixels), detect(model, pixels)
        for specimen in example.specimens:
            if specimen.landmarks is not None:
                matches = [detection for detection in detections if is_same_object(detection, specimen)]
                centre = np.nanmean(specimen.landmarks, axis=0)
                yield context, matches[0] if matches else detect_at_point(context, centre), specimen.landmarks


def report_uncertainty(fits):
    true, predicted = np.transpose([summarise_fit(*fit) for fit in fits])
    is_flagged = np.array([detection.doubtful for detection, _ in fits])
    print_header(
        "True error, %",
        "Predicted, %",
        "Correlation",
        "Of ranks",
        "Flagged",
        f"Of the worst {WORST_FIT_COUNT}",
    )
    print_row(
        true.mean(),
        predicted.mean(),
        np.corrcoef(true, predicted)[0, 1],
        spearmanr(true, predicted).statistic,
        f"{is_flagged.sum()} of {len(fits)}",
        int(is_flagged[np.argsort(true)[-WORST_FIT_COUNT:]].sum()),
    )


def summarise_fit(detection, expected):
    """Return the mean true and predicted error, in percent of length."""
    errors = compute_errors(detection.landmarks, expected)
    is_known = np.isfinite(errors)
    return errors[is_known].mean(), 100 * detection.uncertainty[is_known].mean() / compute_length(expected)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", type=shapefinder.load_model)
    parser.add_argument("test", type=shapefinder.read_annotations)
    parser.add_argument("--tolerance", type=float, default=3.0, help="in percent of the specimen's length")
    options = parser.parse_args()
    fits, durations, manual_count, degraded_count = [], [], 0, 0
    for context, detection, expected in iterate_fits(options.model, build_examples(options.test)):
        fits.append((detection, expected))
        manual_count += int((compute_errors(detection.landmarks, expected) > options.tolerance).sum())
        fit_durations, fit_degraded_count = simulate_review(context, detection, expected, options.tolerance)
        durations += fit_durations
        degraded_count += int(fit_degraded_count)
    print_header(
        "Moves",
        "With refitting",
        "Saved, %",
        "Correct points degraded",
        "Median refit, ms",
        "90th percentile",
    )
    saved = 100 * (manual_count - len(durations)) / max(manual_count, 1)
    print_row(
        manual_count, len(durations), saved, degraded_count, *1000 * np.percentile(durations or [0], [50, 90])
    )
    report_uncertainty(fits)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
