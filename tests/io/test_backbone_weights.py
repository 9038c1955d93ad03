"""Downloading, installing and verifying the backbone's weights. The server and the weights are stand-ins."""

import hashlib
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

import shapefinder
from shapefinder import ShapefinderError
from shapefinder.cli import main
from shapefinder.core.features.backbone import Backbone, BackboneUnavailableError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io import backbone_weights
from shapefinder.io.backbone_weights import REVISION, WEIGHTS_NAME, fetch_backbone

WEIGHTS = bytes(range(256)) * 4
GRAPH = b"the graph of " + WEIGHTS
CHUNK_SIZE = 8


@dataclass
class FakeHub:
    """Stands in for the HTTP session and its response, and records what was requested and sent."""

    content: bytes = WEIGHTS
    error: Exception | None = None
    chunk_delay_seconds: float = 0
    urls: list = field(default_factory=list)
    sent_count: int = 0

    @contextmanager
    def stream(self, method, url, **options):
        self.urls.append(url)
        yield self

    def raise_for_status(self):
        if self.error:
            raise self.error

    def iter_bytes(self):
        for start in range(0, len(self.content), CHUNK_SIZE):
            time.sleep(self.chunk_delay_seconds)
            self.sent_count += CHUNK_SIZE
            yield self.content[start : start + CHUNK_SIZE]


@pytest.fixture
def hub(monkeypatch):
    hub = FakeHub()
    monkeypatch.setattr("huggingface_hub.get_session", lambda: hub)
    return hub


@pytest.fixture
def loaded_graphs(monkeypatch):
    """The graph that each call of `Backbone.load` read."""
    graphs = []
    monkeypatch.setattr(Backbone, "load", lambda backbone: graphs.append(backbone._read_graph()))
    return graphs


