"""Boundary F-measure of Pb and of the generic boundary map, against reference maps with thin edges.

python tests/benchmarks/boundaries.py ANNOTATIONS MAP_DIRECTORY [--count N]

A photo's map has the photo's file name. Each detector is given its best threshold for the whole set.
"""

from pathlib import Path

import numpy as np
from console import create_parser, print_header, print_row
from PIL import Image
from scipy.ndimage import distance_transform_edt

import shapefinder
from shapefinder.core.features.contours.linking import thin_ridges
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.workflows.train import prepare_examples

DETECTORS = {
    "Pb": lambda features: features.compute_pb_map(0),
    "Generic": lambda features: features.get_boundary_maps(0).levels[0].to_planes()[-1],
}
THRESHOLDS = np.arange(0.2, 1, 0.05)
MIN_REFERENCE_VALUE = 40
TOLERANCE_PIXELS = 2


def count_matches(edges, reference):
    """Return the matched and total numbers of pixels in `edges`, then in `reference`."""
    return [
        (first[distance_transform_edt(~second) <= TOLERANCE_PIXELS].sum() * second.any(), first.sum())
        for first, second in ((edges, reference), (reference, edges))
    ]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("annotations", type=shapefinder.read_annotations)
    parser.add_argument("map_directory", type=Path)
    parser.add_argument("--count", type=int, default=30)
    options = parser.parse_args()
    counts = {name: np.zeros((len(THRESHOLDS), 2, 2)) for name in DETECTORS}
    for example in prepare_examples(options.annotations)[: options.count]:
        features = FeaturePyramid(InputImage.from_array(example.source.load()).build_pyramid(), 1)
        reference_map = Image.open(options.map_directory / example.source.path.name).convert("L")
        reference = np.array(reference_map) > MIN_REFERENCE_VALUE
        for name, detect_boundaries in DETECTORS.items():
            strengths = thin_ridges(detect_boundaries(features))[..., 0]
            counts[name] += [count_matches(strengths > threshold, reference) for threshold in THRESHOLDS]
    print_header("Detector", "F-measure", "Precision", "Recall", "Threshold")
    for name, totals in counts.items():
        precision, recall = (totals[..., 0] / np.maximum(totals[..., 1], 1)).T
        f_measure = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
        print_row(
            name, *(values[f_measure.argmax()] for values in (f_measure, precision, recall, THRESHOLDS))
        )


if __name__ == "__main__":
    main()
