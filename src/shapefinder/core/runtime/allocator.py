"""Tuning of the C allocator for code that creates many large temporary arrays."""

from functools import cache

import numpy as np

# glibc adapts its threshold only to blocks of less than 32 MiB.
_BLOCK_BYTES = 31 << 20


@cache
def raise_mmap_threshold() -> None:
    """Make glibc reuse freed memory, for the rest of the process. Other allocators are unaffected.

    glibc serves a large block with ``mmap`` and unmaps it when it is freed, so every temporary array is
    paged in again, which nearly doubles the time of the pixel classifiers. Freeing one block raises that
    threshold to the block's size (see ``M_MMAP_THRESHOLD`` in mallopt(3)). The block is never written to,
    so it takes no physical memory.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
