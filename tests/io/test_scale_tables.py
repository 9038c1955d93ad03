import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.scales import apply_scales, parse_scale, read_scales
from shapefinder.io.scales.table import parse_scale_table


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "scales.csv").write_text(text, "utf-8")
        return read_scales(tmp_path / "scales.csv", **options)

    return write_and_read


@pytest.fixture
def match_sizes(tmp_path, read_table):
    """Return the size that each named photo gets from a table whose rows have the sizes 1, 2, ..."""

    def match(stored_paths, photo_names):
        rows = "".join(f"{path},{size}\n" for size, path in enumerate(stored_paths, 1))
        scales = read_table(f"image,scale\n{rows}").match_photos(
            [(tmp_path / name, None) for name in photo_names]
        )
        return [scale and scale.size for scale in scales]

    return match


def write_random_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 60), np.uint8)).save(path)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("scale,unit", "0.0125,mm"),
        ("scale,units", "80,px/mm"),
        ("Scale,Scale unit", "80,Pixels per millimetre"),
        ("scale,unit", "2032,dpi"),
        ("scale", "80 px/mm"),
        ("scale", "0.0125mm"),
        ("scale in mm", "0.0125"),
        ("Scale [px/mm]", "80"),
        ("scale..px.mm.", "80"),
        ("pixelsPerMm", "80"),
        ("px_per_10mm", "800"),
        ("Resolution (DPI)", "2032"),
        ("dpi,mm_per_px", "72,0.0125"),
        ("pixel_width_mm,pixel_height_mm", "0.0125,0.0125"),
        ("px_per_mm,length,unit", "80,3.5,cm"),
        ("px_per_unit,unit", "80,mm"),
        ("scale_bar_px,scale_bar_mm,mm_per_px", "800,10,0.0125"),
        ("scale_bar_px,scale_bar_mm,mm_per_px", "800,10,"),
        ("scale_length_mm,px_per_mm", "10,80"),
        ("ruler_length_mm,ruler_length_px", "10,800"),
        ("scale_px,scale_mm", "800,10"),
        ("Distance in pixels,Known distance,Unit of length", "800,10,mm"),
        ("scale_source,length_px,length_mm,scale,unit", "ruler,400,5,0.0125,mm"),
    ],
)
def test_column_layouts_give_the_same_scale(titles, cells):
    (entry,) = parse_scale_table(f"image,{titles}\na.png,{cells}\n")
    assert entry.scale == Scale(pytest.approx(0.0125), "mm")


def test_unit_row_under_the_header_is_applied():
    (entry,) = parse_scale_table("image;scale\n;[px/mm]\n\na.png;80\n")
    assert entry.scale == Scale(0.0125, "mm")


@pytest.mark.parametrize(
    ("titles", "cells", "message"),
    [
        ("scale_bar_mm", "10", "'scale_bar_mm' alone gives no scale"),
        ("scale_px", "800", "'scale_px' alone gives no scale"),
        ("scale,unit,ruler_px", "10,mm,800", "'scale' may be the length of a pixel or of the bar"),
        ("scale,px_per_mm", "10,80", "line 2: .* different pixel sizes"),
        ("pixel_width_um,pixel_height_um", "2,3", "line 2: .* different pixel sizes, 2 and 3"),
        ("scale_mm,unit", "0.1,cm", "line 2: the unit 'cm' contradicts"),
        ("mm_per_px", "80 px/mm", "line 2: the unit 'px/mm' contradicts"),
        ("scale,unit", "80,px", "line 2: 'px' is not the unit of a scale"),
        ("scale,unit", "80,1/mm", "line 2: '1/mm' is not the unit of a scale"),
        ("scale", "-2", "line 2: .*positive"),
        ("scale,frame", "2,-1", "line 2: frame '-1'"),
    ],
)
def test_ambiguous_or_invalid_tables_are_rejected(read_table, titles, cells, message):
    with pytest.raises(ShapefinderError, match=rf"scales\.csv: .*{message}"):
        read_table(f"image,{titles}\na.png,{cells}\n")


@settings(max_examples=40, derandomize=True)
@given(size=st.floats(1e-4, 1e3), unit=st.sampled_from(["nm", "um", "mm", "cm", "m", "in"]))
def test_size_and_its_inverse_agree(size, unit):
    text = f"image;{unit}/px;pixels per {unit}\na.png;{size:e};{1 / size:e}\nb.png;;{1 / size:e}\n"
    assert [entry.scale for entry in parse_scale_table(text)] == [
        Scale(pytest.approx(size, rel=1e-5), unit)
    ] * 2


def test_typed_dpi_is_converted():
    assert parse_scale("600 dpi") == Scale(pytest.approx(25.4 / 600), "mm")


