"""The manual's commands and code, run page by page in a directory of sample files."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.spatial.distance import pdist

import shapefinder
from shapefinder.cli import main
from shapefinder.cli.options import build_parser
from shapefinder.core.data.scale import Scale
from shapefinder.core.inference.photo_search import search_photo
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.scales import apply_scales
from shapefinder.project.importing import import_dataset
from shapefinder.project.store import Project
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image
from shapefinder.sample.swimming import SwimmingClip

ROOT = Path(__file__).parents[1]
CLIP = SwimmingClip(frame_count=3)
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.fixture(scope="module")
def study(sample_directory, model_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    shutil.copytree(
        sample_directory / "annotated", directory / "photos", ignore=shutil.ignore_patterns("*.json")
    )
    shutil.copytree(sample_directory / "new", directory / "new")
    shutil.copyfile(model_path, directory / "fish.shapefinder")
    dataset = shapefinder.read_annotations(sample_directory / "annotated/fish.json", directory / "photos")
    for name in ("fish.tps", "fish.json"):
        shapefinder.write_annotations(apply_scales(dataset, Scale(0.5, "mm"))[0], directory / name)
    run_to_completion(import_dataset(Project(directory / "photos"), dataset))
    photos = sorted(directory.glob("new/*.png"))
    checked = shapefinder.Photo(photos[1], (480, 640), draw_fish_image(6)[1])
    shapefinder.write_annotations(shapefinder.Dataset((checked,), FISH_SCHEME), directory / "checked.json")
    (directory / "scales.csv").write_text(
        "image,scale,unit\n" + "".join(f"{photo.name},0.5,mm\n" for photo in photos)
    )
    frames = [shapefinder.read_image(path) for path in photos[:2]]
    tifffile.imwrite(directory / "stack.tif", np.stack(frames), photometric="rgb")
    tifffile.imwrite(directory / "slide.tif", np.hstack(frames), photometric="rgb")
    CLIP.write(directory / "clip.mp4")
    return directory


@pytest.fixture(scope="module")
def cache_detections():
    """All pages use one model on the same few images, so each search is done once."""
    results = {}

    def search_cached(model, image, search, threads):
        key = (image.shape, hash(np.asarray(image).tobytes()), search)
        if key not in results:
            results[key] = yield from search_photo(model, image, search, threads)
        return results[key]

    with patch("shapefinder.workflows.detect.search_photo", search_cached):
        yield


def parse_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("shapefinder ")]


@pytest.fixture(scope="module")
def true_landmarks():
    """(n, 25, 2) landmarks of every fish in the study, including those in the right half of the slide."""
    fish_by_seed = [np.array([fish.landmarks for fish in draw_fish_image(seed)[1]]) for seed in range(8)]
    return np.concatenate([*fish_by_seed, fish_by_seed[6] + (0, 640)])


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_holds_fish(path, true_landmarks, is_in_image_coordinates=True):
    """Most specimens in an annotation file or results table must be true fish."""
    if path.suffix == ".csv":
        rows = read_table(path)
        columns = [[name for name in rows[0] if name.startswith(axis)] for axis in ("y_", "x_")]
        shapes = np.array(
            [[[float(row[name] or "nan") for name in names] for names in columns] for row in rows]
        )
        shapes = shapes.transpose(0, 2, 1) - 0.5
    else:
        shapes = shapefinder.read_annotations(path, photos=is_in_image_coordinates).stack_landmarks()
    assert len(shapes) >= 3 and shapes.shape[1:] == (25, 2)
    if is_in_image_coordinates:
        errors = np.nanmean(np.linalg.norm(shapes[:, None] - true_landmarks, axis=-1), axis=-1)
        assert np.median(errors.min(axis=1)) < 5
    else:
        correlations = np.corrcoef([pdist(shape) for shape in (*shapes, *true_landmarks)])
        assert np.nanmedian(correlations[: len(shapes), len(shapes) :].max(axis=1)) > 0.999


def assert_is_overlay(path):
    """The image must be one of the sample's photos, with marks on a small part of it."""
    pixels = np.asarray(Image.open(path).convert("RGB"), int)
    photos = map(shapefinder.read_image, [*Path("photos").glob("*.png"), *Path("new").glob("*.png")])
    assert 0.002 < min((abs(pixels - photo).max(axis=2) > 50).mean() for photo in photos) < 0.2


