"""The formats of other annotation programs, and the table layouts of statistics programs."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.io.images.reading import read_image

XY = np.array([[30.0, 20], [150, 40], [90, 80]])
POINTS = XY[:, ::-1] - 0.5
"""`XY` in memory, if it counts from the image's corner."""


def list_specimens(dataset):
    return [specimen for photo in dataset.photos for specimen in photo.specimens]


def make_roi(roi_type, xy, **fields):
    roi = ImagejRoi.frompoints(np.asarray(xy, dtype=float))
    roi.roitype = roi_type
    for name, value in fields.items():
        setattr(roi, name, value)
    return roi


def write_stack(path, *lengths, axes, **options):
    metadata = {"axes": axes, "unit": "mm"}
    tifffile.imwrite(
        path, np.zeros((*lengths, 100, 200), np.uint8), imagej=True, metadata=metadata, **options
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "30\t20\n150\t40\n90\t80\n"),
        ("a.txt", "Perch, first pass\n30,0 20,0\r\n150,0 40,0\r\n90,0 80,0\r\n"),
        ("a_points.csv", "index,axis-0,axis-1\n0,19.5,29.5\n1,39.5,149.5\n2,79.5,89.5\n"),
        ("in.nts", '" a comment\n1 1L 6 0 DIM=2\na.jpg\n30 80 150\n60 90 20\n'),
        ("in.nts", "1 1B 6L 0\nx1 y1 x2 y2 x3 y3\na 30 80 150 60 90 20\n"),
        ("a.nts", "1 3 2 0\n30 80\n150 60\n90 20\n"),
        (
            "a.fcsv",
            "# Markups fiducial file\n# CoordinateSystem = RAS\n"
            "1,-29.5,-19.5,0\n2,-149.5,-39.5,0\n3,-89.5,-79.5,0\n",
        ),
        ("a.csv", " ,Area,X,Y\n1,0,30,20\n2,0,150,40\n3,55,9,9\n4,0,90,80\n"),
        (
            "in.csv",
            " ,Label,X,Y\n1,a.jpg:0020-0030,30,20\n2,a.jpg:0040-0150,150,40\n3,a.jpg:0080-0090,90,80\n",
        ),
        (
            "in.csv",
            "image,centroid_x,centroid_y,x1,y1,x2,y2,x3,y3,size_x,size_y\na,1,2,30,20,150,40,90,80,3,4\n",
        ),
        ("in.csv", "image,landmark,x,y,\na,1,30,20,\na,2,150,40,\na,3,90,80,\n"),
        ("in.csv", "RawCoord6,RawCoord5,RawCoord4,RawCoord3,RawCoord2,RawCoord1,Id\n20,90,60,150,80,30,a\n"),
        ("in.csv", " ,LABEL,AREA,X,Y\n1,a.jpg,0,30,20\n2,A.JPG,0,150,40\n3,a.jpg,7,5,5\n4,a.jpg,0,90,80\n"),
        ("in.csv", "fish,landmark,x,y\na,1,30,20\na,2,150,40\na,3,90,80\n"),
        ("in.csv", "image,label,x,y\na,eye,30,20\na,tail,150,40\na,fin,90,80\n"),
        ("in.csv", '"","mass","X1","Y1","X2","Y2","X3","Y3"\n"a",2.5,30,20,150,40,90,80\n'),
        ("in.csv", ",fish,x1,y1,x2,y2,x3,y3\n0,a,30,20,150,40,90,80\n"),
        ("in.txt", "ID\tCsize\tlogCS\tV1\tV2\tV3\tV4\tV5\tV6\na\t99.1\t4.6\t30\t80\t150\t60\t90\t20\n"),
    ],
)
def test_layouts_give_equal_landmarks(read_content, name, content):
    dataset = read_content(name, content)
    assert [photo.path.name for photo in dataset.photos] == ["a.jpg"]
    np.testing.assert_array_equal(dataset.stack_landmarks(), [POINTS])


def test_morphoj_export_has_classifiers_and_prefers_raw_coordinates(read_content):
    titles = [
        "Id",
        "Site",
        "Centroid Size",
        *(f"{name}Coord{n}" for name in ("Proc", "Raw") for n in range(1, 5)),
    ]
    (specimen,) = list_specimens(
        read_content("in.txt", "\t".join(titles) + "\na\t12\t88.5\t1\t0\t0\t1\t30\t80\t150\t60")
    )
    assert (specimen.id, specimen.attributes) == ("a", {"Site": "12"})
    np.testing.assert_array_equal(specimen.landmarks, POINTS[:2])


