"""The accessors through which code outside the core reads a model."""

from pathlib import Path

import pytest

from shapefinder.io.serialization.model_file import load_model

VERSION_1_DIRECTORY = Path(__file__).parents[2] / "data" / "version_1"


@pytest.mark.parametrize(
    ("name", "landmark_count", "outline_point_count"), [("landmarks", 4, 0), ("outlines", 0, 8)]
)
def test_accessors_describe_the_categories_and_their_points(name, landmark_count, outline_point_count):
    model = load_model(VERSION_1_DIRECTORY / f"{name}.shapefinder")
    assert model.categories == ("fish",)
    assert model.has_landmarks == model.has_annotated_points == (landmark_count > 0)
    diagram = model.list_tree_diagrams()[0]
    assert (diagram.category, diagram.component_index) == ("fish", 0)
    assert diagram.landmarks.shape == diagram.annotated_points.shape == (landmark_count, 2)
    assert diagram.outline.shape == (outline_point_count, 2)
    assert len(diagram.blocks) == model.parameters.block_rows * model.parameters.block_columns
