"""Shape analysis and attributes through the command line and the API."""

import csv
import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import shapefinder
from shapefinder.analysis.scoring import Match
from shapefinder.analysis.statistics.settings import parse_point_numbers
from shapefinder.cli import main
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen import AnnotatedImage, ReviewStatus
from shapefinder.core.geometry.pose import Pose


@pytest.fixture
def run_command(specimens, tmp_path, monkeypatch, capsys):
    """Write `fish.tps` and `groups.csv`, and return a function that gives a command's status and output."""
    monkeypatch.chdir(tmp_path)
    records, rows = [], []
    for index, specimen in enumerate(specimens):
        points = "".join(f"{column} {2000 - row}\n" for row, column in specimen.landmarks)
        image = f"{specimen.attributes['population']}_{index}.jpg"
        records.append(f"LM=9\n{points}IMAGE={image}\nID=fish{index}\nSCALE=0.1\n")
        rows.append(f"fish{index},{specimen.attributes['sex']}\n")
    Path("fish.tps").write_text("".join(records))
    Path("groups.csv").write_text("".join(["id,sex\n", *rows[::-1], "absent,f\n"]))

    def run(arguments):
        status = main(shlex.split(arguments))
        return status, "".join(capsys.readouterr())

    return run


def test_command_and_api_give_the_same_result(run_command):
    status, output = run_command(
        "shapes fish.tps --metadata groups.csv --name-pattern {population}_* --scale-unit mm --landmarks 1-8 "
        "--formula 'log_size + population * sex' --permutations 199 --seed 3 -o out.json -o out.csv -o out.R"
    )
    assert status == 0
    assert "No specimen matches 1 row of groups.csv: absent (line 42)." in output
    result = json.loads(Path("out.json").read_text())
    terms = ["log_size", "population", "sex", "population:sex", "Residuals", "Total"]
    assert [row["term"] for row in result["anova"]] == terms
    assert [row["p"] for row in result["anova"][:2]] == [1 / 200, 1 / 200]
    assert (result["unit"], result["n_landmarks"]) == ("mm", 8)

    dataset = shapefinder.read_annotations("fish.tps", photos=False, scale_unit="mm")
    dataset, notes = shapefinder.assign_attributes(dataset, "groups.csv", "{population}_*")
    settings = shapefinder.ShapeSettings(
        formula="log_size + population * sex", landmarks=tuple(range(8)), permutations=199, seed=3
    )
    assert shapefinder.analyse_shapes(dataset, settings=settings).to_json() | {"notes": notes} == result


def test_side_files_are_read(run_command):
    Path("sliders.csv").write_text("before,slide,after\n1,2,3\n")
    options = "--sliders sliders.csv --repeats fish.tps --arching-series fish.tps --scale 0.5cm"
    assert run_command(f"shapes fish.tps {options} -o out.json -o out.R")[0] == 0
    result = json.loads(Path("out.json").read_text())
    assert (result["repeatability"]["repeatability"], result["unit"]) == (pytest.approx(1), "cm")
    assert result["arching_fraction"] > 0.2
    assert "curves = sliders" in Path("out.R").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--metadata groups.csv -o groups.csv", "is one of the inputs"),
        ("--formula habitat -o out.json", "fish.tps: unknown variable 'habitat'"),
        ("--metadata absent.csv -o out.json", "absent.csv"),
        ("-o out.json -o out.doc", "must end in .json"),
        ("--figure cva -o out.svg", "no canonical variates"),
    ],
)
def test_invalid_options_give_one_line_and_change_no_file(options, message, run_command, tmp_path):
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output = run_command(f"shapes fish.tps {options}")
    assert status == 1
    assert message in output.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_json_output_imports_no_plotting_or_formula_library(run_command):
    program = (
        "import sys; from shapefinder.cli import main;"
        "status = main(['shapes', 'fish.tps', '-o', 'out.json']);"
        "print(status, {'matplotlib', 'formulaic', 'pandas', 'jinja2'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "0 set()"


def test_convert_writes_attributes_as_columns(run_command, sample_directory):
    source = shlex.quote(str(sample_directory / "annotated/fish.json"))
    assert run_command(f"convert {source} --name-pattern {{set}}/fish-{{pond}} -o table.csv")[0] == 0
    rows = list(csv.DictReader(Path("table.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert {(row["set"], row["pond"]) for row in rows} == {("annotated", str(pond)) for pond in range(1, 6)}


def test_detect_checks_attribute_options_before_it_loads_the_model(run_command):
    status, output = run_command("detect absent.shapefinder . --name-pattern {site -o table.csv")
    assert (status, "unmatched brace" in output) == (1, True)


def test_out_of_fold_error_uses_confident_detections_of_manual_specimens(specimens, make_dataset):
    example = AnnotatedImage(ArrayFrame(None), ())
    matches = [
        Match(
            example,
            replace(specimen, review=ReviewStatus.ACCEPTED) if index < 5 else specimen,
            shapefinder.Detection(
                landmarks=specimen.landmarks, score=0.1 if index > 36 else 1, pose=Pose(0, 0, 1)
            ),
        )
        for index, specimen in enumerate(specimens)
    ]
    evaluation = shapefinder.Evaluation("", shapefinder.Scheme(), 0.5, tuple(matches))
    error = shapefinder.analyse_shapes(make_dataset(specimens), evaluation=evaluation).prediction_error
    assert (error.specimen_count, error.variance_kept) == (32, pytest.approx(1))


def test_cross_validate_reports_the_error_beside_the_distances(
    run_command, sample_directory, stub_train_steps
):
    source = shlex.quote(str(sample_directory / "annotated/fish.json"))
    options = "--name-pattern fish-{pond} --group-by pond --cross-validate -o out.json -o out.html"
    assert run_command(f"shapes {source} {options}")[0] == 0
    error = json.loads(Path("out.json").read_text())["prediction_error"]
    assert len(stub_train_steps) == 5
    assert error["specimen_count"] >= 18
    assert 0 < error["rms_distance"] < 0.05
    assert "Distance / model's bias" in Path("out.html").read_text(encoding="utf-8")


def test_point_numbers_count_from_one_in_either_direction():
    assert parse_point_numbers("1-3, 8,6-5") == (0, 1, 2, 7, 5, 4)
