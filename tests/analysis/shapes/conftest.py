"""Simulated studies with known effects."""

from pathlib import Path

import numpy as np
import pytest

from shapefinder.analysis.statistics.pipeline import analyse_shapes_steps
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample.fish import FISH_TEMPLATE

MEAN_SHAPE = FISH_TEMPLATE[::3] - FISH_TEMPLATE[::3].mean(axis=0)


@pytest.fixture
def make_dataset():
    """Return a function that puts each of the given specimens on a photo of its own."""

    def make(specimens, scheme=Scheme()):
        photos = [
            Photo(Path(f"fish{index:02}.jpg"), (2000, 2000), (specimen,))
            for index, specimen in enumerate(specimens)
        ]
        return Dataset(tuple(photos), scheme)

    return make


@pytest.fixture
def specimens():
    """Forty fish: lake fish are deeper, larger fish have a longer snout, and sex has no effect."""
    rng = np.random.default_rng(0)
    result = []
    for index in range(40):
        population, sex = ("lake", "river")[index % 2], ("f", "m")[index // 2 % 2]
        log_size = rng.normal(0, 0.2)
        shape = MEAN_SHAPE * (1.15 if population == "lake" else 1, 1) + rng.normal(0, 0.004, MEAN_SHAPE.shape)
        shape[0, 1] -= 0.15 * log_size
        points = (shape @ (1, 1j)) * 500 * np.exp(log_size + 1j * rng.uniform(-1, 1)) + 1000 + 1000j
        attributes = {"population": population, "sex": sex, "Body mass": f"{np.exp(3 * log_size):.4f}"}
        landmarks = np.column_stack([points.real, points.imag])
        result.append(Specimen(landmarks=landmarks, attributes=attributes, scale=0.1, unit="mm"))
    return result


@pytest.fixture
def analyse(make_dataset):
    """Return a function that analyses specimens with the given settings, and 99 permutations."""

    def run(specimens, scheme=Scheme(), inputs=None, **settings):
        settings = ShapeSettings(**{"permutations": 99, **settings})
        return run_to_completion(
            analyse_shapes_steps(make_dataset(specimens, scheme), settings, **inputs or {})
        )

    return run
