import json
from base64 import b64encode
from zipfile import ZipFile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from shapefinder.core.geometry.polygons import compute_signed_area
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.workflows.examples import build_examples

POINTS = np.array([[[19.5, 10], [29.75, 149.5]], [[24.5, 11.5], [np.nan, np.nan]]])


def list_specimens(dataset):
    return [specimen for photo in dataset.photos for specimen in photo.specimens]


@pytest.mark.parametrize(
    "content",
    [
        "image,x1,y1,x2,y2\na.jpg,10.5,20,150,30.25\nb.jpg,12,25,,\n",
        "Survey; spring\n\nFile name;X1;X2;Y1;Y2;\r\na.jpg;10,5;150;20;30,25;\r\n;;;;;\r\nb.jpg;12;NA;25;NA;",
        '"","photo","sex","snout_x","snout_y","tail_x","tail_y"\n"1","a",f,10.5,20,150,30.25\n"2","B",m,12,25,-1,-1',
        "image\t2.x\t2.y\t1.x\t1.y\na.jpg\t150\t30.25\t10.5\t20\nb.jpg\t\t\t12\t25\n".encode("utf-16"),
        "image x1 y1 x2 y2\na.jpg  10.5 20  150 30.25\nb.jpg 12 25 NA NA\n",
        "image,landmark,x,y\na.jpg,2,150,30.25\nb.jpg,1,12,25\na.jpg,1,10.5,20\n",
        "id,image,point,x,y\n,,,px,px\n1,a.jpg,eye,10.5,20\n2,A.JPG,tail,150,30.25\n3,b.jpg,Eye,12,25\nTotal,,,9,9",
        " ,Label,X,Y\n1,a.jpg,10.5,20\n2,a.jpg,150,30.25\n3,b.jpg,12,25\n4,b.jpg,NaN,NaN\n",
        "id,X0,Y0,X1,Y1\na.jpg,10.5,80,150,69.75\nb.jpg,12,95,-1,-1\n",
        "ID;x0;x1;y0;y1\na.jpg;10,5;150;80;69,75\nb.jpg;12;;95;\n".encode("utf-8-sig"),
        "scorer,me,me,me,me\nbodyparts,snout,snout,tail,tail\ncoords,x,y,x,y\n"
        "labeled-dataset/v/a.jpg,10,19.5,149.5,29.75\nlabeled-dataset\\v\\b.jpg,11.5,24.5,,\n",
        "scorer,,,me,me,me,me\nbodyparts,,,snout,snout,tail,tail\ncoords,,,x,y,x,y\n"
        "labeled-dataset,v,a.jpg,10,19.5,149.5,29.75\nlabeled-dataset,v,b.jpg,11.5,24.5,,\n",
    ],
)
def test_table_layouts_give_equal_landmarks(read_content, content):
    np.testing.assert_array_equal(read_content("points.csv", content).stack_landmarks(), POINTS)


def test_y_up_overrides_the_convention(read_content):
    dataset = read_content("points.csv", "image,x1,y1,x2,y2\na.jpg,10.5,80,150,69.75\n", y_up=True)
    np.testing.assert_array_equal(dataset.stack_landmarks(), POINTS[:1])


def test_deeplabcut_individuals_are_specimens(read_content):
    dataset = read_content(
        "CollectedData.csv",
        "scorer,me,me,me,me,me,me\nindividuals,f1,f1,f2,f2,single,single\nbodyparts,eye,eye,eye,eye,rock,rock\n"
        "coords,x,y,x,y,x,y\na.jpg,1,2,3,4,5,6\nb.jpg,,,,,5,6\n",
    )
    assert dataset.scheme.names == ("eye",)
    assert dataset.stack_landmarks().tolist() == [[[2, 1]], [[4, 3]]]
    assert [photo.complete for photo in dataset.photos] == [True, False]


