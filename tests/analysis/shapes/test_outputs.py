"""Figures and the files of a shape analysis."""

import csv
import json
import re
from base64 import b64decode
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backend_bases import MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from shapefinder.analysis.figures.export import draw_figure, list_figure_names
from shapefinder.analysis.figures.mean_shapes import draw_wireframes, list_links
from shapefinder.analysis.shape_report.methods import describe_methods
from shapefinder.analysis.shape_report.r_script import build_r_script, quote_r_string
from shapefinder.analysis.shape_report.writing import write_shape_analysis
from shapefinder.core.runtime.errors import ShapefinderError

SPECIAL_TEXT = '=_<script>"$\\frac$`\u00e9'


@pytest.fixture
def special_analysis(specimens, analyse):
    """An analysis in which a variable, a level and an ID have characters that HTML, R or CSV interpret."""
    renamed = [
        replace(specimen, attributes={SPECIAL_TEXT: (SPECIAL_TEXT, "river")[index % 2], "pc1": "text"})
        for index, specimen in enumerate(specimens)
    ]
    renamed[0] = replace(renamed[0], name=f"a{SPECIAL_TEXT}")
    return analyse(renamed, group_by=(SPECIAL_TEXT,))


@pytest.mark.parametrize("name", ["pca", "cva", "allometry"])
def test_click_on_a_point_finds_its_specimen(name, specimens, analyse):
    analysis = analyse(specimens, group_by=("population", "sex"))
    canvas = FigureCanvasAgg(Figure(figsize=(12, 8), layout="constrained"))
    plot = draw_figure(canvas.figure, analysis, name)
    canvas.draw()

    def click(position):
        return plot.find_specimen(MouseEvent("button_press_event", canvas, *position))

    drawn = np.concatenate([collection.get_offsets() for collection in plot.axes.collections])
    indices = [click(position) for position in plot.axes.transData.transform(drawn)]
    assert indices == np.argsort(analysis.groups.codes, kind="stable").tolist()
    assert click(plot.axes.transAxes.transform((0.002, 0.002))) is None
    assert plot.axes.get_legend().get_texts()[0].get_text() == "lake, f (n = 10)"
    assert len(plot.axes.patches) == (0 if name == "allometry" else 4)


def test_wireframes_show_group_means_in_millimetres_with_y_up(specimens, analyse):
    analysis = analyse(specimens, group_by=("population",))
    axes = Figure().add_subplot()
    draw_wireframes(axes, analysis, magnification=1)
    expected = np.array(analysis.to_json()["groups"][0]["mean_shape"]) * analysis.centroid_sizes.mean()
    points = axes.collections[1].get_offsets()
    np.testing.assert_allclose(points, expected, atol=1e-9)
    assert (points[:, 0].argmin(), axes.get_xlabel()) == (0, "x (mm)")
    assert points[2, 1] > 0 > points[7, 1]


def test_links_follow_the_wireframe_setting_within_the_subset(specimens, analyse):
    assert list_links(analyse(specimens, landmarks=(0, 2, 4, 6), wireframe=((0, 1, 2, 6),))) == [
        (0, 1),
        (1, 3),
    ]
    assert len(list_links(analyse(specimens))) >= 8


@pytest.mark.parametrize(("suffix", "signature"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figure_files_are_reproducible(suffix, signature, special_analysis, tmp_path):
    paths = [tmp_path / f"{name}.{suffix}" for name in ("first", "second")]
    for path in paths:
        write_shape_analysis(special_analysis, path, ["cva"])
    assert paths[0].read_bytes().startswith(signature)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_report_is_self_contained_and_shows_user_text_literally(special_analysis, tmp_path):
    write_shape_analysis(special_analysis, tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")
    assert page.find_all(["script", "link", "a"]) == []
    assert SPECIAL_TEXT in page.find("td").get_text()
    assert page.pre.get_text() == build_r_script(special_analysis)
    assert len(page.find_all("img")) == 5
    for image in page.find_all("img"):
        svg = ElementTree.fromstring(b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")))
        assert SPECIAL_TEXT in "".join(svg.itertext())


def test_two_identical_specimens_give_a_report_without_figures(specimens, analyse, tmp_path):
    analysis = analyse([specimens[0], replace(specimens[0])])
    assert list_figure_names(analysis) == []
    write_shape_analysis(analysis, tmp_path / "report.html")
    assert "2 specimens of 9 points" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ShapefinderError, match="same shape"):
        write_shape_analysis(analysis, tmp_path / "figure.svg")


def test_table_agrees_with_json_and_guards_formulas(special_analysis, tmp_path):
    for name in ("shapes.csv", "shapes.json"):
        write_shape_analysis(special_analysis, tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "shapes.csv").read_text(encoding="utf-8-sig").splitlines()))
    result = json.loads((tmp_path / "shapes.json").read_text())
    assert (rows[0][f"'{SPECIAL_TEXT}"], rows[0]["pc1_2"]) == (f"'{SPECIAL_TEXT}", "text")
    coordinates = np.array(
        [[[float(row[f"{axis}{n}"]) for axis in "xy"] for n in range(1, 10)] for row in rows]
    )
    scores = np.tensordot(coordinates - result["mean_shape"], result["modes"], axes=([1, 2], [1, 2]))
    np.testing.assert_allclose(scores, [specimen["scores"] for specimen in result["specimens"]], atol=1e-9)
    assert [float(row["pc1"]) for row in rows] == pytest.approx(scores[:, 0])


def test_r_script_has_user_text_only_in_string_literals(special_analysis):
    script = build_r_script(special_analysis)
    code = re.sub(r'"[^"\n]*"', '""', script)
    assert script.isascii()
    assert quote_r_string(SPECIAL_TEXT) in script
    assert not set("`\\") & set(code)
    assert "procD.lm(shape ~ script_frac, data = study" in code


@given(st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"])))
def test_r_string_decodes_to_its_text(text):
    body = quote_r_string(text)[1:-1]
    assert re.fullmatch(r"([ !#-\[\]-~]|\\U\{[0-9a-f]+\})*", body)
    assert re.sub(r"\\U\{(\w+)\}", lambda match: chr(int(match[1], 16)), body) == text


def test_methods_state_the_settings_and_cite_only_what_was_used(specimens, analyse):
    plain, plain_references = describe_methods(analyse(specimens))
    settings = {
        "formula": "sex",
        "sliders": ((0, 1, 2),),
        "remove_arching": True,
        "permutations": 49,
        "seed": 7,
    }
    full, full_references = describe_methods(analyse(specimens, **settings))
    for phrase in (
        "shape ~ sex",
        "49 random permutations",
        "seed 7",
        "1 semilandmark slid",
        "simulated circular",
    ):
        assert phrase in full
        assert phrase not in plain
    added_authors = [
        reference.split()[0] for reference in full_references if reference not in plain_references
    ]
    assert added_authors == ["Bookstein", "Burnaby", "Goodall", "Valentin"]
