"""Changes to an encoder's ONNX graph: between the exporter, the stored file and `export`."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
from onnx import helper, numpy_helper

from cafeboost.core.arrays import Arrays
from cafeboost.encoders.onnx_encoder import GRAPH, session_of, session_options
from cafeboost.encoders.taps import PLAIN, Tap, Viewpoint

_INLINE_VALUES = 128  # smaller weights stay in the graph, where shape inference needs some of them


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Compute all that depends on weights alone, so that each weight reaches its operator as a constant."""
    options = session_options(prepacking=False)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators only
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        session_of(model.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"])
        result = onnx.load(options.optimized_model_filepath)
    replace(result.opset_import, model.opset_import)  # onnxruntime lists every domain that it knows
    return result


def packed(model: onnx.ModelProto) -> bytes:
    """Return the file that `OnnxEncoder` reads. The model loses its weights."""
    graph, weights, small = model.graph, {}, []
    for tensor in graph.initializer:
        array, name = numpy_helper.to_array(tensor), tensor.name
        if array.size > _INLINE_VALUES and array.dtype in ("float32", "int8"):
            weights[name] = np.asarray(array, order="C")
        else:
            small.append(numpy_helper.from_array(array, name))
    nodes = [node for each in with_bodies(graph) for node in each.node]
    for node in nodes:
        node.name = ""  # or copies of it would clash
    if any(node.op_type.startswith("MatMulInteger") for node in graph.node):
        # A packed float matrix rounds otherwise, and only one of the sessions packs. An input's default never is.
        for name in sorted({node.input[1] for node in graph.node if node.op_type == "Gemm"} & weights.keys()):
            graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, weights[name].shape))
    described: list[Any] = [model, graph, *graph.input, *graph.output, *nodes]
    for each in described:  # these hold paths of this machine
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
    replace(graph.initializer, small)
    graph.ClearField("value_info")
    return safetensors.numpy.save(weights | {GRAPH: np.frombuffer(model.SerializeToString(), np.uint8)})


def unpacked(structure: bytes, weights: Arrays) -> onnx.ModelProto:
    model = onnx.load_from_string(structure)
    model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in weights.items())
    return model


def for_taps(model: onnx.ModelProto, viewpoints: Sequence[Viewpoint], taps: Collection[Tap]) -> onnx.ModelProto:
    """Replace the input `view` by a copy of the operators for each viewpoint. The copies share their weights."""
    graph, nodes, outputs = model.graph, [], []
    shared, types = {"", "pixels", *(each.name for each in graph.initializer)}, {o.name: o.type for o in graph.output}
    for viewpoint in dict.fromkeys(tap.viewpoint for tap in taps):
        view = viewpoints.index(viewpoint)
        nodes.append(helper.make_node("Constant", [], [f"{view}/view"], value_ints=[view]))
        nodes += _prefixed(onnx.GraphProto(node=graph.node), f"{view}/", shared).node
        for tap in (tap for tap in taps if tap.viewpoint == viewpoint):
            name = tap._replace(viewpoint=PLAIN).name
            nodes.append(helper.make_node("Identity", [f"{view}/{name}"], [tap.name]))
            outputs.append(helper.make_value_info(tap.name, types[name]))
    replace(graph.node, nodes)
    replace(graph.output, outputs)
    replace(graph.input, [each for each in graph.input if each.name == "pixels"])
    return model


def followed_by(encoder: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    """Feed an encoder's outputs to the head's inputs of the same names. It is done in place, to copy no weight."""
    graph = _prefixed(encoder.graph, "encoder/", {"", "pixels"})
    graph.node.extend(helper.make_node("Identity", [f"encoder/{each.name}"], [each.name]) for each in head.graph.input)
    graph.node.extend(head.graph.node)
    replace(graph.output, head.graph.output)
    graph.initializer.extend(head.graph.initializer)
    versions = {each.domain: each.version for each in encoder.opset_import}
    for each in head.opset_import:
        if versions.setdefault(each.domain, each.version) != each.version:
            raise ValueError(f"its encoder has operators of version {versions[each.domain]}, and not {each.version}")
    replace(encoder.opset_import, [helper.make_opsetid(*each) for each in versions.items()])
    return encoder


def replace(field: Any, items: Iterable[object]) -> None:
    """Give a repeated field of a protocol buffer other items."""
    items = list(items)
    del field[:]
    field.extend(items)


def _prefixed(graph: onnx.GraphProto, prefix: str, shared: Collection[str]) -> onnx.GraphProto:
    """Put a prefix before every name that is not shared, in place."""
    for part in with_bodies(graph):
        for names in (names for node in part.node for names in (node.input, node.output)):
            names[:] = [name if name in shared else prefix + name for name in names]
        named: list[Any] = [*part.node, *part.input, *part.output, *part.value_info, *part.initializer]
        for each in named:
            each.name = each.name if each.name in shared else prefix + each.name
    return graph


def with_bodies(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and the bodies of its loops and branches, which may read its values."""
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from with_bodies(attribute.g)
