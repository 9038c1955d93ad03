from dataclasses import replace

import dask.array
import numpy as np
import pytest

import shapefinder
from shapefinder.core.geometry.pose import Pose


def test_a_path_an_array_and_a_lazy_array_give_the_same_fish(model, sample_directory):
    path = sample_directory / "new/pond-1.png"
    image = shapefinder.read_image(path)
    first, *others = (
        [fish.landmarks for fish in shapefinder.detect(model, source)]
        for source in (image, path, str(path), dask.array.from_array(image))
    )
    assert len(first) >= 3
    assert all(np.array_equal(first, other) for other in others)


def test_train_takes_a_file_or_a_dataset(sample_directory, stub_train_steps):
    path = sample_directory / "annotated/fish.json"
    for annotations in (path, shapefinder.read_annotations(path)):
        shapefinder.train(annotations, shapefinder.Parameters(seed=3))
    assert [(len(examples), parameters.seed) for examples, _, parameters in stub_train_steps] == [(5, 3)] * 2


def test_outlines_are_analysed_as_evenly_spaced_points(sample_directory):
    photos = [
        shapefinder.Photo(photo.path, photo.shape, (shapefinder.Specimen(outline=fish.outline),))
        for photo, fish in shapefinder.read_annotations(sample_directory / "annotated/fish.json").specimens()
    ]
    analysis = shapefinder.analyse_shapes(shapefinder.Dataset(tuple(photos)), n_modes=4)
    assert (analysis.scores.shape, analysis.prior.template.shape) == ((20, 4), (25, 2))
    assert analysis.prior.eigenvalues.sum() < 0.02


def test_outline_alignment_ignores_detected_poses(sample_directory):
    dataset = shapefinder.read_annotations(sample_directory / "annotated/fish.json")
    outlines = [fish.outline for _, fish in dataset.specimens()]
    plain = [shapefinder.Specimen(outline=outline) for outline in outlines]
    posed = [shapefinder.Detection(outline=outline, score=1, pose=Pose(0, 0, 1)) for outline in outlines]
    first, second = (
        shapefinder.analyse_shapes(
            shapefinder.Dataset((replace(dataset.photos[0], specimens=tuple(specimens)),))
        )
        for specimens in (plain, posed)
    )
    assert any(first.mirrored)
    np.testing.assert_allclose(second.prior.eigenvalues, first.prior.eigenvalues)


def test_detect_raises_for_an_unreadable_image(model, tmp_path):
    (tmp_path / "bad.jpg").write_text("no photo")
    with pytest.raises(shapefinder.ShapefinderError, match=r"bad\.jpg"):
        shapefinder.detect(model, tmp_path / "bad.jpg")


def test_train_logs_the_records_that_it_leaves_out(sample_directory, stub_train_steps, caplog):
    dataset = shapefinder.read_annotations(sample_directory / "annotated/fish.json")
    shapefinder.train(replace(dataset, unmatched=("lost.png",)))
    assert caplog.messages == ["Left out 1 record with no photo: lost.png"]
