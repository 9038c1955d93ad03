from unittest.mock import patch

import numpy as np

from shapefinder import Specimen
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.data.instances import Placement, TrainingImage, TrainingInstance
from shapefinder.core.training.trainers import segmenter


def test_a_pasted_neighbour_is_foreground_in_the_part_maps_too():
    outline = resample_polyline(get_box_corners((70, 40, 90, 120)), 40, closed=True)
    pyramid = InputImage.from_array(compute_coverage(outline, (160, 160)), (0, 1)).build_pyramid()
    features = FeaturePyramid(pyramid, 80, part_maps=pyramid)
    placement = Placement(Pose(80, 80, 80), outline, np.ones(len(outline), bool))
    instance = TrainingInstance(Specimen(outline=outline), (placement,), False, 0, features, features)
    crowded_image, rng, samples = TrainingImage(features, (instance,) * 3, 0), np.random.default_rng(0), []

    def collect_samples(network, generate_sample, step_count, rng):
        samples.extend(generate_sample(rng) for _ in range(step_count))
        yield from ()

    with patch.object(segmenter, "train_network", collect_samples):
        run_to_completion(
            segmenter.train_segmenter_network([(instance, outline)], 80, [crowded_image], None, 60, rng)
        )
    # The only object is the instance, so foreground beyond its mask is a neighbour's.
    neighbour_areas = [((inputs[-1] > 0) & (mask == 0)).sum() / mask.sum() for inputs, mask, _ in samples]
    assert 0.2 < np.mean(np.greater(neighbour_areas, 0.3)) < 0.7