def test_dlib_parts_are_sorted_as_numbers(read_content):
    parts = "".join(f"<part name='{n}' x='{10 * n}' y='7'/>" for n in sorted(map(int, range(12)), key=str))
    dataset = read_content(
        "train.xml",
        "<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images><image file='old/a.jpg'>"
        f"<box top='1' left='1' width='198' height='98'>{parts}</box>"
        "<box top='20' left='30' width='10' height='5' ignore='1'><label>déchet</label></box>"
        "</image><image file='b.jpg'/></images></dataset>".encode("latin-1"),
    )
    fish, litter = list_specimens(dataset)
    assert fish.landmarks.tolist() == [[7, 10 * n] for n in range(12)]
    assert fish.box is None
    assert (litter.box, litter.ignored, litter.category) == ((19.5, 29.5, 24.5, 39.5), True, "déchet")
    assert len(build_examples(dataset)) == 2


def format_coco(**annotation):
    image = {"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}
    annotations = [{"image_id": 1, "category_id": 1} | annotation]
    return json.dumps(
        {"images": [image], "categories": [{"id": 1, "name": "fish"}], "annotations": annotations}
    )


@pytest.mark.parametrize("counts", [[1020, 30, 70, 30, 70, 30, 18750], "lo0n0V2000hWb0"])
def test_coco_run_lengths(read_content, counts):
    (fish,) = list_specimens(
        read_content("rle.json", format_coco(segmentation={"size": [100, 200], "counts": counts}))
    )
    assert fish.bounds == (19.5, 9.5, 49.5, 12.5)
    assert abs(compute_signed_area(fish.outline)) == 89.5


def test_coco_multipolygons_crowds_and_foreign_keys(read_content):
    polygons = [[5, 5, 9, 5, 9, 9], [20, 20, 80, 20, 80, 60, 20, 60]]
    (fish,) = list_specimens(
        read_content("a.json", format_coco(segmentation=polygons, scale=[1.5, 2], pose="Left", score=1))
    )
    assert (len(fish.outline), fish.box, fish.scale) == (4, (4.5, 4.5, 59.5, 79.5), None)
    (crowd,) = list_specimens(read_content("a.json", format_coco(bbox=[1, 2, 30, 40], iscrowd=1)))
    assert crowd.ignored


def format_labelme(*shapes, image="a.jpg"):
    keys = ("shape_type", "label", "points", "group_id", "mask")
    return json.dumps(
        {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes], "imagePath": image}
    )


def test_labelme_points_join_their_group_or_the_shape_under_them(read_content):
    mask = b64encode(imagecodecs.png_encode(np.full((4, 6), 255, np.uint8))).decode()
    dataset = read_content(
        "a.json",
        format_labelme(
            ("polygon", "perch", [[10, 10], [60, 10], [60, 40], [10, 40]]),
            ("rectangle", "roach", [[190, 90], [120, 60]], 4),
            ("point", "eye", [[20, 20]]),
            ("point", "tail", [[61, 30]]),
            ("point", "tail", [[15, 15]], 4),
            ("linestrip", "back", [[12, 12], [30, 11], [55, 12]]),
            ("circle", "__ignore__", [[100, 20], [103, 24]]),
            ("mask", "egg", [[90, 70], [95, 73]], None, mask),
        ),
    )
    perch, roach, ignored, egg = list_specimens(dataset)
    assert (perch.category, dataset.scheme.names, len(perch.curves)) == ("perch", ("eye", "tail"), 1)
    assert perch.landmarks.tolist() == [[19.5, 19.5], [29.5, 60.5]]
    np.testing.assert_array_equal(roach.landmarks, [[np.nan, np.nan], [14.5, 14.5]])
    assert roach.box == (59.5, 119.5, 89.5, 189.5)
    assert ignored.ignored and ignored.bounds == pytest.approx((14.5, 94.5, 24.5, 104.5))
    assert egg.bounds == (69.5, 89.5, 73.5, 95.5)


def test_directory_of_labelme_files_has_one_scheme(photo_directory):
    (photo_directory / "a.json").write_text(
        format_labelme(("point", "eye", [[10.5, 20]]), ("point", "tail", [[150, 30.25]]))
    )
    (photo_directory / "b.json").write_text(format_labelme(("point", "eye", [[12, 25]]), image="b.jpg"))
    (photo_directory / "results.json").write_text(format_coco(bbox=[1, 1, 9, 9]))
    np.testing.assert_array_equal(read_annotations(photo_directory).stack_landmarks(), POINTS)


