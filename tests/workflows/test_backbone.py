"""Training and detection with the published weights of the backbone, and without them."""

import logging
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import shapefinder
from shapefinder import Parameters, ShapefinderError
from shapefinder.cli import main
from shapefinder.core.features import backbone as backbone_module
from shapefinder.core.features.backbone import BackboneUnavailableError
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.backbone_source import BackboneSource
from shapefinder.core.training.model_training import train_steps
from shapefinder.core.training.trainers import part_classifier, token_localizer
from shapefinder.io import backbone_weights
from shapefinder.sample.fish import FISH_SCHEME, draw_examples, draw_fish_image

PARAMETERS = Parameters(backbone="on", max_rounds=1, augment=False, trace=False, learn_boundaries=False)
INSTRUCTIONS = "Run `shapefinder weights` when online"


@pytest.fixture
def published_weights(tmp_path, monkeypatch):
    """Downloads the weights into an empty cache, or skips the test if Hugging Face is unreachable."""
    monkeypatch.delenv("SHAPEFINDER_WEIGHTS")
    monkeypatch.setattr(backbone_weights, "_get_cache_directory", lambda: tmp_path / "cache")
    try:
        shapefinder.install_weights()
    except BackboneUnavailableError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    yield
    backbone_weights.get_backbone.cache_clear()
    backbone_module._restore_backbone.cache_clear()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


def stack_landmarks(detections):
    return np.array([detection.landmarks for detection in detections])


def test_a_backbone_model_is_trained_saved_pickled_and_run_on_a_cluster(
    published_weights, sample_directory, tmp_path, monkeypatch
):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(part_classifier, "_ANNOTATED_VIEW_COUNT", 6)
    monkeypatch.setattr(token_localizer, "_CROP_COUNT", 24)
    monkeypatch.setattr(token_localizer, "_TOKEN_COUNT", 100)
    steps = train_steps(draw_examples(3), FISH_SCHEME, PARAMETERS, None, backbone_weights.fetch_backbone)
    trained = run_to_completion(steps)
    assert trained.detectors[0].part_classifier and trained.detectors[0].token_refiner
    shapefinder.save_model(trained, tmp_path / "fish.shapefinder")
    loaded = shapefinder.load_model(tmp_path / "fish.shapefinder")

    photo = sample_directory / "new/pond-1.png"
    landmarks = stack_landmarks(shapefinder.detect(trained, photo))
    errors = np.linalg.norm(landmarks[:, None] - stack_landmarks(draw_fish_image(0)[1]), axis=-1)
    assert len(landmarks) >= 3 and np.median(np.nanmean(errors, axis=-1).min(axis=1)) < 5
    np.testing.assert_array_equal(stack_landmarks(shapefinder.detect(loaded, photo)), landmarks)

    # A rotated photo takes the wider search, whose trials run without the token refiner.
    assert shapefinder.detect(loaded, np.rot90(shapefinder.read_image(photo)))

    # A pickle carries the backbone, so it works after the weights are gone.
    monkeypatch.setenv("SHAPEFINDER_WEIGHTS", str(tmp_path / "absent"))
    unpickled = pickle.loads(pickle.dumps(loaded))
    shutil.rmtree(tmp_path / "cache")
    backbone_weights.get_backbone.cache_clear()
    np.testing.assert_array_equal(stack_landmarks(shapefinder.detect(unpickled, photo)), landmarks)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        for _ in range(2):
            batch = shapefinder.detect_files(unpickled, photo, scheduler=cluster.scheduler_address)
            np.testing.assert_allclose(batch.dataset.stack_landmarks(), landmarks, atol=1e-3)
        (cache_info,) = client.run(lambda: tuple(backbone_module._restore_backbone.cache_info())).values()
    hit_count, miss_count, *_ = cache_info
    assert hit_count >= 1 and miss_count == 1


def test_training_without_weights_goes_on_and_says_so_once(sample_directory, caplog):
    dataset = shapefinder.read_annotations(sample_directory / "annotated/fish.json")
    with caplog.at_level(logging.WARNING, "shapefinder"):
        model = shapefinder.train(replace(dataset, photos=dataset.photos[:1]), PARAMETERS)
    assert not model.needs_backbone and model.backbone is None
    assert caplog.text.count("Training without the pretrained backbone") == 1 and INSTRUCTIONS in caplog.text


def test_cross_validation_without_weights_warns_once(model, sample_directory, monkeypatch, caplog):
    def train_steps(examples, scheme, parameters, fetch_backbone):
        assert (yield from BackboneSource(fetch_backbone).fetch()) is None
        return model

    monkeypatch.setattr("shapefinder.workflows.cross_validation.train_steps", train_steps)
    with caplog.at_level(logging.WARNING, "shapefinder"):
        shapefinder.evaluate(sample_directory / "annotated/fish.json", folds=3, learning_curve=False)
    assert caplog.text.count("Training without the pretrained backbone") == 1


@pytest.mark.parametrize("command", ["detect", "evaluate"])
def test_a_command_whose_model_lacks_weights_fails_in_one_line(
    command, model_path, sample_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(Model, "needs_backbone", True)
    inputs = {
        "detect": [model_path, sample_directory / "new"],
        "evaluate": [sample_directory / "annotated/fish.json", "--model", model_path],
    }
    assert main([command, *map(str, inputs[command]), "-o", str(tmp_path / "output.json")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("shapefinder: This model needs the pretrained backbone.") and INSTRUCTIONS in line
    assert list(tmp_path.iterdir()) == []


def test_detection_in_an_array_says_how_to_get_missing_weights(model, monkeypatch):
    monkeypatch.setattr(Model, "needs_backbone", True)
    with pytest.raises(ShapefinderError, match=f"^This model needs the pretrained backbone.*{INSTRUCTIONS}"):
        shapefinder.detect(model, draw_fish_image(0)[0])


def test_a_complete_journal_needs_no_weights(model, sample_directory, tmp_path, monkeypatch):
    photo = sample_directory / "new/pond-1.png"
    shapefinder.detect_files(model, photo, journal=tmp_path)
    monkeypatch.setattr(Model, "needs_backbone", True)
    assert shapefinder.detect_files(model, photo, journal=tmp_path).resumed == 1
    with pytest.raises(ShapefinderError, match=INSTRUCTIONS):
        shapefinder.detect_files(model, photo.parent, journal=tmp_path)
