"""Tables and file names that keep users' text as text."""

import io
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from upath import UPath

from brainscale.store.locations import write_whole

_BREAKS_AS_SPACES = str.maketrans("\t\r\n", "   ")
_ROWS_AT_ONCE = 5000
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def _cell(value: object) -> str:
    text = f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_START) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _spelled(column: pd.Series, end: str) -> tuple[np.ndarray, np.ndarray]:
    """The text of each distinct value, and which of them each row has."""
    if column.dtype == object:  # Where 1 and True would count as one value.
        codes, values = np.where(column.isna(), -1, np.arange(len(column))), pd.Index(column, object)
    else:
        # Adding zero takes the sign off -0.0, which would otherwise stand for every zero.
        codes, values = pd.factorize(
            column + 0 if column.dtype.kind == "f" else column, size_hint=_ROWS_AT_ONCE
        )
    texts = np.asarray(values).astype(str).tolist() if is_numeric_dtype(values) else map(_cell, values)
    cells = np.array([text + end for text in (*texts, "")], object)
    return cells, codes.astype(np.min_scalar_type(-len(cells)))


def write_csv(table: pd.DataFrame, path: UPath) -> None:
    """Write a table without its index. Text that a spreadsheet would run gets a leading apostrophe.

    Values repeat in long tables, and spelling each once is several times as quick as `to_csv`.
    """
    ends = [","] * (table.shape[1] - 1) + ["\n"]
    columns = [_spelled(column, end) for (_, column), end in zip(table.items(), ends, strict=False)]
    if len(columns) == 1:  # Readers skip an empty line.
        columns[0][0][columns[0][0] == "\n"] = '""\n'
    content = io.BytesIO()
    content.write((",".join(map(_cell, table.columns)) + "\n").encode())
    for first in range(0, len(table) * bool(columns), _ROWS_AT_ONCE):
        cells = np.column_stack([texts[codes[first : first + _ROWS_AT_ONCE]] for texts, codes in columns])
        content.write("".join(cells.ravel().tolist()).encode())
    write_whole(path, content.getvalue())


def file_names(labels: Iterable[str]) -> list[str]:
    """A safe file name for each label, distinct even where the file system ignores case."""
    names: list[str] = []
    used: set[str] = set()
    for label in labels:
        stem = name = re.sub(r"[^A-Za-z0-9_+-]+", "_", label)[:80].lstrip("+-") or "_"
        count = 1
        while name.casefold() in used:
            count += 1
            name = f"{stem}_{count}"
        used.add(name.casefold())
        names.append(name)
    return names


def write_gmt(sets: Mapping[str, Iterable[str]], description: str, path: UPath) -> None:
    """Write gene sets in GMT format, which cannot quote: a tab or line break in a name becomes a space."""
    rows = ([name, description, *genes] for name, genes in sets.items())
    lines = ("\t".join(_one_cell_each(row)) + "\n" for row in rows)
    write_whole(path, "".join(lines).encode())


def _one_cell_each(row: list[str]) -> list[str]:
    return row if "".join(row).isprintable() else [cell.translate(_BREAKS_AS_SPACES) for cell in row]
