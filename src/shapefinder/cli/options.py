"""The commands and their options. Those for settings, such as `Search`, are generated from their fields."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from contextlib import suppress
from dataclasses import fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_type_hints

from shapefinder.cli.attribute_options import add_attribute_options
from shapefinder.cli.ruler_options import add_ruler_option
from shapefinder.cli.shape_options import add_shape_options
from shapefinder.core.data.parameters import (
    DEFAULT_FOLD_COUNT,
    PRESETS,
    Parameters,
    Search,
    Settings,
    Tracking,
)

SettingsType = TypeVar("SettingsType", bound=Settings)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser() -> ArgumentParser:
    """Return the parser. Each command is run by the module of its name."""
    parser = _Parser(
        prog="shapefinder",
        description="Learn a shape from about 20 examples, then find, outline and landmark it in new images.",
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {
        "demo": _configure_demo,
        "train": _configure_train,
        "detect": _configure_detect,
        "scales": _configure_scales,
        "evaluate": _configure_evaluate,
        "convert": _configure_convert,
        "shapes": _configure_shapes,
        "weights": _configure_weights,
    }
    for name, configure in commands.items():
        command = subparsers.add_parser(name, help=configure.__doc__, description=configure.__doc__)
        configure(command)
        command.add_argument(
            "-v", "--verbose", action="store_true", help="Also print each decision that is logged."
        )
    return parser


def build_parameters(options: Namespace) -> Parameters:
    """Return the preset, overridden by the options that were given."""
    return _override_settings(PRESETS[options.preset], options)


def build_search(options: Namespace) -> Search:
    """Return the default search, overridden by the options that were given."""
    return _override_settings(Search(), options)


def build_tracking(options: Namespace) -> Tracking:
    """Return the default tracking settings, overridden by the options that were given."""
    return _override_settings(Tracking(), options)


def _configure_demo(parser: ArgumentParser) -> None:
    """Train on synthetic fish, detect new ones, and show them in napari."""
    parser.add_argument("--no-gui", action="store_true", help="Only write the overlay image and the table.")
    _add_output(parser, "DIR", "The output directory (default: %(default)s).", default="shapefinder-demo")


def _configure_train(parser: ArgumentParser) -> None:
    """Train a model on annotated images."""
    _add_annotation_options(parser)
    _add_output(parser, "MODEL", "The model file to write, such as fish.shapefinder.")
    parser.add_argument(
        "--previous",
        type=Path,
        metavar="MODEL",
        help="After corrections: reuse the parts of this model that still fit.",
    )
    _add_training_options(parser)


def _configure_detect(parser: ArgumentParser) -> None:
    """Detect objects in images, directories, stacks and videos. An interrupted run resumes when repeated."""
    parser.add_argument("model", type=Path, metavar="MODEL", help="A file from `shapefinder train`.")
    parser.add_argument(
        "paths", type=Path, nargs="+", metavar="IMAGE_OR_DIR", help="Subdirectories are searched too."
    )
    _add_export_options(parser, accepts_ruler=True)
    _add_scale_unit(parser)
    _add_channel(parser, "Read only this channel, counted from 0 (default: the model's).")
    workers = parser.add_mutually_exclusive_group()
    workers.add_argument(
        "--threads", type=_parse_count, metavar="N", help="Images to search at a time (default: all cores)."
    )
    workers.add_argument("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
    parser.add_argument(
        "--track",
        action="store_true",
        help="Follow each animal through videos, time series and directories of numbered frames.",
    )
    _add_settings(parser, "search", Search)
    _add_settings(parser, "tracking", Tracking)


def _configure_scales(parser: ArgumentParser) -> None:
    """Measure the scale of each image on a ruler or scale bar that is marked on one photo."""
    parser.add_argument(
        "paths", type=Path, nargs="+", metavar="IMAGE_OR_DIR", help="Subdirectories are searched too."
    )
    add_ruler_option(parser, required=True)
    _add_output(parser, "OUT", "A .csv table, or .jpg or .png overlays. Repeat for both.", action="append")
    _add_channel(parser, "Read only this channel, counted from 0.")
    parser.add_argument(
        "--threads", type=_parse_count, metavar="N", help="Images to search at a time (default: all cores)."
    )


def _configure_evaluate(parser: ArgumentParser) -> None:
    """Measure accuracy by cross-validation, or on held-out images."""
    _add_annotation_options(parser)
    _add_output(parser, "REPORT", "An .html or .json file. Repeat for both.", action="append")
    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--folds",
        type=_parse_count,
        default=DEFAULT_FOLD_COUNT,
        metavar="N",
        help="The number of cross-validation folds (default: %(default)s).",
    )
    method.add_argument("--test", type=Path, metavar="FILE", help="Held-out annotations to test on.")
    method.add_argument(
        "--model",
        type=Path,
        help="Test this model on the ANNOTATIONS that it was not trained on. If there are none, "
        "cross-validate its settings.",
    )
    parser.add_argument(
        "--learning-curve",
        action=BooleanOptionalAction,
        default=True,
        help="Also train on a half and a quarter of the examples (default: on).",
    )
    _add_training_options(parser)
    _add_settings(parser, "search", Search)


def _configure_convert(parser: ArgumentParser) -> None:
    """Write annotations or a project in another format."""
    _add_annotation_options(parser)
    _add_export_options(parser)
    predictions = parser.add_mutually_exclusive_group()
    predictions.add_argument(
        "--min-score",
        type=_parse_score,
        metavar="X",
        help="Omit unreviewed predictions with a lower score "
        f"(default: {Search.min_score} for a project, 0 for a file).",
    )
    predictions.add_argument("--reviewed-only", action="store_true", help="Omit all unreviewed predictions.")


def _configure_shapes(parser: ArgumentParser) -> None:
    """Align landmarks or outlines, compare groups, and write a report, figures or tables. Needs no photos."""
    _add_annotation_options(parser)
    _add_scale_options(parser)
    add_shape_options(parser)


def _configure_weights(parser: ArgumentParser) -> None:
    """Download or install the pretrained backbone's weights, and print the path of their file."""
    parser.add_argument(
        "directory",
        type=Path,
        nargs="?",
        metavar="DIRECTORY",
        help="Install the model.safetensors of this directory, and download nothing.",
    )


