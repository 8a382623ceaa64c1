"""The `bevperc` command. Each command imports PyTorch and the rest only once it runs."""

import logging
import signal
import sys
from typing import Annotated

import typer

from bevperc import __version__
from bevperc.cli import bench, build, demo, doctor, evaluate, export, inspect, ros, run, verify
from bevperc.cli.options import with_option_groups
from bevperc.errors import BevpercError
from bevperc.terminal import printable, stderr

USER_ERROR = 2

app = typer.Typer(
    help="Export, run, check and time 3D driving perception models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo.demo, doctor.doctor, inspect.inspect, export.export, build.build),
    *(run.run, verify.verify, bench.bench),
):
    app.command()(with_option_groups(command))
app.command("eval")(with_option_groups(evaluate.evaluate))
app.command(context_settings=ros.PASS_ON_OPTIONS)(with_option_groups(ros.ros))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bevperc {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(("Warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage()))


_messages = _Messages()


def main(arguments: list[str] | None = None) -> None:
    logger = logging.getLogger("bevperc")
    logger.addHandler(_messages)
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that scratch files are removed.
    try:
        app(arguments, prog_name="bevperc")
    except (BevpercError, OSError) as error:  # An OSError is a full disk, a read-only folder or the like.
        stderr.print(f"Error: {printable(error)}")
        sys.exit(USER_ERROR)
