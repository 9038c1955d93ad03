import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.sample.fish import FISH_SCHEME, FISH_TEMPLATE, draw_examples, draw_fish_image


def test_seed_determines_the_image():
    assert np.array_equal(draw_fish_image(3)[0], draw_fish_image(3)[0])
    assert not np.array_equal(draw_fish_image(3)[0], draw_fish_image(4)[0])


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), count=st.integers(0, 6))
def test_every_fish_is_inside_with_its_landmarks_on_its_outline(seed, count):
    image, specimens = draw_fish_image(seed, count)
    assert (image.shape, image.dtype, len(specimens)) == ((480, 640, 3), np.uint8, count)
    for fish in specimens:
        assert fish.landmarks.shape == FISH_TEMPLATE.shape == (len(FISH_SCHEME.names), 2)
        assert ((fish.outline > 0) & (fish.outline < image.shape[:2])).all()
        assert np.linalg.norm(fish.landmarks[:, None] - fish.outline, axis=2).min(axis=1).max() == 0


def test_rendered_tail_ends_at_its_landmarks():
    image, (fish,) = draw_fish_image(5, 1)
    fork = fish.landmarks[FISH_SCHEME.names.index("tail fork")]
    forward = fish.landmarks[[9, 13]].mean(axis=0) - fork
    step = 2 * forward / np.linalg.norm(forward)
    on_fin, behind = (image[tuple(np.round(point).astype(int))] for point in (fork + step, fork - step))
    assert on_fin[0] > 1.4 * on_fin[1]
    assert behind[0] < 1.15 * behind[1]


def test_examples_are_twenty_fish_that_face_both_ways():
    facing_right = [
        fish.landmarks[0, 1] > fish.landmarks[11, 1]
        for example in draw_examples()
        for fish in example.specimens
    ]
    assert len(facing_right) == 20
    assert 5 <= sum(facing_right) <= 15
