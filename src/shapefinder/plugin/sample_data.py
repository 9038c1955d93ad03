"""The synthetic images under File > Open Sample."""

import numpy as np
from napari.types import FullLayerData

from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image
from shapefinder.sample.swimming import CROSSING_FISH, FRAME_RATE, SwimmingClip

_ANNOTATED_SEEDS = (1, 2, 3, 4, 5)
_UNANNOTATED_SEEDS = (6, 7, 8)


def create_fish_layers() -> list[FullLayerData]:
    """Return one image of synthetic fish."""
    return [(draw_fish_image(0)[0], {"name": "fish", "rgb": True}, "image")]


def create_swimming_fish_layers() -> list[FullLayerData]:
    """Return a clip of two synthetic fish that cross, with its time axis in seconds."""
    clip = SwimmingClip(animals=CROSSING_FISH)
    frames = np.stack([clip.draw_frame(index) for index in range(clip.frame_count)])
    attributes = {
        "name": "swimming fish",
        "rgb": True,
        "scale": (1 / FRAME_RATE, 1, 1),
        "units": ("s", "pixel", "pixel"),
    }
    return [(frames, attributes, "image")]


def create_annotated_fish_layers() -> list[FullLayerData]:
    """Return a stack of synthetic fish, with the true outlines and landmarks of the first twenty."""
    samples = [draw_fish_image(seed) for seed in (*_ANNOTATED_SEEDS, *_UNANNOTATED_SEEDS)]
    annotated = [(frame, fish) for frame in range(len(_ANNOTATED_SEEDS)) for fish in samples[frame][1]]
    outlines = [
        np.insert(fish.outline, 0, frame, axis=1) for frame, fish in annotated if fish.outline is not None
    ]
    landmarks = [
        np.insert(fish.landmarks, 0, frame, axis=1) for frame, fish in annotated if fish.landmarks is not None
    ]
    outline_style = {"shape_type": "polygon", "face_color": "transparent", "edge_color": "white"}
    landmark_attributes = {"name": "true landmarks", "size": 4, "metadata": {"scheme": FISH_SCHEME}}
    return [
        (np.stack([image for image, _ in samples]), {"name": "fish stack", "rgb": True}, "image"),
        (outlines, {"name": "true outlines", **outline_style}, "shapes"),
        (np.concatenate(landmarks), landmark_attributes, "points"),
    ]
