"""Images from layers and directories, and the safety of the saved work."""

import dask.array
import numpy as np
import pytest
import tifffile
from napari.layers import Image as ImageLayer
from PIL import Image

from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.io.images.reading import read_image
from shapefinder.plugin.canvas import image_cache
from shapefinder.plugin.layers.frame import list_layer_frames
from shapefinder.plugin.opening import open_workbench
from shapefinder.project import store
from shapefinder.project.store import Project

SPOT = np.array([60, 130])
PLACED_COLOUR = [0, 200, 150]
EXIF_ORIENTATION = 274


def create_spot_image(*leading_shape, rgb=False):
    """Return a black image with one white spot, in the last frame if there are several."""
    image = np.zeros((*leading_shape, 160, 200, 3) if rgb else (*leading_shape, 160, 200), np.uint8)
    image[(*[-1] * len(leading_shape), slice(57, 64), slice(127, 134))] = 255
    return image


def define_one_landmark(gui):
    gui.wait_until_idle()
    gui.navigation.project.set_scheme(Scheme(("spot",)))
    gui.session.reload_project()
    gui.wait_until_idle()


def find_screen_centroid(gui, select_pixels):
    screenshot = gui.viewer.screenshot(canvas_only=True, flash=False)[..., :3].astype(int)
    return np.argwhere(select_pixels(screenshot)).mean(axis=0)


def click_spot(gui):
    """Click the spot on screen, check that the landmark is drawn there, and return the saved point."""
    spot = find_screen_centroid(gui, lambda pixels: pixels.min(axis=2) > 200)
    gui.click_canvas(np.array(gui.viewer.canvas_to_world(spot + 0.5))[-2:])
    landmark = find_screen_centroid(gui, lambda pixels: abs(pixels - PLACED_COLOUR).max(axis=2) < 30)
    np.testing.assert_allclose(landmark, spot, atol=1.5)
    return gui.read_saved_entries()[0].specimen.landmarks[0]


LAYER_CASES = {
    "transformed": (
        create_spot_image(),
        {"scale": (0.5, 0.3), "translate": (40, -7), "rotate": 30, "shear": [0.2]},
    ),
    "rgb with units": (create_spot_image(rgb=True), {"scale": (0.2, 0.2), "units": ("um", "um")}),
    "multiscale": ([create_spot_image(), create_spot_image()[::2, ::2]], {"scale": (2, 2)}),
    "lazy time series": (
        dask.array.from_array(create_spot_image(2, 3)),
        {"scale": (5, 2, 3, 3), "rgb": False},
    ),
}


@pytest.mark.parametrize("case", LAYER_CASES)
def test_points_align_with_any_image_layer(gui, case):
    data, attributes = LAYER_CASES[case]
    if "units" in attributes:
        # The viewer's world then has other units than the layer.
        gui.viewer.add_image(np.zeros((9, 9)), units=("nm", "nm"))
    layer = gui.viewer.add_image(data, contrast_limits=(0, 255), **attributes)
    gui.viewer.dims.current_step = [step_count - 1 for step_count in gui.viewer.dims.nsteps]
    gui.viewer.reset_view()
    define_one_landmark(gui)
    np.testing.assert_allclose(click_spot(gui), SPOT, atol=0.5)
    assert gui.navigation.frame.load()[60, 130].min() == 255
    assert gui.navigation.frame.read_scale() == (Scale(0.2, "um") if "units" in attributes else None)
    if layer.ndim > 2:
        gui.press_keys("B")
        assert gui.viewer.dims.current_step[:2] == (1, 1) and len(gui.canvas.landmarks.layer.data) == 0


@pytest.mark.parametrize("missing_value", ["NaN", "transparent"])
def test_missing_pixels_are_filled_alike_in_a_crop_and_the_whole_layer(tmp_path, missing_value):
    pixels = np.linspace(0, 200, 40 * 60 * 4).reshape(40, 60, 4).astype(np.uint8)
    pixels[..., 3] = np.where(np.arange(40) < 10, 0, 255)[:, None]
    if missing_value == "NaN":
        pixels = np.where(pixels[..., 3] > 0, pixels[..., 0], np.nan)
    (frame,) = list_layer_frames(Project(tmp_path), ImageLayer(pixels))
    for rows in (slice(8), slice(5, 15)):
        np.testing.assert_array_equal(frame.open()[rows, :20], frame.load()[rows, :20])


def test_exif_rotated_photo_from_napari_reader_gets_upright_points(gui, tmp_path):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    Image.fromarray(create_spot_image(rgb=True)).save(tmp_path / "rotated.jpg", exif=exif, quality=98)
    gui.viewer.open(tmp_path / "rotated.jpg", plugin="napari")
    define_one_landmark(gui)
    expected = np.argwhere(read_image(tmp_path / "rotated.jpg")[..., 0] > 128).mean(axis=0)
    np.testing.assert_allclose(click_spot(gui), expected, atol=0.5)
    assert gui.navigation.frame.key == ("rotated.jpg", None)