STEREOMORPH = """<shapes type=list>
\t<scaling.units type=vector names=FALSE length=1 as.numeric=FALSE >cm</scaling.units>
\t<scaling type=vector names=FALSE length=1 as.numeric=TRUE >0.02</scaling>
\t<landmarks.pixel type=matrix rownames=TRUE colnames=FALSE nrow=2 ncol=2 as.numeric=TRUE >
\t\tsnout tip\t10.5\t20
\t\ttail\t150\t30.25
\t</landmarks.pixel>
\t<curves.pixel type=list>
\t\t<back type=matrix rownames=FALSE colnames=FALSE nrow=2 ncol=2 as.numeric=TRUE >
\t\t\t11\t20
\t\t\t150\t30
\t\t</back>
\t</curves.pixel>
</shapes>
"""


def test_stereomorph(read_content, photo_directory):
    dataset = read_content("a.txt", STEREOMORPH)
    (fish,) = list_specimens(dataset)
    assert (dataset.scheme.names, fish.scale, fish.unit) == (("snout tip", "tail"), 0.02, "cm")
    assert fish.curves[0].tolist() == [[19.5, 10.5], [29.5, 149.5]]
    (photo_directory / "b.txt").write_text(STEREOMORPH.replace("10.5\t20\n\t\ttail\t150\t30.25", "12\t25"))
    np.testing.assert_array_equal(read_annotations(photo_directory).stack_landmarks(), POINTS)


def make_roi(roi_type, xy, **fields):
    roi = ImagejRoi.frompoints(xy)
    roi.roitype = roi_type
    for name, value in fields.items():
        setattr(roi, name, value)
    return roi


@pytest.mark.parametrize("name", ["a.zip", "a_RoiSet.zip", "RoiSet a.zip", "a.jpg.zip"])
def test_imagej_landmarks_join_their_outline(photo_directory, name):
    rois = [
        make_roi(ROI_TYPE.POLYGON, [[-5, 10], [60, 10], [60, 40]]),
        ImagejRoi(roitype=ROI_TYPE.OVAL, left=100, top=50, right=180, bottom=90),
        make_roi(ROI_TYPE.POINT, [[110.5, 70], [170, 71.25]]),
    ]
    roiwrite(photo_directory / name, rois, name=["one", "two", "three"])
    dataset = read_annotations(photo_directory / name)
    triangle, egg = list_specimens(dataset)
    assert dataset.photos[0].path == photo_directory / "a.jpg"
    assert triangle.outline.tolist() == [[9.5, -5.5], [9.5, 59.5], [39.5, 59.5]]
    assert egg.bounds == pytest.approx((49.5, 99.5, 89.5, 179.5))
    assert egg.landmarks.tolist() == [[70, 110.5], [71.25, 170]]


def test_unnamed_roi_set_matches_the_only_image(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.zeros((5, 50, 80), np.uint8))
    roiwrite(tmp_path / "RoiSet.zip", [make_roi(ROI_TYPE.POLYGON, [[5, 10], [60, 10], [60, 40]], position=4)])
    (photo,) = read_annotations(tmp_path / "RoiSet.zip").photos
    assert (photo.path.name, photo.frame) == ("film.tif", 3)


def test_hyperstack_rois_are_indexed_by_time_and_depth(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.zeros((4, 3, 2, 50, 80), np.uint8), imagej=True)
    roi = make_roi(ROI_TYPE.POLYGON, [[5, 10], [60, 10], [60, 40]], c_position=2, z_position=1, t_position=3)
    roiwrite(tmp_path / "film.roi", roi)
    dataset = read_annotations(tmp_path / "film.roi")
    assert dataset.photos[0].frame == 6
    write_annotations(dataset, tmp_path / "back.zip")
    (written,) = ImagejRoi.fromfile(tmp_path / "back.zip")
    assert (written.position, written.z_position, written.t_position) == (0, 1, 3)


