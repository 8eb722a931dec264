"""What `torchrun` tells a process about its place. Every command asks, so this needs no torch."""

import os
from typing import NamedTuple

from cafeboost.core.errors import InputError


class Place(NamedTuple):
    rank: int
    local_rank: int
    on_this_machine: int  # how many ranks


def place() -> Place | None:
    """Return None unless this process is one of several ranks."""
    if not {"RANK", "MASTER_ADDR"} <= os.environ.keys() or os.environ.get("WORLD_SIZE", "1") == "1":
        return None
    names = {"RANK": "0", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    return Place(*(int(os.environ.get(name, default)) for name, default in names.items()))


def check_command(name: str | None) -> None:
    """Refuse a command that each of several ranks would carry out on its own."""
    if place() and name not in ("run", "learn"):
        raise InputError(f"only `run` and `learn` work under torchrun; start `{name}` without it")


def shares_work(distributed: bool) -> bool:
    """Tell whether this process does its job together with other ranks."""
    return distributed and place() is not None


def leads() -> bool:
    """Tell whether this process prints results. Of several ranks, only the first does."""
    return not ((own := place()) and own.rank)


def title() -> str:
    """Return how this process starts an error's line."""
    return f"rank {own.rank}: " if (own := place()) else ""
