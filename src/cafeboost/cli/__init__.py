"""The command line. Commands import the library only when they run, so that `--help` is instant."""

import sys
from typing import Annotated

import typer

from cafeboost import __version__
from cafeboost.cli.listing import list_things
from cafeboost.cli.run import run
from cafeboost.errors import CafeboostError, printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(run)
app.command("list")(list_things)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Teach an image classifier new classes without losing the old ones."""


def main() -> None:
    try:
        app(prog_name="cafeboost")
    except (CafeboostError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, CafeboostError) else 1)
