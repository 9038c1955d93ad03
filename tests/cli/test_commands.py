import csv
import json
import logging
import shutil
import signal
from dataclasses import fields, replace
from io import BytesIO, TextIOWrapper

import numpy as np
import pytest
from PIL import Image

import shapefinder
from shapefinder import PRESETS, Dataset, Parameters, Scheme, Search, Specimen
from shapefinder.cli import main
from shapefinder.cli.options import build_parameters, build_parser, build_search
from shapefinder.sample.fish import FISH_TEMPLATE, draw_fish_image


@pytest.fixture
def run(sample_directory, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of the sample, and returns its exit status and error lines."""
    monkeypatch.chdir(shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True))

    def run(command, *arguments):
        try:
            status = main([*command.split(), *map(str, arguments)])
        except SystemExit as exit_request:
            status = exit_request.code
        run.output, errors = capsys.readouterr()
        return status, errors.splitlines()

    return run


@pytest.fixture(scope="module")
def new_fish(model, sample_directory):
    """The detections of the API in the new photos."""
    photos = shapefinder.detect_files(model, sample_directory / "new").dataset.photos
    assert all(len(photo.specimens) >= 3 for photo in photos)
    return [fish for photo in photos for fish in photo.specimens]


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))


def test_demo_writes_an_overlay_and_a_table(run, stub_train_steps, new_fish, tmp_path):
    assert run("demo --no-gui -o demo") == (0, [])
    assert Image.open(tmp_path / "demo/overlay.png").size == (640, 480)
    rows = read_table(tmp_path / "demo/fish.csv")
    snouts = np.array([(float(row["y_snout"]), float(row["x_snout"])) for row in rows]) - 0.5
    np.testing.assert_allclose(snouts, [fish.landmarks[0] for fish in new_fish], atol=0.01)


def test_demo_reports_a_missing_display(run, stub_train_steps, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    assert run("demo") == (0, [])
    assert "No window opens" in run.output and "overlay.png" in run.output


def test_from_a_tps_file_to_landmarks_on_a_new_photo(run, tmp_path):
    dataset = shapefinder.read_annotations("annotated/fish.json")
    photos = tuple(
        replace(photo, specimens=tuple(Specimen(landmarks=fish.landmarks) for fish in photo.specimens))
        for photo in dataset.photos[:3]
    )
    shapefinder.write_annotations(Dataset(photos), "fish.tps")
    assert run("train fish.tps -o m.shapefinder --max-rounds 2") == (0, [])
    assert run("detect m.shapefinder new/pond-2.png -o found.tps") == (0, [])
    detected = shapefinder.read_annotations("found.tps").stack_landmarks()
    truth = np.array([fish.landmarks for fish in draw_fish_image(6)[1]])
    assert len(detected) >= 3
    assert all(np.linalg.norm(truth - points, axis=2).mean(axis=1).min() < 3 for points in detected)


def test_train_passes_on_its_options(run, stub_train_steps, tmp_path):
    assert run("train annotated/fish.json -o new/m.shapefinder --preset paper --seed 7 --channel 1") == (
        0,
        [],
    )
    ((examples, scheme, parameters),) = stub_train_steps
    assert parameters == replace(PRESETS["paper"], seed=7)
    assert examples[0].source.load().shape == (480, 640)
    assert shapefinder.load_model(tmp_path / "new/m.shapefinder").scheme == scheme
    assert "20 specimens" in run.output


def test_incomplete_option_matches_photo_names(run, stub_train_steps):
    assert run("train annotated/fish.json -o m --incomplete FISH-[12]* --incomplete fish-5.png") == (0, [])
    assert [example.complete for example in stub_train_steps[0][0]] == [False, False, True, True, False]


def test_detect_writes_each_output_with_the_scale(run, model_path, new_fish, tmp_path):
    assert run("detect -o out.json -o out.csv --scale 0.5mm", model_path, "new") == (0, [])
    coco = json.loads((tmp_path / "out.json").read_text())
    assert (len(coco["images"]), len(coco["annotations"])) == (3, len(new_fish))
    assert all(0.5 <= item["score"] <= 1 and len(item["keypoints"]) == 75 for item in coco["annotations"])
    for row in read_table(tmp_path / "out.csv"):
        assert float(row["length_mm"]) == pytest.approx(float(row["length_px"]) / 2, rel=1e-3)
    assert not list(tmp_path.glob("*.partial"))


def test_detect_lists_a_bad_file_and_writes_the_rest(run, model_path, tmp_path):
    (tmp_path / "bad.jpg").write_text("no photo")
    status, (error,) = run("detect -o out.csv", model_path, "bad.jpg", "new/pond-1.png")
    assert status == 1 and "bad.jpg" in error
    earlier = read_table(tmp_path / "out.csv")
    assert len(earlier) >= 3
    assert run("detect -o out.csv", model_path, "bad.jpg") == (1, [error])
    assert read_table(tmp_path / "out.csv") == earlier


def test_detect_resumes_after_an_interruption(run, model_path, new_fish, monkeypatch):
    def interrupt(steps, report):
        next(step for step in steps if "1 of 3" in step.stage)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("shapefinder.cli.console.run_to_completion", interrupt)
        status, (error,) = run("detect -o out.csv", model_path, "new")
    assert status == 130 and "same command" in error
    assert run("detect -o out.csv", model_path, "new") == (0, [])
    assert f"Found {len(new_fish)} objects in 3 images, 1 from an earlier run." in run.output


def test_first_run_reports_compilation(run, model_path, monkeypatch):
    for compiled in (False, True):
        monkeypatch.setattr("shapefinder.core.runtime.jit.is_compiled", lambda compiled=compiled: compiled)
        run("detect -o out.csv", model_path, "new/pond-1.png")
        assert ("Compiling" in run.output) is not compiled


def test_evaluate_writes_both_reports(run, model_path, tmp_path):
    assert run("evaluate annotated/fish.json -o r.html -o r.json --model", model_path) == (0, [])
    assert json.loads((tmp_path / "r.json").read_text())["scores"]["specimens"] == 20
    assert "tail fork" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_evaluate_compares_landmarks_by_name(run, model_path, stub_train_steps, tmp_path):
    dataset = shapefinder.read_annotations("annotated/fish.json")
    dataset, photo = replace(dataset, photos=dataset.photos[1:]), dataset.photos[0]
    shapefinder.write_annotations(dataset, "others.json")
    specimens = tuple(replace(fish, landmarks=fish.landmarks[::-1]) for fish in photo.specimens)
    reversed_dataset = Dataset((replace(photo, specimens=specimens),), Scheme(dataset.scheme.names[::-1]))
    shapefinder.write_annotations(reversed_dataset, "reversed.json")
    assert run("evaluate reversed.json -o a.json --model", model_path) == (0, [])
    assert run("evaluate others.json --test reversed.json -o b.json --no-learning-curve") == (0, [])
    error = shapefinder.evaluate(dataset, test=reversed_dataset, learning_curve=False).scores.mean_error
    assert error < 1.5
    for name in ("a.json", "b.json"):
        assert json.loads((tmp_path / name).read_text())["scores"]["mean_error"] == error


def test_unencodable_character_is_escaped(run, monkeypatch):
    console = TextIOWrapper(BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", console)
    assert run("convert annotated/fish.json -o 魚.tps") == (0, [])
    assert rb"Wrote \u9b5a.tps" in console.buffer.getvalue()


def test_convert_round_trip(run, tmp_path):
    assert run("convert annotated/fish.json -o fish.tps") == (0, [])
    assert run("convert fish.tps --images annotated -o back.json") == (0, [])
    before, after = (
        shapefinder.read_landmarks(tmp_path / name) for name in ("annotated/fish.json", "back.json")
    )
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_shapes_recovers_one_mode_from_rotated_and_mirrored_specimens(run, tmp_path):
    rng = np.random.default_rng(0)
    mean = FISH_TEMPLATE @ (1j, 1)
    mean = (mean - mean.mean()) / np.linalg.norm(mean - mean.mean())
    mode = rng.normal(size=(25, 2)) @ (1j, 1)
    mode -= mode.mean() + mean * np.vdot(mean, mode)
    weights = np.linspace(-0.01, 0.01, 9)
    shapes = (
        (mean + weights[:, None] * mode / np.linalg.norm(mode)) * 200 * np.exp(1j * rng.uniform(0, 6, (9, 1)))
    )
    shapes[::4] = shapes[::4].conj()
    records = ["LM=25\n" + "".join(f"{z.real} {z.imag}\n" for z in shape + 500 + 500j) for shape in shapes]
    (tmp_path / "s.tps").write_text("SCALE=0.1\n".join([*records, ""]))
    assert run("shapes s.tps -o s.json") == (0, [])
    result = json.loads((tmp_path / "s.json").read_text())
    assert (result["n_specimens"], result["n_landmarks"]) == (9, 25)
    assert result["eigenvalues"][0] == pytest.approx(weights.var(ddof=1), rel=1e-3)
    assert [row["mirrored"] for row in result["specimens"]] == [index % 4 == 0 for index in range(9)]
    assert [abs(row["scores"][0]) for row in result["specimens"]] == pytest.approx(abs(weights), abs=1e-4)
    assert [row["centroid_size"] for row in result["specimens"]] == pytest.approx([20] * 9, rel=1e-3)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train absent.tps -o m", "absent.tps"),
        ("train annotated/fish.json -o new", "new: is a directory"),
        ("train annotated/fish.json -o new/pond-1.png/m", "not a writable directory"),
        ("train annotated/fish.json -o m --block-rows 99", "block_rows must be"),
        ("train annotated/fish.json -o m --incomplete tank*", "tank*"),
        ("train annotated/fish.json -o annotated/fish-1.png", "one of the inputs"),
        ("train annotated/fish.json", "-o"),
        ("detect annotated/fish.json new -o out.json", "fish.json: is not a Shapefinder model"),
        ("detect absent new -o out.xyz", "out.xyz"),
        ("detect absent new -o out.csv --scale big", "'big'"),
        ("detect absent new -o out.csv --threads 0", "--threads"),
        ("detect absent new -o out.csv --min-score nan", "min_score must be"),
        ("evaluate annotated/fish.json -o annotated/fish.json", "one of the inputs"),
        ("evaluate annotated/fish.json -o report.pdf", "report.pdf"),
        ("evaluate annotated/fish.json -o r.json --folds 1", "at least 2 folds"),
        ("convert new/pond-1.png -o out.json", "pond-1.png"),
        ("shapes annotated/fish.json -o out.xyz", "out.xyz"),
        ("convert annotated/fish.json -o out.csv --scale-unit 3", "--scale-unit"),
        ("convert annotated/fish.json -o out.csv --min-score 2", "--min-score"),
        ("demo -o new/pond-1.png", "pond-1.png"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(run, tmp_path, command, expected):
    def list_versions():
        return {path: path.is_file() and path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = list_versions()
    status, (error,) = run(command)
    assert status != 0 and expected in error
    assert list_versions() == before


@pytest.mark.parametrize(
    ("settings_type", "build_settings"), [(Parameters, build_parameters), (Search, build_search)]
)
def test_every_setting_is_an_option(settings_type, build_settings):
    for setting in fields(settings_type):
        option = setting.name.replace("_", "-")
        if isinstance(setting.default, bool):
            value, arguments = not setting.default, [f"--no-{option}" if setting.default else f"--{option}"]
        else:
            allowed_values = setting.metadata["choices"] or setting.metadata["limits"]
            value = next(allowed for allowed in allowed_values if allowed != setting.default)
            arguments = [f"--{option}", str(value)]
        options = build_parser().parse_args(["evaluate", "a.tps", "-o", "r.html", *arguments])
        assert build_settings(options) == settings_type(**{setting.name: value})


def test_previous_model_is_updated_instead_of_trained_again(run, model, model_path):
    dataset = shapefinder.read_annotations("annotated/fish.json")
    shapefinder.write_annotations(replace(dataset, photos=dataset.photos[:4]), "more.json")
    assert run("train more.json -o updated --pixel-steps 40 --max-rounds 2 --previous", model_path) == (0, [])
    updated = shapefinder.load_model("updated")
    (before,), (after,) = model.detectors, updated.detectors
    np.testing.assert_array_equal(
        after.components[0].tree.root_weights, before.components[0].tree.root_weights
    )
    assert not np.array_equal(after.refiner.mean_errors, before.refiner.mean_errors)
    scores = shapefinder.evaluate(dataset, model=updated).scores
    assert (scores.specimens, scores.hits) == (4, 4) and scores.mean_error < 1.5


def test_verbose_prints_log_records_below_warning(run, monkeypatch):
    def log_decision(options):
        logging.getLogger("shapefinder.core.training").info("Selected 2 components")

    monkeypatch.setattr("shapefinder.cli.train.run", log_decision)
    assert run("train a.tps -o m") == (0, []) and run.output == ""
    assert run("train a.tps -o m --verbose") == (0, [])
    assert run.output == "shapefinder.core.training: Selected 2 components\n"


def test_termination_exits_through_cleanup_handlers(run, monkeypatch):
    monkeypatch.setattr("shapefinder.cli.train.run", lambda options: signal.raise_signal(signal.SIGTERM))
    handler = signal.getsignal(signal.SIGTERM)
    assert run("train a.tps -o m") == (143, [])
    assert signal.getsignal(signal.SIGTERM) is handler


def test_scale_unit_names_the_unit_of_a_tps_scale(run, tmp_path):
    assert run("convert annotated/fish.json -o fish.tps --scale 0.5") == (0, [])
    assert run("convert fish.tps -o fish.csv --scale-unit mm") == (0, [])
    for row in read_table(tmp_path / "fish.csv"):
        assert float(row["length_mm"]) == pytest.approx(float(row["length_px"]) / 2, rel=1e-3)
    dataset = shapefinder.read_annotations("fish.tps", scale_unit="cm")
    assert {(specimen.scale, specimen.unit) for _, specimen in dataset.specimens()} == {(0.5, "cm")}


def test_backup_of_an_overwritten_file_is_reported(run, tmp_path):
    (tmp_path / "fish.tps").write_text("a lab's file")
    assert run("convert annotated/fish.json -o fish.tps") == (0, [])
    assert "fish.tps.bak" in run.output and (tmp_path / "fish.tps.bak").read_text() == "a lab's file"
