"""A converted backbone, run by onnxruntime on the CPU."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import onnxruntime

from cafeboost.core.arrays import digest_json
from cafeboost.core.errors import CafeboostError, DamagedError, cause, is_out_of_memory
from cafeboost.core.parallel import in_order, usable_cores
from cafeboost.core.progress import Progress
from cafeboost.core.tensor_files import Entry, arrays_in, entries
from cafeboost.data import lazy
from cafeboost.data.framing import Framing
from cafeboost.data.handles import FramedPicture
from cafeboost.encoders.encoder import Batch, Encoder, decoded
from cafeboost.encoders.taps import PLAIN, Tap, Viewpoint

if TYPE_CHECKING:
    import onnx

GRAPH = "graph"  # the array that holds the graph, beside those that hold its weights
MERGED = "int8-merged"
_MOST_THREADS = 32
_ONNX_TYPES = {"F32": 1, "U8": 2, "I8": 3}


class OnnxEncoder(Encoder):
    """Encodes each image by itself: a lone one on all cores, and several with a core each, which is faster.

    `content` is a safetensors file of a graph and its weights. The graph takes `pixels` and the position of a `view`
    among the `viewpoints`, and has an output for each tap. `source` is the identity of the original backbone.
    """

    kind = "onnx"

    def __init__(
        self, content: bytes, framing: Framing, source: str, precision: str, viewpoints: list[Viewpoint]
    ) -> None:
        self.content, self.framing, self.source = content, framing, source
        self.precision, self.viewpoints, self.threads = precision, viewpoints, min(_MOST_THREADS, usable_cores())
        self.weights = arrays_in(content)
        self.structure = self.weights.pop(GRAPH).tobytes()
        if b"location" in self.structure:  # the key by which an ONNX tensor names a file, however deeply it is nested
            raise DamagedError("the model's encoder refers to another file, so it was not written by cafeboost")
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        self._making, self._has_run = threading.Lock(), False
        self._running: list[None] = []

    def encode(self, pixels: np.ndarray, taps: Collection[Tap], alone: bool = True) -> dict[Tap, np.ndarray]:
        self._running.append(None)
        try:
            session = self._session(self.threads if alone and len(self._running) == 1 else 1)
            each = [self._run(session, image[None], taps) for image in pixels]
        except Exception as error:  # onnxruntime's errors have no common base
            if is_out_of_memory(error):
                raise MemoryError from error
            raise CafeboostError(f"onnxruntime cannot run the model's encoder: {cause(error)[:300]}") from error
        finally:
            self._running.pop()
        return {tap: np.concatenate([outputs[tap] for outputs in each]) for tap in taps}

    def stream(self, pixels: lazy.Pixels, taps: Collection[Tap], progress: Progress) -> Iterator[Batch]:
        def batch(row: int, picture: FramedPicture, alone: bool) -> Batch:
            pixels = decoded(picture)
            if isinstance(pixels, np.ndarray):
                return Batch([row], self.encode(pixels[None], taps, alone), {})
            return Batch([], {}, {row: pixels})

        numbered = enumerate(lazy.pictures(pixels, self.framing))
        if len(pixels) < self.threads:
            yield from (batch(*each, True) for each in numbered)
            return
        with closing(in_order(lambda each: batch(*each, False), numbered, 4 * self.threads, self.threads)) as batches:
            yield from batches

    @property
    def identity(self) -> str:
        return digest_json([self.source, self.precision])

    def graph(self, taps: Collection[Tap]) -> "onnx.ModelProto":
        from cafeboost.encoders import onnx_graphs, onnx_int8

        model = onnx_int8.unfused(onnx_graphs.unpacked(self.structure, self.weights))
        return onnx_graphs.for_taps(model, self.viewpoints, taps)

    def record(self) -> dict[str, Any]:
        return {"source": self.source, "precision": self.precision, "viewpoints": list(map(list, self.viewpoints))}

    def files(self) -> dict[str, bytes]:
        return {"encoder": self.content}

    @classmethod
    def restore(cls, record: Mapping[str, Any], framing: Framing, read: Callable[[str], bytes]) -> Self:
        viewpoints = [Viewpoint(*each) for each in record["viewpoints"]]
        return cls(read("encoder"), framing, record["source"], record["precision"], viewpoints)

    def _run(self, session: Any, pixels: np.ndarray, taps: Collection[Tap]) -> dict[Tap, np.ndarray]:
        outputs: dict[Tap, np.ndarray] = {}
        for viewpoint in dict.fromkeys(tap.viewpoint for tap in taps):
            own, view = [tap for tap in taps if tap.viewpoint == viewpoint], self.viewpoints.index(viewpoint)
            names = [tap._replace(viewpoint=PLAIN).name for tap in own]
            outputs |= zip(own, session.run(names, {"pixels": pixels, "view": np.array([view])}), strict=True)
        return outputs

    def _session(self, threads: int) -> Any:
        with self._making:
            # Packing saves a tenth, but takes 0.2 s and a copy of the weights, so a first lone image goes without.
            once = self.precision != "float32" and threads > 1 and not self._has_run
            self._has_run = True
            if threads not in self._sessions:
                options = session_options(threads, prepacking=not once)
                if self.precision != "float32":  # it is folded already; fusing more takes 0.15 s and gains nothing
                    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                self._lend_weights(options)
                weights = (_declaration(*each) for each in entries(self.content).items() if each[0] != GRAPH)
                self._sessions[threads] = session_of(self.structure + b"".join(weights), options)
            return self._sessions.pop(threads) if once else self._sessions[threads]

    def _lend_weights(self, options: Any) -> None:
        if hasattr(options, "add_external_initializers_from_files_in_memory"):
            options.add_external_initializers_from_files_in_memory(["weights"], [self.content], [len(self.content)])
            options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        else:  # the last onnxruntime for Intel Macs is 1.23, which can only copy them
            options.add_external_initializers(list(self.weights), self._values)

    @cached_property
    def _values(self) -> list[Any]:
        return list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self.weights.values()))


def session_options(threads: int | None = None, prepacking: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or min(_MOST_THREADS, usable_cores()), 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepacking)))
    # Waking a thread for each operator costs a lone image a tenth, and spinning for long doubles a busy machine's time.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def session_of(graph: bytes, options: Any, **more: Any) -> Any:
    """Start a session on the CPU that takes no option from the graph and prints nothing."""
    return onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], read_config_from_model=False, enable_fallback=False, **more
    )


def _declaration(name: str, entry: Entry) -> bytes:
    """Return the bytes that, appended to a graph, declare a weight that lies in the file in memory.

    They are not stored, because only a graph that names no file at all is simple to tell from a harmful one.
    """
    place = {b"location": b"weights", b"offset": b"%d" % entry.start}
    external = b"".join(_field(13, _field(1, key) + _field(2, value)) for key, value in place.items()) + _field(14, 1)
    form = b"".join(_field(1, side) for side in entry.shape) + _field(2, _ONNX_TYPES[entry.dtype])
    return _field(7, _field(5, form + _field(8, name.encode()) + external))  # ModelProto.graph, GraphProto.initializer


def _field(number: int, value: int | bytes) -> bytes:
    """Encode one field of a protocol buffer. Importing `onnx` to do so would take longer than naming a photo."""
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
