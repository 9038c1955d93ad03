"""Each writer's files round-trip, and a corrupted file gives no other error than a one-line message."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder import read_landmarks
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.io.formats.label_image import extract_specimens, rasterize_labels
from shapefinder.io.scales import read_scales
from shapefinder.workflows.examples import build_examples

NAMES = ("a.jpg", "Sjö 2, left=1.png", "deep/a.jpg")
SHAPE = (100, 200)
seed_strategy = st.integers(0, 2**32)
text_strategy = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"]), max_size=12).map(
    str.strip
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory, make_photo):
    directory = tmp_path_factory.mktemp("étude de pêche")
    for name in NAMES:
        make_photo(directory / name)
    return directory


def make_random_dataset(directory, seed, name="", comment="", missing_probability=0.2):
    rng = np.random.default_rng(seed)
    count, curve_count = rng.integers(3, 9), rng.integers(3)

    def draw_points(count):
        return rng.uniform(0, np.array(SHAPE) - 1, (count, 2))

    curves = [draw_points(rng.integers(3, 6)) for _ in range(curve_count)]

    def draw_specimen():
        landmarks = draw_points(count)
        landmarks[2:][rng.random(count - 2) < missing_probability] = np.nan
        return Specimen(
            landmarks=landmarks,
            outline=draw_points(rng.integers(3, 9)) if rng.random() < 0.5 else None,
            curves=tuple(curve + rng.normal(0, 0.1, curve.shape) for curve in curves),
            category=str(rng.choice(["perch", "gös {1}"])),
            name=name,
            comment=comment,
            scale=float(rng.uniform(1e-4, 2)) if rng.random() < 0.8 else None,
        )

    photos = [
        Photo(directory / name, SHAPE, tuple(draw_specimen() for _ in range(rng.integers(1, 4))))
        for name in NAMES
    ]
    return Dataset(tuple(photos), Scheme.numbered(count))


def assert_fields_equal(before, after, fields, tolerance):
    assert [photo.path for photo in after.photos] == [photo.path for photo in before.photos]
    for (_, old), (_, new) in zip(before.specimens(), after.specimens(), strict=True):
        for field in fields:
            expected, actual = getattr(old, field), getattr(new, field)
            if expected is None or isinstance(expected, str):
                assert actual == expected, field
            else:
                for pair in zip(actual, expected, strict=True) if field == "curves" else [(actual, expected)]:
                    np.testing.assert_allclose(*pair, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("suffix", "fields", "tolerance"),
    [
        (".json", "landmarks outline curves box scale name comment category", 1e-9),
        (".tps", "landmarks outline curves scale name comment", 1e-9),
        (".csv", "landmarks scale name comment category", 1e-9),
        (".zip", "landmarks outline curves scale name comment category", 1e-4),
    ],
)
@settings(max_examples=30)
@given(seed=seed_strategy, name=text_strategy.filter(bool), comment=text_strategy)
def test_round_trip(directory, suffix, fields, tolerance, seed, name, comment):
    before = make_random_dataset(directory, seed, name, comment)
    write_annotations(before, directory / f"out{suffix}")
    assert_fields_equal(before, read_annotations(directory / f"out{suffix}"), fields.split(), tolerance)


@settings(max_examples=15)
@given(seed=seed_strategy)
def test_detections_round_trip_through_coco(directory, seed):
    rng = np.random.default_rng(seed)
    pose = Pose(*rng.integers(1, 90, 4).tolist(), mirrored=bool(seed % 2))
    fish = Detection(box=(1.5, 2, 30, 40), score=rng.random(), pose=pose, shape_scores=rng.normal(size=3))
    before = Dataset((Photo(directory / "a.jpg", SHAPE, (fish,)),))
    write_annotations(before, directory / "detected.json")
    after = read_annotations(directory / "detected.json")
    assert_fields_equal(before, after, ["box", "score", "shape_scores"], 1e-9)
    assert after.photos[0].specimens[0].pose == pose


@pytest.mark.parametrize(("name", "format"), [("shapes.tps", "geomorph"), ("shapes.txt", "morphoj")])
@settings(max_examples=20)
@given(seed=seed_strategy)
def test_shape_exports_keep_every_distance(directory, name, format, seed):
    def compute_distances(shapes):
        return np.linalg.norm(shapes[:, :, None] - shapes[:, None], axis=-1)

    dataset = make_random_dataset(directory, seed, missing_probability=0.2 * (format == "geomorph"))
    photos = [
        replace(photo, specimens=tuple(replace(specimen, scale=None) for specimen in photo.specimens))
        for photo in dataset.photos
    ]
    write_annotations(replace(dataset, photos=tuple(photos)), directory / name, format)
    np.testing.assert_allclose(
        compute_distances(read_landmarks(directory / name)),
        compute_distances(dataset.stack_landmarks()),
        atol=1e-7,
    )


@settings(max_examples=20)
@given(seed=seed_strategy)
def test_label_images_round_trip_to_the_pixel(directory, seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(SHAPE)
    labels = np.zeros(SHAPE, np.uint16)
    for number in (1, 2, 3):
        row, radii = rng.uniform(0, 100), rng.uniform(2, 30, 2)
        labels[np.hypot((rows - row) / radii[0], (columns - 62 * number + 50) / radii[1]) < 1] = number
    photo = Photo(directory / "a.jpg", SHAPE, tuple(extract_specimens(labels)))
    write_annotations(Dataset((photo,)), directory / "labels" / "a_labels.tif")
    (restored,) = read_annotations(directory / "labels" / "a_labels.tif", images=directory / "a.jpg").photos
    np.testing.assert_array_equal(rasterize_labels(restored, Scheme()), labels)


SAMPLES = {
    "wide.csv": "id,X0,Y0,X1,Y1,scale\na.jpg,1,2,33,44.5,0.1\ndeep/a.jpg,5,6,77,88,0.2\n",
    "long.csv": "image,frame,point,x,y\na.jpg,0,eye,1,2\na.jpg,0,tail,33,44\n",
    "dlc.csv": "scorer,s,s,s,s\nindividuals,f,f,f,f\nbodyparts,a,a,b,b\ncoords,x,y,x,y\na.jpg,1,2,33,44\n",
    "dlib.xml": "<dataset><images><image file='a.jpg' width='200' height='100'>"
    "<box top='5' left='5' width='50' height='40'><part name='0' x='9' y='9'/><part name='1' x='30' y='30'/>"
    "</box></image></images></dataset>",
    "a.txt": "<shapes type=list>\n<scaling >0.5</scaling>\n<landmarks.pixel >\neye\t1\t2\ntail\t33\t44\n"
    "</landmarks.pixel>\n<curves.pixel >\n<back >\n1\t2\n9\t9\n</back>\n</curves.pixel>\n</shapes>\n",
    "morphoj.txt": "ID\tx1\ty1\tx2\ty2\na.jpg\t1\t2\t33\t44.5\ndeep/a.jpg\t5\t6\t77\t88\n",
    "labelme.json": json.dumps(
        {
            "imagePath": "a.jpg",
            "shapes": [
                {"label": "f", "shape_type": "polygon", "points": [[1, 2], [50, 4], [30, 60]], "group_id": 1},
                {"label": "f", "shape_type": "circle", "points": [[90, 50], [99, 50]]},
                {"label": "eye", "shape_type": "point", "points": [[20, 20]]},
            ],
        }
    ),
    "Results.csv": " ,Label,Area,X,Y,Slice\n1,a.jpg:01,0,1,2,1\n2,a.jpg:01,0,33,44,1\n",
    "a.csv": "index,shape-type,vertex-index,axis-0,axis-1\n"
    "0,polygon,0,1,2\n0,polygon,1,50,4\n0,polygon,2,30,60\n",
    "a.analysis.csv": "track,frame_idx,instance.score,eye.x,eye.y,tail.x,tail.y\nt,0,0.9,1,2,33,44\n",
    "dataset.nts": "1 2L 4 1 -9 DIM=2\na.jpg deep/a.jpg\n1 2 33 44\n5 6 -9 -9\n",
    "voc.xml": "<annotation><filename>a.jpg</filename><object><name>f</name><bndbox><xmin>1</xmin>"
    "<ymin>2</ymin><xmax>33</xmax><ymax>44</ymax></bndbox></object></annotation>",
    "cvat.xml": "<annotations><image name='a.jpg'><polygon label='f' points='1,2;50,4;30,60'/>"
    "<mask label='f' rle='1,7,1' left='90' top='5' width='3' height='3'/></image></annotations>",
    "via.json": '{"a": {"filename": "a.jpg", "regions": [{"shape_attributes":'
    ' {"name": "ellipse", "cx": 50, "cy": 40, "rx": 9, "ry": 5, "theta": 1}}]}}',
    "a.geojson": '{"type": "Feature", "geometry": {"type": "Polygon",'
    ' "coordinates": [[[1, 2], [50, 4], [30, 60]]]}}',
    "a.mrk.json": '{"markups": [{"type": "Fiducial", "controlPoints":'
    ' [{"label": "eye", "position": [1, 2, 0]}, {"label": "tail", "position": [33, 44, 0]}]}]}',
    "rle.json": '{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1,'
    ' "bbox": [1, 2, 3, 4], "segmentation": {"size": [100, 200], "counts": "lo0n0V2000hWb0"}}]}',
}
WRITTEN = ("written.tps", "written.json", "written.csv", "written.zip")
TOKENS = (
    b"",
    b"-1",
    b"0",
    b"NaN",
    b"null",
    b"1e308",
    b"99999999",
    b"[]",
    b'"',
    b"\n",
    b",",
    b"=",
    b"\xff",
    b"x",
)


def mutate_content(content, rng):
    parts = re.findall(rb"[\w.]+|.", content, re.DOTALL)
    for _ in range(rng.integers(1, 4)):
        position, other = rng.integers(len(parts), size=2)
        words = [index for index, part in enumerate(parts) if part[:1].isalnum()] or [0]
        match rng.integers(8):
            case 0:
                del parts[position + 1 :]
            case 1:
                parts[position], parts[other] = parts[other], parts[position]
            case 2:
                parts[position:position] = parts[other : other + 9]
            case 3:
                parts[position] = TOKENS[rng.integers(len(TOKENS))]
            case _:
                parts[rng.choice(words)] = TOKENS[rng.integers(len(TOKENS))]
    return b"".join(parts)


@pytest.mark.parametrize("name", [*SAMPLES, *WRITTEN])
def test_mutated_file_is_read_or_rejected_in_one_line(directory, name, mutation_count=60):
    path = directory / name
    if name in SAMPLES:
        path.write_text(SAMPLES[name])
    else:
        dataset = make_random_dataset(directory, 1)
        write_annotations(replace(dataset, photos=dataset.photos[:1]), path)
    assert list(read_annotations(path).specimens())
    original, rng, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(mutation_count):
        path.write_bytes(mutate_content(original, rng))
        try:
            dataset = read_annotations(path)
            dataset.summary()
            for output in ("used.json", "used.tps", "used.csv", "used.txt"):
                write_annotations(dataset, directory / output)
            build_examples(dataset)
            if name in ("wide.csv", "written.tps"):
                read_scales(path)
        except ShapefinderError as error:
            error_count += 1
            assert re.fullmatch(rf".*({name}|used\.\w+): .+", str(error))
    assert error_count
