"""Attributes from tables and from file and directory names."""

from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations
from shapefinder.io.attributes.assignment import assign_attributes
from shapefinder.io.attributes.name_pattern import match_name_pattern
from shapefinder.io.attributes.table import read_attribute_table
from shapefinder.io.slider_table import read_slider_table


def make_dataset(*photos):
    """Each photo is a path, followed by the names of its specimens; one unnamed specimen by default."""
    return Dataset(
        tuple(
            Photo(Path(path), (9, 9), tuple(Specimen(name=name) for name in names or [""]))
            for path, *names in map(str.split, photos)
        )
    )


@pytest.fixture
def assign_table(tmp_path):
    """Return a function that gives each specimen's `site` from a table's text, and the notes."""

    def assign(text, *photos):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        dataset, notes = assign_attributes(make_dataset(*photos), tmp_path / "t.csv")
        assert tmp_path / "t.csv" in dataset.input_paths
        return [specimen.attributes.get("site") for _, specimen in dataset.specimens()], notes

    return assign


@pytest.mark.parametrize(
    ("text", "photos"),
    [
        ("id,site\nB,y\nA,x\n", ["1.jpg a", "2.jpg b"]),
        ("Field notes\n\nFile name;site\nC:\\data\\B.JPG;y\na;x\n", ["a.jpg", "b.jpg"]),
        ("id,site\na.jpg,x\nb,y\n", ["a.jpg 0", "b.jpg 1"]),
        ("id,site\n2,x\n1,y\n", ["1.jpg 2", "2.jpg 1"]),
        ("id,image,site\n1,a.jpg,x\n0,b.jpg,y\n", ["a.jpg 0", "b.jpg 1"]),
        ("id,image,site\nq,tray.jpg,y\np,tray.jpg,x\n", ["tray.jpg p q"]),
        ("id,image,site\np,a.jpg,x\nq,b.jpg,y\n", [". p", ". q"]),
        ("image,site\nlake/1.jpg,x\nriver/1.jpg,y\n", ["study/lake/1.jpg", "study/river/1.jpg"]),
        ("image,site\na,x\nb,y\na,x\n", ["a.jpg", "b.jpg"]),
    ],
)
def test_rows_match_by_id_or_image(text, photos, assign_table):
    assert assign_table(text, *photos) == (["x", "y"], [])


def test_rows_match_tps_serial_numbers_that_are_unique(tmp_path):
    records = [
        f"LM=1\n1 1\nIMAGE={image}.jpg\nID={number}\n" for image, number in zip("abcd", "1022", strict=True)
    ]
    (tmp_path / "fish.tps").write_text("".join(records))
    (tmp_path / "t.csv").write_text("id,site\n0,y\n1,x\n2,z\n")
    dataset, _ = assign_attributes(read_annotations(tmp_path / "fish.tps", photos=False), tmp_path / "t.csv")
    assert [specimen.attributes.get("site") for _, specimen in dataset.specimens()] == ["x", "y", None, None]


def test_unmatched_and_conflicting_keys_are_reported_and_not_applied(assign_table):
    sites, notes = assign_table("id,site\na,x\nb,y\nb,z\nd,x\ne,NA\n", "a.jpg", "b.jpg", "c.jpg", "e.jpg")
    assert sites == ["x", None, None, None]
    assert notes == [
        "No row of t.csv identifies 1 specimen: c.",
        "Rows of t.csv disagree on 1 specimen, so none applies: b (lines 3, 4).",
        "No specimen matches 1 row of t.csv: d (line 5).",
    ]


@pytest.mark.parametrize(
    ("text", "photos"),
    [
        ("id,site\n1,x\n2,y\n", ["a.jpg 1", "b.jpg 1", "c.jpg 2"]),
        ("image,site\n1.jpg,x\n2.jpg,y\n", ["lake/1.jpg", "river/1.jpg", "lake/2.jpg"]),
        ("id,site\n1,x\n2,y\n", ["lake/1.jpg", "river/1.jpg", "lake/2.jpg"]),
    ],
)
def test_key_that_fits_several_images_identifies_none(text, photos, assign_table):
    sites, notes = assign_table(text, *photos)
    assert sites == [None, None, "y"]
    assert "identifies 2 specimens" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fish,site\na,x\n", "no header with an id or image column"),
        ("id,site,Site\na,x,y\n", "2 columns are titled 'site'"),
        ("id,site\n", "has no rows"),
        ("id,site\na,x,y\n", "line 2"),
        ("id,site\nz,x\n", "matches no specimen"),
    ],
)
def test_unusable_table_raises_with_its_name(text, message, assign_table):
    with pytest.raises(ShapefinderError, match=rf"t\.csv: .*{message}"):
        assign_table(text, "a.jpg")


