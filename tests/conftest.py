"""One small trained model and one directory of annotated photos, shared by all tests."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

import shapefinder
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.model_training import train_steps
from shapefinder.sample import fish as sample
from shapefinder.sample.files import write_sample

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

PLUGIN_TEST_DIRECTORY = Path(__file__).with_name("plugin")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give each module to one xdist worker, so that its fixtures are built once.

    Windows on one screen compete for the keyboard focus, so all widget tests form one group. It is the
    longest, and starts first.
    """
    items.sort(key=lambda item: not item.path.is_relative_to(PLUGIN_TEST_DIRECTORY))
    for item in items:
        is_widget_test = item.path.is_relative_to(PLUGIN_TEST_DIRECTORY)
        item.add_marker(pytest.mark.xdist_group("widgets" if is_widget_test else item.module.__name__))


@pytest.fixture(scope="session", autouse=True)
def isolate_output_ledger(tmp_path_factory):
    """Keeps the tests' outputs out of the user's ledger."""
    path = tmp_path_factory.mktemp("ledger") / "outputs.sqlite"
    with patch("shapefinder.io.output_ledger.get_ledger_path", return_value=path):
        yield


@pytest.fixture(scope="session", autouse=True)
def hide_backbone_weights(tmp_path_factory):
    """Makes the backbone unavailable, so that only the tests that ask for it download or run it."""
    directory = tmp_path_factory.mktemp("no-weights")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SHAPEFINDER_WEIGHTS", str(directory))
        monkeypatch.setattr("shapefinder.io.backbone_weights._get_cache_directory", lambda: directory)
        yield


@pytest.fixture(scope="session")
def model():
    """Trained briefly on the twelve fish of the sample images with seeds 1 to 3."""
    parameters = shapefinder.Parameters(pixel_steps=40, max_rounds=2)
    return run_to_completion(train_steps(sample.draw_examples(3), sample.FISH_SCHEME, parameters))


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "fish.shapefinder"
    shapefinder.save_model(model, path)
    return path


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """Holds `annotated/fish.json` with its five photos, and three more in `new`. Read-only."""
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory)
    return directory


@pytest.fixture
def stub_train_steps(model, monkeypatch):
    """Makes training return `model` at once. Lists each call's examples, scheme and parameters."""
    calls = []

    def train_steps(examples, scheme, parameters=None, previous=None, fetch_backbone=None):
        calls.append((examples, scheme, parameters))
        yield from ()
        category = next(specimen for example in examples for specimen in example.specimens).category
        # The colour statistics of `model` would not describe examples of one channel.
        statistics = model.photo_statistics if len(examples[0].source.open().shape) == 3 else None
        detectors = (replace(model.detectors[0], category=category),)
        return replace(model, detectors=detectors, photo_statistics=statistics)

    for module in ("workflows.train", "workflows.cross_validation"):
        monkeypatch.setattr(f"shapefinder.{module}.train_steps", train_steps)
    return calls
