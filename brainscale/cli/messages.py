"""What a command prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from brainscale.errors import BrainscaleError, redact

if TYPE_CHECKING:
    from brainscale.pipeline.steps import Findings

_MOST_ROWS = 25


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a problem that the user can fix into one message and a non-zero exit."""
    try:
        yield
    except BrainscaleError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(
            redact(f"Reading or writing failed: {error}. Fix the cause, then run the same command to resume.")
        ) from None


def show(findings: "Findings") -> None:
    click.echo(redact(findings.headline))
    if findings.table is not None and len(findings.table):
        rows = findings.table.head(_MOST_ROWS)
        click.echo(rows.to_string(index=False, na_rep="-", float_format=lambda value: f"{value:.4g}"))
        if len(findings.table) > len(rows):
            click.echo(f"... and {len(findings.table) - len(rows):,} more rows")
    for note in findings.notes:
        click.echo(redact(note))
