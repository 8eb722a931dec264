"""What every encoder offers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from cafeboost.core.arrays import Arrays, digest_json
from cafeboost.core.parallel import in_order
from cafeboost.core.progress import Progress
from cafeboost.data import lazy
from cafeboost.data.framing import Framing
from cafeboost.data.handles import FramedPicture
from cafeboost.data.photos.decode import UnreadableError
from cafeboost.encoders.taps import Tap

if TYPE_CHECKING:
    import onnx

_UNSTATED_FRAMING = (("grey_bits", None), ("rounding", "down"))


class Batch(NamedTuple):
    """The next few images of a stream."""

    rows: list[int]  # the positions of those that could be read
    outputs: dict[Tap, np.ndarray]  # a vector for each of them
    failures: dict[int, UnreadableError]  # by position


class Encoder:
    """Turns pixels into vectors. It never changes, and an image's vectors do not depend on the other images."""

    kind: ClassVar[str]  # by which a stored model names it
    framing: Framing
    batch_size = 1

    def encode(self, pixels: np.ndarray, taps: Collection[Tap]) -> dict[Tap, np.ndarray]:
        """Return float32 vectors of at most `batch_size` framed images (uint8, count x height x width x channels)."""
        raise NotImplementedError

    def stream(self, pixels: lazy.Pixels, taps: Collection[Tap], progress: Progress) -> Iterator[Batch]:
        """Encode any number of images in order, while other threads decode the next ones."""
        with closing(in_order(decoded, lazy.pictures(pixels, self.framing), max(4, 2 * self.batch_size))) as pictures:
            numbered = enumerate(pictures)
            while batch := dict(islice(numbered, self.batch_size)):
                usable = {row: each for row, each in batch.items() if isinstance(each, np.ndarray)}
                failures = {row: each for row, each in batch.items() if isinstance(each, UnreadableError)}
                outputs = self.encode(np.stack(list(usable.values())), taps) if usable else {}
                yield Batch(list(usable), outputs, failures)

    @property
    def identity(self) -> str:
        """Two encoders have the same identity if their vectors can be mixed."""
        raise NotImplementedError

    def graph(self, taps: Collection[Tap]) -> "onnx.ModelProto":
        """Return it as ONNX, with the input `pixels` for any number of images and an output named after each tap."""
        raise NotImplementedError

    def record(self) -> dict[str, Any]:
        """Return the JSON that a model stores of it, beside its kind and its framing."""
        return {}

    def files(self) -> Mapping[str, Arrays | bytes]:
        """Return the arrays that a model stores of it, by file. A file's name starts with `encoder`."""
        raise NotImplementedError

    @classmethod
    def restore(cls, record: Mapping[str, Any], framing: Framing, read: Callable[[str], bytes]) -> Self:
        """Reverse `record` and `files`. `read` gives the checked bytes of one safetensors file."""
        raise NotImplementedError


def identity_of(weights: str, framing: Framing, crop: int | None = None) -> str:
    """Return a backbone's identity, from the digest of its weights and from what it sees of a picture."""
    # Stored encoders have identities that leave out these two defaults.
    return digest_json([weights, {k: v for k, v in framing.dotted().items() if (k, v) not in _UNSTATED_FRAMING}, crop])


def decoded(picture: FramedPicture) -> np.ndarray | UnreadableError:
    try:
        return picture.pixels()
    except UnreadableError as error:  # a copy, since the traceback holds the pixels
        return UnreadableError(error.path, error.reason)
