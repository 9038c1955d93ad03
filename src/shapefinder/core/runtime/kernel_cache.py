"""The disk cache of compiled kernels, keyed on the content of their sources.

numba validates a cached function against the file that defines it and no other, so it misses an edit to an
inlined callee, an intrinsic or a constant in another module. Here each module's kernels are stored in a
directory named by a digest of that module and of all that it imports from its package, directly or not.
The digest covers no path and no modification time, so identical installations share their machine code.
"""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from shutil import rmtree
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core import caching, config
from numba.core.environment import Environment
from numba.core.runtime.nrt import rtsys

from shapefinder.core.runtime.allocator import raise_mmap_threshold

MAX_UNUSED_SECONDS = 30 * 24 * 3600
"""A cache directory that no process has used for this long is deleted."""

_DIGEST_LENGTH = 20
_LOCK_NAME = ".lock"
_LOCK_TIMEOUT_SECONDS = 10
_DIRECTORY_NAME = re.compile(rf"\w+-[0-9a-f]{{{_DIGEST_LENGTH}}}")
# Parsing the sources with `ast` would add a tenth of a second to every start.
_IMPORT_STATEMENT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.*)")


@cache
def get_cache_root() -> Path | None:
    """Return the directory that holds all cached kernels, or None if no candidate is writable.

    The candidates are, in order, ``NUMBA_CACHE_DIR``, the user's cache directory and the installed package.
    """
    parents = [platformdirs.user_cache_path("shapefinder", False), Path(__file__).with_name("__pycache__")]
    if configured := vars(config)["CACHE_DIR"]:
        parents.insert(0, Path(configured).absolute())
    for parent in parents:
        root = parent / "shapefinder-kernels"
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            if os.access(root, os.W_OK):
                return root
    return None


@cache
def _scan_module(source_root: Path, module_name: str) -> tuple[bytes, frozenset[str]] | None:
    """Return the hash of a module's source and the names that it imports from its top-level package.

    Returns None if `module_name` has no source file, as for an imported function or constant.
    """
    base = source_root.joinpath(*module_name.split("."))
    is_package = base.is_dir()
    try:
        source = (base / "__init__.py" if is_package else base.with_suffix(".py")).read_text("utf-8")
    except OSError:
        return None
    package = module_name if is_package else module_name.rpartition(".")[0]
    imported: set[str] = set()
    for origin, targets in _IMPORT_STATEMENT.findall("\n" + source):
        names = re.findall(r"[\w.]+", targets)
        if origin:
            origin = resolve_name(origin, package)
            names = [origin, *(f"{origin}.{name}" for name in names)]
        imported.update(names)
    prefix = module_name.partition(".")[0] + "."
    internal = frozenset(name for name in imported if f"{name}.".startswith(prefix))
    return hashlib.sha256(source.encode()).digest(), internal


@cache
def compute_source_digest(source_root: Path, module_name: str) -> str | None:
    """Hash everything that determines the machine code of a module's kernels.

    Parameters
    ----------
    source_root : Path
        The directory that contains the module's top-level package.
    module_name : str
        The module's qualified name.

    Returns
    -------
    str or None
        A hexadecimal digest of the module, its transitive imports within the package, the compiler's
        versions and the processor model. None if the module has no source file.
    """
    hashes: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in hashes and (scanned := _scan_module(source_root, name)):
            hashes[name], imported = scanned
            pending.extend(imported)
    if not hashes:
        return None
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    key = module_name, sorted(hashes.items()), versions, llvmlite.binding.get_host_cpu_name()
    return hashlib.sha256(repr(key).encode()).hexdigest()[:_DIGEST_LENGTH]


@cache
def prune_cache(root: Path) -> None:
    """Delete the digest directories in `root` that are unused for `MAX_UNUSED_SECONDS`, once per process.

    A process that loses its directory compiles again, so no lock is needed.
    """
    for directory in root.iterdir():
        with suppress(OSError):
            unused_seconds = time.time() - directory.stat().st_mtime
            if _DIRECTORY_NAME.fullmatch(directory.name) and unused_seconds > MAX_UNUSED_SECONDS:
                rmtree(directory)


def _locate_directory(function: Callable[..., Any]) -> Path | None:
    """Return the cache directory of the module that defines `function`, or None if it cannot be cached."""
    path = Path(function.__code__.co_filename)
    depth = function.__module__.count(".") + (path.stem == "__init__")
    if depth >= len(path.parents):
        return None
    root, digest = get_cache_root(), compute_source_digest(path.parents[depth], function.__module__)
    return root / f"{path.stem}-{digest}" if root and digest else None


class _DigestLocator(caching._CacheLocator):
    def __init__(self, function: Any, source_path: str) -> None:
        self._py_file = source_path  # numba reads this attribute for its warnings.
        self._line_number = function.__code__.co_firstlineno
        self._directory = _locate_directory(function)

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "_DigestLocator":
        return cls(py_func, py_file)

    def get_cache_path(self) -> str | None:
        return str(self._directory) if self._directory else None

    def get_source_stamp(self) -> str:
        return self._directory.name if self._directory else ""

    def get_disambiguator(self) -> str:
        return str(self._line_number)


class _DigestCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_DigestLocator]  # noqa: RUF012

    def reduce(self, cres: Any) -> tuple[Any, ...]:
        *data, environments = super().reduce(cres)  # type: ignore[no-untyped-call]
        return (*data, tuple(map(_detach_environment, environments)))


def _detach_environment(environment: Any) -> Any:
    """Return a copy of a callee's environment that is unpickled without importing the callee's module.

    Only object mode reads an environment's globals, and numba's own modules import most of scipy.linalg.
    """
    detached: Any = Environment(globals())
    detached.consts[:], detached.env_name = environment.consts, environment.env_name
    return detached


class KernelCache(caching.Cache):
    """The cache of one kernel. Without a usable directory, the kernel is compiled in every process."""

    _impl_class: Any = _DigestCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        if _locate_directory(function):
            super().__init__(function)  # type: ignore[no-untyped-call]
        else:
            self._cache_path = None

    def has_entries(self) -> bool:
        """Return whether any kernel of this module is on disk for the current sources."""
        return self.cache_path is not None and any(Path(self.cache_path).glob("*.nbi"))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code for a signature, or None. numba calls this before the first call."""
        # This is the only hook for a kernel's first use that adds nothing to its later calls.
        raise_mmap_threshold()
        if self.cache_path is None:
            return None
        with suppress(OSError):
            os.utime(self.cache_path)  # Marks the directory as used, for `prune_cache`.
        # The base method first imports the whole compiler, a quarter of a short command's time. Cached
        # code needs only the runtime, and a compilation imports the rest itself.
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store newly compiled code. A failure, such as a full disk, only costs the next process time."""
        from filelock import FileLock

        if self.cache_path is not None:
            # numba numbers a kernel's data files from its index. Two processes that saved different
            # signatures at once would take the same number, and one signature would load the other's code.
            lock = FileLock(Path(self.cache_path, _LOCK_NAME), timeout=_LOCK_TIMEOUT_SECONDS)
            with suppress(OSError, NotImplementedError), lock:  # The file system may have no locks.
                super().save_overload(sig, data)  # type: ignore[no-untyped-call]
                prune_cache(Path(self.cache_path).parent)