def _add_annotation_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "annotations",
        type=Path,
        metavar="ANNOTATIONS",
        help="A TPS, COCO, CSV or other file, a directory of them, or a shapefinder-project directory.",
    )
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="The photos' directory, if not that of the annotations."
    )
    direction = parser.add_mutually_exclusive_group()
    for option, edge, is_up in (("--y-up", "bottom", True), ("--y-down", "top", False)):
        help = f"y counts from the photo's {edge} edge, whatever the format's convention."
        direction.add_argument(option, dest="y_up", action="store_const", const=is_up, help=help)
    _add_scale_unit(parser)


def _add_scale_unit(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scale-unit",
        type=_parse_unit,
        metavar="UNIT",
        help="The unit, such as mm, of scales that name none, as in a TPS file's SCALE.",
    )


def _add_export_options(parser: ArgumentParser, accepts_ruler: bool = False) -> None:
    _add_output(
        parser,
        "OUT",
        "The extension selects the format: .json (COCO), .tps, .csv (measurements), .txt (MorphoJ), "
        ".zip (ImageJ), .yaml (YOLO), .jpg or .png (overlays), .tif (labels), "
        ".mp4 (overlay video), .svg or .pdf (plot of paths). Repeat for several.",
        action="append",
    )
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="Overrides the extension's format: `geomorph` for a .tps that faces one way, `napari` or "
        "`deeplabcut` for a .csv, `paths` for a .png, or `overlay`, `labels`, `imagej`, `napari` or `yolo` "
        "for a directory.",
    )
    parser.add_argument(
        "--frame-rate",
        type=_parse_frame_rate,
        metavar="FPS",
        help="The frames recorded each second, for clips that state no times or the wrong ones.",
    )
    _add_scale_options(parser, accepts_ruler)
    add_attribute_options(parser)


def _add_scale_options(parser: ArgumentParser, accepts_ruler: bool = False) -> None:
    scales = parser.add_mutually_exclusive_group()
    scales.add_argument(
        "--scale", metavar="LENGTH", help="The length of a pixel in all images, such as 0.031mm."
    )
    scales.add_argument(
        "--scales", type=Path, metavar="FILE", help="A CSV or TPS file of each image's scale."
    )
    if accepts_ruler:
        add_ruler_option(scales)


def _add_output(parser: ArgumentParser, metavar: str, help: str, **keywords: Any) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar=metavar,
        required="default" not in keywords,
        help=help,
        **keywords,
    )


def _add_channel(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--channel", type=int, metavar="N", help=help)


def _add_training_options(parser: ArgumentParser) -> None:
    _add_channel(parser, "Read only this channel, counted from 0. The model remembers it.")
    parser.add_argument(
        "--incomplete",
        action="append",
        default=[],
        metavar="PATTERN",
        help="Photos, such as 'tank*', that have unannotated objects. They are not used as background.",
    )
    parser.add_argument(
        "--preset", choices=PRESETS, default="default", help="`paper` turns off what the paper does not have."
    )
    _add_settings(parser, "training", Parameters)


def _add_settings(parser: ArgumentParser, title: str, settings_type: type[Settings]) -> None:
    """Add an option for each field of `settings_type`."""
    group, types = parser.add_argument_group(f"{title} settings"), get_type_hints(settings_type)
    for setting in fields(settings_type):
        value_type, default = types[setting.name], setting.default
        keywords: dict[str, Any] = {"type": value_type, "metavar": "N" if value_type is int else "X"}
        if value_type is bool:
            keywords, default = {"action": BooleanOptionalAction}, "on" if default else "off"
        if choices := setting.metadata["choices"]:
            keywords = {"choices": choices}
        help = f"{setting.metadata['help'].rstrip('.')} (default: {default}).".replace("%", "%%")
        group.add_argument(f"--{setting.name.replace('_', '-')}", help=help, **keywords)


def _override_settings(settings: SettingsType, options: Namespace) -> SettingsType:
    values = {setting.name: getattr(options, setting.name, None) for setting in fields(settings)}
    return replace(settings, **{name: value for name, value in values.items() if value is not None})


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_score(text: str) -> float:
    try:
        return Search(min_score=float(text)).min_score
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number from 0 to 1") from None


def _parse_frame_rate(text: str) -> float:
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        if (frame_rate := float(Fraction(text))) > 0:
            return frame_rate
    raise ArgumentTypeError(f"{text!r} is not a positive number or fraction, such as 29.97 or 1/60")


def _parse_unit(text: str) -> str:
    if not text.isalpha() or text.casefold() in ("px", "pixel", "pixels"):
        raise ArgumentTypeError(f"{text!r} is not a unit of length, such as mm")
    return text
