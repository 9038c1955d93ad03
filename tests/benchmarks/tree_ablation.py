"""Held-out accuracy of the paper preset's And-Or tree alone, for `ablation.py`.

Pb is computed once for all variants. A detection is the mean shape's box in its window, and only the
examples' sizes and mean angle are searched.
"""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from shapefinder import PRESETS, Detection
from shapefinder.analysis.scoring import compute_scores, match_detections
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.overlap import suppress_non_maxima
from shapefinder.core.inference.candidates import select_top_windows
from shapefinder.core.models.and_or_tree.sliding_search import search_exhaustively
from shapefinder.core.models.windows import SearchRange
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.data.alignment import align_specimens
from shapefinder.core.training.data.components import rank_box_placements
from shapefinder.core.training.data.instances import list_instances, with_instances
from shapefinder.core.training.data.loading import Resolutions, load_training_images
from shapefinder.core.training.data.training_set import TrainingSet
from shapefinder.core.training.data.validation import validate_examples
from shapefinder.core.training.trainers.and_or_tree import train_tree
from shapefinder.core.training.trainers.shape_description import describe_shape
from shapefinder.workflows.train import prepare_examples

PAPER = PRESETS["paper"]


def run_work(work):
    with threadpool_limits(1):
        return run_to_completion(rescale_progress(work, 0, 1))


class TreeBenchmark:
    """The images and features of a training and a test set of one category."""

    def __init__(self, training_dataset, test_dataset):
        examples = prepare_examples(training_dataset)
        specimens_by_image = [
            [item for item in example.specimens if not item.ignored] for example in examples
        ]
        specimens = [specimen for image_specimens in specimens_by_image for specimen in image_specimens]
        alignment = align_specimens(specimens, validate_examples(examples, training_dataset.scheme), PAPER)
        resolutions = replace(Resolutions.from_alignment(alignment), pb=PAPER.pb_resolution)
        images = run_work(load_training_images(examples, specimens_by_image, alignment, resolutions))
        instances = rank_box_placements(list_instances(images))
        self.category = specimens[0].category
        self.shape = shape = describe_shape(alignment, instances)
        self.training_set = TrainingSet(
            with_instances(images, instances), instances, shape.template, shape.pose_prior, shape.point_layout
        )
        (size_range,) = self.training_set.component_size_ranges
        self.search_range = SearchRange(*size_range, np.array([shape.pose_prior.mean_angle]))
        self.test_images = []
        for example in prepare_examples(test_dataset):
            pyramid = InputImage.from_array(example.source.load()).build_pyramid(
                size_range[0] / resolutions.pb
            )
            self.test_images.append((example, FeaturePyramid(pyramid, resolutions.reference_length)))

    def evaluate(self, parameters):
        """Train a tree with `parameters`, and return its box AP on the test set."""
        rng, shape = np.random.default_rng(parameters.seed), self.shape
        tree = run_work(train_tree(self.training_set, 0, [], parameters, rng)).build_tree()

        def match_image(test_image):
            example, features = test_image
            windows = search_exhaustively(
                tree, 0, features, self.search_range, shape.pose_prior, parameters.scales_per_octave
            )
            windows = windows[select_top_windows(windows)]
            points = windows.transform_points(self.training_set.component_shapes[0])
            boxes, scores, poses = (
                shape.compute_boxes(points, windows.mirrored),
                windows.scores,
                windows.poses,
            )
            detections = [
                Detection(
                    box=tuple(boxes[index]), category=self.category, score=scores[index], pose=poses[index]
                )
                for index in suppress_non_maxima(shape.compute_object_regions(points), scores)
            ]
            return match_detections(example, detections)

        matches_by_image = run_work(map_in_parallel(match_image, self.test_images))
        return compute_scores(
            [match for matches in matches_by_image for match in matches], 0
        ).average_precision
