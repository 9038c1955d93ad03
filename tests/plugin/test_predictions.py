"""Single predictions that are added outside a detection run."""

from dataclasses import replace

from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.pose import Pose
from shapefinder.plugin.canvas.predictions import create_prediction
from shapefinder.project.store import Project


def test_a_weak_requested_prediction_stays_visible_with_its_true_score(tmp_path):
    detection = Detection(box=(10.0, 10.0, 50.0, 90.0), score=0.07, pose=Pose(30, 50, 80))
    prediction, key = create_prediction(detection, min_score=0.5), ("a.png", None)
    Project(tmp_path).edit(key, lambda record: replace(record, shape=(100, 100)).with_entry(prediction))

    (entry,) = Project(tmp_path).read_record(key).entries
    assert entry.is_visible(0.5)
    assert (entry.specimen.score, entry.specimen.doubtful) == (0.07, True)
