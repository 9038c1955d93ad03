"""The array type used in all signatures, and checks of an array's shape and range."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shapefinder.core.runtime.errors import ShapefinderError

Array = NDArray[Any]
"""Docstrings give the shape and the dtype."""


def check_shape(name: str, array: Array, shape: tuple[int | None, ...]) -> None:
    """Validate an array's shape before it reaches a kernel, which does not check bounds.

    Parameters
    ----------
    name : str
        The array's name in the error message.
    array : ndarray
        The array to validate.
    shape : tuple of int or None
        The expected shape. None matches any length.

    Raises
    ------
    ShapefinderError
        If the shape differs.
    """
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise ShapefinderError(f"{name} has shape {array.shape}; expected {str(shape).replace('None', 'n')}")


def check_range(name: str, values: ArrayLike, minimum: float = -1e6, maximum: float = 1e6) -> None:
    """Reject values that training cannot produce, such as those of a corrupt model file.

    Parameters
    ----------
    name : str
        The values' name in the error message.
    values : array_like
        A number or an array of any shape.
    minimum, maximum : float
        The inclusive bounds.

    Raises
    ------
    ShapefinderError
        If a value is out of range or NaN.
    """
    in_range = np.greater_equal(values, minimum) & np.less_equal(values, maximum)
    if not in_range.all():
        invalid = np.asarray(values)[~in_range][0]
        raise ShapefinderError(f"{name} must lie between {minimum:g} and {maximum:g}; got {invalid}")
