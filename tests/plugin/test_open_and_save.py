"""The plugin's contributions to napari's Open and Save."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
import tifffile
from PIL import Image

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.io.annotations import OUTPUT_FORMATS, read_annotations, write_annotations
from shapefinder.io.images.reading import read_image
from shapefinder.sample.fish import FISH_SCHEME

PLUGIN_NAME = "napari-shapefinder"
EXIF_ORIENTATION = 274


@pytest.mark.parametrize("name", ["fish.TPS", "fish.json", "fish.csv", "0_labels.tif"])
def test_opening_an_annotation_file_shows_its_specimens(gui, photo_directory, samples, name):
    fish, path = samples[0][1], photo_directory / name
    write_annotations(Dataset((Photo(photo_directory / "0.png", (480, 640), fish),), FISH_SCHEME), path)
    if path.suffix in (".csv", ".tif"):  # napari's own reader opens these.
        gui.import_file(path)
    else:
        gui.viewer.open(path, plugin=None)
        gui.wait_until_idle()
    assert gui.navigation.frame.path.name == "0.png"
    bounds = [entry.specimen.bounds for entry in gui.read_saved_entries()]
    # In a label image, an overlap hides the tip of one tail.
    np.testing.assert_allclose(bounds, [specimen.bounds for specimen in fish], atol=5)


def test_opening_a_model_activates_it(gui, model_path):
    gui.viewer.open(model_path, plugin=None)
    gui.wait_until_idle()
    assert gui.session.active_model.model.scheme == FISH_SCHEME


def test_save_writes_each_format_like_the_command_line(gui, annotated_directory, plugin_manager, tmp_path):
    gui.open_directory(annotated_directory)
    gui.open_photo(1)
    specimens = tuple(entry.specimen for entry in gui.read_saved_entries())
    dataset = Dataset((Photo(annotated_directory / "1.png", (480, 640), specimens),), FISH_SCHEME)
    writers = plugin_manager.get_manifest(PLUGIN_NAME).contributions.writers
    for output_format, writer in zip(OUTPUT_FORMATS, writers, strict=True):
        suffixes = tuple(extension.removeprefix(".shapefinder") for extension in writer.filename_extensions)
        assert (writer.display_name, suffixes) == (output_format.title, output_format.suffixes)
        saved, expected = (tmp_path / f"{output_format.name} {name}" / f"fish{suffixes[0]}" for name in "ab")
        saved.parent.mkdir()
        gui.viewer.layers.save(str(saved), _writer=writer)
        write_annotations(dataset, expected, output_format.name)
        assert saved.read_bytes() == expected.read_bytes(), output_format.name


def test_user_layers_on_an_exif_rotated_photo_are_saved_upright(viewer, tmp_path):
    stored_pixels = np.zeros((60, 100), np.uint8)
    stored_pixels[10, 20], stored_pixels[40, 90] = 100, 200
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    Image.fromarray(stored_pixels).save(tmp_path / "a.png", exif=exif)
    viewer.open(tmp_path / "a.png", scale=(2, 2))
    viewer.add_points([[20, 40], [80, 180]])
    viewer.add_shapes([[[10, 30], [10, 190], [90, 190], [90, 35]]], shape_type="polygon")
    viewer.layers.save(str(tmp_path / "out.tps"), plugin=PLUGIN_NAME)
    ((photo, fish),) = read_annotations(tmp_path / "out.tps").specimens()
    assert read_image(photo.path)[*fish.landmarks.astype(int).T].tolist() == [100, 200]
    assert len(fish.outline) == 4


@pytest.mark.parametrize("labels", [["snout", "tail", "Tail", "snout"], ["big", "big", "small", "small"]])
def test_user_points_are_saved_by_name_if_a_feature_names_landmarks(viewer, tmp_path, labels):
    Image.fromarray(np.zeros((60, 100), np.uint8)).save(tmp_path / "a.png")
    viewer.open(tmp_path / "a.png")
    viewer.add_points([[10, 20], [10, 80], [45, 80], [45, 20]], features={"label": labels})
    viewer.add_shapes([[[5, 15], [15, 85]], [[40, 15], [50, 85]]], shape_type="rectangle")
    viewer.layers.save(str(tmp_path / "out.json"), plugin=PLUGIN_NAME)
    saved, is_named = read_annotations(tmp_path / "out.json"), "snout" in labels
    assert (saved.scheme.names == ("snout", "tail")) == is_named
    columns = [fish.landmarks[:, 1].tolist() for fish in saved.photos[0].specimens]
    assert columns == [[20, 80], [20, 80] if is_named else [80, 20]]


def test_napari_opens_and_saves_its_own_formats(viewer, tmp_path):
    points = viewer.add_points([[1, 2], [3, 4]])
    with pytest.raises(OSError, match="open the photo too"):
        points.save(str(tmp_path / "points.json"))
    points.save(str(tmp_path / "points.csv"))
    np.testing.assert_array_equal(viewer.open(tmp_path / "points.csv", plugin=None)[0].data, points.data)

    viewer.add_image(np.zeros((20, 20)))
    labels = viewer.add_labels(np.pad(np.full((8, 8), 7, np.uint8), 6))
    labels.save(str(tmp_path / "a_labels.tif"))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a_labels.tif"), labels.data)
    np.testing.assert_array_equal(viewer.open(tmp_path / "a_labels.tif", plugin=None)[0].data, labels.data)
    with pytest.warns(UserWarning, match="No data written"):  # napari has no PNG writer for labels.
        labels.save(str(tmp_path / "mask.png"))


def test_manifest_claims_no_extension_of_napari_except_videos(plugin_manager):
    builtins = plugin_manager.get_manifest("napari").contributions
    for pattern in (pattern for reader in builtins.readers for pattern in reader.filename_patterns):
        for stem in ("a", "a_labels", "a_mask"):
            readers = plugin_manager.iter_compatible_readers([pattern.replace("*", stem)])
            is_claimed = PLUGIN_NAME in {reader.plugin_name for reader in readers}
            assert is_claimed == (pattern in ("*.mp4", "*.m4v", "*.mov", "*.avi")), pattern
    extensions = {"", *(extension for writer in builtins.writers for extension in writer.filename_extensions)}
    for layer_count in (1, 2):
        for layer_types in combinations_with_replacement(
            ("image", "labels", "points", "shapes"), layer_count
        ):
            for extension in extensions:
                writer, _ = plugin_manager.get_writer(f"a{extension}", layer_types)
                assert writer is None or writer.plugin_name == "napari", (layer_types, extension)
