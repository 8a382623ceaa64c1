"""Progress bars, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

# Paths and names are the user's text, so nothing printed is read as markup.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def progress_bar(amount: ProgressColumn) -> Progress:
    label = TextColumn("{task.description}", markup=False)
    return Progress(label, BarColumn(), amount, TimeRemainingColumn(), console=stderr)
