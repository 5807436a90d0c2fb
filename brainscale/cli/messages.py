"""What a command prints: its findings, and its errors as plain messages."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from brainscale.errors import BrainscaleError, redact

if TYPE_CHECKING:
    from brainscale.steps import Findings


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a problem that the user can fix into one message and a non-zero exit."""
    try:
        with _orderly_termination():
            yield
    except BrainscaleError as error:
        raise click.ClickException(str(error)) from None
    except BrokenPipeError:  # Such as `| head`, which click ends quietly.
        raise
    except Exception as error:
        from brainscale.study.failures import explain

        fault = (
            f"{traceback.format_exc()}This is a fault in brainscale. Please report it with the text above."
        )
        raise click.ClickException(redact(explain(error) or fault)) from None


@contextmanager
def _orderly_termination() -> Iterator[None]:
    """Turn SIGTERM, which batch systems send, into an exit that frees the output and cancels jobs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def show(findings: "Findings") -> None:
    """Print a headline, the top of its table and the notes, without any secret in them."""
    from brainscale.results.kinds import TERMINAL_ROWS  # Too slow to load for --help.

    click.echo(redact(findings.headline))
    if findings.table is not None and len(findings.table):
        rows = findings.table.head(TERMINAL_ROWS)
        click.echo(rows.to_string(index=False, na_rep="-", float_format=lambda value: f"{value:.4g}"))
        if len(findings.table) > len(rows):
            click.echo(f"... and {len(findings.table) - len(rows):,} more rows")
    for note in findings.notes:
        click.echo(redact(note))
