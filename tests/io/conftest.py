import numpy as np
import pytest
from PIL import Image

from shapefinder.io.annotations import read_annotations


@pytest.fixture(scope="session")
def make_photo():
    """Return a function that saves a smooth RGB image, by default of 100 rows and 200 columns."""

    def save_photo(path, shape=(100, 200), **options):
        rows, columns = np.indices(shape)
        pixels = np.stack(
            [rows * 255 // shape[0], columns * 255 // shape[1], (rows + columns) % 200], axis=-1
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path, **options)
        return path

    return save_photo


@pytest.fixture
def photo_directory(tmp_path, make_photo):
    """A directory with spaces and accents in its name, holding a.jpg (100 x 200) and b.jpg (120 x 200)."""
    directory = tmp_path / "étude de pêche"
    make_photo(directory / "a.jpg")
    make_photo(directory / "b.jpg", (120, 200))
    return directory


@pytest.fixture
def read_content(photo_directory):
    """Return a function that saves text or bytes under `photo_directory` and reads them as annotations."""

    def save_and_read(name, content, **options):
        path = photo_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_annotations(path, **options)

    return save_and_read