def test_workbook_numbers_are_read_as_displayed(tmp_path):
    def encode_cell(value):
        is_text = isinstance(value, str)
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"

    rows = [["Survey"], ["ID", "site", "mass"], [7, "Lac, nord", 0.1 + 0.2]]
    sheet = "".join(f"<row>{''.join(map(encode_cell, row))}</row>" for row in rows)
    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with ZipFile(tmp_path / "t.xlsx", "w") as archive:
        for name, kind, target in (
            ("_rels/.rels", "officeDocument", "xl/workbook.xml"),
            ("xl/_rels/workbook.xml.rels", "worksheet", "worksheets/sheet1.xml"),
        ):
            relationship = f'<Relationship Id="r1" Type="{namespace}/{kind}" Target="{target}"/>'
            archive.writestr(name, f"<Relationships>{relationship}</Relationships>")
        sheets = '<sheets><sheet name="Fish" sheetId="1" r:id="r1"/></sheets>'
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{namespace}">{sheets}</workbook>')
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{sheet}</sheetData></worksheet>")
    (row,) = read_attribute_table(tmp_path / "t.xlsx").rows
    assert (row.line_number, row.id, row.values) == (3, "7", {"site": "Lac, nord", "mass": "0.3"})
    (tmp_path / "t.xlsx").write_bytes(b"not a workbook")
    with pytest.raises(ShapefinderError, match=r"t\.xlsx: "):
        read_attribute_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{site}_*_{sex:1}*", "lake_north_08_f31.jpg", None),
        (
            "{site}_*_{sex:letters}{number:digits}",
            "lake_north_08_f31.jpg",
            {"site": "lake", "sex": "f", "number": "31"},
        ),
        ("{site}*", "lake2-f.png", {"site": "lake2"}),
        ("*{number:digits}.jpg", "fish031.jpg", {"number": "031"}),
        ("{site}/{sex}/*", "study/Lake Bled/f/1.jpg", {"site": "Lake Bled", "sex": "f"}),
        ("{site}\\", "lake/1.jpg", {"site": "lake"}),
        ("{site}/*", "1.jpg", None),
        ("{site:text}_{sex}", "lake_north_f.jpg", {"site": "lake_north", "sex": "f"}),
        ("{site}_{sex}", "lake_north_f.jpg", None),
        ("{site}_*", "Le\u0301man_1.jpg", {"site": "L\u00e9man"}),
    ],
)
def test_name_pattern_extracts_only_an_unambiguous_match(pattern, path, expected):
    matches = match_name_pattern(pattern, [Path(path)])
    assert matches.values == (expected,)
    assert len(matches.notes) == (expected is None)


@given(
    st.lists(st.from_regex(r"[a-z0-9]{1,6}", fullmatch=True), min_size=1, max_size=4), st.sampled_from("_- .")
)
def test_name_pattern_recovers_the_parts_of_a_name(parts, separator):
    pattern = separator.join(f"{{part{index}}}" for index in range(len(parts)))
    (values,) = match_name_pattern(pattern, [Path(separator.join(parts) + ".jpg")]).values
    assert list(values.values()) == parts


def test_name_pattern_merges_case_variants_unless_told_not_to():
    paths = [Path("f1.jpg"), Path("F2.jpg"), Path("m3.jpg")]
    merged, distinct = (match_name_pattern(pattern, paths) for pattern in ("{sex:1}*", "{sex:1:case}*"))
    assert [values["sex"] for values in merged.values] == ["F", "F", "m"]
    assert "F/f" in merged.notes[0]
    assert ([values["sex"] for values in distinct.values], distinct.notes) == (["f", "F", "m"], ())


@pytest.mark.parametrize("pattern", ["*", "{a", "{}", "{a}_{a}", "{a:number}", "{a}_missing"])
def test_invalid_or_unmatched_pattern_raises(pattern):
    with pytest.raises(ShapefinderError, match="pattern"):
        assign_attributes(make_dataset("a_b.jpg"), name_pattern=pattern)


def test_table_overrides_names_and_other_attributes_remain(tmp_path):
    (tmp_path / "t.csv").write_text("image,sex\nlake_f.jpg,m\n")
    dataset = make_dataset("lake_f.jpg")
    specimens = (Specimen(ignored=True), Specimen(attributes={"age": "2"}))
    dataset = replace(dataset, photos=(replace(dataset.photos[0], specimens=specimens),))
    dataset, _ = assign_attributes(dataset, tmp_path / "t.csv", "{site}_{sex}")
    attributes = [specimen.attributes for specimen in dataset.photos[0].specimens]
    assert attributes == [{}, {"age": "2", "site": "lake", "sex": "m"}]


def test_slider_table_counts_from_one_and_ignores_row_names(tmp_path):
    path = tmp_path / "sliders.csv"
    path.write_text('"","before","slide","after"\n"1",1,5,6\n"2",5,6,2\n')
    assert read_slider_table(path) == ((0, 4, 5), (4, 5, 1))
    path.write_text("before,slide,after\n0,1,2\n")
    with pytest.raises(ShapefinderError, match="line 2: expected 3 distinct point numbers"):
        read_slider_table(path)
