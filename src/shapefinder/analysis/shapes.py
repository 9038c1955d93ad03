"""The result of a shape analysis."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapefinder.analysis.statistics.alignment import AlignedShapes, convert_to_xy
from shapefinder.analysis.statistics.allometry import Allometry
from shapefinder.analysis.statistics.anova import AnovaRow
from shapefinder.analysis.statistics.design import StudyDesign
from shapefinder.analysis.statistics.fourier import recover_coefficients
from shapefinder.analysis.statistics.ordination import CanonicalVariates
from shapefinder.analysis.statistics.pairwise import PairwiseComparison
from shapefinder.analysis.statistics.quality import Outlier, PredictionError, Repeatability
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.analysis.statistics.variables import Factor, get_origin
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.morphometrics.shape_prior import ShapePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.text import format_count

_SUMMARY_COMPONENT_COUNT = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapeAnalysis:
    """Aligned shapes, their principal components, and the tests that the settings asked for.

    Per-specimen values are in the order of `ids`. Points are (row, column) at unit centroid size. A result
    that does not apply is None or empty.

    Attributes
    ----------
    dataset : Dataset
        The analysed dataset.
    settings : ShapeSettings
    ids : tuple of str
    indices : tuple of int
        Each specimen's index in `dataset.specimens()`.
    mirrored : tuple of bool
        Whether the specimen faced the other way, and was reflected.
    centroid_sizes : ndarray, shape (specimen_count,)
        In `unit`, which is "px" unless every specimen has a scale, and empty if the scales name no unit.
    coordinates : ndarray, shape (specimen_count, point_count, 2)
        The aligned shapes; size-corrected with `settings.correct_size`.
    prior : ShapePrior
        The mean shape, modes and eigenvalues of `coordinates`.
    scores : ndarray, shape (specimen_count, mode_count)
        The principal component scores.
    design : StudyDesign
        The terms, variables and groups.
    anova : tuple of AnovaRow
        The Procrustes ANOVA. It and `pairwise` are never size-corrected: size is a term of their model.
    size_anova : tuple of AnovaRow
        The same test of centroid size, on the terms without size. It needs groups, and a scale for all.
    pairwise : PairwiseComparison or None
    canonical_variates : CanonicalVariates or None
    allometry : Allometry or None
    repeatability : Repeatability or None
    prediction_error : PredictionError or None
    outliers : tuple of Outlier
    aligned : AlignedShapes
        Every digitisation, before averaging and size correction.
    individuals : Factor or None
        With `settings.individual`, the index in `ids` of each row of `aligned`.
    arching_series_count : int
        The number of posture series that gave the arching vector; 0 if it was simulated.
    notes : tuple of str
        What was left out, estimated or left in pixels, and warnings about the design.
    """

    dataset: Dataset
    settings: ShapeSettings
    ids: tuple[str, ...]
    indices: tuple[int, ...]
    mirrored: tuple[bool, ...]
    centroid_sizes: Array
    unit: str
    coordinates: Array
    prior: ShapePrior
    scores: Array
    design: StudyDesign
    anova: tuple[AnovaRow, ...]
    size_anova: tuple[AnovaRow, ...]
    pairwise: PairwiseComparison | None
    canonical_variates: CanonicalVariates | None
    allometry: Allometry | None
    repeatability: Repeatability | None
    prediction_error: PredictionError | None
    outliers: tuple[Outlier, ...]
    aligned: AlignedShapes
    individuals: Factor | None
    arching_series_count: int
    notes: tuple[str, ...]

    @property
    def scheme(self) -> Scheme:
        """The dataset's scheme."""
        return self.dataset.scheme

    @property
    def groups(self) -> Factor | None:
        """Each specimen's group."""
        return self.design.groups

    @property
    def unit_label(self) -> str:
        """`unit`, or a description if it has no name."""
        return self.unit or "scale units"

    @property
    def distance_label(self) -> str:
        """The name of distances between shapes."""
        return "Fourier distance" if self.settings.harmonics else "Procrustes distance"

    @cached_property
    def rows(self) -> list[tuple[Photo, Specimen]]:
        """Each analysed specimen with its photo."""
        specimens = list(self.dataset.specimens())
        return [specimens[index] for index in self.indices]

    def get_fourier_coefficients(self) -> Array | None:
        """Return the (specimen_count, harmonic_count, 4) normalised a, b, c and d, if they were analysed."""
        if not self.settings.harmonics:
            return None
        coefficients = recover_coefficients(convert_to_xy(self.coordinates), self.settings.harmonics)
        return coefficients.reshape(len(coefficients), -1, 4)

    def summary(self) -> list[str]:
        """Return the notes and the main results as short lines."""
        variables = (
            format_count(self.settings.harmonics, "harmonic")
            if self.settings.harmonics
            else format_count(self.coordinates.shape[1], "point")
        )
        lines = [f"{len(self.ids)} specimens of {variables}.", *self.notes]
        for number, fraction in enumerate(self.prior.variance_explained[:_SUMMARY_COMPONENT_COUNT], 1):
            lines.append(f"PC{number}: {fraction:.1%} of the variance")
        lines += [
            f"{row.term}: F = {row.f:.2f}, p = {row.p:.3g}, {row.r_squared:.1%} of the variance"
            for row in self.anova
            if row.f is not None
        ]
        return lines + self.describe_accuracy()

    def describe_accuracy(self) -> list[str]:
        """Return lines on the classification of the groups, and on measurement error."""
        lines = []
        if self.canonical_variates:
            lines.append(f"Cross-validated classification: {self.canonical_variates.accuracy:.0%} correct")
        if self.pairwise and (self.repeatability or self.prediction_error):
            smallest = min(pair.distance for pair in self.pairwise.distances)
            lines.append(f"Smallest distance between group means: {smallest:.4f}")
        if repeatability := self.repeatability:
            lines.append(
                f"Repeatability: {repeatability.repeatability:.3f}; distance between repeats: "
                f"{repeatability.rms_distance:.4f}"
            )
        if error := self.prediction_error:
            lines.append(
                f"Out-of-fold error: {error.rms_distance:.4f}, with a bias of {error.bias:.4f}; predictions "
                f"keep {error.variance_kept:.0%} of the shape variance"
            )
        return lines

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values. Points are x and y, with y up as in TPS."""
        prior, cva, allometry = self.prior, self.canonical_variates, self.allometry
        return {
            "n_specimens": len(self.ids),
            "n_landmarks": len(prior.template),
            "eigenvalues": prior.eigenvalues.tolist(),
            "variance_explained": prior.variance_explained.tolist(),
            "mean_shape": convert_to_xy(prior.template / np.linalg.norm(prior.template)).tolist(),
            "modes": convert_to_xy(prior.modes).tolist(),
            "unit": self.unit,
            "specimens": self._encode_specimens(),
            "formula": self.design.formula,
            "permutations": self.settings.permutations,
            "seed": self.settings.seed,
            "anova": list(map(asdict, self.anova)),
            "size_anova": list(map(asdict, self.size_anova)),
            "groups": self.encode_groups(),
            "pairwise": list(map(asdict, self.pairwise.distances)) if self.pairwise else [],
            "cva": cva
            and {
                "n_components": cva.component_count,
                "variance_explained": cva.variance_explained.tolist(),
                "accuracy": cva.accuracy,
                "confusion": cva.confusion.tolist(),
            },
            "allometry": allometry
            and {
                "slope": convert_to_xy(allometry.slope).tolist(),
                "anova": list(map(asdict, allometry.anova)),
            },
            "arching_fraction": self.aligned.arching_fraction if self.settings.remove_arching else None,
            "repeatability": self.repeatability and asdict(self.repeatability),
            "prediction_error": self.prediction_error and asdict(self.prediction_error),
            "outliers": [
                {"id": self.ids[outlier.index], "distance": outlier.distance} for outlier in self.outliers
            ],
            "notes": list(self.notes),
        }

    def encode_groups(self) -> list[dict[str, Any]]:
        """Return each group's name, counts, centroid size and mean shape as plain values."""
        if not self.groups:
            return []
        is_manual = np.array([get_origin(specimen) == "manual" for _, specimen in self.rows])
        encoded_groups = []
        for code, level in enumerate(self.groups.levels):
            is_member = self.groups.codes == code
            sizes = self.centroid_sizes[is_member]
            encoded_groups.append(
                {
                    "name": level,
                    "n_specimens": len(sizes),
                    "n_manual": int(is_manual[is_member].sum()),
                    "mean_centroid_size": float(sizes.mean()),
                    "sd_centroid_size": float(sizes.std(ddof=1)) if len(sizes) > 1 else None,
                    "mean_shape": convert_to_xy(self.coordinates[is_member].mean(axis=0)).tolist(),
                }
            )
        return encoded_groups

    def _encode_specimens(self) -> list[dict[str, Any]]:
        columns: dict[str, Any] = {
            "id": self.ids,
            "mirrored": self.mirrored,
            "centroid_size": self.centroid_sizes.tolist(),
            "scores": self.scores.tolist(),
            "attributes": [dict(specimen.attributes) for _, specimen in self.rows],
        }
        if self.groups:
            columns["group"] = self.groups.values
            if self.canonical_variates:
                columns["cv_scores"] = self.canonical_variates.scores.tolist()
                columns["predicted_group"] = [
                    self.groups.levels[code] for code in self.canonical_variates.predicted_codes
                ]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
