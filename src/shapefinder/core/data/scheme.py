"""The names of a study's landmarks, and the relations between them. All indices start at 0."""

from dataclasses import dataclass

from shapefinder.core.runtime.errors import ShapefinderError


@dataclass(frozen=True)
class Curve:
    """A section of the boundary that is measured by semilandmarks.

    Attributes
    ----------
    name : str
    n_points : int
        The number of evenly spaced points, including both ends.
    start, end : int or None
        The indices of the landmarks that the curve runs between, if it is anchored.
    """

    name: str
    n_points: int
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True)
class Distance:
    """A straight-line measurement called `name`, between the landmarks with indices `start` and `end`."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Scheme:
    """The landmarks that every specimen of a study has.

    Attributes
    ----------
    names : tuple of str
        The landmarks' names, in order.
    outline : tuple of int
        The landmarks that lie on the outline, in order around the body.
    pairs : tuple of (int, int)
        The (left, right) landmarks of a bilaterally symmetric specimen.
    curves : tuple of Curve
    distances : tuple of Distance
    """

    names: tuple[str, ...] = ()
    outline: tuple[int, ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()
    curves: tuple[Curve, ...] = ()
    distances: tuple[Distance, ...] = ()

    def check_references(self) -> None:
        """Raise ShapefinderError if a field contains a landmark index that is out of range."""
        indices_by_field = {
            "outline": list(self.outline),
            "pairs": [index for pair in self.pairs for index in pair],
            "curves": [
                index for curve in self.curves for index in (curve.start, curve.end) if index is not None
            ],
            "distances": [index for distance in self.distances for index in (distance.start, distance.end)],
        }
        expected = f"expected 0 to {len(self.names) - 1}" if self.names else "scheme.names is empty"
        for name, indices in indices_by_field.items():
            for index in indices:
                if index not in range(len(self.names)):
                    raise ShapefinderError(f"scheme.{name} contains landmark index {index}; {expected}")

    @classmethod
    def numbered(cls, count: int) -> "Scheme":
        """Create a scheme of `count` landmarks named 1, 2, 3 and so on."""
        return cls(tuple(str(index + 1) for index in range(count)))
