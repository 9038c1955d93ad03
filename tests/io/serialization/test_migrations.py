"""Model files that earlier releases wrote."""

import json
from collections import Counter
from dataclasses import make_dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from shapefinder.core.data.parameters import Parameters, define_setting
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.features.patches import PatchDescriptor
from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.inference.detection import detect
from shapefinder.core.models import cascade
from shapefinder.core.models.model import Model
from shapefinder.io.serialization import model_file
from shapefinder.io.serialization.archive import read_document
from shapefinder.io.serialization.keys import STORED_KEYS
from shapefinder.io.serialization.migrations import MODEL_FORMAT_VERSION, migrate_model
from shapefinder.io.serialization.model_file import load_model, save_model
from shapefinder.io.serialization.structuring import unstructure_json

VERSION_1_DIRECTORY = Path(__file__).parents[2] / "data" / "version_1"
EXPECTED = json.loads((VERSION_1_DIRECTORY / "expected.json").read_bytes())
# Rounding differs between CPUs and between JPEG decoders.
TOLERANCE_PIXELS = 0.25


@pytest.fixture(params=["landmarks", "outlines"])
def version_1_path(request):
    return VERSION_1_DIRECTORY / f"{request.param}.shapefinder"


def iterate_array_contents(node):
    """Yield the bytes of each non-empty array in a document."""
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iterate_array_contents(child)
    elif isinstance(node, np.ndarray) and node.size:
        yield node.tobytes()


def test_a_version_1_model_keeps_its_settings_and_all_its_arrays(version_1_path):
    model, expected = load_model(version_1_path), EXPECTED[version_1_path.stem]
    assert model.parameters == Parameters(**expected["parameters"])
    assert list(model.scheme.names) == expected["landmark_names"]
    assert model.size_range == pytest.approx(expected["size_range"], abs=1e-3)
    with ZipFile(version_1_path) as archive:
        stored_arrays = Counter(iterate_array_contents(read_document(archive, "model")))
    assert stored_arrays.total() > 20
    assert stored_arrays <= Counter(iterate_array_contents(unstructure_json(model)))


def test_a_version_1_model_gives_its_expected_detections(version_1_path):
    with Image.open(VERSION_1_DIRECTORY / "study" / "detected.jpg") as image:
        detections = detect(load_model(version_1_path), np.asarray(image))
    expected_detections = EXPECTED[version_1_path.stem]["detections"]
    # Scores are nearly tied, so their order may differ between CPUs.
    pairs = zip(
        sorted(detections, key=lambda detection: detection.box),
        sorted(expected_detections, key=lambda expected: expected["box"]),
        strict=True,
    )
    for detection, expected in pairs:
        assert detection.score == pytest.approx(expected["score"], abs=2e-3)
        assert detection.box == pytest.approx(expected["box"], abs=TOLERANCE_PIXELS)
        assert detection.landmarks.ravel() == pytest.approx(expected["landmarks"], abs=TOLERANCE_PIXELS)
        assert compute_area(detection.outline) == pytest.approx(expected["area_px2"], rel=5e-3)
        assert detection.doubt == pytest.approx(expected["doubt"], rel=0.1)
        assert detection.pose.mirrored == expected["mirrored"]
        if expected["uncertainty"] is None:
            assert detection.uncertainty is None
        else:
            assert detection.uncertainty == pytest.approx(expected["uncertainty"], rel=0.1)


def test_a_version_1_model_round_trips_through_the_current_format(
    version_1_path, tmp_path, assert_deep_equal
):
    model = load_model(version_1_path)
    save_model(model, tmp_path / "current.shapefinder")
    with ZipFile(tmp_path / "current.shapefinder") as archive:
        assert json.loads(archive.read("shapefinder.json")) == {"version": MODEL_FORMAT_VERSION}
    assert_deep_equal(load_model(tmp_path / "current.shapefinder"), model)


def test_changed_defaults_do_not_affect_a_saved_model(tmp_path, monkeypatch, assert_deep_equal):
    path = VERSION_1_DIRECTORY / "landmarks.shapefinder"
    expected = load_model(path)
    save_model(expected, tmp_path / "current.shapefinder")
    monkeypatch.setattr(cascade, "_select_descriptor", lambda *_: PatchDescriptor(2, 4, False))
    assert_deep_equal(load_model(path), expected)
    assert_deep_equal(load_model(tmp_path / "current.shapefinder"), expected)


def test_a_migrated_model_relies_on_no_default_of_an_inference_constant(version_1_path):
    with ZipFile(version_1_path) as archive:
        document = read_document(archive, "model")
    migrate_model(document, 1)
    (detector,) = document["detectors"]
    assert document["feature_configuration"]["revision"] == 1
    assert detector["components"][0]["tree"]["structure"]["max_displacement"] == 2
    if refiner := detector["refiner"]:
        np.testing.assert_allclose(np.linalg.norm(refiner["start_offsets"], axis=1), np.full(6, 1.5))
    else:
        assert (detector["segmenter"]["threshold"], detector["segmenter"]["max_pass_count"]) == (0.45, 4)


def test_files_load_after_defaulted_fields_are_added(version_1_path, tmp_path, monkeypatch):
    model = load_model(version_1_path)
    save_model(model, tmp_path / "current.shapefinder")

    extended_parameters = make_dataclass(
        "Parameters",
        [("depth", int, define_setting(7, "Depth", "A new setting."))],
        bases=(Parameters,),
        frozen=True,
    )
    extended_scheme = make_dataclass("Scheme", [("species", str, "unknown")], bases=(Scheme,), frozen=True)
    extended_model = make_dataclass(
        "Model",
        [("parameters", extended_parameters), ("scheme", extended_scheme)],
        bases=(Model,),
        frozen=True,
    )
    monkeypatch.setitem(STORED_KEYS["Parameters"], "depth", "depth")
    monkeypatch.setitem(STORED_KEYS["Scheme"], "species", "species")
    monkeypatch.setattr(model_file, "Model", extended_model)

    for path in version_1_path, tmp_path / "current.shapefinder":
        loaded = load_model(path)
        assert (loaded.parameters.depth, loaded.scheme.species) == (7, "unknown")
        assert (loaded.parameters.block_rows, loaded.scheme.names) == (1, model.scheme.names)
