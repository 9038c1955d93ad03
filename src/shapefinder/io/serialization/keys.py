"""The key under which each field of each stored dataclass appears in files.

Keys are part of the file formats; field names are not. To change a stored class:

- Add a field: give it a default that reproduces the earlier behaviour, and add its line here.
- Rename a field: change the left side of its line, and keep the key.
- Rename, move or reinterpret a key of the model: add a migration in `migrations.py`.

Classes are listed by name, so that reading a scheme does not import the compiled model code.
"""

STORED_KEYS: dict[str, dict[str, str]] = {
    # Schemes: in models, projects, scheme files and COCO files.
    "Scheme": {
        "names": "names",
        "outline": "outline",
        "pairs": "pairs",
        "curves": "curves",
        "distances": "distances",
    },
    "Curve": {
        "name": "name",
        "n_points": "n_points",
        "start": "start",
        "end": "end",
    },
    "Distance": {
        "name": "name",
        "start": "start",
        "end": "end",
    },
    # Detections: in checkpoints.
    "FrameResult": {
        "shape": "shape",
        "detections": "detections",
    },
    "Detection": {
        "box": "box",
        "outline": "outline",
        "landmarks": "landmarks",
        "curves": "curves",
        "category": "category",
        "ignored": "ignored",
        "name": "name",
        "comment": "comment",
        "scale": "scale",
        "unit": "unit",
        "scale_source": "scale_source",
        "id": "id",
        "attributes": "attributes",
        "review": "review",
        "unfinished": "unfinished",
        "score": "score",
        "pose": "pose",
        "fragments": "fragments",
        "shape_scores": "shape_scores",
        "uncertainty": "uncertainty",
        "doubt": "doubt",
        "doubtful": "doubtful",
    },
    "Pose": {
        "row": "row",
        "column": "column",
        "size": "size",
        "angle": "angle",
        "mirrored": "mirrored",
    },
    # Models.
    "Model": {
        "parameters": "parameters",
        "scheme": "scheme",
        "detectors": "detectors",
        "channel": "channel",
        "training_fingerprints": "training_fingerprints",
        "feature_configuration": "feature_configuration",
        "photo_statistics": "photo_statistics",
    },
    "PhotoStatistics": {
        "specimen_counts": "specimen_counts",
        "diagonals": "diagonals",
        "max_shadow_ratio": "max_shadow_ratio",
        "appearance_means": "appearance_means",
        "appearance_deviations": "appearance_deviations",
    },
    "Parameters": {
        "block_rows": "block_rows",
        "block_columns": "block_columns",
        "max_leaves": "max_leaves",
        "n_modes": "n_modes",
        "outline_points": "outline_points",
        "penalty": "penalty",
        "max_rounds": "max_rounds",
        "epsilon": "epsilon",
        "contour_weight": "contour_weight",
        "root_verification": "root_verification",
        "scales_per_octave": "scales_per_octave",
        "shortlist": "shortlist",
        "dense_cells": "dense_cells",
        "max_views": "max_views",
        "learn_boundaries": "learn_boundaries",
        "augment": "augment",
        "trace": "trace",
        "mcmc_steps": "mcmc_steps",
        "pixel_steps": "pixel_steps",
        "rescore": "rescore",
        "seed": "seed",
        "backbone": "backbone",
    },
    "FeatureConfiguration": {
        "revision": "revision",
        "cell_orientation_count": "cell_orientation_count",
        "cell_channel_count": "cell_channel_count",
        "boundary_orientation_count": "boundary_orientation_count",
        "contour_sample_count": "contour_sample_count",
        "contour_bins_per_sample": "contour_bins_per_sample",
        "min_fragment_length": "min_fragment_length",
        "deformation_scale": "deformation_scale",
        "bias_feature": "bias_feature",
        "crop_margin": "crop_margin",
        "colour_bin_count": "colour_bin_count",
        "profile_radius": "profile_radius",
        "score_features": "score_features",
    },
    "CategoryDetector": {
        "category": "category",
        "shape": "shape",
        "reference_length": "reference_length",
        "boundary_network": "boundary_network",
        "components": "components",
        "calibration": "calibration",
        "refiner": "refiner",
        "segmenter": "segmenter",
        "part_classifier": "part_classifier",
        "token_refiner": "token_refiner",
        "error_model": "error_model",
        "report": "report",
    },
    "ErrorModel": {
        "base_errors": "base_errors",
        "mean_signals": "mean_signals",
        "weights": "weights",
        "review_threshold": "review_threshold",
    },
    "TrainingReport": {
        "specimen_count": "specimen_count",
        "detected_count": "detected_count",
        "landmark_error": "landmark_error",
        "lacks_backbone": "lacks_backbone",
    },
    "PartClassifier": {
        "layout": "layout",
        "weights": "weights",
    },
    "TokenLayout": {
        "token_count": "token_count",
        "max_step": "max_step",
    },
    "TokenRefiner": {
        "localizer": "localizer",
        "refiner": "refiner",
        "blend_weights": "blend_weights",
    },
    "TokenLocalizer": {
        "grid": "grid",
        "projection": "projection",
        "heatmap_weights": "heatmap_weights",
        "prior_means": "prior_means",
        "prior_covariance": "prior_covariance",
        "displacement_weights": "displacement_weights",
    },
    "ShapeDescription": {
        "point_layout": "point_layout",
        "template": "template",
        "pose_prior": "pose_prior",
        "shape_prior": "shape_prior",
        "mirror_order": "mirror_order",
        "mirror_log_odds": "mirror_log_odds",
        "box_margins": "box_margins",
        "box_padding": "box_padding",
        "symmetry_axis": "symmetry_axis",
    },
    "ScoreCalibration": {
        "candidate_weights": "candidate_weights",
        "outline_weights": "outline_weights",
    },
    "PointLayout": {
        "landmark_count": "landmark_count",
        "curve_point_counts": "curve_point_counts",
        "outline_point_count": "outline_point_count",
    },
    "PosePrior": {
        "sizes": "sizes",
        "angles": "angles",
        "allows_mirroring": "allows_mirroring",
    },
    "ShapePrior": {
        "template": "template",
        "modes": "modes",
        "eigenvalues": "eigenvalues",
        "pose_prior": "pose_prior",
        "mirror_order": "mirror_order",
    },
    "MixtureComponent": {
        "mean_shape": "mean_shape",
        "size_range": "size_range",
        "proposal_filter": "proposal_filter",
        "tree": "tree",
        "stages": "stages",
        "quality_regressor": "quality_regressor",
    },
    "Grid": {
        "rows": "rows",
        "columns": "columns",
        "cell_size": "cell_size",
        "row": "row",
        "column": "column",
    },
    "ProposalFilter": {
        "grid": "grid",
        "weights": "weights",
        "bias": "bias",
        "channel_thresholds": "channel_thresholds",
    },
    "AndOrTree": {
        "structure": "structure",
        "leaf_weights": "leaf_weights",
        "root_weights": "root_weights",
        "exemplars": "exemplars",
    },
    "TreeStructure": {
        "grid": "grid",
        "block_shape": "block_shape",
        "anchors": "anchors",
        "leaf_mask": "leaf_mask",
        "dense_cells": "dense_cells",
        "contour_weight": "contour_weight",
        "root_verification": "root_verification",
        "max_displacement": "max_displacement",
        "has_part_maps": "has_part_maps",
    },
    "RegressionStage": {
        "extractor": "extractor",
        "weights": "weights",
    },
    "PatchExtractor": {
        "resolution": "resolution",
        "anchors": "anchors",
        "is_joint": "is_joint",
        "descriptor": "descriptor",
    },
    "PatchDescriptor": {
        "cell_count": "cell_count",
        "orientation_count": "orientation_count",
        "use_square_root": "use_square_root",
    },
    "LandmarkRefiner": {
        "stages": "stages",
        "shrinkage": "shrinkage",
        "mean_errors": "mean_errors",
        "mean_instability": "mean_instability",
        "error_exponent": "error_exponent",
        "start_offsets": "start_offsets",
    },
    "OutlineSegmenter": {
        "network": "network",
        "resolution": "resolution",
        "outline_statistics": "outline_statistics",
        "threshold": "threshold",
        "max_pass_count": "max_pass_count",
        "convergence_iou": "convergence_iou",
    },
    "Network": {
        "layers": "layers",
    },
}
"""Class name -> field name -> stored key."""

EXTENSIBLE_CLASSES = frozenset({"Scheme", "Curve", "Distance"})
"""Classes whose unknown keys are skipped, so that a later release's annotations stay readable.

Any other class rejects an unknown key: a model that lost one of its parts would give wrong results.
"""
