"""The API, the command line and the widgets run the same workflows."""

import shutil

import shapefinder
from shapefinder.cli import main

PARAMETERS = shapefinder.Parameters(pixel_steps=40, max_rounds=2)
OPTIONS = ["--pixel-steps", "40", "--max-rounds", "2"]


def test_api_command_line_and_widgets_give_the_same_export(gui, annotations, photo_directory, tmp_path):
    training_file, new_directory = photo_directory / "fish.tps", tmp_path / "new"
    shapefinder.write_annotations(annotations, training_file)
    new_directory.mkdir()
    for name in ("3.png", "4.png"):
        shutil.move(photo_directory / name, new_directory)

    model = shapefinder.train(training_file, PARAMETERS)
    shapefinder.write_annotations(
        shapefinder.detect_files(model, new_directory).dataset, tmp_path / "api.csv"
    )

    model_path = tmp_path / "fish.shapefinder"
    assert main(["train", str(training_file), "-o", str(model_path), *OPTIONS]) == 0
    assert main(["detect", str(model_path), str(new_directory), "-o", str(tmp_path / "cli.csv")]) == 0

    gui.import_file(training_file)
    train_panel = gui.open_train_tab()
    train_panel.parameter_form.set_values(PARAMETERS)
    gui.click_widget(train_panel.train_button)
    assert "Expected landmark error" in train_panel.model_label.text()
    gui.open_directory(new_directory)
    gui.click_widget(gui.open_tab("Detect").detect_all_button)
    gui.export_file(tmp_path / "gui.csv", "Table")

    expected = (tmp_path / "api.csv").read_text("utf-8").splitlines()
    assert len(expected) == 1 + 8
    assert (tmp_path / "cli.csv").read_text("utf-8").splitlines() == expected
    assert (tmp_path / "gui.csv").read_text("utf-8").splitlines() == expected
