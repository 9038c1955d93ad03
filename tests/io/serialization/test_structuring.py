"""Stored keys, and conversion between dataclasses and documents."""

import json
import re
from dataclasses import fields, is_dataclass, make_dataclass
from io import BytesIO
from typing import get_args, get_type_hints
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapefinder.core.data.scale import ScaleSource
from shapefinder.core.data.scheme import Curve, Distance, Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.serialization.archive import read_object, write_object
from shapefinder.io.serialization.keys import STORED_KEYS
from shapefinder.io.serialization.structuring import structure_json, unstructure_json

INDICES = st.integers(0, 50)
SCHEMES = st.builds(
    Scheme,
    st.lists(st.text()).map(tuple),
    st.lists(INDICES).map(tuple),
    st.lists(st.tuples(INDICES, INDICES)).map(tuple),
    st.lists(st.builds(Curve, st.text(), INDICES, st.none() | INDICES, st.none() | INDICES)).map(tuple),
    st.lists(st.builds(Distance, st.text(), INDICES, INDICES)).map(tuple),
)


def list_stored_fields(cls):
    return [field.name for field in fields(cls) if field.init and field.metadata.get("is_stored", True)]


def collect_dataclasses(hint):
    """Return the dataclasses that a value of type `hint` can contain."""
    if not is_dataclass(hint):
        return set().union(*map(collect_dataclasses, get_args(hint)))
    hints = get_type_hints(hint)
    return {hint}.union(*(collect_dataclasses(hints[name]) for name in list_stored_fields(hint)))


STORED_CLASSES = sorted(collect_dataclasses(Model | Detection), key=lambda cls: cls.__name__)


@pytest.mark.parametrize("cls", STORED_CLASSES, ids=lambda cls: cls.__name__)
def test_each_field_of_a_stored_class_has_a_unique_key(cls):
    keys = STORED_KEYS[cls.__name__]
    assert set(keys) == set(list_stored_fields(cls))
    assert len(set(keys.values())) == len(keys)


def test_stored_class_names_are_unique():
    assert len({cls.__name__ for cls in STORED_CLASSES}) == len(STORED_CLASSES)


def test_a_field_without_a_key_is_neither_written_nor_read():
    extended = make_dataclass("Scheme", [("species", str, "")], bases=(Scheme,), frozen=True)
    with pytest.raises(TypeError, match="no key for the fields species"):
        unstructure_json(extended())
    with pytest.raises(TypeError, match="no key for the fields species"):
        structure_json(extended, {}, "scheme")


def test_a_renamed_field_keeps_its_key_in_documents_and_errors(monkeypatch):
    renamed = make_dataclass("Ruler", [("tick_count", int)])
    monkeypatch.setitem(STORED_KEYS, "Ruler", {"tick_count": "ticks"})
    assert unstructure_json(renamed(3)) == {"ticks": 3}
    assert structure_json(renamed, {"ticks": 3}, "ruler") == renamed(3)
    with pytest.raises(ShapefinderError, match="ruler/ticks: expected int"):
        structure_json(renamed, {"ticks": None}, "ruler")


@given(SCHEMES)
def test_a_scheme_round_trips_through_json(scheme):
    document = unstructure_json(scheme)
    assert json.loads(json.dumps(document)) == document
    assert structure_json(Scheme, document, "scheme") == scheme


def test_a_scheme_takes_defaults_for_absent_keys_and_skips_unknown_keys():
    document = {
        "names": ["a", "b"],
        "colours": ["red"],
        "curves": [{"name": "back", "n_points": 5, "closed": True}],
        "distances": [{"name": "length", "start": 0, "end": 1, "unit": "mm"}],
    }
    expected = Scheme(("a", "b"), curves=(Curve("back", 5),), distances=(Distance("length", 0, 1),))
    assert structure_json(Scheme, document, "scheme") == expected


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "scheme: expected dict, got list []"),
        ({"names": "ab"}, "scheme/names: expected list, got str 'ab'"),
        ({"names": ["a", 1]}, "scheme/names/1: expected str, got int 1"),
        ({"outline": [True]}, "scheme/outline/0: expected int, got bool True"),
        ({"outline": [1.5]}, "scheme/outline/0: expected int, got float 1.5"),
        ({"pairs": [[1, 2, 3]]}, "scheme/pairs/0: expected 2 items, got 3"),
        ({"curves": [{"name": "back"}]}, "scheme/curves/0: the key 'n_points' is missing"),
        (
            {"curves": [{"name": "back", "n_points": 5, "end": "1"}]},
            "scheme/curves/0/end: expected int, got str '1'",
        ),
    ],
)
def test_errors_name_the_path_and_the_value(document, message):
    with pytest.raises(ShapefinderError, match=f"^{re.escape(message)}$"):
        structure_json(Scheme, document, "scheme")


def test_a_detection_round_trips_through_an_archive(assert_deep_equal):
    points = np.arange(6.0).reshape(3, 2)
    detection = Detection(
        box=(0, np.float32(1), 4.0, 5.0),
        landmarks=points,
        curves=(points, points[:0]),
        name="detection/name.npy",
        scale=0.5,
        scale_source=ScaleSource.RULER,
        attributes={"sex": "female", "site/year": "Tern 2020"},
        review=ReviewStatus.ACCEPTED,
        score=np.float32(0.75),
        pose=Pose(1.0, 2.0, 3.0, mirrored=np.True_),
    )
    content = BytesIO()
    with ZipFile(content, "w") as archive:
        write_object(archive, "detection", detection)
    with ZipFile(content) as archive:
        loaded = read_object(archive, "detection", Detection)
    assert_deep_equal(loaded, detection)
    assert loaded.review is ReviewStatus.ACCEPTED
    assert loaded.scale_source is ScaleSource.RULER
