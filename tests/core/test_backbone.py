"""The backbone's graph against a plain transformer, and the token classifiers' building blocks."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import erf, log_softmax, softmax

from shapefinder.core.features.backbone import (
    PATCH_SIZE,
    POSITION_GRID_SIZE,
    TOKEN_SIZE,
    TOKEN_WIDTH,
    Backbone,
    compute_resampling_matrix,
)
from shapefinder.core.features.backbone_graph import build_backbone_graph
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.part_classifier import extract_image_tokens
from shapefinder.core.models.token_localizer import extract_aligned_tokens
from shapefinder.core.training.solvers.softmax_regression import fit_softmax

BLOCK_COUNT, HEAD_COUNT, HIDDEN_WIDTH = 10, 6, 32


@pytest.fixture(scope="module")
def weights():
    """Random tensors with the published names and shapes, except for a narrower hidden layer."""
    rng, tensors = np.random.default_rng(0), {}

    def add_layer(name, *shape):
        gain = np.prod(shape[1:]) ** -0.5
        tensors[f"{name}.weight"] = rng.normal(len(shape) == 1, gain if shape[1:] else 0.1, shape)
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    for name, count in ("cls_token", 1), ("register_tokens", 4), ("position_embeddings", 1 + 37**2):
        tensors[f"embeddings.{name}"] = rng.normal(size=(1, count, TOKEN_WIDTH))
    add_layer("embeddings.patch_embeddings.projection", TOKEN_WIDTH, 3, PATCH_SIZE, PATCH_SIZE)
    add_layer("layernorm", TOKEN_WIDTH)
    for block in (f"encoder.layer.{index}" for index in range(BLOCK_COUNT)):
        for name in "attention.query", "attention.key", "attention.value", "output.dense":
            add_layer(f"{block}.attention.{name}", TOKEN_WIDTH, TOKEN_WIDTH)
        add_layer(f"{block}.mlp.fc1", HIDDEN_WIDTH, TOKEN_WIDTH)
        add_layer(f"{block}.mlp.fc2", TOKEN_WIDTH, HIDDEN_WIDTH)
        for number in 1, 2:
            add_layer(f"{block}.norm{number}", TOKEN_WIDTH)
            tensors[f"{block}.layer_scale{number}.lambda1"] = rng.uniform(0.2, 1, TOKEN_WIDTH)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


@pytest.fixture(scope="module")
def backbone(weights):
    graph = build_backbone_graph(weights)
    return Backbone(lambda: graph)


def resample_cubic(samples, count):
    """Resample the first axis with Keys' kernel for a = -0.75, widened when it reduces."""
    ratio, resampled = len(samples) / count, []
    for index in range(count):
        x = abs(np.arange(len(samples)) + 0.5 - (index + 0.5) * ratio) / max(ratio, 1)
        kernel = np.select(
            [x < 1, x < 2], [np.polyval([1.25, -2.25, 0, 1], x), np.polyval([-0.75, 3.75, -6, 3], x)]
        )
        resampled.append(np.average(samples, axis=0, weights=kernel))
    return np.array(resampled)


def compute_reference_tokens(weights, image):
    """Run the vision transformer on a (rows, columns, 3) image from 0 to 1, in float64."""

    def apply_linear(tokens, layer):
        return tokens @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]

    def normalize(tokens, layer):
        centred = tokens - tokens.mean(axis=1, keepdims=True)
        standardized = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-6)
        return standardized * weights[f"{layer}.weight"] + weights[f"{layer}.bias"]

    rows, columns = image.shape[0] // PATCH_SIZE, image.shape[1] // PATCH_SIZE
    pixels = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    patches = pixels.reshape(rows, PATCH_SIZE, columns, PATCH_SIZE, 3)
    embedding = "embeddings.patch_embeddings.projection"
    tokens = np.einsum("rycxk,okyx->rco", patches, weights[f"{embedding}.weight"])
    class_position, *positions = weights["embeddings.position_embeddings"][0]
    grid = np.reshape(positions, (POSITION_GRID_SIZE, POSITION_GRID_SIZE, -1))
    tokens += [resample_cubic(row, columns) for row in resample_cubic(grid, rows)]
    tokens = np.vstack(
        [
            weights["embeddings.cls_token"][0] + class_position,
            weights["embeddings.register_tokens"][0],
            tokens.reshape(-1, TOKEN_WIDTH) + weights[f"{embedding}.bias"],
        ]
    )
    outputs = []
    for block in (f"encoder.layer.{index}" for index in range(BLOCK_COUNT)):
        normalized = normalize(tokens, f"{block}.norm1")
        queries, keys, values = (
            np.hsplit(apply_linear(normalized, f"{block}.attention.attention.{name}"), HEAD_COUNT)
            for name in ("query", "key", "value")
        )
        heads = [
            softmax(query @ key.T / np.sqrt(query.shape[1]), axis=1) @ value
            for query, key, value in zip(queries, keys, values, strict=True)
        ]
        update = apply_linear(np.hstack(heads), f"{block}.attention.output.dense")
        tokens = tokens + weights[f"{block}.layer_scale1.lambda1"] * update
        hidden = apply_linear(normalize(tokens, f"{block}.norm2"), f"{block}.mlp.fc1")
        update = apply_linear(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, f"{block}.mlp.fc2")
        tokens = tokens + weights[f"{block}.layer_scale2.lambda1"] * update
        outputs.append(normalize(tokens, "layernorm")[5:].reshape(rows, columns, -1))
    return np.dstack([outputs[5], outputs[9]])


