"""The ONNX graph of the backbone, built from the published weights of DINOv2-small with registers.

The network is the vision transformer of Oquab et al. (2023) and Darcet et al. (2023). Its makers publish
no ONNX file. The graph uses ONNX Runtime's fused attention and GELU operators.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from shapefinder.core.features.backbone import POSITION_GRID_SIZE, TOKEN_WIDTH
from shapefinder.core.runtime.arrays import Array

# The tokens after these blocks are concatenated. The last two blocks did not lower the landmark error.
_OUTPUT_BLOCKS = (6, 10)
_HEAD_COUNT = 6
_NORM_EPSILON = 1e-6
_RUNTIME_DOMAIN = "com.microsoft"
_OPSET_VERSION, _IR_VERSION = 17, 9


class _GraphBuilder:
    """Collects nodes and constants, and names each node's output."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"node_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_linear(self, tokens: str, layer: str) -> str:
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return self.add_node("Add", self.add_node("MatMul", tokens, weight.reshape(len(weight), -1).T), bias)

    def add_norm(self, tokens: str, layer: str) -> str:
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return self.add_node("LayerNormalization", tokens, weight, bias, epsilon=_NORM_EPSILON)

    def add_residual(self, tokens: str, update: str, layer_scale: str) -> str:
        return self.add_node(
            "Add", tokens, self.add_node("Mul", update, self.weights[f"{layer_scale}.lambda1"])
        )

    def add_block(self, tokens: str, block: str) -> str:
        normalized = self.add_norm(tokens, f"{block}.norm1")
        projections = [
            self.add_linear(normalized, f"{block}.attention.attention.{name}")
            for name in ("query", "key", "value")
        ]
        attended = self.add_node(
            "MultiHeadAttention", *projections, domain=_RUNTIME_DOMAIN, num_heads=_HEAD_COUNT
        )
        update = self.add_linear(attended, f"{block}.attention.output.dense")
        tokens = self.add_residual(tokens, update, f"{block}.layer_scale1")
        hidden = self.add_linear(self.add_norm(tokens, f"{block}.norm2"), f"{block}.mlp.fc1")
        update = self.add_linear(self.add_node("Gelu", hidden, domain=_RUNTIME_DOMAIN), f"{block}.mlp.fc2")
        return self.add_residual(tokens, update, f"{block}.layer_scale2")

    def _add_constant(self, value: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name


def build_backbone_graph(weights: Mapping[str, Array]) -> bytes:
    """Return the serialized ONNX model that `Backbone` runs.

    Parameters
    ----------
    weights : mapping of str to ndarray of float32
        The tensors of the published safetensors file, by name.

    Returns
    -------
    bytes
        A model with the inputs `patches` (1, token_count, 588), `row_weights` (rows, 37) and
        `column_weights` (columns, 37), which interpolate the position embeddings. Its output is
        (1, 5 + token_count, 768): the class and register tokens, then the patch tokens in row order.
    """
    graph = _GraphBuilder(weights)
    positions = weights["embeddings.position_embeddings"]
    by_row = graph.add_node("MatMul", "row_weights", positions[0, 1:].reshape(POSITION_GRID_SIZE, -1))
    by_row = graph.add_node("Reshape", by_row, np.array([-1, POSITION_GRID_SIZE, TOKEN_WIDTH], np.int64))
    interpolated = graph.add_node("MatMul", "column_weights", by_row)
    interpolated = graph.add_node("Reshape", interpolated, np.array([1, -1, TOKEN_WIDTH], np.int64))
    embedded = graph.add_linear("patches", "embeddings.patch_embeddings.projection")
    class_token = weights["embeddings.cls_token"] + positions[:, :1]
    prefix = np.concatenate([class_token, weights["embeddings.register_tokens"]], axis=1)
    tokens = graph.add_node("Concat", prefix, graph.add_node("Add", embedded, interpolated), axis=1)

    outputs = []
    for index in range(max(_OUTPUT_BLOCKS)):
        tokens = graph.add_block(tokens, f"encoder.layer.{index}")
        if index + 1 in _OUTPUT_BLOCKS:
            outputs.append(graph.add_norm(tokens, "layernorm"))
    output = graph.add_node("Concat", *outputs, axis=2)

    def describe_tensor(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)

    inputs = [describe_tensor(name) for name in ("patches", "row_weights", "column_weights")]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "backbone", inputs, [describe_tensor(output)], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET_VERSION), helper.make_opsetid(_RUNTIME_DOMAIN, 1)],
        ir_version=_IR_VERSION,
    )
    return bytes(model.SerializeToString())
