"""The workflows on a project, without a window."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tifffile

import shapefinder
from shapefinder import Curve, Detection, Parameters, Scheme, Search, Specimen
from shapefinder.cli import main
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.scale import Scale
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.project.dataset import build_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.importing import import_annotations
from shapefinder.project.listing import open_directory
from shapefinder.project.records import SpecimenRecord, Status
from shapefinder.project.store import Project
from shapefinder.sample.fish import draw_fish_image
from shapefinder.workflows.examples import build_examples
from shapefinder.workflows.project_tasks import (
    MIN_SAVED_SCORE,
    analyse_project,
    detect_in_project,
    export_project,
    train_project,
)
from shapefinder.workflows.training_summary import summarise_training_set

POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])


def make_drawn(shift=0, **fields):
    return SpecimenRecord.from_specimen(Specimen(landmarks=POINTS + shift, **fields))


def make_detected(shift, status, score=0.9):
    detection = Detection(
        landmarks=POINTS + shift, outline=POINTS + shift, score=score, pose=Pose(20, 50, 80)
    )
    return replace(SpecimenRecord.from_specimen(detection), status=status)


@pytest.fixture
def root(sample_directory, tmp_path):
    return shutil.copytree(sample_directory / "new", tmp_path / "study")


@pytest.fixture
def create_project(root):
    """Creates a project whose first photo is complete and has the given entries. Also returns its frames."""

    def create(scheme, *entries):
        project = Project(root)
        project.set_scheme(scheme)
        frames = run_to_completion(open_directory(root, project)).frames
        edit_record(project, frames[0], partial(replace, entries=entries, complete=True))
        return project, frames

    return create


def test_training_examples_include_only_confirmed_entries(create_project):
    project, _ = create_project(
        Scheme.numbered(3),
        make_drawn(),
        make_detected(1, Status.REJECTED),  # A poor fit to a real specimen is no example of background.
        make_detected(100, Status.ACCEPTED),
        make_detected(200, Status.PREDICTED),
        make_detected(250, Status.PREDICTED, score=0.2),
        make_detected(300, Status.REJECTED),
        make_detected(350, Status.DELETED),
        make_drawn(400, ignored=True),
    )
    (example,) = build_examples(build_dataset(project))
    drawn, accepted, unreviewed, excluded = example.specimens
    assert drawn.landmarks[0, 0] == 10 and example.complete
    assert [specimen.landmarks[0, 0] for specimen in example.rejected] == [310]
    assert type(accepted) is Specimen and accepted.outline is None and accepted.landmarks[0, 0] == 110
    assert unreviewed.ignored and unreviewed.box[0] == 210 and excluded.ignored
    assert example.source.load().shape == (480, 640, 3)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [(SpecimenRecord().with_point(0, POINTS[0], 3), "unfinished"), (make_drawn(900), "outside")],
)
def test_invalid_specimen_is_named_and_its_photo_gives_no_background(create_project, entry, reason):
    project, _ = create_project(Scheme.numbered(3), make_drawn(99), entry)
    (example,) = build_examples(build_dataset(project))
    assert len(example.specimens) == 1 and not example.complete
    (problem,) = summarise_training_set(project, []).problems
    assert reason in problem.text and (problem.photo, problem.specimen) == (("pond-1.png", None), entry.key)


def test_outline_points_of_a_model_are_not_trained_as_landmarks(create_project):
    project, _ = create_project(
        Scheme(), SpecimenRecord(Specimen(outline=POINTS)), make_detected(100, Status.ACCEPTED)
    )
    (example,) = build_examples(build_dataset(project))
    assert [(specimen.landmarks, len(specimen.outline)) for specimen in example.specimens] == [(None, 3)] * 2


def test_drawn_and_detected_outlines_are_exported_together(create_project, tmp_path):
    first, second, third, _ = draw_fish_image()[1]
    drawn = [SpecimenRecord(Specimen(outline=fish.outline)) for fish in (first, second)]
    project, frames = create_project(
        Scheme(), *drawn, make_detected(0, Status.PREDICTED).with_geometry(outline=third.outline)
    )
    run_to_completion(export_project(project, frames, tmp_path / "all.tps", "geomorph"))
    assert shapefinder.read_landmarks(tmp_path / "all.tps").shape == (3, 25, 2)


def test_analysis_includes_variation_in_curves(create_project):
    bulges = np.array([-9, -6, -3, -1, 1, 3])
    entries = [make_drawn(curves=(np.array([POINTS[0], [5 + bulge, 50], POINTS[2]]),)) for bulge in bulges]
    project, frames = create_project(Scheme(("a", "b", "c"), curves=(Curve("back", 7, 0, 2),)), *entries)
    result = run_to_completion(analyse_project(project, frames))
    assert len(result.analysis.prior.template) == 3 + 5  # The curve's ends are landmarks already.
    assert abs(np.corrcoef(result.analysis.scores[:, 0], bulges)[0, 1]) > 0.999
    assert [(frame, entry.key) for frame, entry in result.specimens] == [
        (frames[0], entry.key) for entry in entries
    ]


@pytest.fixture
def mixed_project(create_project):
    project, frames = create_project(
        Scheme.numbered(3),
        make_drawn(scale=0.25, unit="mm").with_tags(["male"]),
        make_drawn(50, ignored=True),
        make_detected(100, Status.ACCEPTED).without_point(0),
        make_detected(150, Status.PREDICTED),
        make_detected(200, Status.PREDICTED, score=0.2),
        make_detected(250, Status.REJECTED),
        SpecimenRecord().with_point(0, POINTS[0] + 300, 3),
    )
    project.set_scale(Scale(0.5, "mm"))
    edit_record(project, frames[1], lambda record: record.with_predictions([]))
    return project, frames


def test_export_accounts_for_every_specimen_and_photo(mixed_project, tmp_path):
    (tmp_path / "all.tps").write_text("a lab's file")
    messages = run_to_completion(export_project(*mixed_project, tmp_path / "all.tps"))
    assert messages[0] == "3 specimens, 1 not reviewed."
    for words in (
        ("unfinished", "pond-1_7"),
        ("excluded", "pond-1_2"),
        ("pond-2.png",),
        ("pond-3.png",),
        ("all.tps.bak",),
    ):
        assert any(all(word in message for word in words) for message in messages), words


def test_dataset_has_resolved_scales_and_review_status(mixed_project):
    specimens = [specimen for _, specimen in build_dataset(mixed_project[0]).specimens()]
    assert [(specimen.scale, specimen.scale_source, specimen.review) for specimen in specimens] == [
        (0.25, "annotation", "manual"),
        (0.5, "project", "corrected"),
        (0.5, "project", "unreviewed"),
    ]


@pytest.mark.parametrize(
    ("name", "options", "keywords"),
    [
        ("out.csv", [], {}),
        ("out.json", ["--min-score", "0.1"], {"min_score": 0.1}),
        ("out.tps", ["--reviewed-only"], {"reviewed_only": True}),
        ("out.txt", [], {}),
    ],
)
def test_convert_writes_what_the_export_task_does(mixed_project, tmp_path, name, options, keywords):
    project, frames = mixed_project
    run_to_completion(export_project(project, frames, tmp_path / "task" / name, **keywords))
    assert main(["convert", str(project.store), "-o", str(tmp_path / "command" / name), *options]) == 0
    expected, actual = (
        {path.name: path.read_bytes() for path in (tmp_path / directory).iterdir()}
        for directory in ("task", "command")
    )
    assert name in expected and actual == expected


def test_photo_directory_stands_for_its_project_rather_than_an_old_export(mixed_project):
    project, frames = mixed_project
    run_to_completion(export_project(project, frames, project.root / "old.tps", reviewed_only=True))
    dataset = shapefinder.read_annotations(project.root)
    assert dataset.specimen_count == 3 and "Read the project" in dataset.notes[0]


def test_project_without_its_photos_gives_landmarks_but_cannot_be_trained_on(mixed_project, tmp_path):
    store = shutil.copytree(mixed_project[0].store, tmp_path / "elsewhere/shapefinder-project")
    assert shapefinder.read_landmarks(store).shape == (3, 3, 2)
    with pytest.raises(shapefinder.ShapefinderError, match="--images"):
        shapefinder.read_annotations(store)
    assert shapefinder.read_annotations(store, mixed_project[0].root).specimen_count == 3


def test_detection_saves_what_a_batch_returns_and_survives_a_bad_image(root, model):
    (root / "bad.jpg").write_text("no photo")
    pixels = shapefinder.read_image(root / "pond-1.png")
    tifffile.imwrite(root / "scaled.tif", pixels, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    listing = run_to_completion(open_directory(root))
    batch = run_to_completion(
        detect_in_project(listing.project, listing.frames, model, Search(min_score=MIN_SAVED_SCORE))
    )
    assert len(batch.failures) == 1 and "bad.jpg" in batch.failures[0]
    saved, expected = (
        [(specimen.id, specimen.landmarks.tolist(), specimen.scale) for _, specimen in dataset.specimens()]
        for dataset in (
            shapefinder.read_annotations(listing.project.store),
            shapefinder.detect_files(model, root).dataset,
        )
    )
    assert saved == expected and saved[-1][2] == 0.25
    assert build_examples(build_dataset(listing.project)) == []


def test_detection_in_a_region_of_an_array(tmp_path, model):
    image, specimens = draw_fish_image(6)
    project, frame = Project(tmp_path), ArrayFrame(image, name="layer:1")
    region = np.add(specimens[0].bounds, [-30, -30, 30, 30])
    run_to_completion(detect_in_project(project, [frame], model, Search(), tuple(region)))
    record = project.read_record(frame.key)
    errors = [np.abs(entry.specimen.landmarks - specimens[0].landmarks).mean() for entry in record.entries]
    assert min(errors) < 3 and len(errors) < len(specimens) and not record.searched


def test_every_front_end_trains_on_the_same_examples_and_names_a_swap(
    sample_directory, tmp_path, stub_train_steps, capsys, caplog
):
    root = shutil.copytree(sample_directory / "annotated", tmp_path / "study")
    document = json.loads((root / "fish.json").read_text())
    keypoints = document["annotations"][1]["keypoints"]
    keypoints[0:3], keypoints[33:36] = keypoints[33:36], keypoints[0:3]
    (root / "fish.json").write_text(json.dumps(document))
    listing, _, _ = run_to_completion(import_annotations(root / "fish.json", None, None))
    message = "landmarks 1 and 12 may be swapped"

    (problem,) = summarise_training_set(listing.project, listing.frames).problems
    assert problem.text == f"fish-1.png: {message}"
    shapefinder.train(root / "fish.json")
    assert caplog.messages == [f"Check fish-1_2: {message}."]
    assert main(["train", str(listing.project.store), "-o", str(tmp_path / "model")]) == 0
    assert f"Check fish-1_2: {message}." in capsys.readouterr().out
    run_to_completion(train_project(listing.project, listing.frames, Parameters()))
    assert len(shapefinder.load_model(listing.project.model_path).training_fingerprints) == 5
    first, *others = (
        [
            (
                example.source.path,
                example.complete,
                [specimen.landmarks.tolist() for specimen in example.specimens],
            )
            for example in examples
        ]
        for examples, _, _ in stub_train_steps
    )
    assert others == [first, first]
