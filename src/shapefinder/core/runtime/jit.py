"""The decorator that compiles numerical kernels with numba."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

from shapefinder.core.runtime.kernel_cache import KernelCache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Kernels are serial and release the GIL, because numba's threading layer can abort napari.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Without "ninf" and "nnan", so that infinite scores keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # A callee is optimised once for each caller, and the copies round differently. Unless they are
    # inlined, which copy runs depends on whether the code was compiled or loaded from the cache.
    "forceinline": True,
}
_kernels: list[Any] = []


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function` on first use, and cache the machine code on disk if a directory is writable.

    Kernels do not check array bounds. The first use of any kernel also calls `raise_mmap_threshold`.
    """
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)  # `cache=True` assigns numba's own cache in the same way.
    _kernels.append(dispatcher)
    return cast("Callable[Arguments, Result]", dispatcher)


def is_compiled() -> bool:
    """Return whether every imported package of kernels has machine code on disk for the current sources.

    No run uses every kernel, or even every module of kernels, so the test is made per package.
    """
    packages, cached_packages = set(), set()
    for dispatcher in _kernels:
        package = dispatcher.__module__.rpartition(".")[0]
        packages.add(package)
        if package not in cached_packages and dispatcher._cache.has_entries():
            cached_packages.add(package)
    return bool(packages) and cached_packages == packages
