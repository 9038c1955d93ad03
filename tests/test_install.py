"""Installing as a user would, into an empty environment outside the checkout."""

import os
import re
import shutil
import stat
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from shapefinder.core.runtime.kernel_cache import get_cache_root

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.install

DEMO_RESULT_PATTERN = r"Found 1[12] fish"  # of 12, one of which is partly hidden
QUICK_TRAINING_OPTIONS = ["--max-rounds", "1", "--no-augment", "--no-trace", "--no-learn-boundaries"]
BACKBONE_SCRIPT = """
import shapefinder
model = shapefinder.load_model("backbone.shapefinder")
print(model.needs_backbone, len(shapefinder.detect(model, "photos/new/pond-1.png")))
"""
MENU_SCRIPT = """
import napari
viewer = napari.Viewer(show=False)
print(*[action.text() for action in viewer.window.plugins_menu.actions()], sep="\\n")
viewer.open_sample("napari-shapefinder", "fish")
viewer.window.add_plugin_dock_widget("napari-shapefinder", "Workbench")
viewer.close()
"""


@pytest.fixture
def run_program(tmp_path):
    """Runs a program of a new environment, and returns its output."""
    venv.create(tmp_path / "env", with_pip=True)
    scripts_directory = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    inherited = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH", "SHAPEFINDER_WEIGHTS"}}
    # The user's cache starts without weights. It keeps the compiled kernels, and pip keeps its downloads.
    caches = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": str(get_cache_root().parent)}

    def run_program(program, *arguments):
        command = [scripts_directory / program, *arguments]
        environment = inherited if program == "pip" else inherited | caches
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_program


def assert_backbone_training_works(run_program):
    """Train on the demo's photos, and search a photo of four fish, one of which may be missed."""
    arguments = ["photos/annotated/fish.json", "-o", "backbone.shapefinder", "--backbone", "on"]
    run_program("shapefinder", "train", *arguments, *QUICK_TRAINING_OPTIONS)
    assert run_program("python", "-c", BACKBONE_SCRIPT).split() in (["True", "3"], ["True", "4"])


def assert_plugin_works(run_program):
    assert "valid!" in run_program("npe2", "validate", "napari-shapefinder", "--imports")
    assert "Shapefinder" in run_program("python", "-c", MENU_SCRIPT)


def test_the_wheel_works_read_only_without_qt_and_then_with_pyside(run_program, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    # As the manual says for an offline computer.
    run_program("pip", "wheel", wheel, "--wheel-dir", "bundle")
    run_program(
        "pip", "install", "--no-compile", "--no-index", "--find-links", "bundle", "napari-shapefinder"
    )
    shutil.move(run_program("shapefinder", "weights").splitlines()[-1], tmp_path / "bundle")
    assert Path(run_program("shapefinder", "weights", "bundle").strip()).is_file()
    assert "qt" not in run_program("pip", "list").lower()
    package = next((tmp_path / "env").rglob("site-packages/shapefinder"))
    for directory in [package, *filter(Path.is_dir, package.rglob("*"))]:
        # An administrator can write anywhere, but not to a cache directory whose name a file has taken.
        (directory / "__pycache__").touch()
        directory.chmod(stat.S_IREAD | stat.S_IEXEC)
    assert re.search(DEMO_RESULT_PATTERN, run_program("shapefinder", "demo", "-o", "."))
    options = ["--folds", "2", "--no-learning-curve", "--pixel-steps", "40", "-o", "r.html"]
    output = run_program("shapefinder", "evaluate", "photos/annotated/fish.json", *options)
    assert "Compiling" not in output and "of 20 specimens" in (tmp_path / "r.html").read_text(
        encoding="utf-8"
    )
    assert_backbone_training_works(run_program)
    run_program("pip", "install", "--no-compile", f"{wheel}[napari]", "napari[pyside6]")
    assert_plugin_works(run_program)


def test_a_git_url_installs_everything(run_program):
    # The pip that comes with Python 3.11 rejects a URL without a host.
    run_program("python", "-m", "pip", "install", "--upgrade", "pip")
    run_program("pip", "install", "--no-compile", f"napari-shapefinder[all] @ git+{ROOT.as_uri()}")
    assert_plugin_works(run_program)
    assert re.search(DEMO_RESULT_PATTERN, run_program("shapefinder", "demo", "--no-gui", "-o", "."))
    assert_backbone_training_works(run_program)
