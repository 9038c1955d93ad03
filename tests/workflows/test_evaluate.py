import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import shapefinder
from shapefinder import ShapefinderError, Specimen
from shapefinder.analysis.scoring import match_detections
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample import fish as sample
from shapefinder.workflows.cross_validation import (
    evaluate_model_steps,
    evaluate_steps,
)

TRIANGLE = np.array([[0.0, 0], [0, 100], [40, 50]])


def make_truth(slot, **fields):
    return Specimen(landmarks=TRIANGLE + np.array([10, 200 * slot]), **fields)


def make_image(*specimens, **fields):
    return AnnotatedImage(
        ArrayFrame(np.zeros((80, 1000), np.uint16), name=fields.pop("name", "")), specimens, **fields
    )


def test_no_model_is_tested_on_an_image_that_it_was_trained_on(stub_train_steps, monkeypatch):
    tested = []

    def record_test_image(model, search, example):
        trained_on = {image.source.name for image in stub_train_steps[-1][0]}
        tested.append((example.source.label, example.source.label in trained_on))
        return match_detections(example, [])

    monkeypatch.setattr("shapefinder.workflows.cross_validation._test_image", record_test_image)
    examples = [make_image(*map(make_truth, range(3)), name=str(number)) for number in range(8)]
    fractions = []
    evaluation = run_to_completion(
        evaluate_steps(examples, folds=4), lambda step: fractions.append(step.fraction)
    )
    assert sorted(tested) == [(example.source.name, False) for example in examples for _ in range(3)]
    used = [
        sum(not specimen.ignored for image in call[0] for specimen in image.specimens)
        for call in stub_train_steps
    ]
    assert used == [4] * 4 + [9] * 4 + [18] * 4
    assert [point.examples for point in evaluation.learning_curve] == [4, 9, 18]
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("examples", "test", "cause"),
    [
        ([make_image(*map(make_truth, range(5))), make_image()], None, "at least 2 images"),
        ([make_image(make_truth(0)) for _ in range(3)], None, "too few examples"),
        ([make_image(make_truth(0))], [make_image()], "no specimen to test"),
        (
            [make_image(make_truth(0))],
            [make_image(Specimen(landmarks=TRIANGLE[:2]))],
            "2 landmarks, and the model 3",
        ),
    ],
)
def test_unusable_examples_are_rejected(examples, test, cause):
    with pytest.raises(ShapefinderError, match=cause):
        run_to_completion(evaluate_steps(examples, test=test))


def test_trained_model_on_new_images(model):
    scores = run_to_completion(evaluate_model_steps(model, sample.draw_examples()[3:])).scores
    assert scores.specimens == 8 and scores.f1 > 0.9
    assert scores.mean_error < 1.5
    assert scores.outline_overlap > 0.8


def test_single_category_matches_under_any_name(model):
    (example,) = sample.draw_examples(1)

    def with_categories(*categories):
        pairs = zip(example.specimens, categories, strict=True)
        return [
            replace(example, specimens=tuple(replace(specimen, category=name) for specimen, name in pairs))
        ]

    assert run_to_completion(evaluate_model_steps(model, with_categories(*["specimen"] * 4))).scores.hits == 4
    with pytest.raises(ShapefinderError, match="are carp, perch, and the model finds fish"):
        run_to_completion(evaluate_model_steps(model, with_categories("carp", "carp", "carp", "perch")))


def test_cross_validation_holds_out_consecutive_frames_of_a_stack(stub_train_steps, monkeypatch):
    monkeypatch.setattr(
        "shapefinder.workflows.cross_validation._test_image",
        lambda model, search, example: match_detections(example, []),
    )
    pixels = np.zeros((80, 1000), np.uint8)
    frames = [
        AnnotatedImage(ArrayFrame(pixels, name="clip", frame=index), (make_truth(0),)) for index in range(12)
    ]
    run_to_completion(evaluate_steps(frames, folds=3, learning_curve=False))
    held_out = [set(range(12)) - {example.source.frame for example in call[0]} for call in stub_train_steps]
    assert held_out == [set(range(start, start + 4)) for start in (0, 4, 8)]


def test_training_photos_are_not_reported_as_held_out(sample_directory, stub_train_steps, tmp_path):
    dataset = shapefinder.read_annotations(sample_directory / "annotated/fish.json")
    training = replace(dataset, photos=dataset.photos[:3])
    shapefinder.save_model(shapefinder.train(training), tmp_path / "model")
    model = shapefinder.load_model(tmp_path / "model")
    Image.open(dataset.photos[0].path).save(tmp_path / "renamed.jpg")
    test = replace(
        dataset, photos=(replace(dataset.photos[0], path=tmp_path / "renamed.jpg"), dataset.photos[3])
    )
    for evaluation in (
        shapefinder.evaluate(test, model=model),
        shapefinder.evaluate(training, test=test, learning_curve=False),
    ):
        assert evaluation.scores.specimens == 4
        assert "Left out 1 training image: renamed.jpg." in evaluation.summary()
    with pytest.raises(ShapefinderError, match="no specimen is held out"):
        shapefinder.evaluate(training, test=training)
    stub_train_steps.clear()
    evaluation = shapefinder.evaluate(
        training, model=replace(model, parameters=shapefinder.Parameters(seed=7))
    )
    assert evaluation.method == "3-fold cross-validation over 3 images"
    assert [(len(examples), parameters.seed) for examples, _, parameters in stub_train_steps] == [(2, 7)] * 3
    shapefinder.write_report(evaluation, tmp_path / "report.json")
    assert "no photo was held out" in json.loads((tmp_path / "report.json").read_bytes())["summary"][-1]
    (note,) = shapefinder.evaluate(test, model=replace(model, training_fingerprints=())).notes
    assert "does not record its training images" in note