def test_default_unit_applies_only_where_none_is_named(read_table):
    table = read_table("image,scale,unit\na,1,\nb,2,cm\n", unit="mm")
    assert (table.get_scale("a.jpg"), table.get_scale("b.jpg")) == (Scale(1, "mm"), Scale(2, "cm"))


@pytest.mark.parametrize(
    ("stored_paths", "photo_names", "expected"),
    [
        (["day1/a.png", "day2/b.png"], ["day1/a.png", "day2/a.png", "day2/b.png"], [1, None, 2]),
        (["day1/a.png"], ["day2/a.png"], [None]),
        (["C:\\old\\A.PNG"], ["new/a.png"], [1]),
        (["C:\\day1\\a.png", "C:\\day2\\b.png"], ["day2/a.png"], [None]),
        (["/lab/2023/raw/a.png", "/lab/2024/raw/b.png"], ["2024/raw/a.png"], [None]),
        (["/lab/day1/a.png", "/lab/day2/a.png"], ["day2/a.png", "day1/a.png"], [2, 1]),
        (["a.png"], ["day1/a.png", "day2/a.png"], [None, None]),
        (["a.png", "day2/a.png"], ["day2/a.png"], [2]),
        (["a.tif"], ["a.jpg", "a.tif"], [None, 1]),
        (["a"], ["deep/a.jpg", "deep/a.jpg"], [1, 1]),
    ],
)
def test_scale_is_not_given_to_a_namesake(match_sizes, stored_paths, photo_names, expected):
    assert match_sizes(stored_paths, photo_names) == expected


def test_entry_of_an_existing_file_applies_only_to_copies_of_it(tmp_path, match_sizes):
    write_random_photo(tmp_path / "a.png", seed=0)
    write_random_photo(tmp_path / "other/a.png", seed=1)
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "a.png", tmp_path / "copy")
    with Image.open(tmp_path / "a.png") as image:
        image.resize((120, 80)).save(tmp_path / "a.tif")
    sizes = [match_sizes(["a.png"], [name]) for name in ("a.png", "copy/a.png", "other/a.png", "a.tif")]
    assert sizes == [[1], [1], [None], [None]]


def test_directory_and_frame_columns_select_the_photo(read_table, tmp_path):
    table = read_table("folder,image,frame,scale\nday1,a.tif,,1\nday2,a.tif,,2\nday2,a.tif,3,4\n")
    photos = [(tmp_path / "day1/a.tif", 3), (tmp_path / "day2/a.tif", 0), (tmp_path / "day2/a.tif", 3)]
    assert table.match_photos(photos) == [Scale(1), Scale(2), Scale(4)]


def test_apply_scales_records_the_source_and_keeps_unmatched_scales(read_table):
    specimen = Specimen(scale=5.0, unit="um")
    dataset = Dataset(tuple(Photo(Path(name), (9, 9), (specimen,)) for name in ("a.png", "b.png")))
    scaled, notes = apply_scales(dataset, read_table("image,mm_per_px\na.png,2\n"))
    actual = [(item.scale, item.unit, item.scale_source) for _, item in scaled.specimens()]
    assert actual == [(2, "mm", ScaleSource.OPTION), (5, "um", ScaleSource.ANNOTATION)]
    assert notes == ["No scale was given for b.png."]


def test_scale_is_not_applied_to_non_square_pixels(tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.zeros((9, 9), np.uint8), metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 3})
    scaled, notes = apply_scales(Dataset((Photo(path, (9, 9), (Specimen(scale=2.0),)),)), Scale(2, "um"))
    assert scaled.photos[0].specimens[0].scale is None
    assert notes == ["a.ome.tif: pixels are not square (2 x 3 um), so sizes are given in pixels only."]


def test_scale_is_not_applied_to_a_non_square_source_without_a_file():
    class NonSquareFrame(ArrayFrame):
        def read_pixel_size(self):
            return PixelSize(2, 3, "um")

    photo = Photo(Path("layer"), (9, 9), (Specimen(),), source=NonSquareFrame(np.zeros((9, 9))))
    scaled, notes = apply_scales(Dataset((photo,)), Scale(2, "um"))
    assert scaled.photos[0].specimens[0].scale is None
    assert "not square" in notes[0]


def test_scales_are_read_from_the_worksheet_that_has_them(tmp_path):
    def format_worksheet(name, *rows):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        xml_rows = (f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{"".join(xml_rows)}</table:table>'

    notes = format_worksheet("notes", ["Photographed in May"])
    scales = format_worksheet("scales", ["photo", "px per mm"], ["a.jpg", 80])
    with ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{notes}{scales}</office:document-content>")
    assert read_scales(tmp_path / "a.ods").get_scale("a.jpg") == Scale(0.0125, "mm")
