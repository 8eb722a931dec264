"""The errors that a user sees as one line."""

from collections.abc import Iterable
from difflib import get_close_matches


class CafeboostError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(CafeboostError, ValueError):
    """A setting, a file or a folder cannot be used as given."""

    exit_status = 2


class DamagedError(InputError):
    """A stored file is missing or does not match its digest."""


class BusyError(InputError):
    """Another process is writing to a folder."""


class RefusedError(CafeboostError):
    """An update would have harmed the old classes more than was allowed."""

    exit_status = 3


class DivergedError(CafeboostError):
    """Training produced a value that is not finite."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest valid name or else all of them."""
    names = sorted(valid)
    # A setting that is given without its section, or under the wrong one, is nearest to its full name.
    same_ending = [other for other in names if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = same_ending[:3] or get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f'{purpose} needs the {extra!r} extra; in cafeboost\'s folder, run: pip install ".[{extra}]"')


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
