"""Users' maps and covariates, in any of their forms, as values at the atlas's places.

This tells the forms apart and reads the simple ones. `volumes` and `tables` read the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from brainscale import store
from brainscale.association.maps.tables import place_names, table_maps
from brainscale.association.maps.volumes import PlacedVolume, place_volume
from brainscale.association.maps.zeros import may_be_a_mask
from brainscale.association.options import AssociationOptions
from brainscale.atlas import Grid, column_names, foreground, open_atlas, place_column
from brainscale.atlas.hemispheres import side_column
from brainscale.atlas.labels import whole_number_labels
from brainscale.conventions import LABELS
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.readers.annotation import annotate
from brainscale.readers.tables.columns import first_named
from brainscale.readers.tables.parsing import is_blank, parse_table, read_table
from brainscale.readers.volumes.volume import PAIR_SUFFIXES, STACK_SUFFIXES, split_suffix
from brainscale.schema import place_noun
from brainscale.simulate.maps import simulated_maps

MapLike: TypeAlias = store.Location | np.ndarray | xr.DataArray | pd.Series | pd.DataFrame
Maps: TypeAlias = MapLike | Sequence[MapLike] | Mapping[str, MapLike]

# A column with more labels holds names or ids, and nobody wants a map for each.
_MOST_CATEGORIES = 200
# A volume with under this share of zeros in the tissue has zero only as its background.
_FEW_ZEROS = 0.05
_TABLE_ENDINGS = (".gz", ".csv", ".tsv", ".txt", ".xlsx", ".parquet")


class ColumnName(str):
    """A name that can only be a column's."""


@dataclass(frozen=True)
class Map:
    """One map, at every place of the atlas."""

    name: str
    values: np.ndarray
    """`(voxel, slice)`; NaN where not measured."""
    origin: str
    """What it was given as, in words."""
    regions: np.ndarray | None = None
    """`(voxel, slice)`: for a table by region, the row that each place has."""
    group: str = ""
    """Its file, which tells it from another of its name."""
    is_label: bool = False
    """It is 1 where the places have some label, and 0 elsewhere."""


