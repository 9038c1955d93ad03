"""Reading solid scale bars."""

import numpy as np
import pytest

from shapefinder.core.inference.rulers.reading import DeclineReason
from shapefinder.core.inference.rulers.ruler import learn_ruler

CLICK_ERRORS = np.array([[2, -2], [-1, 3]])


def learn_bar(photo):
    return learn_ruler(photo.pixels, photo.marks + CLICK_ERRORS, 100, "um")


@pytest.mark.parametrize("style", [{}, {"has_caps": True}, {"is_dark": True}, {"label": ""}], ids=str)
def test_bar_is_measured_at_any_length_and_pose(draw_bar, style):
    ruler = learn_bar(draw_bar(**style))
    assert ruler.description == "scale bar of 100 um"
    assert ruler.reading.scale.size == pytest.approx(100 / 120, rel=0.003)
    for pose in (
        {"length": 75},
        {"length": 200, "position": (50, 30)},
        {"zoom": 2.3},
        {"zoom": 0.8},
        {"angle": 33, "position": (180, 150)},
        {"angle": 200, "zoom": 1.4, "position": (180, 150)},
    ):
        photo = draw_bar(seed=1, **style, **pose)
        assert ruler.read(photo.pixels).scale.size == pytest.approx(photo.pixel_size, rel=0.005), pose


@pytest.mark.parametrize(
    ("marked", "label"),
    [
        *(("100 um", label) for label in ("200 um", "700 um", "100 nm", "10 um", "1000 um", "1.00 um", "")),
        ("300 um", "800 um"),
        ("500 um", "600 um"),
        ("", "100 um"),
    ],
)
def test_bar_with_another_label_is_declined(draw_bar, marked, label):
    reading = learn_bar(draw_bar(label=marked)).read(draw_bar(length=150, label=label, seed=1).pixels)
    assert (reading.scale, reading.reason) == (None, DeclineReason.OTHER_LABEL)


def test_bar_that_leaves_the_image_is_declined(draw_bar):
    photo = draw_bar(length=200)
    assert learn_bar(draw_bar()).read(photo.pixels[:, :430]).scale is None


def test_ruler_is_not_read_as_a_bar(draw_bar, draw_ruler):
    for label in ("100 um", ""):
        assert learn_bar(draw_bar(label=label, is_dark=True)).read(draw_ruler().pixels).scale is None