@pytest.fixture(autouse=True)
def cache_directory(hub, loaded_graphs, tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    monkeypatch.delenv("SHAPEFINDER_WEIGHTS")
    monkeypatch.setattr(backbone_weights, "_get_cache_directory", lambda: directory)
    monkeypatch.setattr(backbone_weights, "_WEIGHTS_BYTES", len(WEIGHTS))
    monkeypatch.setattr(backbone_weights, "_WEIGHTS_SHA256", hashlib.sha256(WEIGHTS).hexdigest())
    monkeypatch.setattr("safetensors.numpy.load", lambda content: content)
    monkeypatch.setattr(
        "shapefinder.core.features.backbone_graph.build_backbone_graph",
        lambda weights: b"the graph of " + weights,
    )
    return directory


@pytest.fixture
def usb_directory(tmp_path):
    directory = tmp_path / "usb"
    directory.mkdir()
    (directory / WEIGHTS_NAME).write_bytes(WEIGHTS)
    return directory


def test_weights_are_downloaded_once_at_the_pinned_revision(hub, loaded_graphs):
    for _ in range(2):
        run_to_completion(fetch_backbone())
    assert len(hub.urls) == 1 and hub.urls[0].endswith(f"/resolve/{REVISION}/{WEIGHTS_NAME}")
    assert loaded_graphs == [GRAPH, GRAPH]


@pytest.mark.parametrize("content", [WEIGHTS[::-1], WEIGHTS[:100], WEIGHTS * 50, b""], ids=len)
def test_a_download_with_another_digest_is_rejected_and_not_stored(content, hub, cache_directory):
    hub.content = content
    with pytest.raises(BackboneUnavailableError, match=r"downloaded file .* SHA-256 digest differs"):
        run_to_completion(fetch_backbone())
    assert not cache_directory.exists() and hub.sent_count <= len(WEIGHTS) + CHUNK_SIZE


def test_a_failed_download_says_how_to_get_the_weights(hub, capsys):
    hub.error = ConnectionError("no route")
    assert main(["weights"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "could not be downloaded (ConnectionError)" in line and "shapefinder weights DIRECTORY" in line


def test_cancelling_ends_the_download_and_stores_nothing(hub, cache_directory):
    hub.chunk_delay_seconds = 0.1
    steps = fetch_backbone()
    progress = next(progress for progress in steps if progress.fraction > 0)
    steps.close()
    assert progress.stage.startswith("Downloading") and progress.fraction < 1
    assert hub.sent_count < len(WEIGHTS) and not cache_directory.exists()


@pytest.mark.parametrize(("are_weights_damaged", "expected_download_count"), [(False, 1), (True, 2)])
def test_a_damaged_cache_is_repaired(
    are_weights_damaged, expected_download_count, hub, loaded_graphs, cache_directory
):
    run_to_completion(fetch_backbone())
    (graph_path,) = cache_directory.glob("*.onnx")
    intact = graph_path.read_bytes()
    graph_path.write_bytes(intact[:-1])
    if are_weights_damaged:
        (cache_directory / WEIGHTS_NAME).write_bytes(WEIGHTS[::-1])
    run_to_completion(fetch_backbone())
    assert loaded_graphs == [GRAPH, GRAPH] and graph_path.read_bytes() == intact
    assert len(hub.urls) == expected_download_count


def test_an_unwritable_cache_names_the_environment_variable(cache_directory):
    cache_directory.write_text("a file, so that no directory can be created")
    with pytest.raises(BackboneUnavailableError, match=r"cannot be stored .* SHAPEFINDER_WEIGHTS"):
        run_to_completion(fetch_backbone())


def test_a_named_directory_is_only_read_and_needs_no_cache(
    usb_directory, hub, loaded_graphs, cache_directory, monkeypatch
):
    cache_directory.write_text("a file, so that no directory can be created")
    monkeypatch.setenv("SHAPEFINDER_WEIGHTS", str(usb_directory))
    run_to_completion(fetch_backbone())
    assert loaded_graphs == [GRAPH] and hub.urls == []
    assert [path.name for path in usb_directory.iterdir()] == [WEIGHTS_NAME]


def test_with_an_empty_named_directory_only_the_command_downloads(hub, loaded_graphs, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEFINDER_WEIGHTS", str(tmp_path / "empty"))
    with pytest.raises(BackboneUnavailableError, match=r"empty.* Run `shapefinder weights`"):
        run_to_completion(fetch_backbone())
    assert hub.urls == []
    assert main(["weights"]) == 0
    run_to_completion(fetch_backbone())
    assert loaded_graphs == [GRAPH]


def test_the_command_downloads_once_and_prints_only_the_path(hub, cache_directory, capsys):
    assert main(["weights"]) == main(["weights"]) == 0
    assert capsys.readouterr().out.splitlines() == [str(cache_directory / WEIGHTS_NAME)] * 2
    assert len(hub.urls) == 1 and (cache_directory / WEIGHTS_NAME).read_bytes() == WEIGHTS


@pytest.mark.parametrize("name", ["", WEIGHTS_NAME])
def test_weights_are_installed_from_a_directory_or_a_file(name, usb_directory, hub, loaded_graphs):
    assert main(["weights", str(usb_directory / name)]) == 0
    (usb_directory / WEIGHTS_NAME).unlink()
    run_to_completion(fetch_backbone())
    assert loaded_graphs == [GRAPH] and hub.urls == []


def test_installing_a_wrong_or_missing_file_keeps_the_installed_weights(usb_directory, tmp_path):
    path = shapefinder.install_weights(usb_directory)
    (usb_directory / WEIGHTS_NAME).write_bytes(WEIGHTS[::-1])
    with pytest.raises(ShapefinderError, match=r"usb.model\.safetensors is not the backbone's weights"):
        shapefinder.install_weights(usb_directory)
    with pytest.raises(ShapefinderError, match=r"cannot be read from .*absent"):
        shapefinder.install_weights(tmp_path / "absent")
    assert path.read_bytes() == WEIGHTS