def test_table_gives_ids_and_attributes(read_content):
    rows = "".join(f"{name},{sex},{x},{y},{x}\n" for name, sex in (("T/1", "f"), ("T/2", "m")) for x, y in XY)
    specimens = list_specimens(read_content("in.csv", "Specimen ID,sex,x,y,error\n" + rows, photos=False))
    assert [(item.id, item.attributes) for item in specimens] == [
        ("T/1", {"sex": "f"}),
        ("T/2", {"sex": "m"}),
    ]


def test_spellings_of_categories_and_attribute_values_are_unified(read_content):
    rows = "a,Perch,Sjo\u0308,Aa,1,2\nb,perch,Sjö,AA,1,2\nc,perch,Sjö,AA,1,2\n"
    dataset = read_content("in.csv", "id,category,site,genotype,x1,y1\n" + rows, photos=False)
    first = list_specimens(dataset)[0]
    assert (first.category, first.attributes) == ("perch", {"site": "Sjö", "genotype": "Aa"})


def test_unambiguous_thousands_separator_is_read(read_content):
    dataset = read_content("in.csv", 'image,x1,y1\na.jpg,"1,250.5","2 000.5"\n', photos=False)
    assert dataset.stack_landmarks().tolist() == [[[2000, 1250]]]


def test_spreadsheet_reads_every_worksheet_of_landmarks(photo_directory):
    def format_sheet(name, *rows):
        def format_cell(value):
            if isinstance(value, str):
                text = f"<text:p>{value}</text:p>"
                return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

        body = "".join(f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{body}</table:table>'

    header = ["image", "id", "eye_x", "eye_y"]
    sheets = format_sheet("Notes", ["spring survey"]) + format_sheet("Lake", header, ["a.jpg", 501, 30, 20.5])
    sheets += format_sheet("River", header, ["b.jpg", 982000123456789, 150, 40])
    with ZipFile(photo_directory / "in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{sheets}</office:document-content>")
    dataset = read_annotations(photo_directory / "in.ods")
    assert [specimen.id for specimen in list_specimens(dataset)] == ["501", "982000123456789"]
    assert dataset.stack_landmarks().tolist() == [[[20, 29.5]], [[39.5, 149.5]]]


@pytest.mark.parametrize(
    ("titles", "cells", "lengths", "axes", "expected"),
    [("Slice", "3", [4], "ZYX", 2), ("Frame", "3", [4], "TYX", 2), ("Slice,Frame", "2,3", [4, 3], "TZYX", 7)],
)
def test_fiji_stack_positions_count_from_one(
    read_content, photo_directory, titles, cells, lengths, axes, expected
):
    write_stack(photo_directory / "clip.tif", *lengths, axes=axes)
    dataset = read_content("Results.csv", f" ,Label,X,Y,{titles}\n1,clip.tif:3,30,20,{cells}\n")
    assert [photo.frame for photo in dataset.photos] == [expected]


@pytest.mark.parametrize("factor", [0.1, 1])
def test_fiji_coordinates_of_a_calibrated_image_become_pixels(read_content, photo_directory, factor):
    write_stack(photo_directory / "c.tif", axes="YX", resolution=(10, 10))
    dataset = read_content("c.txt", "".join(f"{x}\t{y}\n" for x, y in XY * factor))
    np.testing.assert_allclose(dataset.stack_landmarks(), [POINTS])


def test_imagej_points_are_split_by_plane_and_counter(photo_directory):
    write_stack(photo_directory / "clip.tif", 4, 2, axes="TCYX")
    counters = {"counters": np.repeat([0, 0, 1], 3), "counter_positions": np.repeat([2, 7, 7], 3)}
    make_roi(ROI_TYPE.POINT, np.concatenate([XY, XY + 1, XY + 2]), **counters).tofile(
        photo_directory / "clip.roi"
    )
    dataset = read_annotations(photo_directory / "clip.roi")
    assert [(photo.frame, len(photo.specimens)) for photo in dataset.photos] == [(0, 1), (3, 2)]
    assert dataset.stack_landmarks()[:, 0].tolist() == [[20, 30], [21, 31], [22, 32]]


def test_imagej_spline_passes_outside_its_control_polygon(photo_directory):
    diamond = [[100, 20], [130, 50], [100, 80], [70, 50]]
    options = ROI_OPTIONS.SPLINE_FIT | ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    make_roi(ROI_TYPE.POLYGON, diamond, options=options).tofile(photo_directory / "a.roi")
    (specimen,) = list_specimens(read_annotations(photo_directory / "a.roi"))
    assert len(specimen.outline) > 20
    np.testing.assert_allclose(np.linalg.norm(specimen.outline - [49.5, 99.5], axis=1), 30, atol=1)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_imagej_and_napari_coordinates_precede_exif_rotation(tmp_path, orientation):
    pixels, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    pixels[20, 30], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "c.jpg", exif=exif, quality=100)
    make_roi(ROI_TYPE.POINT, [[30, 20]]).tofile(tmp_path / "c.roi")
    dataset = read_annotations(tmp_path / "c.roi")
    assert dataset.stack_landmarks()[0].tolist() == np.argwhere(read_image(tmp_path / "c.jpg") > 200).tolist()
    write_annotations(dataset, tmp_path / "out.zip")
    assert ImagejRoi.fromfile(tmp_path / "out.zip")[0].coordinates().tolist() == [[30, 20]]
    write_annotations(dataset, tmp_path / "out.csv", "napari")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("0,20,30,")
    for name in ("out.zip", "out.csv"):
        np.testing.assert_array_equal(
            read_annotations(tmp_path / name).stack_landmarks(), dataset.stack_landmarks()
        )


