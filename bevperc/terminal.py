"""Messages and progress bars. Paths and names are the user's text, so nothing printed is markup or an escape code."""

import re

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

# Control codes but the line feed, the marks that reverse text, and the stand-ins for bytes that are not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def show(text: object) -> None:
    print(printable(text))


def progress_bar(amount: ProgressColumn) -> Progress:
    label = TextColumn("{task.description}", markup=False)
    return Progress(label, BarColumn(), amount, TimeRemainingColumn(), console=stderr)
