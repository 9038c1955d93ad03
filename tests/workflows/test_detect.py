import os
import shutil
import socket
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import tifffile
import zarr
from PIL import Image

import shapefinder
from shapefinder import Search, ShapefinderError
from shapefinder.core.inference.photo_search import search_photo
from shapefinder.workflows.checkpoint import remove_checkpoint
from shapefinder.workflows.detect import run_file_detection


@pytest.fixture
def photos(sample_directory, tmp_path):
    return shutil.copytree(sample_directory / "new", tmp_path / "photos")


@pytest.fixture(scope="module")
def expected(model, sample_directory):
    detections = list_detections(shapefinder.detect_files(model, sample_directory / "new", threads=1))
    assert len(detections) == 3 and all(detections)
    return detections


@pytest.fixture
def detect_spy():
    with patch("shapefinder.workflows.detect.search_photo", wraps=search_photo) as spy:
        yield spy


def list_detections(batch):
    return [
        [
            (specimen.score, specimen.pose, specimen.landmarks.tolist(), specimen.outline.tolist())
            for specimen in photo.specimens
        ]
        for photo in batch.dataset.photos
    ]


def test_any_number_of_threads_gives_the_same_result(model, photos, expected):
    fractions = []
    batch = shapefinder.detect_files(
        model, photos, threads=3, progress=lambda step: fractions.append(step.fraction)
    )
    assert list_detections(batch) == expected
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_unreadable_files_are_listed_and_the_rest_are_searched(model, photos, expected):
    (photos / "empty.jpg").touch()
    (photos / "corrupt.png").write_bytes((photos / "pond-1.png").read_bytes()[:5000])
    batch = shapefinder.detect_files(model, photos)
    assert list_detections(batch) == expected
    truncated, empty = batch.failures
    assert "corrupt.png" in truncated and "empty.jpg" in empty


def test_directory_without_images_is_rejected(model, tmp_path):
    with pytest.raises(ShapefinderError, match="no images"):
        shapefinder.detect_files(model, tmp_path)


def test_each_frame_of_a_stack_is_searched_and_takes_its_scale(model, photos, expected, tmp_path):
    frames = np.stack([shapefinder.read_image(path) for path in sorted(photos.iterdir())])
    metadata = {"axes": "TYXS", "unit": "um"}
    tifffile.imwrite(tmp_path / "stack.tif", frames, imagej=True, resolution=(4, 4), metadata=metadata)
    batch = shapefinder.detect_files(model, tmp_path / "stack.tif")
    assert [photo.frame for photo in batch.dataset.photos] == [0, 1, 2]
    assert list_detections(batch) == expected
    assert {(specimen.scale, specimen.unit) for _, specimen in batch.dataset.specimens()} == {(0.25, "um")}


def test_interrupted_run_resumes(model, photos, expected, detect_spy, tmp_path):
    steps = run_file_detection(model, [photos], threads=1, journal=tmp_path / "journal")
    next(step for step in steps if "2 of 3" in step.stage)
    steps.close()
    detect_spy.reset_mock()
    batch = shapefinder.detect_files(model, photos, journal=tmp_path / "journal")
    assert (batch.resumed, detect_spy.call_count) == (2, 1)
    assert list_detections(batch) == expected


def test_journal_ignores_stale_and_damaged_entries(model, photos, expected, tmp_path):
    journal, photo = tmp_path / "journal", photos / "pond-1.png"

    def detect(**settings):
        return shapefinder.detect_files(model, photo, Search(**settings), journal=journal)

    assert [detect().resumed, detect().resumed, detect(min_score=0.4).resumed] == [0, 1, 0]
    for entry in journal.iterdir():
        os.truncate(entry, 100)
    assert list_detections(detect()) == expected[:1]
    shutil.copyfile(photos / "pond-2.png", photo)
    assert list_detections(detect()) == expected[1:2]
    (journal / "notes.txt").touch()
    remove_checkpoint(journal)
    assert [path.name for path in journal.iterdir()] == ["notes.txt"]


