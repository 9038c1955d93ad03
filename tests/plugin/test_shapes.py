"""The Shapes tab: groups, the plot, the test and the files that it writes."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.plugin.widgets.group_editor import GroupEditor
from shapefinder.project.attributes import AttributeSources
from shapefinder.project.importing import import_dataset
from shapefinder.project.store import Project


def wait_for_analysis(gui):
    panel = gui.workbench.panels["Shapes"]
    gui.wait_until_idle()
    gui.wait_until(lambda: not panel.is_analysing)
    gui.wait_until_idle()
    return panel.result and panel.result.analysis


def open_group_editor(gui, panel):
    gui.click_widget(panel.groups_button)
    editor = panel.findChild(GroupEditor)
    gui.wait_until(editor.ok_button.isEnabled)
    return editor


def close_group_editor(gui, editor):
    gui.wait_until(editor.ok_button.isEnabled)
    gui.click_widget(editor.ok_button)
    gui.activate_window()
    return wait_for_analysis(gui)


def choose_item(combo_box, text):
    """Select the item by typing its text, as a user can."""
    QTest.keyClicks(combo_box, text)
    assert combo_box.currentText().startswith(text)


def enter_text(line_edit, text):
    line_edit.selectAll()
    QTest.keyClicks(line_edit, text)
    QTest.keyClick(line_edit, Qt.Key.Key_Return)


def read_table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def panel(gui, annotated_directory):
    """The Shapes panel on twelve fish, four in each of Bled_f1, lake_bohinj_m2 and Bled_m3."""
    for index, stem in enumerate(("Bled_f1", "lake_bohinj_m2", "Bled_m3", "Bled_f4", "notes")):
        (annotated_directory / f"{index}.png").rename(annotated_directory / f"{stem}.png")
    gui.open_directory(annotated_directory)
    gui.open_photo(0)
    panel = gui.open_tab("Shapes")
    assert wait_for_analysis(gui).groups is None
    return panel


def test_named_parts_of_file_names_become_groups_in_every_output(gui, panel, tmp_path):
    editor = open_group_editor(gui, panel)
    edits = {part.text: line_edit for part, line_edit in editor.part_edits.items()}
    assert list(edits) == ["Bled", "f1", "f", "1"]
    QTest.keyClicks(edits["Bled"], "site")
    QTest.keyClicks(edits["f"], "sex")
    gui.wait_until(editor.ok_button.isEnabled)
    model = editor.preview_table.model()
    assert [model.index(4, column).data() for column in range(3)] == ["Bled_f4.png", "Bled", "f"]
    assert editor.notes_label.text() == "The name pattern does not match: notes"
    analysis = close_group_editor(gui, editor)
    assert analysis.groups.levels == ("Bled, f", "Bled, m", "lake, m")
    assert f"{analysis.anova[0].f:.2f}" in panel.test_results.anova_label.text()

    for button, name in (
        (panel.scores_button, "scores.csv"),
        (panel.figure_button, "pca.svg"),
        (panel.report_button, "report.html"),
    ):
        gui.choose_path(tmp_path / name)
        gui.click_widget(button)
    gui.export_file(tmp_path / "table.csv", "Table")
    for name in ("scores.csv", "table.csv"):
        assert [row["sex"] for row in read_table(tmp_path / name)] == ["f"] * 4 + ["m"] * 8
    for name in ("pca.svg", "report.html"):
        assert "lake, m" in (tmp_path / name).read_text("utf-8")

    gui.open_tab("Shapes")
    editor = open_group_editor(gui, panel)
    assert [line_edit.text() for line_edit in editor.part_edits.values()] == ["site", "", "sex", ""]
    close_group_editor(gui, editor)
    gui.press_keys("Ctrl+Z")
    assert wait_for_analysis(gui).groups is None
    assert Project(gui.navigation.project.root).settings.attribute_sources == AttributeSources()


def test_table_is_stored_in_the_project_and_covers_later_specimens(
    gui, panel, annotations, samples, tmp_path
):
    path = tmp_path / "diet.csv"
    path.write_text(
        "image,diet\nBled_f1,a\nBled_m3,b\nBled_f4,c\nlake_bohinj_m2,a\nlake_bohinj_m2,b\nlost,a\n"
    )
    editor = open_group_editor(gui, panel)
    gui.choose_path(path)
    gui.click_widget(editor.table_button)
    gui.wait_until(editor.ok_button.isEnabled)
    for expected in ("identifies 1 specimen: notes", "disagree on 4 specimens", "lost (line 7)"):
        assert expected in editor.notes_label.text()
    assert close_group_editor(gui, editor).groups.levels == ("a", "b")
    path.unlink()

    project = gui.navigation.project
    photo = replace(annotations.photos[0], path=project.root / "Bled_f4.png", specimens=samples[3][1])
    run_to_completion(import_dataset(project, replace(annotations, photos=(photo,))))
    gui.session.notify_changed()
    assert wait_for_analysis(gui).groups.levels == ("a", "b", "c")
    assert Project(project.root).settings.attribute_sources == project.settings.attribute_sources


def test_plot_options_and_modes_belong_to_the_open_project(gui, panel, sample_directory, tmp_path):
    plot = panel.plot
    plot.canvas.draw()
    x, y = plot.axes.transData.transform(plot.specimen_plot.positions[6]) / plot.canvas.device_pixel_ratio
    gui.click_widget(plot.canvas, QPoint(round(x), round(plot.canvas.height() - y)))
    assert (gui.navigation.frame.name, gui.selection.key) == (
        "Bled_m3.png",
        gui.navigation.record.entries[2].key,
    )

    diagram, prior = panel.modes.diagram, panel.result.analysis.prior
    mean_shape = diagram.strokes[-1].points
    panel.modes.sliders[0].setValue(20)
    np.testing.assert_allclose(
        diagram.strokes[-1].points - mean_shape, 2 * prior.deviations[0] * prior.basis[0]
    )

    gui.expand_section(panel.options_section)
    choose_item(panel.figure_chooser.y_axis_list, "PC3")
    np.testing.assert_array_equal(plot.specimen_plot.positions, panel.result.analysis.scores[:, [0, 2]])
    gui.choose_path(tmp_path / "pca.svg")
    gui.click_widget(panel.figure_button)
    assert "PC3 (" in (tmp_path / "pca.svg").read_text("utf-8")
    enter_text(panel.options.formula_edit, "depth")
    assert wait_for_analysis(gui) is None and "unknown variable 'depth'" in panel.error_label.text()
    assert not plot.isVisible()
    enter_text(panel.options.formula_edit, "log_size")
    enter_text(panel.options.landmarks_edit, "1-6,9")
    choose_item(panel.figure_chooser.figure_list, "Wireframes")
    analysis = wait_for_analysis(gui)
    assert (analysis.design.formula, analysis.coordinates.shape[1]) == ("log_size", 7)
    assert plot.specimen_plot is None

    gui.open_directory(shutil.copytree(sample_directory / "new", tmp_path / "other"))
    assert wait_for_analysis(gui) is None and not plot.isVisible() and not panel.modes_section.isVisible()
    assert panel.options.formula_edit.text() == panel.options.landmarks_edit.text() == ""


def test_model_error_is_shown_until_a_manual_specimen_changes(gui, panel, stub_train_steps):
    gui.expand_section(panel.options_section)
    gui.click_widget(panel.error_button)
    assert wait_for_analysis(gui).prediction_error is not None
    assert "Out-of-fold error" in panel.test_results.details_label.text()
    point = gui.selection.entry.specimen.landmarks[0] + 1
    gui.history.edit_entry(gui.selection.key, lambda entry: entry.with_point(0, point, 25))
    assert wait_for_analysis(gui).prediction_error is None
