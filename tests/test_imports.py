"""What the package imports, and when. The layers are import-linter contracts in pyproject.toml."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

import shapefinder

PACKAGE_DIRECTORY = Path(shapefinder.__file__).parent
PYPROJECT_PATH = Path(__file__).parents[1] / "pyproject.toml"
GUI_MODULES = {"napari", "magicgui", "qtpy", "superqt", "PyQt6", "PySide6"}
ON_DEMAND_MODULES = {"distributed", "formulaic", "huggingface_hub", "matplotlib", "onnx", "onnxruntime"}
EXTRA_BY_IMPORTER = {"shapefinder.plugin": "napari", "shapefinder.workflows.cluster": "cluster"}


def list_loaded_modules(code):
    """Return the names of the modules that a new interpreter holds after `code`."""
    program = f"import sys\ntry:\n {code}\nexcept SystemExit:\n pass\nprint(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines()[-1].split())


def normalize_distribution_names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def test_import_contracts_are_kept():
    # A subprocess, because import-linter reconfigures logging.
    program = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    command = [sys.executable, "-X", "utf8", "-c", program, "--config", PYPROJECT_PATH, "--no-cache"]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert process.returncode == 0 and " 0 broken" in process.stdout, process.stdout + process.stderr


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads(PYPROJECT_PATH.read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    # `dask[distributed]` installs the distribution `distributed`.
    distributions = packages_distributions() | {"distributed": ["dask"]}
    graph = grimp.build_graph("shapefinder", include_external_packages=True, cache_dir=None)
    external_modules = {module.partition(".")[0] for module in graph.modules} - {"shapefinder"}
    assert "numpy" in external_modules
    undeclared = []
    for module in external_modules - sys.stdlib_module_names:
        providers = normalize_distribution_names(distributions.get(module, ()))
        for importer in graph.find_modules_that_directly_import(module):
            requirements = list(project["dependencies"])
            for prefix, extra in EXTRA_BY_IMPORTER.items():
                requirements += extras[extra] if importer.startswith(prefix) else []
            if providers.isdisjoint(normalize_distribution_names(requirements)):
                undeclared.append(f"{importer} imports {module}")
    assert undeclared == []


@pytest.mark.parametrize(
    "code", ["import shapefinder", "from shapefinder.cli import main; main(['evaluate', '--help'])"]
)
def test_help_and_a_bare_import_load_nothing_heavy(code):
    modules = list_loaded_modules(code)
    assert "shapefinder" in modules
    assert not modules & {"numpy", "numba", "scipy", *GUI_MODULES, *ON_DEMAND_MODULES}


def test_the_whole_api_and_the_commands_load_no_gui_and_no_on_demand_library():
    paths = (PACKAGE_DIRECTORY / "cli").glob("[a-z]*.py")
    commands = ", ".join(f"shapefinder.cli.{path.stem}" for path in paths)
    modules = list_loaded_modules(f"from shapefinder import *; import {commands}")
    assert "shapefinder.core.training" in modules
    assert not modules & {*GUI_MODULES, *ON_DEMAND_MODULES}


@pytest.mark.parametrize(
    "code", ["import shapefinder.cli.detect", "from shapefinder import detect, detect_files, load_model"]
)
def test_detection_loads_nothing_for_training_or_reports(code):
    modules = list_loaded_modules(code)
    assert "shapefinder.core.inference.detection" in modules
    assert not modules & {"shapefinder.core.training", "jinja2", "bs4", "zarr", "tifffile"}
    # Each of scipy's subpackages takes a tenth of a second or more, and loads on first use.
    assert not modules & {"scipy.special", "scipy.ndimage", "scipy.linalg"}
