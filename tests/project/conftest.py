"""Small projects on synthetic photos."""

from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.project.frames import edit_record, list_photo_frames
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import Project
from shapefinder.sample.fish import draw_fish_image

_POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])


@cache
def _draw_photo(seed):
    return Image.fromarray(draw_fish_image(seed)[0]).reduce(2)


@pytest.fixture
def project(tmp_path):
    """An empty project with three landmarks."""
    project = Project(tmp_path / "study")
    project.set_scheme(Scheme(("snout", "fin", "tail")))
    return project


@pytest.fixture
def write_photo():
    """Writes a 240 x 320 photo that differs for each seed."""

    def write(path, seed=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        _draw_photo(seed).save(path)
        return path

    return write


@pytest.fixture
def annotate(write_photo):
    """Adds a complete photo with one specimen, whose first landmark is at 10 + `seed` on both axes."""

    def add(project, name, seed=0):
        (frame,) = list_photo_frames(project, write_photo(project.root / name, seed))
        entry = SpecimenRecord.from_specimen(Specimen(landmarks=_POINTS + seed))
        edit_record(project, frame, partial(ImageRecord.with_entry, entry=entry))
        edit_record(project, frame, partial(ImageRecord.with_complete, complete=True))
        return frame

    return add
