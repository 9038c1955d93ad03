"""Install the project into .venv and run its tests in parallel. Arguments go to pytest; `-n 0` is serial.

On Linux the widgets are tested on a virtual screen. Where apt manages the system, Xvfb and
the libraries that Qt needs are installed if they are missing.
"""

import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
SCRIPTS_DIRECTORY = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
EXECUTABLE_SUFFIX = ".exe" if os.name == "nt" else ""
PYTHON, PIP = (SCRIPTS_DIRECTORY / f"{name}{EXECUTABLE_SUFFIX}" for name in ("python", "pip"))
# Each worker trains its own model, and one runs all widget tests, so more workers would gain nothing.
PARALLEL_OPTIONS = [
    "--numprocesses=logical",
    "--maxprocesses=4",
    "--dist=loadgroup",
    "--no-loadscope-reorder",
]
# The workers occupy the cores, for which idle BLAS threads would compete by spinning.
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]
SYSTEM_PACKAGES = [
    "fonts-dejavu-core",
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libgl1-mesa-dri",
    "libglib2.0-bin",  # brings GLib, whose own package is named differently from release to release
    "libglx-mesa0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-image0",
    "libxcb-keysyms1",
    "libxcb-randr0",
    "libxcb-render-util0",
    "libxcb-shape0",
    "libxcb-xfixes0",
    "libxcb-xinerama0",
    "libxkbcommon-x11-0",
    "xauth",
    "xvfb",
]


def run_command(*command):
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True).stdout.split()


def install_system_packages():
    missing = [package for package in SYSTEM_PACKAGES if not is_installed(package)]
    if not find_spec("ensurepip"):  # Debian packages it separately.
        missing.append(f"python{sys.version_info.major}.{sys.version_info.minor}-venv")
    if missing:
        print("Installing", *missing, flush=True)
        as_root = [] if os.geteuid() == 0 else ["sudo"]
        apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q"]
        run_command(*apt, "update")
        run_command(*apt, "install", "--yes", "--no-install-recommends", *missing)


def main():
    if sys.platform == "linux" and shutil.which("apt-get"):
        install_system_packages()
    if not (PYTHON.exists() and PIP.exists()):  # A failed `python3 -m venv` leaves only the interpreter.
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run_command(PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[dev]")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    screen = []
    if shutil.which("xvfb-run"):
        screen = ["xvfb-run", "-a", "-s", "-screen 0 1400x900x24"]
        os.environ["QT_QPA_PLATFORM"] = "xcb"  # Under Wayland, Qt would ignore the virtual screen.
        os.environ.pop("WAYLAND_DISPLAY", None)
        os.environ.pop("XDG_SESSION_TYPE", None)
    run_command(*screen, PYTHON, "-m", "pytest", *PARALLEL_OPTIONS, *sys.argv[1:])


if __name__ == "__main__":
    main()
