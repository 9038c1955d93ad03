"""Upgrades of a model document from each earlier format version to the next.

A migration describes files that exist, so it states keys and constants as literals and never changes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Document = dict[str, Any]


def migrate_model(document: Document, version: int) -> None:
    """Upgrade `document` in place from format `version` to `MODEL_FORMAT_VERSION`."""
    for source_version in range(version, MODEL_FORMAT_VERSION):
        _MIGRATIONS[source_version](document)


def _rename_keys(node: Document, **new_keys: str) -> None:
    for old_key, new_key in new_keys.items():
        node[new_key] = node.pop(old_key)


def _migrate_1_to_2(model: Document) -> None:
    """Rename and regroup the keys, and add the constants that version 1 kept in the source code."""
    _rename_keys(model, finders="detectors")
    model["feature_configuration"] = {
        "revision": 1,
        "cell_orientation_count": 16,
        "cell_channel_count": 32,
        "boundary_orientation_count": 8,
        "contour_sample_count": 20,
        "contour_bins_per_sample": 36,
        "min_fragment_length": 1.5,
        "deformation_scale": 0.5,
        "bias_feature": 5.0,
        "crop_margin": 0.13,
        "colour_bin_count": 12,
        "profile_radius": 4,
        "score_features": [
            "bias",
            "tree_score",
            "support",
            "fit_quality",
            "mask_confidence",
            "edge_log_likelihood",
            "inner_foreground",
            "outer_background",
            "initial_outline_iou",
            "compactness",
            "area",
            "contrast",
        ],
    }
    for detector in model["detectors"]:
        _migrate_version_1_detector(detector)


def _migrate_version_1_detector(detector: Document) -> None:
    _rename_keys(
        detector,
        detail="reference_length",
        boundaries="boundary_network",
        views="components",
        refinement="refiner",
        tracer="segmenter",
    )
    shape = detector["shape"] = {
        "point_layout": detector.pop("points"),
        "template": detector.pop("template"),
        "pose_prior": detector.pop("poses"),
        "shape_prior": detector.pop("prior"),
        "mirror_order": detector.pop("mirror_order"),
        "mirror_log_odds": detector.pop("mirror_odds"),
        "box_margins": detector.pop("box_margins"),
    }
    _rename_keys(
        shape["point_layout"],
        landmarks="landmark_count",
        curves="curve_point_counts",
        outline="outline_point_count",
    )
    if shape["shape_prior"]:
        _rename_keys(shape["shape_prior"], poses="pose_prior")
    for component in detector["components"]:
        _migrate_version_1_component(component)
    if detector["refiner"]:
        _migrate_version_1_refiner(detector["refiner"])
    outline_weights = None
    if segmenter := detector["segmenter"]:
        _rename_keys(segmenter, usual="outline_statistics")
        segmenter.update(threshold=0.45, max_pass_count=4, convergence_iou=0.88)
        # An empty array meant that the outline does not affect the score.
        if len(weights := segmenter.pop("calibration")):
            outline_weights = weights
    detector["calibration"] = {
        "candidate_weights": detector["calibration"],
        "outline_weights": outline_weights,
    }


def _migrate_version_1_refiner(refiner: Document) -> None:
    _rename_keys(
        refiner,
        gains="shrinkage",
        errors="mean_errors",
        unrest="mean_instability",
        sensitivity="error_exponent",
    )
    angles = np.arange(6) * np.pi / 3
    refiner["start_offsets"] = 1.5 * np.array([[np.cos(angle), np.sin(angle)] for angle in angles])
    for stage in refiner["stages"]:
        _migrate_version_1_stage(stage)


def _migrate_version_1_component(component: Document) -> None:
    _rename_keys(
        component, shape="mean_shape", sizes="size_range", screen="proposal_filter", judge="quality_regressor"
    )
    _rename_keys(component["proposal_filter"], gates="channel_thresholds")
    _rename_keys(component["proposal_filter"]["grid"], cell="cell_size")
    _rename_keys(component["tree"], layout="structure")
    structure = component["tree"]["structure"]
    _rename_keys(structure, block="block_shape", leaves="leaf_mask")
    structure["max_displacement"] = 2
    _rename_keys(structure["grid"], cell="cell_size")
    for stage in component["stages"]:
        _migrate_version_1_stage(stage)
    if component["quality_regressor"]:
        _migrate_version_1_stage(component["quality_regressor"])


def _migrate_version_1_stage(stage: Document) -> None:
    _rename_keys(stage, probe="extractor")
    extractor = stage["extractor"]
    _rename_keys(extractor, joint="is_joint")
    if extractor["is_joint"]:
        extractor["descriptor"] = {"cell_count": 4, "orientation_count": 8, "use_square_root": True}
    elif extractor["resolution"] <= 256:
        extractor["descriptor"] = {"cell_count": 7, "orientation_count": 8, "use_square_root": True}
    else:
        extractor["descriptor"] = {"cell_count": 5, "orientation_count": 16, "use_square_root": False}


_MIGRATIONS: dict[int, Callable[[Document], None]] = {1: _migrate_1_to_2}

MODEL_FORMAT_VERSION = max(_MIGRATIONS) + 1
"""The version that is written. A new field with a default needs no new version."""
