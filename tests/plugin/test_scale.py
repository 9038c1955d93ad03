"""Scales, from the controls to the exported table."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from qtpy.QtTest import QTest

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.io.annotations import write_annotations
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.project.dataset import build_dataset
from shapefinder.project.store import Project


def open_scale_controls(gui):
    panel = gui.open_tab("Annotate")
    gui.expand_section(panel.scale_section)
    return panel.scale


def type_distance(gui, ruler, text):
    gui.click_widget(ruler.distance_spin_box)
    ruler.distance_spin_box.selectAll()
    QTest.keyClicks(ruler.distance_spin_box, text)
    gui.wait_until(ruler.set_button.isEnabled)


def measure_ruler(gui, controls, pixel_count):
    """Click two marks that are `pixel_count` pixels apart, and enter a distance of 10 mm."""
    gui.click_widget(controls.ruler.mark_button)
    gui.click_canvas([400, 100], [400, 100 + pixel_count])
    type_distance(gui, controls.ruler, "10")
    gui.click_widget(controls.ruler.set_button)


def draw_ruler_photo(pixels_per_mm):
    """Return a photo of a millimetre ruler whose tick for 0 is at row 380 and column 60; with 0, of none."""
    image = np.full((480, 640), 200.0)
    for millimetre in range(41) if pixels_per_mm else ():
        tick_length = pixels_per_mm * (6 if millimetre % 10 == 0 else 4.5 if millimetre % 5 == 0 else 3)
        profile = np.exp(-0.5 * (np.arange(640) - 60 - millimetre * pixels_per_mm) ** 2)
        image[370 : 370 + round(tick_length)] -= 170 * profile
    return Image.fromarray(image.astype(np.uint8))


def get_export_scales(gui):
    """Return the (size, unit) that an export gives to each photo's first specimen."""
    photos = build_dataset(gui.navigation.project, gui.navigation.frames).photos
    return [(photo.specimens[0].scale, photo.specimens[0].unit) for photo in photos]


def approximate_scale(size, unit="mm"):
    return pytest.approx(size, rel=0.01), unit


def test_ruler_scale_reaches_other_photos_only_by_an_undoable_choice(gui, annotated_directory):
    gui.open_directory(annotated_directory)
    controls, no_scale = open_scale_controls(gui), (None, "")
    gui.click_widget(gui.workbench.panels["Annotate"].tool_buttons[Tool.SNAP])
    gui.open_photo(0)
    measure_ruler(gui, controls, 400)
    first, second = approximate_scale(10 / 400), approximate_scale(10 / 200)
    assert get_export_scales(gui) == [first, no_scale, no_scale]
    assert gui.context.tools.tool is Tool.SNAP and "measured on this photo" in controls.scale_label.text()
    gui.press_keys("N")
    measure_ruler(gui, controls, 200)
    assert get_export_scales(gui) == [first, second, no_scale]
    gui.press_keys("Ctrl+Z")
    assert get_export_scales(gui) == [first, no_scale, no_scale]
    gui.press_keys("Ctrl+Shift+Z")

    gui.click_widget(controls.set_default_button)
    assert get_export_scales(gui) == [first, second, second]
    gui.press_keys("Ctrl+Z")
    assert get_export_scales(gui) == [first, second, no_scale]
    gui.press_keys("Ctrl+Shift+Z")
    assert get_export_scales(gui) == [first, second, second]
    gui.click_widget(controls.remove_default_button)
    assert get_export_scales(gui) == [first, second, no_scale]
    gui.press_keys("Ctrl+Z", "Ctrl+Z", "Ctrl+Z")
    assert get_export_scales(gui) == [first, no_scale, no_scale]


def test_unit_of_tps_scales_can_be_named_and_a_ruler_leaves_them_alone(gui, annotations, photo_directory):
    photos = (
        replace(photo, specimens=tuple(fish.with_scale(Scale(size)) for fish in photo.specimens))
        for photo, size in zip(annotations.photos, (0.1, 0.2, 0.3), strict=True)
    )
    write_annotations(replace(annotations, photos=tuple(photos)), photo_directory / "fish.tps")
    gui.import_file(photo_directory / "fish.tps")
    controls = open_scale_controls(gui)
    controls.imported_unit_list.setCurrentText("cm")
    gui.click_widget(controls.set_unit_button)
    assert get_export_scales(gui) == [(0.1, "cm"), (0.2, "cm"), (0.3, "cm")]
    assert not controls.set_unit_button.isVisible()
    gui.press_keys("Ctrl+Z")
    assert get_export_scales(gui) == [(0.1, ""), (0.2, ""), (0.3, "")]
    gui.press_keys("Ctrl+Shift+Z")

    measure_ruler(gui, controls, 400)
    gui.click_widget(controls.set_default_button)
    assert get_export_scales(gui) == [approximate_scale(10 / 400), (0.2, "cm"), (0.3, "cm")]