def test_directory_may_mix_sizes_stacks_channels_and_corrupt_files(gui, tmp_path):
    (tmp_path / "sub").mkdir()
    Image.fromarray(create_spot_image(rgb=True)).save(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_bytes(b"not a photo")
    channels = np.arange(4, dtype=np.uint16).reshape(2, 2, 1, 1) * 1000 + np.eye(50, 70, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "sub" / "c.tif", channels, imagej=True, metadata={"axes": "TCYX"})
    gui.open_directory(tmp_path)
    gui.press_keys("N")
    assert "b.jpg" in gui.status.text and not gui.canvas.is_ready and len(gui.viewer.layers) == 0
    gui.press_keys("N", "N")
    gui.workbench.navigator.channel_spin_box.setValue(1)
    gui.wait_until_idle()
    assert gui.navigation.frame.label == "sub/c.tif frame 1"
    np.testing.assert_array_equal(gui.viewer.layers["photo"].data, channels[1, 1])


def test_dropped_directory_is_opened_as_photos_and_not_as_a_stack(gui, annotated_directory):
    gui.viewer.open(annotated_directory, plugin="napari")
    gui.wait_until_idle()
    assert [frame.key for frame in gui.navigation.frames] == [(f"{index}.png", None) for index in range(5)]
    assert gui.navigation.frame_index == 3


def test_very_large_photo_is_displayed_as_a_pyramid(gui, tmp_path, monkeypatch):
    monkeypatch.setattr(image_cache, "_MAX_IN_MEMORY_PIXELS", 1000)
    monkeypatch.setattr(image_cache, "_TILE_SIZE", 64)
    tifffile.imwrite(tmp_path / "slide.tif", create_spot_image(rgb=True), tile=(32, 32))
    gui.open_directory(tmp_path)
    define_one_landmark(gui)
    assert gui.viewer.layers["photo"].multiscale
    np.testing.assert_allclose(click_spot(gui), SPOT, atol=0.5)


def test_deleting_or_renaming_managed_layers_or_closing_the_widget_loses_nothing(gui, annotated_directory):
    layers = gui.viewer.layers
    gui.open_directory(annotated_directory)
    gui.press_keys("B")
    layers["landmarks"].name = "renamed"
    layers.remove("outlines")
    gui.click_canvas([20, 20])
    assert len(layers["renamed"].data) == 101 and len(layers["outlines"].data) == 4
    layers.clear()
    gui.viewer.window.remove_dock_widget(gui.workbench)
    gui.workbench = open_workbench(gui.viewer)
    gui.wait_until_idle()
    gui.wait_until(lambda: len(layers) == 4)
    assert [layer.name for layer in layers] == ["photo", "boxes", "outlines", "landmarks"]
    assert len(layers["landmarks"].data) == 101 and len(gui.read_saved_entries()) == 5


def test_two_windows_share_the_work_on_files_and_on_fileless_layers(gui, second_gui, photo_directory):
    Project(photo_directory).set_scheme(Scheme(("spot",)))
    for driver, point in ((second_gui, [300, 300]), (gui, [50, 50])):
        driver.activate_window()
        driver.open_directory(photo_directory)
        driver.click_canvas(point)
    gui.wait_until(lambda: len(second_gui.canvas.landmarks.layer.data) == 2)
    second_gui.history.undo()
    (entry,) = gui.read_saved_entries()
    np.testing.assert_allclose(entry.specimen.landmarks, [[50, 50]], atol=1)

    gui.viewer.add_image(create_spot_image(), name="one name")
    define_one_landmark(gui)
    gui.click_canvas(SPOT)
    second_gui.viewer.add_image(create_spot_image(), name="another name")
    second_gui.wait_until_idle()
    np.testing.assert_allclose(second_gui.canvas.landmarks.layer.data, [SPOT], atol=1)


def test_undo_does_not_cross_a_scheme_change_by_another_window(gui, photo_directory):
    Project(photo_directory).set_scheme(Scheme(("a", "b")))
    gui.open_directory(photo_directory)
    gui.click_canvas([50, 50], [300, 300])
    Project(photo_directory).set_scheme(Scheme(("b", "a")), [1, 0])
    gui.history.undo()
    np.testing.assert_allclose(gui.read_saved_entries()[0].specimen.landmarks, [[300, 300], [50, 50]], atol=1)


def test_read_only_directory_is_reported_and_the_work_is_saved_elsewhere(gui, photo_directory, monkeypatch):
    # Permission bits do not restrict the root user, which containers run as.
    monkeypatch.setattr(store, "is_directory_writable", lambda path: not path.is_relative_to(photo_directory))
    gui.open_directory(photo_directory)
    assert "read-only" in gui.workbench.navigator.warning_label.text()
    define_one_landmark(gui)
    gui.click_canvas(SPOT)
    assert len(gui.read_saved_entries()) == 1 and not (photo_directory / store.STORE_NAME).exists()


def test_edit_that_cannot_be_saved_is_reported_and_not_displayed(gui, annotate_panel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    gui.click_canvas(SPOT)
    assert "No space left" in gui.workbench.footer.message_label.text()
    assert len(gui.canvas.landmarks.layer.data) == 0


def test_overlays_are_never_visible_without_an_image(gui, annotate_panel, photo_directory):
    """That state crashes Mesa's OpenGL driver once a layer has been removed."""
    layers, states = gui.viewer.layers, []

    def record_state(_=None):
        states.append({type(layer).__name__ for layer in layers if layer.visible})

    gui.click_canvas(SPOT)
    (layer,) = gui.viewer.open(photo_directory / "1.png", plugin="napari")
    gui.wait_until_idle()
    gui.session.changed.connect(record_state)
    gui.open_directory(photo_directory)
    layers.selection.active = layer
    gui.wait_until_idle()
    for name in (layer.name, "photo"):
        layers.remove(name)
        record_state()
        gui.press_keys("N")
    assert [state for state in states if "Points" in state and "Image" not in state] == []
    assert states[-1] == {"Image", "Shapes", "Points"}