@dataclass
class MapReader:
    """Reads maps for one atlas, and gathers notes on what it left out of them."""

    atlas: xr.Dataset
    options: AssociationOptions = field(default_factory=AssociationOptions)
    notes: list[str] = field(default_factory=list)
    _measures: set[str] = field(default_factory=set)

    def read(self, given: Maps | None, columns: str | Sequence[str] = ()) -> list[Map]:
        """Every map, and then those of the places' `columns`, each under a name of its own."""
        if isinstance(given, Mapping):
            maps = [one for name, part in given.items() for one in _renamed(self._read(part), str(name))]
        else:
            parts = given if isinstance(given, list | tuple) else [] if given is None else [given]
            maps = [one for part in parts for one in self._read(part)]
        for column in [columns] if isinstance(columns, str) else columns:
            maps += self._read(ColumnName(column))
        is_shared = pd.Index([one.name for one in maps]).duplicated(keep=False)
        names: dict[str, Map] = {}
        for one, shared in zip(maps, is_shared, strict=True):
            stem = name = f"{one.group}: {one.name}" if shared and one.group else one.name
            number = 1
            while name in names:
                number += 1
                name = f"{stem} ({number})"
            with np.errstate(over="ignore"):
                values = np.where(self.atlas["present"].values, one.values, np.nan).astype(np.float32)
            if np.isinf(values).any():
                raise BrainscaleError(
                    f"The map {name} has infinite values. Use NaN for what was not measured."
                )
            names[name] = replace(one, name=name, values=values)
        return list(names.values())

    def require_measures(self) -> None:
        """Refuse a name in the option `measure` that none of the tables read so far has."""
        if missing := [name for name in self.options.measure if name not in self._measures]:
            raise BrainscaleError(f"No table has the column {listing(missing)}. Check --measure.")

    def read_parcels(self, given: store.Location | np.ndarray) -> np.ndarray:
        """`(voxel, slice)` labels, from an array, a column's name, or a file such as an annotation has."""
        if isinstance(given, str) and self._is_column(given):
            return annotate(self.atlas, label_column=given)["region_id"].values
        if isinstance(given, store.LOCATIONS):
            return annotate(self.atlas, given, label_column=self._groups_of_rows(given))["region_id"].values
        labels = np.nan_to_num(self._array(np.asarray(given)))
        if (labels % 1).any():
            raise BrainscaleError("--parcels must have a whole number for each parcel, but has fractions.")
        return labels.astype(np.int64)

    def _groups_of_rows(self, source: store.Location) -> str | None:
        """For an atlas by parcel: the table's column of groups, if another column names the parcels.

        An annotation's column `region` holds its labels, but here it names the rows, as in `region,lobe`.
        """
        path = store.existing(source)
        if self.atlas.attrs["layout"] != "table" or path.is_dir() or split_suffix(path.name)[1]:
            return None
        table = read_table(source)
        rows = table.where(table.isin(place_names(self.atlas))).nunique()
        if not rows.any():
            return None
        others = [name for name in table if name != rows.idxmax() and not all(map(is_blank, table[name]))]
        if len(others) > 1:  # Ids, positions and sides are no groups.
            others = [name for name in others if not table[name].is_unique and not side_column([name])]
        if column := (others[0] if len(others) == 1 else first_named(others, LABELS)):
            return str(column)
        cause = f"its groups could be in {listing(others)}" if others else "no other column groups them"
        raise BrainscaleError(
            f"{source} names the atlas's rows in {rows.idxmax()!r}, but {cause}. Give --parcels a table of "
            "two columns, such as region,lobe."
        )

    def _read(self, given: MapLike) -> list[Map]:
        if isinstance(given, str) and (isinstance(given, ColumnName) or self._is_column(given)):
            return self._column(given)
        if isinstance(given, store.LOCATIONS):
            return self._file(given)
        if isinstance(given, pd.Series | pd.DataFrame):
            frame = given.to_frame(given.name or "map") if isinstance(given, pd.Series) else given
            if not isinstance(frame.index, pd.RangeIndex) or frame.index.name:
                frame = frame.rename_axis(frame.index.name or "name").reset_index(allow_duplicates=True)
            elif len(frame) == self.atlas["present"].sum() and all(
                map(pd.api.types.is_numeric_dtype, frame.dtypes)
            ):
                return [
                    Map(str(name), self._without_zeros(self._array(column.to_numpy(float))), "an array")
                    for name, column in frame.items()
                ]
            return self._table(parse_table(frame.to_csv(index=False), "the table"), "")
        if isinstance(given, xr.DataArray) and set(given.dims) == {"voxel", "slice"}:
            given = given.transpose("voxel", "slice")
        name, values = str(getattr(given, "name", None) or "map"), self._array(np.asarray(given))
        if self.atlas.attrs["layout"] != "grid" or values.shape != self._whole_grid():
            return [Map(name, self._without_zeros(values), "an array")]
        volume = PlacedVolume(Grid.of(self.atlas).volume(values), np.asarray, "an array")
        return [Map(name, self._on_grid(volume, "A map"), volume.origin)]

    def _whole_grid(self) -> tuple[int, int]:
        """The shape that `(voxel, slice)` has unless only some of the grid was selected."""
        slices, rows, columns = Grid.of(self.atlas).shape
        return rows * columns, slices

    def _without_zeros(self, values: np.ndarray) -> np.ndarray:
        """With NaN for 0, if zeros were said to be missing. A mask keeps them, or nothing would be left."""
        if self.options.zeros != "missing":
            return values
        others = values[(values != 0) & ~np.isnan(values)]
        return (
            values if len(others) and others.min() == others.max() else np.where(values == 0, np.nan, values)
        )

    def _on_grid(self, volume: PlacedVolume, name: object) -> np.ndarray:
        """A volume as `(voxel, slice)`, once it is settled what its zeros mean."""
        grid = Grid.of(self.atlas)
        values = volume.onto_grid(self._without_zeros(volume.values))
        if self.options.zeros or not (volume.values == 0).any():
            return grid.flatten(values)
        nonzero = volume.onto_grid(np.where(volume.values == 0, np.nan, volume.values))
        is_zero, tissue = np.isnan(nonzero) & ~np.isnan(values), grid.volume(foreground(self.atlas))
        if may_be_a_mask(nonzero, is_zero, tissue):
            raise BrainscaleError(
                f"{name} is exactly 0 in {is_zero[tissue].mean():.0%} of the tissue, in solid areas. If that "
                "is where nothing was measured, as outside a mask, give --zeros missing. If 0 was measured "
                "there, give --zeros measured."
            )
        # Averaged in, the background of a finer volume would darken the voxels at the brain's surface.
        if (
            is_zero[~tissue].any()
            and is_zero[tissue].mean() < _FEW_ZEROS
            and np.ptp(nonzero[~np.isnan(nonzero)])
        ):
            values = np.where(np.isnan(nonzero), values, nonzero)
        return grid.flatten(values)

    def _is_column(self, text: str) -> bool:
        known = {name.casefold() for name in column_names(self.atlas)}
        is_named = bool({text.casefold(), text.partition("=")[0].casefold()} & known)
        return (is_named or not set(text) & set("./\\")) and not store.locate(text).exists()

    def _column(self, text: str) -> list[Map]:
        """A column of numbers as one map, a column of labels as a map for each, or NAME=LABEL as one."""
        name, _, wanted = (text, "", "") if text in column_names(self.atlas) else text.partition("=")
        column, noun = place_column(self.atlas, name), place_noun(self.atlas.attrs)
        if not wanted and not isinstance(column.dtype, pd.CategoricalDtype):
            numbers = self._array(column.to_numpy(float, na_value=np.nan))
            return [Map(str(column.name), self._without_zeros(numbers), f"a column of the {noun}s")]
        codes, values = pd.factorize(column, sort=True)
        labels = whole_number_labels(map(str, values))
        chosen = [label for label in labels if label == wanted.strip() or not wanted]
        chosen = chosen or [label for label in labels if label.casefold() == wanted.strip().casefold()]
        if not chosen:
            raise BrainscaleError(f"No place has {wanted!r} as its {column.name}.{suggest(wanted, labels)}")
        if len(chosen) > _MOST_CATEGORIES:
            raise BrainscaleError(
                f"The column {column.name!r} has {len(chosen):,} different labels, and each would be a map. "
                f"Name the one that you want, as in {column.name}={chosen[0]}."
            )
        marks = (np.where(codes < 0, np.nan, codes == labels.index(label)) for label in chosen)
        return [
            Map(
                f"{column.name}={label}",
                self._array(mark),
                f"a label of the {noun}s (1 where it holds, 0 elsewhere)",
                is_label=True,
            )
            for label, mark in zip(chosen, marks, strict=True)
        ]

    def _file(self, source: store.Location) -> list[Map]:
        path = store.existing(source)
        if path.is_dir():
            if not (path / "zarr.json").exists():
                raise BrainscaleError(f"{source} is a folder. Give --map a file; repeat it for several.")
            simulated = simulated_maps(open_atlas(source))
            return [
                Map(name, self._array(values), "a simulated volume") for name, values in simulated.items()
            ]
        stem, suffix = split_suffix(path.name)
        if suffix or path.suffix.lower() in STACK_SUFFIXES + PAIR_SUFFIXES:
            volume = place_volume(source, self.atlas, self.options.axes)
            name = stem if suffix else path.stem
            return [Map(name, self._on_grid(volume, source), volume.origin, group=path.parent.name)]
        for ending in _TABLE_ENDINGS:
            stem = stem.removesuffix(ending)
        return self._table(read_table(source), stem)

    def _table(self, table: pd.DataFrame, stem: str) -> list[Map]:
        found = table_maps(table, self.atlas, self.options)
        self.notes += found.notes
        self._measures.update(found.measures)
        origin = "a table by place" if found.rows is None else "a table by region"
        return [
            Map(name, self._without_zeros(values), origin, found.rows, stem)
            for name, values in found.values.items()
        ]

    def _array(self, values: np.ndarray) -> np.ndarray:
        """`(voxel, slice)`, from that, a volume, or a value for each place."""
        present = self.atlas["present"].values
        grid = Grid.of(self.atlas) if self.atlas.attrs["layout"] == "grid" else None
        if values.dtype.kind not in "biuf":
            raise BrainscaleError(
                "A map is a file, a column's name, an array of numbers, or a table by region."
            )
        if values.shape == present.shape:
            return values
        if grid and values.shape == tuple(grid.shape):
            return grid.flatten(values)
        if values.shape != (present.sum(),):
            shapes: list[Any] = [*([tuple(grid.shape)] if grid else []), present.shape]
            raise BrainscaleError(
                f"A map of shape {values.shape} does not fit the atlas. Give "
                f"{' or '.join(map(str, shapes))}, or a value for each of the {present.sum():,} places, in "
                "order of slice and then voxel."
            )
        spread = np.full(present.shape, np.nan)
        spread.T[present.T] = values
        return spread


def _renamed(maps: list[Map], name: str) -> list[Map]:
    return [replace(one, name=name if len(maps) == 1 else f"{name}: {one.name}") for one in maps]
