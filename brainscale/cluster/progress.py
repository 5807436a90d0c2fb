"""A labelled progress bar for running tasks."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import distributed
from dask.callbacks import Callback
from distributed.diagnostics.progressbar import ProgressBar

if TYPE_CHECKING:
    from rich.progress import Progress


def _bar() -> "Progress":
    # Only a terminal needs these.
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def follow_threads(title: str) -> Iterator[None]:
    """For work in this process, on a terminal."""
    if not sys.stderr.isatty() or threading.current_thread() is not threading.main_thread():
        yield
        return
    with _bar() as bar:
        task = bar.add_task(title, total=None)

        def count(_key: Any, _value: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
            total = sum(len(state[part]) for part in ("ready", "waiting", "running", "finished"))
            bar.update(task, completed=len(state["finished"]), total=total)

        with Callback(posttask=count):
            yield


def follow(client: distributed.Client, future: distributed.Future, title: str) -> None:
    """Return when the future is done or has failed."""
    with _bar() as bar:
        task = bar.add_task(title, total=None)

        class Feed(ProgressBar):
            def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
                bar.update(task, completed=all - remaining, total=all)

        client.sync(Feed([future], client.scheduler.address).listen)
