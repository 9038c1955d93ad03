"""CPU time of a group comparison of 1,000 specimens of 50 points, with 999 permutations.

python tests/benchmarks/shape_statistics.py
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from shapefinder.analysis.statistics.pipeline import analyse_shapes_steps
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.morphometrics.semilandmarks import list_chain_sliders
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample.fish import FISH_TEMPLATE

SPECIMEN_COUNT, POINT_COUNT = 1000, 50


def simulate_dataset():
    """Return fish of four populations and two sexes."""
    rng = np.random.default_rng(0)
    mean_shape = resample_polyline(FISH_TEMPLATE, POINT_COUNT, closed=True)
    photos = []
    for index in range(SPECIMEN_COUNT):
        population, sex = index % 4, index // 4 % 2
        shape = mean_shape * (1 + 0.02 * population, 1) + rng.normal(0, 0.003, mean_shape.shape)
        attributes = {"population": f"lake {population}", "sex": "fm"[sex]}
        landmarks = shape * rng.uniform(400, 600) + 1000
        specimen = Specimen(landmarks=landmarks, attributes=attributes, scale=0.1, unit="mm")
        photos.append(Photo(Path(f"{index}.jpg"), UNKNOWN_SHAPE, (specimen,)))
    return Dataset(tuple(photos))


def main():
    dataset = simulate_dataset()
    fixed = ShapeSettings(formula="log_size + population * sex")
    sliding = replace(fixed, sliders=tuple(list_chain_sliders([range(POINT_COUNT)])))
    for label, settings in (("fixed landmarks, with imports", fixed), ("48 sliding semilandmarks", sliding)):
        start = time.process_time()
        with threadpool_limits(1):
            run_to_completion(analyse_shapes_steps(dataset, settings))
        print(f"{label}: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main()