def test_coco_of_the_stored_size_is_rotated_with_its_photo(read_content, photo_directory, make_photo):
    exif = Image.Exif()
    exif[274] = 6
    make_photo(photo_directory / "c.jpg", exif=exif)
    image = {"id": 1, "file_name": "c.jpg", "width": 200, "height": 100}
    document = {"images": [image], "annotations": [{"image_id": 1, "keypoints": [150, 40, 2]}]}
    dataset = read_content("in.json", json.dumps(document))
    assert (dataset.stack_landmarks().tolist(), dataset.photos[0].warning) == ([[[149.5, 59.5]]], "")


def test_coco_keypoints_are_paired_by_name_across_categories(read_content, photo_directory):
    categories = [{"id": 1, "keypoints": ["eye", "tail"]}, {"id": 2, "keypoints": ["tail", "eye"]}]
    annotations = [
        {"image_id": 1, "category_id": 1, "keypoints": [30, 20, 2, 150, 40, 2]},
        {"image_id": 1, "category_id": 2, "keypoints": [151, 41, 2, 31, 21, 2], "score": 0.5},
        {"image_id": 1, "category_id": 2, "bbox": [1, 1, 9, 9]},
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": categories,
        "annotations": annotations,
    }
    dataset = read_content("in.json", json.dumps(document))
    np.testing.assert_array_equal(dataset.stack_landmarks(), [POINTS[:2], POINTS[:2] + 1])
    assert [specimen.review for specimen in list_specimens(dataset)] == ["manual", "unreviewed", "manual"]
    write_annotations(dataset, photo_directory / "out.json")
    box_only = json.loads((photo_directory / "out.json").read_text())["annotations"][2]
    assert (box_only["keypoints"], box_only["num_keypoints"]) == ([0] * 6, 0)


def test_labelme_instance_is_its_label_and_group(read_content):
    shapes = [
        {"label": "perch", "group_id": 1, "points": (XY / 2).tolist()},
        {"label": "perch", "points": []},
        {"label": "roach", "group_id": 1, "points": (XY / 2 + [100, 50]).tolist()},
        {"label": "eye", "group_id": 1, "shape_type": "point", "points": [[140, 75]]},
    ]
    perch, roach = list_specimens(read_content("a.json", json.dumps({"shapes": shapes})))
    assert (perch.category, perch.landmarks, roach.category) == ("perch", None, "roach")
    assert roach.landmarks.tolist() == [[74.5, 139.5]]


def test_napari_shapes_and_frames(read_content, photo_directory):
    write_stack(photo_directory / "clip.tif", 4, axes="TYX")
    corners = [(10, 20), (10, 80), (30, 80), (30, 20)]
    rows = [
        f"{index},{shape_type},{vertex},{index + 1},{row},{column}\n"
        for index, shape_type in enumerate(("rectangle", "ellipse"))
        for vertex, (row, column) in enumerate(corners)
    ]
    dataset = read_content("clip.csv", "index,shape-type,vertex-index,axis-0,axis-1,axis-2\n" + "".join(rows))
    box, ellipse = list_specimens(dataset)
    assert [photo.frame for photo in dataset.photos] == [1, 2]
    assert box.box == (10, 20, 30, 80) == pytest.approx(ellipse.bounds)


