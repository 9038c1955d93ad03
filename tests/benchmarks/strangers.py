"""False detections on photos of other categories, resized to the median size of a model's objects.

python tests/benchmarks/strangers.py --models MODEL... --others ANNOTATIONS... [--photo-count N]
"""

from functools import partial

import numpy as np
from console import create_parser, print_header, print_row
from landmarks import map_on_threads, resize
from threadpoolctl import threadpool_limits

import shapefinder
from shapefinder.workflows.examples import build_examples

MAX_IMAGE_SIDE = 2000


def has_detection(model, example):
    image = example.source.load()
    top, left, bottom, right = example.specimens[0].bounds
    factor = np.median(model.detectors[0].shape.pose_prior.sizes) / max(bottom - top, right - left)
    resized, _ = resize(image, np.empty((0, 2)), min(factor, MAX_IMAGE_SIDE / max(image.shape)))
    return bool(shapefinder.detect(model, resized))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--others", nargs="+", required=True, type=shapefinder.read_annotations)
    parser.add_argument("--photo-count", type=int, default=10, help="photos from each of the other sets")
    options = parser.parse_args()
    examples = []
    for dataset in options.others:
        examples += [example for example in build_examples(dataset) if example.specimens][
            : options.photo_count
        ]
    print_header("Model", f"Photos with a detection, of {len(examples)}")
    for path in options.models:
        print_row(path, sum(map_on_threads(partial(has_detection, shapefinder.load_model(path)), examples)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
