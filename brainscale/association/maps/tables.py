"""Maps from a table with a row for each region, or for each place.

The column that names the rows is found by its cells. Each column of measures then gives a map, for each
condition if the table has several animals.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.association.maps import animals
from brainscale.association.maps.measures import (
    describes_row,
    is_id_or_position,
    is_numeric,
    is_region_size,
    measures_among,
)
from brainscale.association.maps.regions import NamedRegion, RegionPainter
from brainscale.association.options import AssociationOptions
from brainscale.atlas.hemispheres import LEFT, NEITHER, RIGHT, side_column, side_named, split_side
from brainscale.atlas.labels import whole_number_labels
from brainscale.conventions import ROW_NAMES, SUMMARY, column_key
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.readers.tables.columns import first_named
from brainscale.readers.tables.parsing import numbers

# A table has its regions in columns if at least so many headings, and half of all, are their names.
_FEWEST_REGION_COLUMNS = 3


class TableMaps(NamedTuple):
    values: dict[str, np.ndarray]
    """`(voxel, slice)`, by the map's name."""
    rows: np.ndarray | None
    """For a table by region: which of its regions gave each place its value, or -1."""
    notes: list[str]
    measures: list[str]
    """Those of the option `measure` that it has."""


def table_maps(table: pd.DataFrame, atlas: xr.Dataset, options: AssociationOptions) -> TableMaps:
    """The maps in a table, which is as `read_table` gives it."""
    painter, by = RegionPainter(atlas, options.midline), list(options.by)
    key, by_place = _key_column(table, atlas, painter)
    headings = [name for name in table if painter.knows(name) and not name.isdecimal()]
    if key is None and len(headings) >= max(_FEWEST_REGION_COLUMNS, table.shape[1] / 2):
        titles = animals.row_titles(table, headings)
        by = by or titles
        unknown = [name for name in table if is_numeric(table[name]) and name not in (*headings, *by)]
        table, key = animals.made_long(table, headings), animals.REGION
        wide_notes = [f"Columns of a table that name no region: {listing(unknown)}."] if unknown else []
    elif key is None:
        raise _names_nothing(table, atlas, painter)
    else:
        wide_notes = []

    table, names, notes = _known_rows(table, key, by_place, atlas, painter)
    if by_place:
        columns, asked = _measures(table, [key], options, notes)
        row = _rows_of_places(names, atlas, table.attrs["source"])
        values = {name: np.append(numbers(table, name), np.nan)[row] for name in columns}
        return TableMaps(values, None, notes, asked)

    side, animal = side_column(table), animals.animal_column(table)
    meanings = {name: painter.find(name) for name in set(names)}
    named = [meanings[name] for name in names]
    if side:
        sides = _sides(table, side, options.left_side)
        named = [NamedRegion(one.regions, given or one.side) for one, given in zip(named, sides, strict=True)]
    is_repeated = len(set(named)) < len(named)
    groups = animals.grouping_columns(table, by) if is_repeated else []
    table = animals.with_clean_labels(table, groups, animal)
    units = [*groups, animal] if animal and animal not in groups else groups
    _refuse_repeats(
        names, table[units].assign(**{key: pd.factorize(pd.Series(named))[0]}), table.attrs["source"]
    )
    traits = animals.traits_of_animals(table, animal) if animal and is_repeated else []
    columns, asked = _measures(table, [key, side, *units, *traits], options, notes)
    if animal and is_repeated:
        notes.append(_averaging_note(table, animal, groups, traits))
    if empty := [name for name, one in meanings.items() if not painter.has_places(one)]:
        notes.append(f"Left out of a table, as the annotation gives them no place: {listing(sorted(empty))}.")

    by_region = _by_region(table, named, columns, groups)
    row = painter.rows_at_places(list(by_region.index))
    values = {str(name): np.append(column, np.nan)[row] for name, column in by_region.items()}
    return TableMaps(values, row, wide_notes + notes, asked)


