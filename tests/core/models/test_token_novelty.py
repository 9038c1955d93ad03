import numpy as np
import pytest

from shapefinder import Detection
from shapefinder.core.features.backbone import TOKEN_SIZE
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.scores import MIN_PROMOTED_SCORE, apply_token_penalty
from shapefinder.core.models.token_novelty import ImageTokens, TokenPrototype


def test_an_object_of_another_kind_is_rejected_despite_a_dominant_channel():
    rng, region = np.random.default_rng(0), get_box_corners((15, 35, 55, 75))
    familiar, foreign = rng.standard_normal((2, TOKEN_SIZE))

    def draw_tokens(signal):
        tokens = rng.standard_normal((10, 10, TOKEN_SIZE))
        tokens[2:6, 4:8] += signal
        tokens[2:6, 4:8, 0] += 500
        return ImageTokens(tokens, np.array([[10.0, 0, 0], [0, 10, 0]]))

    prototype = TokenPrototype.from_examples(
        "fish", [draw_tokens(familiar) for _ in range(5)], [[region]] * 5
    )
    familiar_similarity, foreign_similarity = (
        prototype.compute_relative_similarity(draw_tokens(signal).pool_region(region))
        for signal in (familiar, foreign)
    )
    detection = Detection(box=(0, 0, 9, 9), score=0.98, pose=Pose(5, 5, 9))
    assert familiar_similarity == pytest.approx(1, abs=0.1)
    assert apply_token_penalty(detection, familiar_similarity).score == detection.score
    assert apply_token_penalty(detection, foreign_similarity).score < MIN_PROMOTED_SCORE