def make_label_images():
    labels = np.zeros((100, 200), np.uint16)
    labels[10:30, 20:90], labels[50:80, 100:130] = 7, 40_000
    colours = np.zeros((100, 200, 3), np.uint8)
    colours[labels == 7], colours[labels > 7] = (0, 0, 200), (200, 0, 0)
    indexed = Image.fromarray(np.minimum(labels, 9).astype(np.uint8))
    indexed.putpalette([255, 255, 255] * 10)
    return [*map(Image.fromarray, [labels, colours, labels > 0, labels == 0]), indexed]


@pytest.mark.parametrize("labels", make_label_images())
@pytest.mark.parametrize("name", ["a_masks.tif", "masks/a.png"])
def test_label_images(photo_directory, labels, name):
    (photo_directory / name).parent.mkdir(exist_ok=True)
    labels.save(photo_directory / name)
    for source in (photo_directory / name, (photo_directory / name).parent):
        dataset = read_annotations(source, images=photo_directory)
        assert dataset.photos[0].path == photo_directory / "a.jpg"
        assert [specimen.bounds for specimen in list_specimens(dataset)] == [
            (9.5, 19.5, 29.5, 89.5),
            (49.5, 99.5, 79.5, 129.5),
        ]


NOISE = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,x1,y1,z1\na.jpg,1,2,3\n", "line 1: holds 3D"),
        ("a.csv", "image,x,y,z\na.jpg,1,2,3\n", "line 1: holds 3D"),
        ("a.csv", "image,x1,y1,x2\na.jpg,1,2,3\n", "line 1: landmark 2 needs"),
        ("a.csv", "image,x1,y1\na.jpg,1,2\nb.jpg,1\n", "line 3: has 2 cells"),
        ("a.csv", "image,x1,y1\na.jpg,1,5,2,5\n", "line 2: has 5 cells"),
        ("a.csv", 'image,x1,y1\na.jpg,"1,234",2.5\n', "line 2: .*1,234"),
        ("a.csv", "species,mass\nperch,2\n", "no header"),
        ("a.csv", "image,x1,y1\n", "holds no annotations"),
        ("a.xml", "<dataset><images>\n<image", "line 2: is damaged"),
        ("a.xml", "<html/>", "root element is <html>"),
        ("a.xml", '<!DOCTYPE d [<!ENTITY a "b">]><dataset>&a;</dataset>', "entities"),
        ("a.json", format_coco()[:50], "line 1: is damaged"),
        ("a.json", "[]", "is not COCO"),
        ("a.json", format_coco(keypoints=[1, 2]), "annotation 1: its keypoints"),
        ("a.json", format_coco(image_id=2), "annotation 1: no image has the id 2"),
        ("a.json", format_coco(segmentation={"size": [10**6] * 2, "counts": [0, 10**12]}), "limit"),
        ("a.json", format_coco(segmentation=[[1, 2] * 100_001]), "limit"),
        ("a.json", format_labelme(("blob", "x", [[1, 2]])), "shape 1: its shape_type 'blob'"),
        ("a.txt", STEREOMORPH[:300], "truncated"),
        ("a.txt", STEREOMORPH.replace("\t30.25", "\t30\t4"), "line 6: holds 3D"),
        ("a.roi", b"Iout\0\xe3\0\0", "not a valid ImageJ"),
        ("a.zip", "not a zip", "not a valid ImageJ"),
        ("a_mask.png", imagecodecs.png_encode(NOISE), "not a label image"),
        ("a_mask.png", imagecodecs.png_encode(NOISE[..., 0].copy()), "not a label image"),
        ("a.docx", "words", "not an annotation file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_errors_name_the_file_and_the_cause(read_content, name, content, message):
    with pytest.raises(ShapefinderError, match=f"{name}: .*{message}"):
        read_content(name, content)


def save_labelme(path, *labels):
    shapes = [
        {"label": label, "shape_type": "point", "points": [[10.5 + 20 * i, 20.5]]}
        for i, label in enumerate(labels)
    ]
    path.write_text(json.dumps({"shapes": shapes, "imagePath": f"{path.stem}.jpg"}))


def test_landmark_names_ignore_case_unless_one_specimen_has_both(photo_directory):
    save_labelme(photo_directory / "a.json", "snout", "tail")
    save_labelme(photo_directory / "b.json", "Tail ", "SNOUT")
    dataset = read_annotations(photo_directory)
    assert dataset.scheme.names == ("snout", "tail")
    assert dataset.stack_landmarks()[..., 1].tolist() == [[10, 30], [30, 10]]
    save_labelme(photo_directory / "a.json", "m", "M")
    assert read_annotations(photo_directory / "a.json").scheme.names == ("m", "M")


def test_directory_reports_a_damaged_file_and_skips_a_foreign_one(photo_directory):
    for stem in "ab":
        save_labelme(photo_directory / f"{stem}.json", "snout", "tail")
    (photo_directory / "notes.json").touch()
    assert read_annotations(photo_directory).specimen_count == 2
    (photo_directory / "b.json").write_text((photo_directory / "b.json").read_text()[:40])
    with pytest.raises(ShapefinderError, match=r"b\.json: line 1: is damaged"):
        read_annotations(photo_directory)


def test_zip_without_rois_is_skipped(photo_directory):
    (photo_directory / "fish.tps").write_text("LM=1\n5 5\nIMAGE=a.jpg\n")
    with ZipFile(photo_directory / "backup.zip", "w") as archive:
        archive.writestr("notes.txt", "see a.roi")
    assert read_annotations(photo_directory).files == (photo_directory / "fish.tps",)
    (photo_directory / "a_RoiSet.zip").write_bytes(b"PK cut short")
    with pytest.raises(ShapefinderError, match=r"a_RoiSet\.zip"):
        read_annotations(photo_directory)


def test_coco_flags_may_be_text_and_names_null(read_content):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": None}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "iscrowd": flag} for flag in "01"
        ],
    }
    boxes = read_content("in.json", json.dumps(document)).photos[0].specimens
    assert [(specimen.ignored, specimen.category) for specimen in boxes] == [
        (False, "specimen"),
        (True, "specimen"),
    ]


