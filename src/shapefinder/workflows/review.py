"""The operations of interactive review and annotation. None of them needs a window."""

from shapefinder.core.inference.local_detection import detect_at_point, flip_specimen, place_all_landmarks
from shapefinder.core.inference.photo_context import PhotoContext
from shapefinder.core.inference.refitting import prepare_refit, refit_landmarks
from shapefinder.core.inference.thumbnails import Thumbnail, compute_thumbnail_template, render_thumbnail
from shapefinder.workflows.photo_suggestions import suggest_photos
from shapefinder.workflows.proposals import ExampleProposer

__all__ = [
    "ExampleProposer",
    "PhotoContext",
    "Thumbnail",
    "compute_thumbnail_template",
    "detect_at_point",
    "flip_specimen",
    "place_all_landmarks",
    "prepare_refit",
    "refit_landmarks",
    "render_thumbnail",
    "suggest_photos",
]
