from dataclasses import fields, is_dataclass

import numpy as np
import pytest


def _assert_deep_equal(actual, expected):
    if is_dataclass(expected):
        assert type(actual) is type(expected)
        for field in fields(expected):
            _assert_deep_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        assert type(actual) is tuple
        for pair in zip(actual, expected, strict=True):
            _assert_deep_equal(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.c_contiguous and actual.flags.writeable
    else:
        assert actual == expected


@pytest.fixture(scope="session")
def assert_deep_equal():
    """A function that compares nested dataclasses field by field, including array dtypes."""
    return _assert_deep_equal
