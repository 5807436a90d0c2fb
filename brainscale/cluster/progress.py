"""A labelled progress bar for the tasks behind a future."""

from typing import Any

import distributed
from distributed.diagnostics.progressbar import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


def follow(client: distributed.Client, future: distributed.Future, title: str) -> None:
    """Return when the future is done or has failed."""
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)

        class Feed(ProgressBar):
            def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
                bar.update(task, completed=all - remaining, total=all)

        client.sync(Feed([future], client.scheduler.address).listen)
