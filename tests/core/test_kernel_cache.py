"""The disk cache of compiled kernels, on a small package that is written for each test."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from shapefinder.core.runtime import jit, kernel_cache
from shapefinder.core.runtime.kernel_cache import MAX_UNUSED_SECONDS, compute_source_digest, prune_cache

KERNEL_IMPORT = "from shapefinder.core.runtime.jit import kernel\n"
SOURCES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "unrelated.py": "",
    "callee.py": f"{KERNEL_IMPORT}from demo.constants import FACTOR\n"
    "@kernel\ndef scale(x):\n    return FACTOR * x\n",
    "caller.py": f"{KERNEL_IMPORT}from demo.callee import scale\n"
    "@kernel\ndef compute(x):\n    return scale(x) + 1\n",
}
PROGRAM = """
from demo.caller import compute
from shapefinder.core.runtime.jit import is_compiled
print(is_compiled(), compute(10), bool(compute.stats.cache_hits))
"""


def write_package(source_root, **replacements):
    (source_root / "demo").mkdir(parents=True)
    for name, source in SOURCES.items():
        (source_root / "demo" / name).write_text(replacements.get(name.removesuffix(".py"), source))
    return source_root


def run_program(source_root, cache_directory, program=PROGRAM):
    """Return `is_compiled()`, the kernel's result and whether it was a cache hit, in a new process."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=source_root, env=environment, text=True).strip()


def test_cache_is_shared_between_copies_and_invalidated_by_an_edit_in_another_module(tmp_path):
    cache_directory = tmp_path / "cache"
    original = write_package(tmp_path / "original")
    assert run_program(original, cache_directory) == "False 21 False"
    assert any(cache_directory.rglob("*.nbc"))

    copy = shutil.copytree(original, tmp_path / "copy", copy_function=shutil.copy)
    assert run_program(copy, cache_directory) == "True 21 True"

    (copy / "demo" / "constants.py").write_text("FACTOR = 3\n")
    assert run_program(copy, cache_directory) == "False 31 False"


def test_a_cached_kernel_runs_and_raises_without_importing_the_compiler(tmp_path):
    caller = f"{KERNEL_IMPORT}@kernel\ndef compute(x):\n    return x + x.argmax()\n"
    program = """
import sys, numpy
from demo.caller import compute
try:
    compute(numpy.zeros(0))
except ValueError:
    print(compute(numpy.arange(3.0)).tolist(), "numba.np.arraymath" in sys.modules)
"""
    package = write_package(tmp_path / "source", caller=caller)
    assert run_program(package, tmp_path / "cache", program) == "[2.0, 3.0, 4.0] True"
    assert run_program(package, tmp_path / "cache", program) == "[2.0, 3.0, 4.0] False"


@pytest.mark.parametrize(
    "statement",
    [
        "from demo.constants import FACTOR",
        "from demo import constants",
        "from demo import (\n    unrelated,\n    constants as values,\n)",
        "import os, demo.constants",
        "from .constants import FACTOR",
        "from . import constants",
        "if True:\n    from demo.constants import FACTOR",
    ],
)
def test_digest_follows_every_form_of_import(tmp_path, statement):
    before = write_package(tmp_path / "before", callee=statement)
    after = write_package(tmp_path / "after", callee=statement, constants="FACTOR = 3\n")
    assert compute_source_digest(before, "demo.caller") != compute_source_digest(after, "demo.caller")


def test_digest_ignores_modules_that_are_not_imported(tmp_path):
    before = write_package(tmp_path / "before")
    after = write_package(tmp_path / "after", unrelated="EDITED = True\n")
    assert compute_source_digest(before, "demo.caller") == compute_source_digest(after, "demo.caller")


@pytest.mark.parametrize("root_name", [None, "file/cache"])
def test_kernel_runs_without_a_writable_directory(tmp_path, monkeypatch, root_name):
    (tmp_path / "file").touch()  # Not even an administrator can create a directory below a file.
    monkeypatch.setattr(kernel_cache, "get_cache_root", lambda: root_name and tmp_path / root_name)
    monkeypatch.setattr(kernel_cache, "compute_source_digest", lambda *_: "0" * 20)
    monkeypatch.setattr(jit, "_kernels", [])
    allocator_calls = []
    monkeypatch.setattr(kernel_cache, "raise_mmap_threshold", lambda: allocator_calls.append(None))

    increment = jit.kernel(lambda x: x + 1)
    assert not allocator_calls
    assert increment(1) == 2
    assert allocator_calls
    assert not jit.is_compiled()


def test_kernel_is_not_saved_while_another_process_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_locate_directory", lambda _: tmp_path / "root" / "module")
    monkeypatch.setattr(kernel_cache, "_LOCK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(jit, "_kernels", [])
    increment = jit.kernel(lambda x: x + 1)
    with FileLock(tmp_path / "root" / "module" / ".lock"):
        assert increment(1) == 2
    assert not list(tmp_path.rglob("*.nbc"))
    assert increment(1.5) == 2.5
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_pruning_deletes_only_unused_digest_directories(tmp_path):
    unused, recent, foreign = (tmp_path / name for name in (f"a-{'0' * 20}", f"a-{'1' * 20}", "notes"))
    for directory in unused, recent, foreign:
        directory.mkdir()
        (directory / "index.nbi").touch()
    expired = time.time() - MAX_UNUSED_SECONDS - 60
    for directory in unused, foreign:
        os.utime(directory, (expired, expired))
    prune_cache(tmp_path)
    assert set(tmp_path.iterdir()) == {recent, foreign}
