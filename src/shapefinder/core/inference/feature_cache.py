"""The features of one image, shared by several searches of it."""

from dataclasses import dataclass, field

from shapefinder.core.data.parameters import Search
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage, Pyramid
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.models.part_classifier import PartClassifier
from shapefinder.core.models.token_novelty import ImageTokens


@dataclass(frozen=True, eq=False)
class FeatureCache:
    """Caches an image's features for one model and its variants from `model_variants`.

    Attributes
    ----------
    image : InputImage
    """

    image: InputImage
    _pyramids: dict[float, Pyramid] = field(default_factory=dict, init=False)
    _features: dict[tuple[str, float, float], FeaturePyramid] = field(default_factory=dict, init=False)
    _tokens: dict[tuple[int, int], ImageTokens] = field(default_factory=dict, init=False)

    def get_features(self, model: Model, detector: CategoryDetector, search: Search) -> FeaturePyramid:
        """Return the features that `detector` of `model` reads in `search`."""
        step = model.compute_finest_step(search)
        if step not in self._pyramids:
            self._pyramids[step] = self.image.build_pyramid(step)
        key = detector.category, step, detector.reference_length
        if key not in self._features:
            self._features[key] = self._build_features(model, detector, self._pyramids[step])
        return self._features[key]

    def get_tokens(self, model: Model, classifier: PartClassifier, pyramid: Pyramid) -> ImageTokens:
        """Return the tokens that `classifier` reads, with one pass of the backbone for each grid."""
        _, grid_shape = classifier.layout.place(pyramid.shape)
        if grid_shape not in self._tokens:
            assert model.backbone
            self._tokens[grid_shape] = ImageTokens.from_pyramid(model.backbone, classifier.layout, pyramid)
        return self._tokens[grid_shape]

    def _build_features(self, model: Model, detector: CategoryDetector, pyramid: Pyramid) -> FeaturePyramid:
        part_maps = None
        if classifier := detector.part_classifier:
            tokens = self.get_tokens(model, classifier, pyramid)
            part_maps = classifier.classify_tokens(tokens.tokens, tokens.matrix, pyramid.shape)
        return FeaturePyramid(pyramid, detector.reference_length, detector.boundary_network, part_maps)
