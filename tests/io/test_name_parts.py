"""Name patterns that are built from the parts of an example."""

from pathlib import Path

import numpy as np
import pytest

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.attributes.name_parts import build_name_pattern, list_name_parts
from shapefinder.io.attributes.name_pattern import match_name_pattern


def extract_attributes(paths, names_by_text):
    names = {
        part: names_by_text[part.text] for part in list_name_parts(paths[0]) if part.text in names_by_text
    }
    return list(match_name_pattern(build_name_pattern(paths[0], names, paths), paths).values)


@pytest.mark.parametrize("seed", range(10))
def test_leading_and_trailing_parts_survive_a_varying_number_of_words(seed):
    rng = np.random.default_rng(seed)
    separator = rng.choice(["_", "-", " ", " - ", "."])
    expected = [
        {
            "year": rng.choice(["y 1", "y 2"]),
            "site": rng.choice(["Bled", "Åre"]),
            "sex": rng.choice(["f", "m"]),
        }
        for _ in range(12)
    ]
    paths = []
    for index, row in enumerate(expected):
        words = [row["site"], *["x"] * ((index + seed) % 3), f"{row['sex']}{index}"]
        paths.append(Path(row["year"], "raw", f"{separator.join(words)}.jpg"))
    assert extract_attributes(paths, {value: name for name, value in expected[0].items()}) == expected


def test_inner_word_is_captured_and_other_names_are_unmatched():
    paths = [Path("a1_cold_01.png"), Path("b2_warm_02_copy.png"), Path("c3_cold_03.png"), Path("ruler.png")]
    cold, warm = {"tank": "cold"}, {"tank": "warm"}
    assert extract_attributes(paths, {"cold": "tank"}) == [cold, warm, cold, None]


def test_word_is_counted_from_the_end_where_that_gives_values_like_the_example():
    paths = [Path("Bled_f1.png"), Path("Ohrid_08_m2.png"), Path("Ohrid_08_f3.png")]
    assert extract_attributes(paths, {"f1": "fish"}) == [{"fish": "f1"}, {"fish": "m2"}, {"fish": "f3"}]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"f1": "id", "f": "sex"}, "name either 'f1' or its letters and digits"),
        ({"Bled": "a/b"}, "'a/b' must have none of"),
        ({"Bled": "site", "f": "site"}, "repeats the field 'site'"),
    ],
)
def test_conflicting_names_are_rejected(names, message):
    with pytest.raises(ShapefinderError, match=message):
        extract_attributes([Path("Bled_f1.jpg")], names)
