"""The options of `shapefinder shapes`."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from shapefinder.analysis.statistics.settings import FIGURE_NAMES, ShapeSettings, parse_point_numbers
from shapefinder.cli.attribute_options import add_attribute_options
from shapefinder.core.runtime.errors import ShapefinderError


def add_shape_options(parser: ArgumentParser) -> None:
    """Add the outputs and the analysis options. Each destination that is a setting has its field's name."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        action="append",
        required=True,
        help="The extension picks the format: .html (report), .json, .csv (scores and aligned coordinates), "
        ".R (geomorph script), or .svg, .pdf or .png (figures). Repeat for several.",
    )
    parser.add_argument(
        "--figure",
        choices=FIGURE_NAMES,
        action="append",
        default=[],
        help="A panel of the figure files (default: all that apply). Repeat for several.",
    )
    add_attribute_options(parser)
    _add_model_options(parser)
    _add_alignment_options(parser)
    _add_error_options(parser)


def _parse_point_argument(text: str) -> tuple[int, ...]:
    try:
        return parse_point_numbers(text)
    except ShapefinderError as error:
        raise ArgumentTypeError(str(error)) from error


def _add_model_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("groups and tests")
    group.add_argument(
        "--group-by",
        action="append",
        default=[],
        metavar="VARIABLE",
        help="Compare and plot these groups (default: the formula's factors). Repeat to cross several.",
    )
    group.add_argument(
        "--formula",
        default="",
        help="The Procrustes ANOVA's terms, such as 'log_size + population * sex' (default: the groups).",
    )
    group.add_argument(
        "--correct-size", action="store_true", help="Plot and export the shapes with allometry removed."
    )
    for name, description in (
        ("permutations", "Random permutations of each test"),
        ("seed", "The seed of the permutations"),
        ("n_modes", "Principal components to keep"),
    ):
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=int,
            default=getattr(ShapeSettings, name),
            metavar="N",
            help=f"{description} (default: %(default)s).",
        )


def _add_alignment_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("shape variables")
    group.add_argument(
        "--landmarks",
        type=_parse_point_argument,
        default=(),
        metavar="LIST",
        help="Analyse only these points, such as 1-5,8. Semilandmarks are numbered after the landmarks.",
    )
    group.add_argument("--slide", action="store_true", help="Slide semilandmarks to minimise bending energy.")
    group.add_argument(
        "--sliders",
        type=Path,
        metavar="TABLE",
        help="Slide the points of this geomorph table: before, slide, after.",
    )
    group.add_argument(
        "--harmonics",
        type=int,
        default=0,
        metavar="N",
        help="Analyse the outlines as N elliptic Fourier harmonics instead of as points.",
    )
    group.add_argument(
        "--remove-arching", action="store_true", help="Project out a simulated bend of the body's long axis."
    )
    group.add_argument(
        "--arching-series",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="Project out the arching of one fish that FILE holds in several postures. Repeat for more fish.",
    )
    group.add_argument(
        "--wireframe",
        type=_parse_point_argument,
        action="append",
        default=[],
        metavar="LIST",
        help="A chain of points that the figures connect, such as 1-15,1. Repeat for several.",
    )


def _add_error_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("measurement error")
    group.add_argument(
        "--repeats",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="Another digitisation of some specimens, for the repeatability. Repeat for several.",
    )
    group.add_argument(
        "--individual",
        default="",
        metavar="VARIABLE",
        help="Specimens that share this value are repeats: report their repeatability, then average them.",
    )
    group.add_argument(
        "--cross-validate",
        action="store_true",
        help="Train on the manual specimens, and report the out-of-fold error. Needs the photos and minutes.",
    )