def _key_column(table: pd.DataFrame, atlas: xr.Dataset, painter: RegionPainter) -> tuple[str | None, bool]:
    """The column that names the rows, if any does, and whether it names places rather than regions."""
    places = place_names(atlas)
    by_word, by_id, by_place = {}, {}, {}
    for order, name in enumerate(table):
        cells = set(whole_number_labels(table[name]))
        words = {cell for cell in cells if not cell.isdecimal()}
        # Counts and row numbers can equal ids by chance, so numbers name rows only under such a heading.
        is_headed = bool(column_key(name)) and describes_row(name) and "parent" not in name.lower()
        by_word[name] = (
            0 if is_numeric(table[name].head(20)) and not order < 2 else sum(map(painter.knows, words))
        )
        by_id[name] = (
            sum(map(painter.knows, cells - words)) if is_headed and not ROW_NAMES.fullmatch(name) else 0
        )
        by_place[name] = len((cells if is_headed or not order else words) & places)
    words_found, ids_found, places_found = (max(found.values()) for found in (by_word, by_id, by_place))
    if places_found > max(words_found, ids_found):
        return max(by_place, key=by_place.__getitem__), True
    # Ids of another atlas can match by chance where its acronyms do not, so words are preferred.
    if words_found and 2 * words_found >= ids_found:
        return max(by_word, key=by_word.__getitem__), False
    return max(by_id, key=by_id.__getitem__) if ids_found else None, False


def place_names(atlas: xr.Dataset) -> set[str]:
    """The names of the atlas's spots, cells or rows; none for voxels."""
    return set(atlas["place_name"].values[atlas["present"].values]) if "place_name" in atlas else set()


def _names_nothing(table: pd.DataFrame, atlas: xr.Dataset, painter: RegionPainter) -> BrainscaleError:
    examples = listing(dict.fromkeys([*painter.ontology.acronyms[:3], *sorted(place_names(atlas))[:2]]))
    return BrainscaleError(
        f"No column of {table.attrs['source']} names regions or places of the atlas"
        + (f", such as {examples}. " if examples else ", which has no annotation. ")
        + "Add one headed 'region', or give the table's own --annotation and --ontology."
    )


def _known_rows(
    table: pd.DataFrame, key: str, by_place: bool, atlas: xr.Dataset, painter: RegionPainter
) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """The rows that name something of the atlas, their names, and a note on any others."""
    source, names = table.attrs["source"], pd.Series(whole_number_labels(table[key]), table.index)
    known = place_names(atlas) if by_place else set(filter(painter.knows, set(names)))
    unknown = [
        name for name in dict.fromkeys(names) if name and name not in known and not SUMMARY.fullmatch(name)
    ]
    if names.iloc[0] not in known and column_key(names.iloc[0]) and describes_row(names.iloc[0]):
        raise BrainscaleError(
            f"{source}, line {table.index[0]}, is a second row of headings. Keep one, which names each map."
        )
    if not by_place and len(unknown) > len(known):
        hint = suggest(unknown[0], painter.ontology.acronyms + painter.ontology.names)
        raise BrainscaleError(
            f"Most rows of {source} name no region of the atlas: {listing(unknown, 5)}.{hint} Use the "
            "atlas's acronyms, names or ids, or give the table's own --annotation and --ontology."
        )
    notes = []
    if unknown:
        noun = "place" if by_place else "region"
        notes.append(f"Left out of a table, as no {noun} of the atlas has that name: {listing(unknown)}.")
    is_known = names.isin(known).to_numpy()
    return table[is_known], names[is_known], notes


def _measures(
    table: pd.DataFrame, others: list[str | None], options: AssociationOptions, notes: list[str]
) -> tuple[list[str], list[str]]:
    """The columns that are maps, and those of `options.measure` that named them. It may add a note."""
    offered = [name for name in table if name not in others]
    asked = {name: column for name in options.measure if (column := first_named(offered, [name]))}
    if asked:
        return list(asked.values()), list(asked)
    numeric = [name for name in offered if is_numeric(table[name]) and not is_id_or_position(table, name)]
    if not numeric:
        raise BrainscaleError(
            f"{table.attrs['source']} has no column of numbers beside {others[0]!r}, other than ids and "
            "positions. Add one for each map, or name it with --measure."
        )
    measures = measures_among(numeric)
    if left_out := [name for name in numeric if name not in measures]:
        notes.append(
            f"Not taken for maps, as they hold sizes, colours or statistics: {listing(left_out)}. "
            "--measure chooses the columns."
        )
    return measures, []


def _sides(table: pd.DataFrame, column: str, left: str | None) -> list[str]:
    """Each row's side. `left` is the user's word for the left, where the table has two of its own."""
    words = whole_number_labels(table[column])
    sides = {word: side_named(word) for word in words}
    unknown = [word for word, side in sides.items() if side is None]
    if left in unknown and len(unknown) <= 2:
        sides |= {word: LEFT if word == left else RIGHT for word in unknown}
    elif len(unknown) == 2 and _same_on_both(table, column, unknown):
        sides |= dict(zip(unknown, (LEFT, RIGHT), strict=True))
    elif unknown:
        raise BrainscaleError(
            f"{table.attrs['source']}: the column {column!r} has the sides {listing(map(repr, unknown))}. "
            f"Write left, right or both, or say which is the left, as in --left-side {unknown[0]}."
        )
    return [sides[word] or NEITHER for word in words]


