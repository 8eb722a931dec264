"""Rewrites a graph's products with weight matrices in 8-bit integers.

Each row of activations, which is one token of one image, gets its own scale as it arrives. So an image's vectors do not
depend on the others in a batch, and a token with huge values does not take the precision of the rest. Channels that
are always large are first scaled down, and their weights up (SmoothQuant; Xiao et al., 2023). They are found on drawn
pictures, so that a backbone has one conversion, and no trace of anyone's photos is in it.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cafeboost.data.framing import Framing
from cafeboost.encoders.comparison import drawn_pictures
from cafeboost.encoders.onnx_builder import ONNXRUNTIME, Builder
from cafeboost.encoders.onnx_encoder import session_of, session_options
from cafeboost.encoders.onnx_graphs import replace

# A CPU without VNNI adds two products of an activation and a weight in 16 bits, and 2 x 255 x 64 just fits.
LARGEST_WEIGHT = 64
# The level that stands for zero: the middle, or a low one after an activation function that leaves little below zero.
MIDDLE, LOW = 128, 24
PROBES = 4
FUSED = "MatMulIntegerToFloat"


def quantised(model: onnx.ModelProto, framing: Framing) -> onnx.ModelProto:
    """Change a `folded` graph in place."""
    graph, weights = model.graph, _weights(model.graph)
    matrices = {name for name, each in weights.items() if len(each.dims) == 2}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    if not products:
        return model
    seen = _observed(model, {each.input[0] for each in products}, framing)
    outputs, built, rows = {each.output[0] for each in products}, Builder("int8"), {}
    for node in graph.node:
        if node.output[0] not in outputs:
            built.nodes.append(node)
            continue
        (source, weight), (largest, zero) = node.input, seen[node.input[0]]
        smoothing = smoothing_of(largest)
        if source not in rows:
            rows[source] = _quantised_rows(built, built("Mul", source, 1 / smoothing), zero)
        levels, scales = levels_of(numpy_helper.to_array(weights[weight]) * smoothing[:, None], 1, LARGEST_WEIGHT)
        sums = built("Cast", built("MatMulInteger", rows[source][0], levels, np.uint8(zero)), to=onnx.TensorProto.FLOAT)
        built("Mul", built("Mul", sums, scales[0]), rows[source][1], output=node.output[0])
    return built.into(model)


def fused(model: onnx.ModelProto) -> onnx.ModelProto:
    """Join each integer product and its weights' scales in onnxruntime's own operator, which gives the same bits."""
    built, nodes = Builder("fused"), iter(model.graph.node)
    for node in nodes:
        if node.op_type != "MatMulInteger":
            built.nodes.append(node)
            continue
        (rows, levels, zero), _, scaled = node.input, next(nodes), next(nodes)
        built(FUSED, rows, levels, np.float32(1), scaled.input[1], zero, output=scaled.output[0], domain=ONNXRUNTIME)
    if all(each.domain != ONNXRUNTIME for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ONNXRUNTIME, 1))
    return built.into(model)


def unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    """Reverse `fused`, for a file that other runtimes must read too."""
    built = Builder("unfused")
    for node in model.graph.node:
        if node.op_type != FUSED:
            built.nodes.append(node)
            continue
        rows, levels, _, scales, zero, *more = node.input
        sums = built("Cast", built("MatMulInteger", rows, levels, zero), to=onnx.TensorProto.FLOAT)
        if more:  # the weights' zero, which is left out, and the bias
            built("Add", built("Mul", sums, scales), more[1], output=node.output[0])
        else:
            built("Mul", sums, scales, output=node.output[0])
    replace(model.opset_import, [each for each in model.opset_import if each.domain != ONNXRUNTIME])
    return built.into(model)


def shrunk(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store the convolutions' weights in 8 bits, in place. They are float32 again once the file is loaded."""
    built, weights = Builder("shrunk"), _weights(model.graph)
    for node in model.graph.node:
        if node.op_type == "Conv" and node.input[1] in weights:
            levels, scales = levels_of(numpy_helper.to_array(weights[node.input[1]]), 0, 127)
            node.input[1] = built("Mul", built("Cast", levels, to=onnx.TensorProto.FLOAT), scales)
        built.nodes.append(node)
    return built.into(model)


def _quantised_rows(built: Builder, values: str, zero: int) -> tuple[str, str]:
    """Add the operators that turn each row into levels from 0 to 255, and return those and the rows' scales."""
    above = built("Mul", built("ReduceMax", values, np.array([-1])), np.float32(1 / (255 - zero)))
    below = built("Mul", built("ReduceMin", values, np.array([-1])), np.float32(-1 / zero))
    scales = built("Max", above, below, np.float32(1e-20))
    return built("QuantizeLinear", built("Div", values, scales), np.float32(1), np.uint8(zero)), scales


def smoothing_of(largest: np.ndarray) -> np.ndarray:
    """Return by how much to scale each channel down, from the largest sizes that the channels reach."""
    return np.sqrt(np.maximum(largest / max(np.median(largest), 1e-6), 1))


def levels_of(weights: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Round weights, with a scale for each output channel along `axis`."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scales = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-20) / largest
    return np.rint(weights / scales).astype(np.int8), scales


def _observed(model: onnx.ModelProto, values: set[str], framing: Framing) -> Mapping[str, tuple[np.ndarray, int]]:
    """Return, for each of these values, its channels' largest sizes and the level that should stand for zero."""
    graph, names, count = model.graph, sorted(values), len(model.graph.output)
    graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(values - {each.name for each in graph.output})))
    session = session_of(model.SerializeToString(), session_options(prepacking=False))
    del graph.output[count:]
    view = {"view": np.array([0])} if len(graph.input) > 1 else {}
    highs, lows = dict.fromkeys(names, np.float32(0)), dict.fromkeys(names, np.float32(0))
    for picture in drawn_pictures(framing, range(PROBES)):
        for name, found in zip(names, session.run(names, {"pixels": picture[None], **view}), strict=True):
            rows = found.reshape(-1, found.shape[-1])
            highs[name], lows[name] = np.maximum(highs[name], rows.max(0)), np.maximum(lows[name], -rows.min(0))
    return {
        name: (np.maximum(highs[name], lows[name]), LOW if 8 * lows[name].max() < highs[name].max() else MIDDLE)
        for name in names
    }


def _weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {each.name: each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
