"""The errors that a user sees as one line."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Joiners, as in Persian and in emoji, and spaces that Python does not count as printable.
_PART_OF_WRITING = "\u200c\u200d\u00a0\u202f\u3000"


class CafeboostError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(CafeboostError, ValueError):
    """A setting, a file or a folder cannot be used as given."""

    exit_status = 2


class DamagedError(InputError):
    """A stored file is missing, or is not what was written."""


class BusyError(InputError):
    """Another process is writing to a folder."""


class StaleError(InputError):
    """A change was meant for a version that is no longer the current one."""


class ConflictError(InputError):
    """Photos came under one class that the model has learned under another. `learned_as` has those by id."""

    def __init__(self, message: str, learned_as: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.learned_as = learned_as or {}


class RefusedError(CafeboostError):
    """An update would have harmed the old classes more than was allowed."""

    exit_status = 3


class DivergedError(CafeboostError):
    """Training produced a value that is not finite."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Make the error for a name that does not exist, with the nearest valid name or else all of them."""
    names = sorted(valid)
    # A setting that is given without its section, or under the wrong one, is nearest to its full name.
    same_ending = [other for other in names if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = same_ending[:3] or get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def needs_extra(extra: str, package: str) -> str:
    """Say which package to install. Naming it directly works however cafeboost was installed."""
    return f"needs the {extra!r} extra: pip install {package}"


def needs_full_install(module: str) -> CafeboostError:
    return InputError(f"this needs {module}, which the full install has: `pip install .` in a clone of cafeboost")


@contextmanager
def explaining_missing_modules() -> Iterator[None]:
    """Say how to get the training wing's libraries, which the slim install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (name := str(error.name).partition(".")[0]) in ("torch", "torchvision", "timm", "transformers"):
            raise needs_full_install(name) from error
        raise


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether torch, onnxruntime, Pillow or a thread ran out of memory, also as another error's cause."""
    if error is None or isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return error is not None
    words = r"out of memory|(can't|cannot|failed to) allocate memory|bad_alloc|can't start new thread"
    in_words = not isinstance(error, CafeboostError) and not getattr(error, "filename", None)
    return bool(in_words and re.search(words, str(error), re.IGNORECASE)) or is_out_of_memory(error.__cause__)


def cause(error: Exception) -> str:
    """Return a library's exception as one line."""
    return " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__


def printable(text: str) -> str:
    """Return the text as one line, with no control character that a terminal would obey."""
    return "".join(char if char.isprintable() or char in _PART_OF_WRITING else repr(char)[1:-1] for char in text)