def test_a_cluster_that_loses_a_worker_gives_the_same_result(model, photos, expected):
    from distributed import Client, LocalCluster

    for copy in ("a", "b", "c"):
        for photo in sorted(photos.glob("pond*")):
            shutil.copyfile(photo, photos / f"{copy}-{photo.name}")
    (photos / "corrupt.png").write_bytes((photos / "pond-1.png").read_bytes()[:5000])
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker(progress):
            if progress.fraction > 0.1 and not killed:
                busy = [worker for worker, tasks in client.processing().items() if tasks]
                killed.append(busy[0])
                psutil.Process(processes[busy[0]]).kill()

        batch = shapefinder.detect_files(
            model, photos, scheduler=cluster.scheduler_address, progress=kill_a_busy_worker
        )
        assert killed and killed[0] not in client.nthreads()
    assert list_detections(batch) == expected * 4
    assert len(batch.failures) == 1 and "corrupt.png" in batch.failures[0]


def test_a_scheduler_that_does_not_answer_is_named(model, photos):
    import dask
    import distributed  # noqa: F401  Its defaults must be loaded before the configuration is patched.

    with socket.socket() as unanswered_socket, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unanswered_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered_socket.getsockname()[1]}"
        with pytest.raises(ShapefinderError, match=f"{address}: no Dask scheduler answers"):
            shapefinder.detect_files(model, photos, scheduler=address)


def test_unlistable_subdirectory_is_a_failure(model, photos, monkeypatch):
    locked, scandir = photos / "locked", os.scandir
    locked.mkdir()

    def deny_locked(path):
        if path == str(locked):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_locked)
    batch = shapefinder.detect_files(model, photos)
    assert len(batch.dataset.photos) == 3
    assert [failure.partition(": ")[0] for failure in batch.failures] == [str(locked)]


def test_summary_accounts_for_every_input(model, photos, tmp_path):
    Image.new("L", (200, 200), 128).save(photos / "blank.png")
    tifffile.imwrite(
        photos / "oblong.tif",
        np.zeros((200, 200), np.uint8),
        imagej=True,
        resolution=(2, 3),
        metadata={"unit": "um"},
    )
    (photos / "camera.CR2").write_bytes(bytes(200))
    (photos / "empty.jpg").touch()
    batch = shapefinder.detect_files(model, photos)
    count, no_detection, failure, skipped, pixel_size = batch.summary()
    assert count == f"Found {batch.dataset.specimen_count} objects in 5 images."
    assert no_detection == "No detection in 2 images: blank.png, oblong.tif"
    assert failure == "Could not search 1 image." and "camera.CR2" in skipped
    assert "oblong.tif" in pixel_size and "not square" in pixel_size


def test_detections_are_not_training_examples(model, photos):
    dataset = shapefinder.detect_files(model, photos / "pond-1.png").dataset
    assert [specimen.id for _, specimen in dataset.specimens()][:2] == ["pond-1", "pond-1_2"]
    assert not dataset.photos[0].complete
    with pytest.raises(ShapefinderError, match="all are unreviewed predictions"):
        shapefinder.train(dataset)


def test_journal_notices_a_rewritten_zarr_chunk(model, photos, tmp_path):
    first, second = (shapefinder.read_image(photos / name)[..., 1] for name in ("pond-1.png", "pond-2.png"))
    array = zarr.create_array(tmp_path / "image.zarr", data=first)

    def count_resumed():
        return shapefinder.detect_files(model, tmp_path / "image.zarr", journal=tmp_path / "journal").resumed

    assert [count_resumed(), count_resumed()] == [0, 1]
    array[:] = second
    assert count_resumed() == 0


def test_model_searches_the_channel_that_it_was_trained_on(
    sample_directory, stub_train_steps, photos, detect_spy
):
    model = shapefinder.train(sample_directory / "annotated/fish.json", channel=1)
    pixels = shapefinder.read_image(photos / "pond-1.png")
    shapefinder.detect_files(model, photos / "pond-1.png")
    shapefinder.detect(model, pixels)
    shapefinder.detect_files(model, photos / "pond-1.png", channel=2)
    for call, channel in zip(detect_spy.call_args_list, (1, 1, 2), strict=True):
        np.testing.assert_array_equal(call.args[1], pixels[..., channel])
