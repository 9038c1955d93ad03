"""The settings of a shape analysis. This module imports no NumPy, because `--help` reads it."""

import re
from dataclasses import dataclass

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.runtime.errors import ShapefinderError

FIGURE_NAMES = ("pca", "cva", "allometry", "wireframes", "grids")
MAX_PERMUTATION_COUNT = 999_999
MAX_HARMONIC_COUNT = 100

_POINT_RANGE = re.compile(r"\s*([1-9][0-9]{0,4})(?:\s*-\s*([1-9][0-9]{0,4}))?\s*")


@dataclass(frozen=True, kw_only=True)
class ShapeSettings:
    """How shapes are aligned and compared. Point indices start at 0; semilandmarks follow the landmarks.

    Attributes
    ----------
    n_modes : int
        The number of principal components whose modes and scores are kept.
    formula : str
        The right-hand side of the Procrustes ANOVA, such as ``"log_size + population * sex"``. By default
        it crosses the variables of `group_by`.
    group_by : tuple of str
        The variables whose combinations are the groups of the figures, the pairwise distances and the
        canonical variates. By default they are the categorical variables of `formula`.
    landmarks : tuple of int
        The indices of the points to analyse; empty for all.
    slide : bool
        Whether semilandmarks slide to minimise bending energy.
    sliders : tuple of (int, int, int)
        (before, sliding, after) point indices that replace those of the scheme's curves. Implies `slide`.
    harmonics : int
        If positive, outlines are analysed as this many elliptic Fourier harmonics instead of as points.
    remove_arching : bool
        Whether body arching is projected out of the aligned shapes.
    correct_size : bool
        Whether ordinations, group means and exported coordinates use size-corrected shapes.
    individual : str
        A variable whose equal values mark repeated digitisations of one individual. They give the
        repeatability, and are then averaged.
    wireframe : tuple of tuple of int
        Chains of point indices that the figures connect; by default, those of the scheme.
    permutations : int
        The number of random permutations of each test.
    seed : int
        The seed of the permutations.
    """

    n_modes: int = Parameters.n_modes
    formula: str = ""
    group_by: tuple[str, ...] = ()
    landmarks: tuple[int, ...] = ()
    slide: bool = False
    sliders: tuple[tuple[int, int, int], ...] = ()
    harmonics: int = 0
    remove_arching: bool = False
    correct_size: bool = False
    individual: str = ""
    wireframe: tuple[tuple[int, ...], ...] = ()
    permutations: int = 999
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.group_by, str):
            raise ShapefinderError(f"group_by must be a tuple of names, such as ({self.group_by!r},)")
        limits = {"permutations": (1, MAX_PERMUTATION_COUNT), "harmonics": (0, MAX_HARMONIC_COUNT)}
        for name, (minimum, maximum) in limits.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise ShapefinderError(
                    f"{name} must be from {minimum} to {maximum}, not {getattr(self, name)}"
                )
        for name, minimum in (("n_modes", 1), ("seed", 0)):
            if getattr(self, name) < minimum:
                raise ShapefinderError(f"{name} must be at least {minimum}, not {getattr(self, name)}")
        if self.harmonics and (self.landmarks or self.slide or self.sliders or self.remove_arching):
            raise ShapefinderError(
                f"harmonics={self.harmonics} analyses whole outlines, so it cannot be combined with "
                "landmarks, slide, sliders or remove_arching"
            )


def parse_point_numbers(text: str) -> tuple[int, ...]:
    """Return the indices, from 0, of point numbers and ranges such as "1-5,8"."""
    indices: list[int] = []
    for part in text.split(","):
        match = _POINT_RANGE.fullmatch(part)
        if not match:
            raise ShapefinderError(f"expected point numbers from 1, such as 1-5,8; got {text!r}")
        first, last = int(match[1]) - 1, int(match[2] or match[1]) - 1
        step = 1 if last >= first else -1
        indices += range(first, last + step, step)
    return tuple(indices)
