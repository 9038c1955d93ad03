from .analysis.evaluation import Evaluation
from .analysis.report import write_report
from .analysis.shape_report.writing import write_shape_analysis
from .analysis.shapes import ShapeAnalysis
from .analysis.statistics.settings import ShapeSettings
from .analysis.tracks.motion import TrackMotion
from .api.analysis import analyse_shapes
from .api.annotations import read_annotations, read_landmarks, write_annotations
from .api.detection import detect, detect_files
from .api.scales import apply_ruler, mark_ruler, measure_scales, write_scales
from .api.tracking import track
from .api.tracks import measure_tracks
from .api.training import evaluate, train
from .api.weights import install_weights
from .core.data.dataset import Dataset, Photo
from .core.data.parameters import PRESETS, Parameters, Search, Tracking
from .core.data.scheme import Curve, Distance, Scheme
from .core.data.specimen import Detection, Specimen
from .core.inference.rulers.reading import RulerReading
from .core.inference.rulers.ruler import Ruler
from .core.models.model import Model
from .core.morphometrics.measurements import measure
from .core.runtime.errors import ShapefinderError
from .io.attributes.assignment import assign_attributes
from .io.images.reading import read_image
from .io.serialization.model_file import load_model, save_model
from .workflows.detect import Batch
from .workflows.rulers import ScaleBatch
from .workflows.track import TrackingBatch

__all__ = [
    "PRESETS",
    "Batch",
    "Curve",
    "Dataset",
    "Detection",
    "Distance",
    "Evaluation",
    "Model",
    "Parameters",
    "Photo",
    "Ruler",
    "RulerReading",
    "ScaleBatch",
    "Scheme",
    "Search",
    "ShapeAnalysis",
    "ShapeSettings",
    "ShapefinderError",
    "Specimen",
    "TrackMotion",
    "Tracking",
    "TrackingBatch",
    "analyse_shapes",
    "apply_ruler",
    "assign_attributes",
    "detect",
    "detect_files",
    "evaluate",
    "install_weights",
    "load_model",
    "mark_ruler",
    "measure",
    "measure_scales",
    "measure_tracks",
    "read_annotations",
    "read_image",
    "read_landmarks",
    "save_model",
    "track",
    "train",
    "write_annotations",
    "write_report",
    "write_scales",
    "write_shape_analysis",
]
