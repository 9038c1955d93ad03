"""Ruler readings in a project: their precedence, and their position on a photo that changes."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.inference.rulers.reading import RulerReading
from shapefinder.project.dataset import build_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.import_merge import merge_annotations
from shapefinder.project.records import ImageRecord
from shapefinder.project.rulers import apply_reading
from shapefinder.project.scales import resolve_record_scale

READING = RulerReading(Scale(0.1, "mm", ScaleSource.RULER), ends=np.array([[20.0, 30], [20, 130]]))


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_imported_scale_has_precedence_over_a_reading(project, is_imported_first):
    specimen, record = Specimen(box=(0, 0, 10, 10), scale=0.3, unit="mm"), ImageRecord("a.png")
    record = record if is_imported_first else apply_reading(record, READING)
    record = apply_reading(merge_annotations(record, [specimen])[0], READING)
    assert resolve_record_scale(project, None, record) == Scale(0.3, "mm")


def test_declined_reading_is_reported_but_keeps_an_earlier_one(project, annotate):
    frame, decline = annotate(project, "a.png"), partial(apply_reading, reading=RulerReading(reason="blur"))
    edit_record(project, frame, decline)
    assert build_dataset(project).notes == ("The ruler reading of 1 photo needs review: a.png.",)
    edit_record(project, frame, partial(apply_reading, reading=READING))
    assert edit_record(project, frame, decline)[1].scale == READING.scale
    assert build_dataset(project).notes == ()


def test_measured_line_follows_a_rotated_photo(project, annotate):
    frame = annotate(project, "a.png")
    edit_record(project, frame, partial(apply_reading, reading=READING))
    with Image.open(frame.path) as image:
        image.transpose(Image.Transpose.ROTATE_180).save(frame.path)
    build_dataset(project)
    np.testing.assert_allclose(project.read_record(frame.key).ruler.line, [239, 319] - READING.ends)
