"""Writes ONNX graphs one operator at a time."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cafeboost.encoders.onnx_encoder import session_of, session_options
from cafeboost.encoders.onnx_graphs import replace, with_bodies

OPSET = 21  # fixed, so that a newer library does not write graphs that an older onnxruntime refuses
ONNXRUNTIME = "com.microsoft"  # the domain of its own operators


class Builder:
    """Collects a graph's operators. Calling it adds one, whose inputs are names or constants, and names its output."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix, self._constants = prefix, dict[tuple[Any, ...], onnx.TensorProto]()

    def __call__(self, operator: str, *inputs: Any, output: str = "", unused: int = 0, **attributes: Any) -> str:
        """`unused` counts the operator's outputs that come before the wanted one."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        output = output or f"{self._prefix}/{len(self.nodes)}"
        outputs = [*(f"{output}/{number}" for number in range(unused)), output]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return output

    def into(self, model: onnx.ModelProto) -> onnx.ModelProto:
        replace((graph := model.graph).node, self.nodes)
        used = {name for part in with_bodies(graph) for node in part.node for name in node.input}
        for place in reversed(range(len(graph.initializer))):  # one at a time, since `replace` would copy the others
            if graph.initializer[place].name not in used:
                del graph.initializer[place]
        graph.initializer.extend(each for each in self._constants.values() if each.name in used)
        return model

    def _constant(self, array: np.ndarray) -> str:
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"{self._prefix}/constant/{len(self._constants)}")
        return self._constants[key].name


class Value(str):
    """The name of a value in a graph. `seen` is what it holds for the probe pictures."""

    seen: np.ndarray

    @classmethod
    def of(cls, name: str, seen: np.ndarray) -> "Value":
        value = cls(name)
        value.seen = seen
        return value


class Tracer(Builder):
    """Writes an encoder's graph, and runs each operator on a few probe pictures as soon as it is added.

    So a weight can be rounded to suit the values that reach it, and the network is never whole in float32.
    """

    def __init__(self, prefix: str, probes: np.ndarray) -> None:
        super().__init__(prefix)
        self.pixels, self.view = Value.of("pixels", probes), Value.of("view", np.array([0]))

    def __call__(self, operator: str, *inputs: Any, **more: Any) -> Value:
        name, node = super().__call__(operator, *inputs, **more), self.nodes[-1]
        arrays = (each.seen if isinstance(each, Value) else np.asarray(each) for each in inputs)
        feeds = {key: array for key, array in zip(node.input, arrays, strict=True) if key}
        step = _model([node], [_declared(key, array.dtype, array.shape) for key, array in feeds.items()], [])
        step.graph.output.append(helper.make_empty_tensor_value_info(name))
        return Value.of(name, session_of(step.SerializeToString(), session_options()).run([name], feeds)[0])

    def finished(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """Return the graph, which takes any number of pictures."""

        def batched(name: str, value: Value) -> onnx.ValueInfoProto:
            return _declared(name, value.seen.dtype, ("batch", *value.seen.shape[1:]))

        for name, value in outputs.items():
            self("Identity", value, output=name)
        used = set(outputs)
        for node in reversed(self.nodes):  # some operators were added only to see their values
            used |= set(node.input) if node.output[-1] in used else set()
        self.nodes = [node for node in self.nodes if node.output[-1] in used]
        inputs = [batched(self.pixels, self.pixels), _declared(self.view, self.view.seen.dtype, (1,))]
        return self.into(_model([], inputs, [batched(*each) for each in outputs.items()]))


def _declared(name: str, dtype: np.dtype, shape: tuple[int | str, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _model(
    nodes: list[onnx.NodeProto], inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    operators = [helper.make_opsetid("", OPSET), helper.make_opsetid(ONNXRUNTIME, 1)]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs)
    return helper.make_model(graph, opset_imports=operators, ir_version=10)