def assert_is_report(path):
    text = path.read_text(encoding="utf-8")
    hit_count, specimen_count = map(int, re.search(r"Found (\d+) of (\d+) specimens", text).groups())
    assert hit_count >= 0.75 * specimen_count > 0
    assert float(re.search(r"Landmark error: mean ([\d.]+)%", text)[1]) < 1.5


def assert_is_shape_analysis(path):
    if path.suffix == ".json":
        content = json.loads(path.read_bytes())
        assert content["n_landmarks"] == 25 and len(content["specimens"]) == content["n_specimens"] >= 9
        assert sum(content["variance_explained"]) == pytest.approx(1)
    elif path.suffix == ".csv":
        rows = read_table(path)
        assert len({row["id"] for row in rows}) == 20
        assert (
            abs(np.mean([float(row["pc1"]) for row in rows]))
            < np.std([float(row["pc1"]) for row in rows]) / 10
        )
    else:
        assert {".html": b"data:image/svg+xml", ".svg": b"<svg", ".pdf": b"%PDF", ".png": b"PNG"}[
            path.suffix
        ] in path.read_bytes()


def assert_holds_tracks(path):
    if path.suffix == ".mp4":
        changes = abs(shapefinder.read_image(path, 2).astype(int) - CLIP.draw_frame(2))
        assert 0.002 < (changes.max(axis=2) > 50).mean() < 0.2
    elif path.suffix == ".svg":
        assert "x (mm)" in path.read_text(encoding="utf-8")
    else:
        dataset = shapefinder.read_annotations(path, photos=False)
        assert [specimen.track for _, specimen in dataset.specimens()] == [1, 2] * CLIP.frame_count
        assert abs(dataset.stack_landmarks() - CLIP.build_dataset().stack_landmarks()).mean() < 5


def assert_output_is_right(options, path, true_landmarks):
    if options.command == "detect" and options.track:
        assert_holds_tracks(path)
    elif options.command == "demo":
        assert_holds_fish(path / "fish.csv", true_landmarks)
        assert_is_overlay(path / "overlay.png")
    elif options.command == "train":
        model = shapefinder.load_model(path)
        assert (len(model.training_fingerprints), model.channel) == (5, options.channel)
    elif options.command == "evaluate":
        assert_is_report(path)
    elif options.command == "shapes":
        assert_is_shape_analysis(path)
    elif options.format == "overlay" or path.suffix in (".png", ".jpg"):
        files = list(path.iterdir()) if path.is_dir() else [path]
        assert files
        for file in files:
            assert_is_overlay(file)
    else:
        assert_holds_fish(path, true_landmarks, options.format != "geomorph" and path.suffix != ".txt")


@pytest.mark.parametrize("page", sorted(name for name, text in PAGES.items() if BLOCK.search(text)))
def test_page_can_be_followed(
    page, study, true_landmarks, stub_train_steps, cache_detections, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(study, tmp_path / "study"))
    namespace = {}
    for is_not_run, language, block in BLOCK.findall(PAGES[page]):
        if language == "python":
            code = compile(block, page, "exec")
            if not is_not_run:
                exec(code, namespace)
                for name in re.findall(r'write_annotations\([^"]*"([^"]+)"', block):
                    assert_holds_fish(Path(name), true_landmarks)
        for arguments in parse_commands(block):
            options = build_parser().parse_args(arguments)
            if not is_not_run:
                assert main(arguments) == 0, arguments
                for path in options.output if isinstance(options.output, list) else [options.output]:
                    assert_output_is_right(options, path, true_landmarks)


def test_the_site_builds_and_its_references_are_complete(tmp_path, capsys):
    build = [sys.executable, "-m", "mkdocs", "build", "-f", ROOT / ".mkdocs.yml", "--site-dir", tmp_path]
    subprocess.run(build, check=True)
    for command in ("demo", "train", "detect", "scales", "evaluate", "convert", "shapes", "weights"):
        with pytest.raises(SystemExit):
            main([command, "--help"])
    options = set(re.findall(r"(?<=[ \[])--\w[\w-]*\w(?=[ \],])", capsys.readouterr().out))
    reference = (tmp_path / "cli/index.html").read_text(encoding="utf-8")
    assert "--min-score" in options
    assert [option for option in options if option not in reference] == []
    assert [name for name in shapefinder.__all__ if f"`{name}" not in PAGES["api.md"]] == []


def test_the_readme_links_to_every_page_and_to_nothing_absent():
    links = set(re.findall(r"\]\((?!https:)([^)#]+)", PAGES["README.md"]))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert {f"docs/{name}" for name in PAGES.keys() - {"README.md", "index.md"}} <= links