def test_sleap_instances_with_a_score_are_predictions(read_content, photo_directory):
    write_stack(photo_directory / "clip_2.tif", 4, axes="TYX")
    content = "track,frame_idx,instance.score,eye.x,eye.y,eye.score\nleft,0,,30,20,\nleft,3,0.7,31,21,0.9\n"
    dataset = read_content("project.v002.001_clip_2.analysis.csv", content)
    assert [(photo.frame, photo.complete) for photo in dataset.photos] == [(0, True), (3, False)]
    assert [(item.review, item.attributes["track"]) for item in list_specimens(dataset)] == [
        ("manual", "left"),
        ("unreviewed", "left"),
    ]
    assert dataset.stack_landmarks().tolist() == [[[20, 30]], [[21, 31]]]


def test_ml_morph_predictions_have_y_down(read_content):
    content = "id,box_id,box_top,box_left,box_width,box_height,X0,Y0,X1,Y1\na.jpg,1_1,1,1,9,9,30,20,150,40\n"
    (specimen,) = list_specimens(read_content("in.csv", content))
    assert (specimen.landmarks.tolist(), specimen.review) == (POINTS[:2].tolist(), "unreviewed")


@pytest.mark.parametrize("source", ["set", "set/data.yaml", "set/labels", "set/labels/val/c.txt"])
def test_yolo_keypoints_scale_with_their_image(tmp_path, make_photo, source):
    make_photo(tmp_path / "set/images/train/c.jpg", (50, 50))
    image = make_photo(tmp_path / "set/images/val/c.jpg")
    (tmp_path / "set/labels/val").mkdir(parents=True)
    (tmp_path / "set/data.yaml").write_text("names: [perch, roach]\nkpt_shape: [2, 3]\n")
    (tmp_path / "set/labels/val/c.txt").write_text("1 0.5 0.5 0.8 0.6 0.15 0.2 2 0 0 0\n")
    ((photo, specimen),) = read_annotations(tmp_path / source, photos=False).specimens()
    assert (photo.path, specimen.category) == (image, "roach")
    assert specimen.box == pytest.approx((19.5, 19.5, 79.5, 179.5))
    np.testing.assert_allclose(specimen.landmarks, [POINTS[0], [np.nan, np.nan]])


def test_yolo_boxes_polygons_confidences_and_background(photo_directory):
    (photo_directory / "classes.txt").write_text("perch\n")
    (photo_directory / "a.txt").write_text("0 0.5 0.5 0.8 0.6 0.91\n0 0.15 0.2 0.75 0.4 0.45 0.8\n")
    (photo_directory / "b.txt").touch()
    first, second = read_annotations(photo_directory).photos
    assert [(item.category, item.review) for item in first.specimens] == [
        ("perch", "unreviewed"),
        ("perch", "manual"),
    ]
    np.testing.assert_allclose(first.specimens[1].outline, POINTS)
    assert (second.specimens, second.complete) == ((), True)


def test_cvat_shapes_skeletons_and_tracks(read_content, photo_directory):
    write_stack(photo_directory / "clip.tif", 4, axes="TYX")
    dataset = read_content(
        "annotations.xml",
        "<annotations><meta><task><source>clip.tif</source></task></meta><image name='a.jpg'>"
        "<box label='egg' xtl='10' ytl='40' xbr='50' ybr='60' rotation='90' source='auto'/>"
        "<mask label='egg' rle='4,2,2,2,2' left='100' top='10' width='4' height='3'/>"
        "<skeleton label='perch'><points label='eye' points='30,20'/>"
        "<points label='fin' points='0,0' outside='1'/>"
        "<attribute name='sex'>f</attribute></skeleton></image><track id='5' label='egg'>"
        "<polygon frame='2' keyframe='0' points='30,20;150,40;90,80'/>"
        "<polygon frame='3' outside='1' points='30,20;150,40;90,80'/></track></annotations>",
    )
    box, mask, perch, tracked = list_specimens(dataset)
    assert (box.box, box.review) == (pytest.approx((29.5, 19.5, 69.5, 39.5)), "unreviewed")
    assert mask.bounds == (10.5, 99.5, 12.5, 101.5)
    assert (perch.category, perch.attributes, perch.landmarks.tolist()) == (
        "perch",
        {"sex": "f"},
        [[19.5, 29.5]],
    )
    assert (dataset.photos[1].frame, tracked.review, tracked.attributes) == (2, "unreviewed", {"track": "5"})