def test_empty_landmark_column_keeps_the_row_order(read_content):
    dataset = read_content("in.csv", "image,landmark,x,y\na.jpg,,1.5,2.5\na.jpg,,3.5,4.5\n")
    assert dataset.stack_landmarks().tolist() == [[[2, 1], [4, 3]]]


def test_thousands_separator_in_morphoj_text_is_rejected(read_content):
    with pytest.raises(ShapefinderError, match=r"in\.txt: line 1: 1,400 may have a thousands separator"):
        read_content("in.txt", "a\t12.5\t20\t1,400\t35\n")


@pytest.mark.parametrize(
    "preamble",
    [
        "",
        "Perch, 2020\n\n",
        "Perch; lake\n",
        "ID,x1,y1,x2,y2\r",
        " id ,X 1,Y 1,X 2,Y 2\n,px,px,px,px\n",
        "Id,RawCoord1,RawCoord2,RawCoord3,RawCoord4\n",
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_titles_do_not_change_morphoj_text(read_content, preamble, separator):
    text = f"{preamble}a,10.5,80,150,9999\n".replace(",", separator)
    np.testing.assert_array_equal(
        read_content("in.txt", text).stack_landmarks(), [[[19.5, 10], [np.nan, np.nan]]]
    )


def test_table_saved_as_text_has_y_down(read_content):
    assert read_content("in.txt", "image\tx1\ty1\na.jpg\t10.5\t80\n").stack_landmarks().tolist() == [
        [[79.5, 10]]
    ]


@pytest.mark.parametrize("photo", ["a.jpg", "c.png"])
def test_directory_of_only_photos_is_rejected(photo_directory, photo):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8)).save(
        photo_directory / photo
    )
    with pytest.raises(ShapefinderError, match="name the annotation file itself"):
        read_annotations(photo_directory)
