"""A detector's expected accuracy and its use of the backbone, in plain sentences."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.runtime.text import format_count, format_truncated_list

# With fewer examples, an out-of-fold estimate is often off by a third or more.
_MIN_RELIABLE_SPECIMEN_COUNT = 10


def summarise_detector(detector: CategoryDetector, landmark_names: Sequence[str]) -> list[str]:
    """Return the lines of `Model.summary` for one category."""
    report, specimen_count = detector.report, len(detector.shape.pose_prior.sizes)
    heading = f"{detector.category}: trained on {format_count(specimen_count, 'specimen')}."
    if report is None:
        return [
            f"{heading} Train it again to get its expected accuracy.",
            _describe_backbone(detector, landmark_names),
        ]
    if specimen_count < _MIN_RELIABLE_SPECIMEN_COUNT:
        heading += " With so few, these estimates are rough."
    lines = [
        heading,
        f"Expected recall: {report.recall:.0%} "
        f"({report.detected_count} of {report.specimen_count} held-out examples).",
    ]
    if report.landmark_error is not None:
        pixels = report.landmark_error * np.median(detector.shape.pose_prior.sizes)
        lines.append(f"Expected landmark error: {report.landmark_error:.2%} of length ({pixels:.1f} pixels).")
    return [*lines, _describe_backbone(detector, landmark_names)]


def _describe_backbone(detector: CategoryDetector, landmark_names: Sequence[str]) -> str:
    uses = []
    if detector.part_classifier:
        uses.append("detection and outlines" if detector.segmenter else "detection")
    if detector.token_refiner:
        layout = detector.shape.point_layout
        is_used = detector.token_refiner.blend_weights[: layout.annotated_point_count] > 0
        names = [landmark_names[index] for index in np.flatnonzero(is_used[: layout.landmark_count]).tolist()]
        if names:
            is_all = len(names) == layout.landmark_count
            uses.append(
                "all landmarks"
                if is_all
                else f"{format_count(len(names), 'landmark')} ({format_truncated_list(names)})"
            )
        if is_used[layout.landmark_count :].any():
            uses.append("curves")
    if detector.needs_backbone:
        return f"Pretrained backbone: used for {'; '.join(uses) or 'the uncertainty of landmarks'}."
    if detector.report and detector.report.lacks_backbone:
        return (
            "Pretrained backbone: missing, and this study would probably gain from it. "
            "Run `shapefinder weights`, then train again."
        )
    return "Pretrained backbone: not used."
