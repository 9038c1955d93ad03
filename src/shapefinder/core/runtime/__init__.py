"""Errors, progress reporting, thread pools, JIT compilation and SIMD intrinsics."""
