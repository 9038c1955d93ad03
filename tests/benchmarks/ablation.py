"""Ablation study: held-out accuracy with one setting changed at a time.

python tests/benchmarks/ablation.py --set TRAIN TEST [--set TRAIN TEST]... [--only VARIANT...]
python tests/benchmarks/ablation.py --set TRAIN TEST --preset paper --seeds 3

With `--preset paper`, the tree is measured alone, as `tree_ablation.py` describes.
"""

from dataclasses import replace

from console import create_parser, print_header, print_row
from tree_ablation import PAPER, TreeBenchmark

import shapefinder

VARIANTS = {
    "default": {},
    "no-root": {"root_verification": False},
    "one-leaf": {"max_leaves": 1},
    "plain-cccp": {"epsilon": 0},
    "no-descriptor": {"contour_weight": 0},
    "no-dense-cells": {"dense_cells": False},
    "no-augmentation": {"augment": False},
    "no-rescoring": {"rescore": False},
    "one-view": {"max_views": 1},
    "generic-boundaries": {"learn_boundaries": False},
    "no-tracing": {"trace": False},
}
PAPER_VARIANTS = {
    "paper": {},
    "no-root": {"root_verification": False},
    "no-leaves": {"contour_weight": 0.0, "geometry_weight": 0.0, "max_leaves": 1},
    "one-leaf": {"max_leaves": 1},
    "plain-cccp": {"epsilon": 0},
    "no-pooling": {"pooling_weight": 0.0},
    "generic-boundaries": {"pb_resolution": 0},
}


def evaluate_variant(training_set, test_set, overrides):
    parameters = shapefinder.Parameters(**overrides)
    scores = shapefinder.evaluate(training_set, parameters, test=test_set, learning_curve=False).scores
    values = scores.average_precision, scores.f1, scores.outline_overlap
    return ", ".join(f"{value:.3f}" for value in values if value is not None)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--set", nargs=2, action="append", required=True, type=shapefinder.read_annotations)
    parser.add_argument("--only", nargs="+", choices=VARIANTS | PAPER_VARIANTS)
    parser.add_argument("--preset", choices=shapefinder.PRESETS, default="default")
    parser.add_argument("--seeds", type=int, default=1, help="The number of runs of each variant.")
    options = parser.parse_args()
    is_paper = options.preset == "paper"
    variants = PAPER_VARIANTS if is_paper else VARIANTS
    if unknown_names := set(options.only or ()) - set(variants):
        parser.error(f"--preset {options.preset} has no variant {min(unknown_names)}")
    benchmarks = [TreeBenchmark(*datasets) for datasets in options.set if is_paper]
    set_names = [dataset.source.parent.name for dataset, _ in options.set]
    print_header("Box AP" if is_paper else "Box AP, F1, outline IoU", "Seed", *set_names)
    for name in options.only or variants:
        for seed in range(options.seeds):
            overrides = variants[name] | {"seed": seed}
            if is_paper:
                cells = [benchmark.evaluate(replace(PAPER, **overrides)) for benchmark in benchmarks]
            else:
                cells = [evaluate_variant(*datasets, overrides) for datasets in options.set]
            print_row(name, seed, *cells)


if __name__ == "__main__":
    main()
