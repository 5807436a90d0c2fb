"""Plain tables of places by genes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from brainscale.atlas import Ontology
from brainscale.errors import BrainscaleError, suggest
from brainscale.options.importing import ImportOptions
from brainscale.readers.files import MATRIX_LIMIT, Source, read_text
from brainscale.readers.genes import Gene
from brainscale.readers.labels import (
    LABEL_NAMES,
    SECTION_NAMES,
    XY_COLUMNS,
    require_one_spelling,
    whole_number_labels,
)
from brainscale.readers.places import Places, Rows, check_shape, unit_of
from brainscale.readers.tables import GENE_COLUMN, Sheet, column_key, match_columns, number_text, open_sheet

_NAME_HEADER = re.compile(
    r"(?i)|(.*[_ .])?id|(place|spot|cell|voxel|barcode|name|index|row|region|structure|sample|unnamed: 0)s?"
)
_GENE_HEADERS = {column_key(name) for name in ("gene", "gene_id", *GENE_COLUMN["gene"])} - {"acronym"}
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|mean|average):?")
_ROWS_SAMPLED = 50


@dataclass
class ArrayMatrix:
    values: NDArray[np.float32]
    in_memory: bool = True
    by_column: bool = False

    def read(self, rows: Rows, columns: Rows) -> NDArray[np.float32]:
        return self.values[np.ix_(rows, columns)]

    def totals(self) -> NDArray[np.float64]:
        return np.nansum(self.values, axis=1, dtype=np.float64)


def read_matrix(source: Source, options: ImportOptions, ontology: Ontology | None = None) -> Places:
    """Read a table with a row for each place: its name first, then genes and any label, section, x, y, z."""
    sheet = open_sheet(read_text(source, MATRIX_LIMIT), str(source))
    header = _header(sheet)
    is_turned = options.genes_in_rows or column_key(header[0]) in _GENE_HEADERS
    has_names = is_turned or _starts_with_names(sheet, header)
    special = {} if is_turned else _special_columns(header, has_names, options, sheet.name)
    axes = [special[axis] for axis in "xyz" if axis in special]
    columns = [place for place in range(has_names, len(header)) if place not in special.values()]
    _refuse_totals([header[place] for place in columns], sheet.name, "column")
    if not all(header[place] for place in columns):
        raise BrainscaleError(
            f"{sheet.name}, line {sheet.header_line}: a column has no name. Name or remove it."
        )

    text_columns = {"name": 0} | {role: special[role] for role in ("label", "section") if role in special}
    texts: dict[str, list[str]] = {role: [] for role in text_columns}
    rows, coordinates = [], []
    decimal_comma = sheet.decimal_comma
    for line, cells in sheet.rows():
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise BrainscaleError(
                f"{sheet.name}, line {line}: {len(cells):,} cells under {len(header):,} column names. "
                "The file may be cut short, or a name may hold the separator without quotes."
            )
        for role, place in text_columns.items():
            texts[role].append(cells[place])
        numbers = _numbers(cells, axes + columns, header, decimal_comma, f"{sheet.name}, line {line}")
        coordinates.append(numbers[: len(axes)].copy())
        rows.append(numbers[len(axes) :].astype(np.float32))
    check_shape(len(rows), len(columns), sheet.name)

    values, symbols = np.stack(rows), [header[place] for place in columns]
    names = whole_number_labels(texts["name"]) if has_names else [str(row + 1) for row in range(len(rows))]
    _refuse_totals(names[-1:], sheet.name, "row")
    if is_turned:
        if not all(names):
            raise BrainscaleError(f"{sheet.name} has a row with no gene name. Name or remove it.")
        values, symbols, names = values.T, names, symbols
    places = Places(sheet.name, ArrayMatrix(values), list(map(Gene, symbols)), names, unit_of(values))
    if "label" in special:
        places.labels = whole_number_labels(texts["label"])
        if special["label"]:  # Names of rows are all different by intent.
            require_one_spelling(places.labels, sheet.name, ontology)
    if "section" in special:
        places.sections = whole_number_labels(texts["section"])
        require_one_spelling(places.sections, sheet.name)
    places.xyz = np.stack(coordinates) if axes else None
    return places


def _header(sheet: Sheet) -> list[str]:
    header = sheet.header
    rows = [cells for _, cells in islice(sheet.rows(), _ROWS_SAMPLED)]
    if (
        header[-1]
        and rows
        and all(len(cells) == len(header) + 1 for cells in rows)
        and any(r[-1] for r in rows)
    ):
        return ["", *header]  # R writes no name above the row names.
    return header[: max(place for place, cell in enumerate(header) if cell) + 1]


def _starts_with_names(sheet: Sheet, header: list[str]) -> bool:
    def is_number(cell: str) -> bool:
        return bool(re.fullmatch(r"(?i)[-+−\d.,e ]*|n/?a|nan", cell))

    firsts = [cells[0] for _, cells in islice(sheet.rows(), _ROWS_SAMPLED)]
    # By majority: one mistyped number must not turn a gene into the names of the places.
    return bool(_NAME_HEADER.fullmatch(header[0])) or 2 * sum(map(is_number, firsts)) < len(firsts)


def _special_columns(header: list[str], has_names: bool, options: ImportOptions, name: str) -> dict[str, int]:
    """Where the columns that are not genes stand, by their role."""
    given = {"label": options.label_column, "section": options.section_column}
    special = {}
    for role, column in given.items():
        if column is not None:
            found = match_columns(header, {column: ()})
            if not found:
                raise BrainscaleError(f"{name} has no column {column!r}.{suggest(column, header)}")
            special[role] = next(iter(found))
    usual = {"label": LABEL_NAMES[1:], "section": SECTION_NAMES[1:], **XY_COLUMNS, "z": ()}
    free = [
        "" if place < has_names or place in special.values() else cell for place, cell in enumerate(header)
    ]
    found = match_columns(free, {role: aliases for role, aliases in usual.items() if role not in special})
    special |= {role: place for place, role in found.items()}
    has_positions = "x" in special and "y" in special
    return {role: place for role, place in special.items() if has_positions or role not in ("x", "y", "z")}


def _numbers(
    cells: list[str], columns: list[int], header: list[str], decimal_comma: bool, where: str
) -> NDArray[np.float64]:
    texts = [cells[place] for place in columns]
    try:
        # Python reads 1_000 as a number, but a table means a name by it.
        values = None if decimal_comma or "_" in "".join(texts) else np.array(texts, dtype=np.float64)
    except ValueError:
        values = None
    if values is None or np.isinf(values).any():
        places = (f"{where}, column {header[place]!r}" for place in columns)
        plain = (number_text(text, decimal_comma, place) for text, place in zip(texts, places, strict=True))
        values = np.array([text or "nan" for text in plain], dtype=np.float64)
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise BrainscaleError(f"{where}: a number is too large to be expression. Correct it.")
    return values


def _refuse_totals(names: Sequence[str], source: str, kind: str) -> None:
    # SUM is the supramammillary nucleus.
    if total := next((name for name in names if _TOTAL.fullmatch(name) and name != "SUM"), None):
        raise BrainscaleError(f"{source} has a {kind} {total!r}, which sums up the others. Remove it.")
