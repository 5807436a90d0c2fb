"""Tables and file names that keep users' text as text."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype
from upath import UPath

from brainscale.store.locations import write_whole

_BREAKS_AS_SPACES = str.maketrans("\t\r\n", "   ")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def _cell(value: object) -> str:
    text = f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_START) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(column: pd.Series) -> pa.Array:
    """Each distinct value is spelled once, which makes a long table ten times as quick as `to_csv`."""
    # Among objects, 1 and True would count as one value.
    codes, values = pd.factorize(column.map(_cell, na_action="ignore") if column.dtype == object else column)
    if column.dtype == object:
        texts = list(values)
    elif is_numeric_dtype(values):
        texts = np.asarray(values).astype(str).tolist()
    else:
        texts = list(map(_cell, values))
    return pa.array(["", *texts], pa.large_string()).take(codes + 1)


def write_csv(table: pd.DataFrame, path: UPath) -> None:
    """Write a table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    comma = pa.scalar(",", pa.large_string())
    rows = pc.binary_join_element_wise(*(_cells(column) for _, column in table.items()), comma)
    lines = [",".join(map(_cell, table.columns)), *rows.to_numpy(zero_copy_only=False)]
    write_whole(path, "".join([(line or '""') + "\n" for line in lines]).encode())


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
