"""A backbone may have loops and branches, whose bodies read the values around them."""

import numpy as np
import onnx.parser
import onnxruntime
import safetensors.numpy

from cafeboost.encoders import onnx_graphs, onnx_int8
from cafeboost.encoders.onnx_encoder import GRAPH
from cafeboost.encoders.taps import PLAIN, Tap, Viewpoint

TAPS = [Tap(), Tap(viewpoint=Viewpoint(mirrored=True))]
HEADER = '<ir_version: 10, opset_import: ["": 21]>'
ENCODER = """encoder (float[2] pixels, int64[1] view) => (float[2] out) <float[2] weight = {10, 100}> {
    doubled = Add(pixels, pixels)
    is_mirrored = Cast<to = 9>(view)
    out = If(is_mirrored) <
        then_branch = mirrored () => (float[2] one) { one = Mul(doubled, weight) },
        else_branch = plain () => (float[2] other) <float[2] own = {1, 1}> { other = Add(doubled, own) }
    >
}"""


def branching():
    model = onnx.parser.parse_model(HEADER + ENCODER)
    model.graph.node[-1].output[0] = model.graph.output[0].name = Tap().name
    return model


def test_a_graph_with_branches_is_copied_for_each_viewpoint_and_joined_to_a_head():
    head = onnx.parser.parse_model(HEADER + "head (float[2] a, float[2] b) => (float[2] out) { out = Sub(b, a) }")
    head.graph.input[0].name, head.graph.input[1].name = head.graph.node[0].input[::-1] = [tap.name for tap in TAPS]
    encoder = onnx_graphs.for_taps(onnx_int8.unfused(branching()), [PLAIN, TAPS[1].viewpoint], TAPS)
    joined = onnx_graphs.followed_by(encoder, head)
    (found,) = onnxruntime.InferenceSession(joined.SerializeToString()).run(None, {"pixels": np.float32([1, 2])})
    assert found.tolist() == [20 - 3, 400 - 5]


def test_no_path_of_this_machine_stays_in_a_branch():
    model = branching()
    model.graph.node[-1].attribute[0].g.node[0].doc_string = "/home/someone/model.py"
    assert b"someone" not in safetensors.numpy.load(onnx_graphs.packed(model))[GRAPH].tobytes()