def _same_on_both(table: pd.DataFrame, column: str, words: list[str]) -> bool:
    """Whether the two sides have the same rows, so that it does not matter which is which."""
    sides, rest = np.array(whole_number_labels(table[column])), table.drop(columns=column).to_numpy()
    return np.array_equal(rest[sides == words[0]], rest[sides == words[1]])


def _by_region(
    table: pd.DataFrame, named: list[NamedRegion], columns: list[str], groups: list[str]
) -> pd.DataFrame:
    """A column for each map and a row for each `NamedRegion`, with the mean over any animals.

    Columns such as left_density and right_density make one map. A region of no size was not measured.
    """
    sizes = [name for name in table if is_region_size(name) and is_numeric(table[name])]
    titles = [", ".join(cells) for cells in table[groups].to_numpy()]
    is_sided = any(one.side for one in named)
    parts = []
    for column in columns:
        measure, side = split_side(column)
        # A lone letter may be a side in a region's name, but in a column's it is as often r or L-DOPA.
        twin = [name for name in table if name != column and split_side(name)[0] == measure]
        if is_sided or measure in columns or not (twin or side in column.casefold()):
            measure, side = column, NEITHER
        values = numbers(table, column).copy()
        for size in sizes:
            if split_side(size)[1] in (side, NEITHER) and size != column:
                values[numbers(table, size) == 0] = np.nan
        names = [_map_name(title, measure, len(columns)) for title in titles]
        regions = [NamedRegion(one.regions, side or one.side) for one in named]
        parts.append(pd.DataFrame({"map": names, "region": pd.Series(regions), "value": values}))
    long = pd.concat(parts)
    if any(one.side for one in long["region"]):
        long = _on_each_side(long)
    codes, distinct = pd.factorize(long["region"])
    means = long.groupby([codes, "map"], sort=False)["value"].mean().unstack().sort_index()
    return means[list(dict.fromkeys(long["map"]))].set_axis(pd.Index(list(distinct), tupleize_cols=False))


def _on_each_side(long: pd.DataFrame) -> pd.DataFrame:
    """Repeat a map's row for both sides on any side that only other maps have a row for."""
    sided = {one for one in long["region"] if one.side}
    present = set(zip(long["map"], long["region"], strict=True))
    added = [
        (name, half, value)
        for name, one, value in long.itertuples(index=False)
        for half in (NamedRegion(one.regions, LEFT), NamedRegion(one.regions, RIGHT))
        if not one.side and half in sided and (name, half) not in present
    ]
    return pd.concat([long, pd.DataFrame(added, columns=long.columns)]) if added else long


def _map_name(title: str, measure: str, measures: int) -> str:
    if not title:
        return measure
    return title if measures == 1 else f"{title}: {measure}"


def _averaging_note(table: pd.DataFrame, animal: str, groups: list[str], traits: list[str]) -> str:
    each = f" of each {' and '.join(groups)}" if groups else ""
    note = f"A table's maps are means over the animals{each} ({table[animal].nunique():,} in all)."
    pooled = [
        name for name in traits if name not in groups and 1 < table[name].nunique() < table[animal].nunique()
    ]
    return f"{note} They also differ in {listing(pooled)}: --by keeps such groups apart." if pooled else note


def _rows_of_places(names: pd.Series, atlas: xr.Dataset, source: str) -> np.ndarray:
    """`(voxel, slice)`: the row that names each place, or -1."""
    present, places = atlas["present"].values, atlas["place_name"].values
    if pd.Index(places[present]).has_duplicates:
        raise BrainscaleError(f"The places' names repeat, so {source} cannot be matched with them.")
    _refuse_repeats(names, pd.DataFrame({"name": names}), source)
    return np.where(present, pd.Index(names).get_indexer(places.ravel()).reshape(places.shape), -1)


def _refuse_repeats(names: pd.Series, keys: pd.DataFrame, source: str) -> None:
    if (repeated := keys.duplicated().to_numpy()).any():
        raise BrainscaleError(
            f"{source}, line {names.index[repeated][0]}: {names[repeated].iloc[0]!r} has a row already. Keep "
            "one row for each, or add a column 'animal' or 'condition' that tells them apart."
        )
