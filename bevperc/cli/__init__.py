"""The `bevperc` command. Each command imports PyTorch and the rest only once it runs."""

import logging
import signal
import sys

import typer

from bevperc.cli import bench, build, demo, evaluate, export, run, verify
from bevperc.errors import BevpercError
from bevperc.progress import stderr

USER_ERROR = 2

app = typer.Typer(
    help="Export, run, check and time 3D driving perception models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, export.export, build.build, run.run, verify.verify, bench.bench):
    app.command()(command)
app.command("eval")(evaluate.evaluate)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


_messages = _Messages()


def main(arguments: list[str] | None = None) -> None:
    logger = logging.getLogger("bevperc")
    logger.addHandler(_messages)
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that scratch files are removed.
    try:
        app(arguments, prog_name="bevperc")
    except (BevpercError, OSError) as error:  # An OSError is a full disk, a read-only folder or the like.
        stderr.print(f"Error: {error}")
        sys.exit(USER_ERROR)
