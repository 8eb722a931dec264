"""An origin is where pictures lie until they are decoded."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cafeboost.core.arrays import AnyArray, as_array
from cafeboost.data import regions
from cafeboost.data.handles import Encoded, Handle


def fingerprint(content: bytes | np.ndarray) -> int:
    """Return the id of a file's bytes or of an array's: the first 64 bits of their checksum."""
    digest = hashlib.sha256(content if isinstance(content, bytes) else np.ascontiguousarray(content).data).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _id_of(handle: Handle) -> int:
    return fingerprint(handle.read()) ^ regions.mark(handle.box) if isinstance(handle, Encoded) else fingerprint(handle)


class Origin(ABC):
    @abstractmethod
    def handle(self, index: int) -> Handle: ...

    def fingerprints(self, indices: np.ndarray) -> np.ndarray:
        """Return these pictures' ids. An origin that knows them already does not read the pictures again."""
        return np.array([_id_of(self.handle(index)) for index in indices.tolist()], np.int64)


@dataclass(frozen=True, eq=False)
class Files(Origin):
    paths: Sequence[str] | np.ndarray  # an array of bytes holds a million in a third of the room
    digests: np.ndarray  # int64
    root: str = ""  # comes before every path
    upright: bool = True
    zipped: bool = False  # then a path leads into a zip, and is no file that another program could open
    boxes: np.ndarray | None = None  # if some are regions

    def handle(self, index: int) -> Handle:
        path = self.root + os.fsdecode(self.paths[index])
        box = regions.WHOLE if self.boxes is None else tuple(self.boxes[index].tolist())
        return Encoded(path, (path, 0, -1) if self.zipped else None, upright=self.upright, box=box)

    def fingerprints(self, indices: np.ndarray) -> np.ndarray:
        return self.digests[indices]


@dataclass(frozen=True, eq=False)
class Indexed(Origin):
    """Asks a function for each picture."""

    picture: Callable[[int], Handle]
    digests: np.ndarray  # int64

    def handle(self, index: int) -> Handle:
        return self.picture(index)

    def fingerprints(self, indices: np.ndarray) -> np.ndarray:
        return self.digests[indices]


@dataclass(frozen=True, eq=False)
class Copies(Origin):
    """Holds encoded pictures in memory, end to end. This is how a model stores them."""

    encoded: np.ndarray  # uint8
    borders: np.ndarray  # one more than there are pictures
    upright: np.ndarray

    def handle(self, index: int) -> Handle:
        content = self.encoded[self.borders[index] : self.borders[index + 1]].tobytes()
        return Encoded("an exemplar", content=content, upright=bool(self.upright[index]))


@dataclass(frozen=True, eq=False)
class Handles(Origin):
    """Holds the pictures that a caller passed: a stack of them, or a list of any kinds and sizes."""

    handles: Sequence[Handle] | AnyArray

    def handle(self, index: int) -> Handle:
        return picture if isinstance(picture := self.handles[index], Encoded) else as_array(picture)


@dataclass(frozen=True, eq=False)
class Joined(Origin):
    """Presents chosen pictures of several origins as one origin."""

    origins: Sequence[Origin]
    places: np.ndarray  # for each picture: its origin, and its index there

    def handle(self, index: int) -> Handle:
        origin, place = self.places[index].tolist()
        return self.origins[origin].handle(place)

    def fingerprints(self, indices: np.ndarray) -> np.ndarray:
        (origins, places), found = self.places[indices].T, np.empty_like(indices)
        for number, origin in enumerate(self.origins):
            found[origins == number] = origin.fingerprints(places[origins == number])
        return found
