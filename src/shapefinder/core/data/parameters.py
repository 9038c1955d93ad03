"""Training and detection settings. The command line, the widgets and the manual read these definitions."""

from dataclasses import dataclass, field, fields
from typing import Any

from shapefinder.core.runtime.errors import ShapefinderError

DEFAULT_FOLD_COUNT = 5
"""The number of cross-validation folds in an evaluation."""
MIN_SPECIMEN_COUNT = 3
"""The minimum number of specimens for training, and for any shape model."""
MIN_SMALLEST, MAX_LARGEST = 0.05, 20
"""The limits of `Search.smallest` and `Search.largest`."""


def define_setting(
    default: Any,
    label: str,
    help: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """Return a dataclass field whose metadata describe a setting.

    Parameters
    ----------
    default : Any
        The default value.
    label : str
        The label in the widgets.
    help : str
        The tooltip in the widgets and the help text of the command-line option.
    limits : tuple of float, optional
        The inclusive minimum and maximum.
    choices : tuple of str, optional
        The allowed values of a text setting.
    """
    return field(
        default=default, metadata={"label": label, "help": help, "limits": limits, "choices": choices}
    )


@dataclass(frozen=True)
class Settings:
    """Base class of settings made with `define_setting`. It rejects values outside their limits."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, limits = getattr(self, setting.name), setting.metadata["limits"]
            if limits and not limits[0] <= value <= limits[1]:
                raise ShapefinderError(f"{setting.name} must be from {limits[0]} to {limits[1]}, not {value}")
            if (choices := setting.metadata["choices"]) and value not in choices:
                raise ShapefinderError(f"{setting.name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class Parameters(Settings):
    """Training hyperparameters, which are saved with the model. Each field's metadata describe it."""

    block_rows: int = define_setting(2, "Block rows", "Number of or-nodes across the object.", (1, 4))
    block_columns: int = define_setting(3, "Block columns", "Number of or-nodes along the object.", (1, 6))
    max_leaves: int = define_setting(
        3, "Leaves per block", "Maximum number of alternative contours (leaf nodes) per or-node.", (1, 8)
    )
    n_modes: int = define_setting(
        10, "Shape modes", "Number of principal components in the shape prior.", (1, 100)
    )
    outline_points: int = define_setting(
        25, "Outline points", "Number of points that represent an outline in the shape prior.", (8, 200)
    )
    penalty: float = define_setting(
        0.005, "Penalty D", "Weight of the training loss relative to the L2 regularization.", (1e-5, 10)
    )
    max_rounds: int = define_setting(6, "Rounds", "Maximum number of dCCCP iterations.", (1, 30))
    epsilon: float = define_setting(
        0.3,
        "Restructuring bound",
        "Maximum fraction of examples reassigned to another leaf per iteration; 0 for plain CCCP.",
        (0, 1),
    )
    contour_weight: float = define_setting(
        0.5,
        "Contour weight",
        "Weight of the contour descriptor in a node's feature vector; 0 omits it.",
        (0, 10),
    )
    geometry_weight: float = define_setting(
        1.0,
        "Geometry weight",
        "Weight of a fragment's length, strength and position in a leaf's feature vector; 0 omits them.",
        (0, 10),
    )
    pooling_weight: float = define_setting(
        0.0,
        "Pooled contour weight",
        "Weight of the orientation histograms of all fragments in the root's feature vector; 0 omits them.",
        (0, 10),
    )
    pb_resolution: int = define_setting(
        0,
        "Pb resolution",
        "Object length in pixels at which fragments are traced on Pb; 0 for a faster, coarser boundary map.",
        (0, 2000),
    )
    root_verification: bool = define_setting(
        True, "Root verification", "Score the selected contour fragments jointly at the root node."
    )
    scales_per_octave: int = define_setting(
        3, "Scales per octave", "Number of sizes searched per factor of two.", (1, 8)
    )
    shortlist: int = define_setting(
        100,
        "Shortlist",
        "Number of low-scoring windows per image that pass the proposal filter; 0 scores every window.",
        (0, 10000),
    )
    dense_cells: bool = define_setting(
        True, "Dense cells", "Add gradient orientation histograms to node features."
    )
    max_views: int = define_setting(
        5, "Mixture components", "Maximum number of components (viewpoints or bends) at the root.", (1, 12)
    )
    learn_boundaries: bool = define_setting(
        True, "Learn boundaries", "Train a boundary detector on the outlines, and use it if it is accurate."
    )
    augment: bool = define_setting(
        True, "Augment", "Also train on examples warped to shapes sampled from the shape prior."
    )
    trace: bool = define_setting(
        True, "Segment outlines", "Segment each object's outline with a pixel classifier."
    )
    mcmc_steps: int = define_setting(
        0,
        "MCMC steps",
        "Without segmentation, the number of sampler steps that fit the shape prior to the edges.",
        (0, 100_000),
    )
    pixel_steps: int = define_setting(
        700, "Pixel classifier steps", "Number of optimizer steps per pixel classifier.", (1, 100_000)
    )
    rescore: bool = define_setting(True, "Rescore", "Score each detection again after its shape is fitted.")
    seed: int = define_setting(0, "Seed", "Random seed. The same seed gives the same model.", (0, 2**31 - 1))
    backbone: str = define_setting(
        "auto",
        "Pretrained backbone",
        "Use pretrained features: in the stages where they lower the out-of-fold error, always, or never.",
        choices=("auto", "on", "off"),
    )

    @property
    def searches_exhaustively(self) -> bool:
        """Whether the trees score all windows at once, which only trees of contours alone can."""
        return not self.shortlist and not self.dense_cells


@dataclass(frozen=True)
class Search(Settings):
    """The score threshold and the pose range of a detection run. Each field's metadata describe it."""

    min_score: float = define_setting(
        0.5, "Minimum score", "Detections with a lower probability are discarded.", (0, 1)
    )
    smallest: float = define_setting(
        0.7, "Minimum size", "Minimum object size, as a multiple of the smallest example.", (MIN_SMALLEST, 1)
    )
    largest: float = define_setting(
        1.4, "Maximum size", "Maximum object size, as a multiple of the largest example.", (1, MAX_LARGEST)
    )
    angle_margin: float = define_setting(
        20.0,
        "Rotation margin",
        "Degrees of rotation searched beyond the examples' range; 180 for any rotation.",
        (0, 180),
    )
    widen: bool = define_setting(
        True, "Widen if needed", "Search other sizes and angles where the usual ones explain a photo poorly."
    )
    specimen_count: int = define_setting(
        0,
        "Specimens per photo",
        "Expected number of specimens in each photo; 0 to learn it from the examples.",
        (0, 10_000),
    )


@dataclass(frozen=True)
class Tracking(Settings):
    """The settings that link a clip's detections into tracks. Each field's metadata describe it."""

    animal_count: int = define_setting(
        0,
        "Animals",
        "Number of animals in the clip, which limits the tracks and closes their gaps; 0 if it is unknown.",
        (0, 10_000),
    )
    max_gap: int = define_setting(
        30, "Maximum gap", "Maximum number of consecutive frames in which a track is interpolated.", (0, 1000)
    )
    search_interval: int = define_setting(
        25, "Search interval", "Number of frames between full searches for new animals.", (1, 250)
    )


PRESETS = {
    "default": Parameters(),
    "paper": Parameters(
        max_rounds=5,
        pooling_weight=0.5,
        pb_resolution=320,
        scales_per_octave=2,
        shortlist=0,
        dense_cells=False,
        max_views=1,
        learn_boundaries=False,
        augment=False,
        trace=False,
        mcmc_steps=300,
        rescore=False,
        backbone="off",
    ),
}
