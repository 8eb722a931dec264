"""The command line. Commands import the library only when they run, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from cafeboost import __version__
from cafeboost.cli import streams
from cafeboost.cli.benchmarks.cache import cache
from cafeboost.cli.benchmarks.diagnose import diagnose
from cafeboost.cli.benchmarks.listing import list_things
from cafeboost.cli.benchmarks.report import report
from cafeboost.cli.benchmarks.reproduce import reproduce
from cafeboost.cli.benchmarks.run import run
from cafeboost.cli.benchmarks.sweep import sweep
from cafeboost.cli.corrections import combine, forget, merge, rebuild, relabel, rename
from cafeboost.cli.evaluate import calibrate, evaluate
from cafeboost.cli.history import abandon, history, rollback, tag
from cafeboost.cli.inspect import audit, info, photos
from cafeboost.cli.learn import describe, learn
from cafeboost.cli.predict import embed, predict
from cafeboost.cli.serve import serve
from cafeboost.cli.shipping import export, upgrade
from cafeboost.core.errors import CafeboostError, is_out_of_memory, needs_full_install, printable
from cafeboost.training import launcher

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _PlainHelp:
    """Leaves Python's types, such as `<bool>`, out of the help for flags and arguments."""

    def get_params(self, context: Any) -> list[Any]:
        params = super().get_params(context)  # type: ignore[misc]
        for each in params:
            if each.param_type_name == "argument" or each.is_flag:
                each.display_type_rich = lambda ctx: None
        return params


class _Command(_PlainHelp, TyperCommand): ...


class _Group(_PlainHelp, TyperGroup): ...


app = typer.Typer(cls=_Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (learn, describe, predict, serve, evaluate, calibrate, info, embed, export, upgrade):
    app.command(cls=_Command, rich_help_panel="Your own photos")(command)
for edit in (audit, photos, relabel, merge, rename, forget, combine, rebuild):
    app.command(cls=_Command, rich_help_panel="Corrections")(edit)
for step in (history, tag, rollback, abandon):
    app.command(cls=_Command, rich_help_panel="Versions")(step)
for benchmark in (run, sweep, reproduce, report, diagnose, cache):
    app.command(cls=_Command, rich_help_panel="Benchmarks")(benchmark)
app.command("list", cls=_Command, rich_help_panel="Benchmarks")(list_things)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Teach an image classifier new classes without losing the old ones."""
    launcher.check_command(context.invoked_subcommand)


def main() -> None:
    streams.prepare()
    # Importing torch and a model library makes millions of lasting objects. Searching them for garbage, over and over
    # and again at exit, costs seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # After each product, NumPy's threads would spin for 2^28 cycles on the cores that the encoder needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    atexit.register(gc.freeze)
    try:
        app(prog_name="cafeboost")
    except Exception as failure:
        if not (error := _for_the_user(failure)):
            raise
        print(f"error: {launcher.title()}{printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)


def _for_the_user(error: Exception) -> CafeboostError | None:
    """Return the one line that explains a failure, or None if it is a fault in the program."""
    if is_out_of_memory(error):
        return CafeboostError("out of memory; nothing that was learned is lost")
    if isinstance(error, ModuleNotFoundError) and error.name:
        return needs_full_install(error.name.partition(".")[0])
    if isinstance(error, OSError):
        return CafeboostError(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error)
    return error if isinstance(error, CafeboostError) else None