def extract_whole_image(backbone, image):
    first_centre = (PATCH_SIZE - 1) / 2
    matrix = np.array([[PATCH_SIZE, 0, first_centre], [0, PATCH_SIZE, first_centre]])
    shape = image.shape[0] // PATCH_SIZE, image.shape[1] // PATCH_SIZE
    return backbone.extract_tokens(InputImage.from_array(image).build_pyramid(), matrix, shape)


def draw_noise(rows, columns, channel_count):
    shape = rows * PATCH_SIZE, columns * PATCH_SIZE, channel_count
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("rows", "columns", "channel_count"), [(3, 5, 3), (4, 2, 1), (2, 40, 3)])
def test_the_graph_matches_a_plain_transformer(rows, columns, channel_count, weights, backbone):
    image = draw_noise(rows, columns, channel_count)
    expected = compute_reference_tokens(weights, np.broadcast_to(image / 255, (*image.shape[:2], 3)))
    np.testing.assert_allclose(extract_whole_image(backbone, image), expected, atol=2e-3)


def test_a_pickled_backbone_gives_the_same_tokens_and_is_restored_once(backbone):
    content, image = pickle.dumps(backbone), draw_noise(2, 2, 3)
    restored = pickle.loads(content)
    assert pickle.loads(content) is restored
    np.testing.assert_array_equal(extract_whole_image(restored, image), extract_whole_image(backbone, image))


def test_resampling_to_the_same_length_is_the_identity():
    np.testing.assert_allclose(compute_resampling_matrix(7, 7), np.eye(7), atol=1e-7)


class CoordinateBackbone:
    """Each token holds its image coordinates, and then its distances from its crop's four borders."""

    def __init__(self):
        self.token_counts = []

    def extract_tokens(self, pyramid, matrix, shape, gains=None):
        self.token_counts.append(shape[0] * shape[1])
        indices, tokens = np.dstack(np.indices(shape)), np.zeros((*shape, TOKEN_SIZE), np.float32)
        tokens[..., :2] = indices @ matrix[:, :2].T + matrix[:, 2]
        tokens[..., 2:6] = np.dstack([indices, np.subtract(shape, 1) - indices])
        return tokens


@pytest.mark.parametrize("shape", [(36, 36), (37, 36), (61, 95), (5, 300)])
def test_blocks_cover_the_grid_and_give_each_token_context(shape):
    backbone, matrix = CoordinateBackbone(), np.array([[3.0, -4, 500], [4, 3, -20]])
    tokens = extract_image_tokens(backbone, None, matrix, shape)
    expected = CoordinateBackbone().extract_tokens(None, matrix, shape)
    np.testing.assert_allclose(tokens[..., :2], expected[..., :2], atol=1e-3)
    assert (tokens[..., 2:6] >= np.minimum(expected[..., 2:6], 3)).all()
    assert max(backbone.token_counts) <= 36**2 and sum(backbone.token_counts) < 1.5 * np.prod(shape)


@pytest.mark.parametrize("axis", [0, 2])
def test_softmax_regression_matches_a_derivative_free_reference(axis):
    rng, regularization = np.random.default_rng(axis), 0.02
    inputs = rng.normal(size=(8, 5, 2)).astype(np.float32)
    offsets = rng.normal(size=(3, 1, 5)).astype(np.float32)
    logits = np.einsum("of,nmf->onm", 2 * rng.normal(size=(3, 2)), inputs)
    # Groups have different weights, and the first has none.
    targets = (softmax(logits, axis=axis) * np.linspace(0, 2, 8)[:, None]).astype(np.float32)

    def compute_loss(variables):
        weights, loss = variables.reshape(3, 2), 0
        for group, group_targets in zip(inputs, targets.transpose(1, 0, 2), strict=True):
            loss -= (group_targets * log_softmax(weights @ group.T + offsets[:, 0], axis // 2)).sum()
        return loss / len(inputs) + regularization * (weights**2).sum()

    expected = minimize(compute_loss, np.zeros(6), method="Powell", tol=1e-8).x.reshape(3, 2)
    assert abs(expected).max() > 0.5
    np.testing.assert_allclose(
        fit_softmax(inputs, targets, axis, offsets, regularization, 100), expected, atol=0.01
    )


def test_a_distorted_crop_shows_the_template_points_after_the_distortion():
    class MatrixRecorder:
        def extract_tokens(self, pyramid, matrix, shape, gains):
            return matrix

    grid, pose, distortion = (
        Grid(4, 6, 0.2, 0.1, 0),
        Pose(40, 50, 60, 30, True),
        np.array([[1.2, 0.1], [0, 0.8]]),
    )
    image = InputImage.from_array(draw_noise(6, 8, 3))
    matrix = extract_aligned_tokens(MatrixRecorder(), image, grid, pose, None, distortion)
    expected = pose.to_image(distortion @ grid.to_template(np.array([2.5, 3.5])))
    np.testing.assert_allclose(matrix @ [2, 3, 1], expected)