def test_one_marked_ruler_is_read_in_all_photos_and_the_rest_are_queued(gui, tmp_path):
    for index, pixels_per_mm in enumerate([10, 10.2, 0, 10.1, 13, 9.9]):
        draw_ruler_photo(pixels_per_mm).save(tmp_path / f"{index}.png", compress_level=1)

    def read_scales():
        project = Project(tmp_path)
        return [project.read_record(frame.key).scale for frame in gui.navigation.frames]

    def read_pixels_per_mm():
        return [1 / scale.size if scale else 0 for scale in read_scales()]

    gui.open_directory(tmp_path)
    controls = open_scale_controls(gui)
    ruler = controls.ruler
    gui.history.edit_record(lambda record: record.with_scale(Scale(0.02, "cm")), gui.navigation.frames[3])
    gui.click_widget(ruler.mark_button)
    gui.click_canvas([380, 61], [380, 259])
    type_distance(gui, ruler, "20")
    gui.click_widget(ruler.read_button)
    assert read_pixels_per_mm() == pytest.approx([10, 10.2, 0, 50, 13, 9.9], rel=0.002)
    assert gui.navigation.frame_index == 2 and "Click two marks 20 mm apart" in ruler.review_label.text()
    gui.click_widget(ruler.mark_button)
    gui.open_photo(0)
    assert (
        read_scales()[1].source is ScaleSource.RULER and "read automatically" in controls.scale_label.text()
    )
    assert "from the kept scale of: 3.png" in gui.status.text
    line = gui.viewer.layers["ruler"].data[0]
    assert gui.canvas.ruler.items[0].label == f"{np.ptp(line[:, 1]) / 10:.0f} mm"
    gui.press_keys("Ctrl+Z")
    assert read_pixels_per_mm() == [0, 0, 0, 50, 0, 0] and not len(gui.viewer.layers["ruler"].data)
    gui.press_keys("Ctrl+Shift+Z")

    assert ruler.review_button.text() == "Review 2 photos"
    gui.click_widget(ruler.review_button)
    gui.click_canvas([100, 100], [100, 500])
    assert gui.navigation.frame_index == 4 and "far from" in ruler.review_label.text()
    gui.click_widget(ruler.keep_button)
    assert not ruler.review_button.isVisible() and gui.context.tools.tool is not Tool.RULER

    # The second run starts from the current photo's saved line, and keeps the reviewed scales.
    gui.click_widget(ruler.read_button)
    assert read_pixels_per_mm() == pytest.approx([10, 10.2, 20, 50, 13, 9.9], rel=0.01)
    assert "imported scale of 3 photos" in gui.status.text and not ruler.review_button.isVisible()


def test_scale_table_applies_to_the_photos_it_names_in_one_undo_step(gui, annotated_directory, tmp_path):
    (tmp_path / "scales.csv").write_text("image,scale,unit\n0.png,0.5,um\n2.png,0.7,um\n")
    gui.open_directory(annotated_directory)
    controls = open_scale_controls(gui)
    gui.choose_path(tmp_path / "scales.csv")
    gui.click_widget(controls.file_button)
    assert get_export_scales(gui) == [(0.5, "um"), (None, ""), (0.7, "um")] and "2 of 5" in gui.status.text
    gui.press_keys("Ctrl+Z")
    assert get_export_scales(gui) == [(None, "")] * 3


@pytest.mark.parametrize("pixel_size", [(2, 2), (3, 2)])
def test_layer_pixel_size_is_used_only_if_square(gui, tmp_path, pixel_size):
    gui.viewer.add_image(np.eye(100), scale=pixel_size, units=("um", "um"))
    gui.wait_until_idle()
    gui.navigation.project.set_scheme(Scheme.numbered(2))
    gui.session.reload_project()
    controls, is_square = open_scale_controls(gui), pixel_size == (2, 2)
    gui.click_canvas([60, 20], [60, 180])
    assert controls.ruler.mark_button.isEnabled() == is_square
    assert ("1 pixel = 2 um" if is_square else "not square (2 x 3 um)") in controls.scale_label.text()
    if not is_square:
        gui.history.set_default_scale(Scale(5, "um"))
    gui.export_file(tmp_path / "table.csv", "Table")
    (row,) = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert row.get("scale", "") == ("2" if is_square else "")
    assert ("not square" in gui.status.text) != is_square