def test_via_project_has_categories_and_unannotated_photos(read_content):
    polygon = {"name": "polygon", "all_points_x": XY[:, 0].tolist(), "all_points_y": XY[:, 1].tolist()}
    region = {"shape_attributes": polygon, "region_attributes": {"Class": "perch", "marks": {"scar": True}}}
    entries = {
        "a1": {"filename": "a.jpg", "regions": {"0": region}},
        "b1": {"filename": "b.jpg", "regions": []},
    }
    dataset = read_content("via.json", json.dumps({"_via_settings": {}, "_via_img_metadata": entries}))
    (specimen,) = list_specimens(dataset)
    assert (specimen.category, specimen.attributes) == ("perch", {"marks": "scar"})
    np.testing.assert_array_equal(specimen.outline, POINTS)
    assert [photo.complete for photo in dataset.photos] == [True, False]


def test_pascal_voc_finds_photos_in_its_layout(tmp_path, make_photo):
    make_photo(tmp_path / "JPEGImages/c.jpg")
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "Annotations/c.xml").write_text(
        "<annotation><filename>c.jpg</filename><object><name>perch</name><difficult>1</difficult>"
        "<bndbox><xmin>30</xmin><ymin>20</ymin><xmax>150</xmax><ymax>40</ymax></bndbox></object></annotation>"
    )
    (specimen,) = list_specimens(read_annotations(tmp_path / "Annotations"))
    assert (specimen.box, specimen.attributes) == ((19.5, 29.5, 39.5, 149.5), {"difficult": "1"})


def test_geojson_points_join_their_polygon_and_detections_are_unreviewed(read_content):
    properties = {"objectType": "detection", "classification": {"name": "perch"}}
    features = [
        {
            "geometry": {"type": "MultiPolygon", "coordinates": [[XY[[0, 1, 2, 0]].tolist()]]},
            "properties": properties,
        },
        {"geometry": {"type": "Point", "coordinates": [90, 50]}, "properties": {"name": "eye"}},
    ]
    (specimen,) = list_specimens(read_content("a.jpg.geojson", json.dumps(features)))
    assert (specimen.category, specimen.review, specimen.landmarks.tolist()) == (
        "perch",
        "unreviewed",
        [[49.5, 89.5]],
    )
    np.testing.assert_array_equal(specimen.outline, POINTS)


def format_markups(name, positions):
    points = [
        {
            "label": f"{name}-{number}",
            "position": position,
            "positionStatus": "defined" if position else "missing",
        }
        for number, position in enumerate(positions, 1)
    ]
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}]})


def test_slicer_default_labels_are_paired_by_position(photo_directory):
    (photo_directory / "a.mrk.json").write_text(format_markups("F", [[30, 20, 0], [150, 40, 0]]))
    (photo_directory / "b.mrk.json").write_text(format_markups("F_1", ["", [151, 41, 0]]))
    expected = [[[20, 30], [40, 150]], [[np.nan, np.nan], [41, 151]]]
    np.testing.assert_array_equal(read_annotations(photo_directory).stack_landmarks(), expected)


@pytest.mark.parametrize("unit", ["undefined", "NA", ""])
def test_stereomorph_scale_without_a_unit(read_content, unit):
    content = f"<shapes><scaling.units>{unit}</scaling.units><scaling>0.5</scaling><landmarks.pixel>eye\t3\t4"
    (specimen,) = list_specimens(read_content("a.txt", content + "</landmarks.pixel></shapes>"))
    assert (specimen.scale, specimen.unit) == (0.5, "")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.nts", "1 2 4 0\n1 2 3 4\n", "line 1: announces 8 labels and values, but 4 follow"),
        ("in.nts", "1 1 6 0 DIM=3\n1 2 3 4 5 6\n", "holds 3D"),
        ("a.mrk.json", format_markups("F", [[1, 2, 0], [3, 4, 9]]), "holds 3D"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,1.5,2,3\n", "line 2: holds 3D"),
        ("a.txt", "1 2\n3 4x\n", "line 2: '4x' is not a number"),
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2 0.1 0.1 2 0.3 0.3 2\n", "kpt_shape"),
        ("a.txt", "about 1.5\t2\n3\t4\n5\t6\n", "is not StereoMorph"),
        ("a.csv", "index,vertex-index,axis-0,axis-1\n0,0,2,3\n", "no shape-type"),
        ("in.xlsx", "not a workbook", "not a valid spreadsheet"),
    ],
)
def test_errors_name_the_file_and_the_cause(read_content, name, content, message):
    with pytest.raises(ShapefinderError, match=f"{name.rpartition('/')[2]}: .*{message}"):
        read_content(name, content)
