"""The benchmarks' argument parser, and their output as Markdown tables."""

import argparse
import platform

import psutil

from shapefinder.core.runtime.parallel import count_cores


def create_parser(description):
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def print_machine():
    memory_gib = psutil.virtual_memory().total / 2**30
    print(f"{platform.platform()}, Python {platform.python_version()}")
    print(f"{count_cores()} cores, {memory_gib:.0f} GiB")
    print(f"Load before the run: {psutil.getloadavg()[0]:.1f}")


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(map(format_cell, cells)), "|", flush=True)


def format_cell(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if cell >= 100 else f"{cell:#.3g}"
