"""Saving models, and rejecting damaged model files."""

import json
import pickle
import tracemalloc
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io import limits
from shapefinder.io.serialization.migrations import MODEL_FORMAT_VERSION
from shapefinder.io.serialization.model_file import load_model, save_model

TEMPLATE_MEMBER = "model/detectors/0/shape/template.npy"


def encode_npy(array):
    content = BytesIO()
    np.save(content, array)
    return content.getvalue()


@pytest.fixture
def write_modified_model(model_path, tmp_path):
    """A function that copies the model with members replaced: by bytes, a function of the bytes, or None."""

    def write(changes):
        with (
            zipfile.ZipFile(model_path) as source,
            zipfile.ZipFile(tmp_path / "m.shapefinder", "w") as target,
        ):
            for name in dict.fromkeys([*source.namelist(), *changes]):
                content = changes[name] if name in changes else source.read(name)
                if content is not None:
                    target.writestr(name, content(source.read(name)) if callable(content) else content)
        return tmp_path / "m.shapefinder"

    return write


def test_a_model_round_trips_and_saves_to_the_same_bytes(model, model_path, tmp_path, assert_deep_equal):
    loaded = load_model(model_path)
    assert_deep_equal(loaded, model)
    save_model(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == model_path.read_bytes()


def replace_in_json(old, new):
    return {"model.json": lambda content: content.replace(old, new, 1)}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shapefinder.json": json.dumps({"version": MODEL_FORMAT_VERSION + 1})}, "newer version"),
        ({"shapefinder.json": None}, "not a Shapefinder model"),
        ({"model.json": b"[" * 100_000}, "damaged"),
        ({"shapefinder.json": json.dumps({"version": "2"})}, "expected a positive format version, got '2'"),
        (replace_in_json(b'"category"', b'"kind"'), "model/detectors/0: the key 'category' is missing"),
        (replace_in_json(b'"seed"', b'"depth"'), "model/parameters: unknown key 'depth'"),
        (replace_in_json(b'"epsilon": 0.3', b'"epsilon": NaN'), "epsilon: expected float, got NaN"),
        (replace_in_json(b'"seed": 0', b'"seed": "0"'), "model/parameters/seed: expected int, got str '0'"),
        (replace_in_json(b'"seed": 0', b'"seed": -1'), "seed must be"),
        (
            replace_in_json(TEMPLATE_MEMBER.encode(), b"../elsewhere.npy"),
            "template: expected ndarray, got str",
        ),
        (
            replace_in_json(b'"cell_channel_count": 32', b'"cell_channel_count": 48'),
            "cell_channel_count is 48, but this release computes features with 32",
        ),
        (replace_in_json(b'"max_displacement": 2', b'"max_displacement": -1'), "max_displacement must"),
        (replace_in_json(b'"orientation_count": 8', b'"orientation_count": 99'), "orientation_count must"),
        (replace_in_json(b'"cell_count": 4', b'"cell_count": 5'), "stage.weights"),
        ({TEMPLATE_MEMBER: None}, "damaged"),
        ({TEMPLATE_MEMBER: encode_npy(np.zeros((2, 2)))}, "damaged model.*template"),
        ({TEMPLATE_MEMBER: encode_npy(np.full((2, 2), np.nan))}, "NaN"),
        ({TEMPLATE_MEMBER: encode_npy(np.array(["a"]))}, "expected a numeric dtype"),
        (
            {
                TEMPLATE_MEMBER: encode_npy(np.zeros(3)).replace(
                    b"(3,), }" + b" " * 12, b"(3" + b"0" * 12 + b",), }"
                )
            },
            "expected 24,000,000,000,000 bytes",
        ),
    ],
)
def test_a_modified_model_is_rejected_with_the_cause(write_modified_model, changes, cause):
    with pytest.raises(ShapefinderError, match=rf"m\.shapefinder: .*{cause}"):
        load_model(write_modified_model(changes))


def test_truncation_and_flipped_bits_never_load_as_a_different_model(
    model, model_path, tmp_path, assert_deep_equal
):
    content, rng, path = model_path.read_bytes(), np.random.default_rng(0), tmp_path / "m.shapefinder"
    for offset in [0, *rng.integers(len(content), size=8)]:
        path.write_bytes(content[:offset])
        with pytest.raises(ShapefinderError, match=r"m\.shapefinder"):
            load_model(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        try:
            assert_deep_equal(load_model(path), model)
        except ShapefinderError as error:
            assert "m.shapefinder" in str(error)


def test_loading_runs_no_code_and_writes_nothing(write_modified_model, tmp_path, monkeypatch):
    class FileCreatingPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    monkeypatch.chdir(tmp_path)
    load_model(write_modified_model({"unpacked.txt": b"x"}))
    with pytest.raises(ShapefinderError, match="expected a numeric dtype"):
        load_model(write_modified_model({TEMPLATE_MEMBER: encode_npy(np.array([FileCreatingPayload()]))}))
    (tmp_path / "m.shapefinder").write_bytes(pickle.dumps(FileCreatingPayload()))
    with pytest.raises(ShapefinderError, match="not a Shapefinder model"):
        load_model(tmp_path / "m.shapefinder")
    assert [path.name for path in tmp_path.iterdir()] == ["m.shapefinder"]


def test_an_archive_over_the_size_limit_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(ShapefinderError, match=r"unpacked bytes.* limit of 1,000"):
        load_model(model_path)


def test_a_member_that_understates_its_size_is_not_decompressed(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.shapefinder", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("shapefinder.json", b" " * 30_000_000)
        archive.filelist[0].file_size = 20
    tracemalloc.start()
    with pytest.raises(ShapefinderError, match="damaged"):
        load_model(tmp_path / "m.shapefinder")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1e6
