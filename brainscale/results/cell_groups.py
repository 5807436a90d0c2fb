"""Save groups of places, such as domains or labels, as the CSV files that 10x Genomics' viewers import.

Xenium Explorer takes the columns `cell_id`, `group` and `color`. Loupe Browser takes barcodes in the first
column, and a category in each other one. Both find a place by the name that the instrument gave it.
"""

from collections.abc import Callable, Mapping
from functools import partial

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from upath import UPath

from brainscale import store
from brainscale.atlas import Tissue, column_names, place_column
from brainscale.cluster import cut
from brainscale.readers.samples.sheet import SAMPLE
from brainscale.report.viewer.layers import GroupLayer
from brainscale.report.viewer.scene import section_names
from brainscale.results.writing import Saving
from brainscale.schema import CELL

FOLDER = "cell_groups"

Layers = Callable[[xr.Dataset], Mapping[str, GroupLayer]]


def write_cell_groups(saving: Saving, layers_of: Layers) -> None:
    """Have tasks write each of the result's layers, under its key, for each sample.

    Places that have no group are left out. There is nothing to write for volumes, or for places that have no
    names.
    """
    if "place_name" not in saving.result or saving.result.attrs["layout"] == "grid":
        return
    stored_names = saving.result["place_name"]
    sections_per_chunk = stored_names.encoding.get("chunks", stored_names.shape)[1]
    runs = cut(stored_names.shape[1], sections_per_chunk)
    names = [dask.delayed(partial(_names_in, run))(saving.stored) for run in runs]
    saving.in_task(partial(_write, layers_of, saving.folder / FOLDER), names)


def _names_in(sections: slice, result: xr.Dataset) -> pa.Array:
    """The names of these sections' places, in order of section and then voxel."""
    names, present = (result[name][:, sections].values for name in ("place_name", "present"))
    return pa.array(names.T[present.T].astype(object, copy=False)).cast(pa.string())  # They may be numbers.


def _write(layers_of: Layers, folder: UPath, result: xr.Dataset, name_parts: list[pa.Array]) -> None:
    tissue, layers = Tissue(result, result["present"].values), layers_of(result)
    files = _instrument_names(result, tissue, pa.concat_arrays(name_parts))
    for (key, layer), stem in zip(layers.items(), store.file_names(layers), strict=True):
        group = layer.read(tissue)
        for (sample, (rows, names)), ending in zip(files.items(), store.file_names(files), strict=True):
            has_group = group[rows] >= 0
            start, codes = f"{stem}_{ending}" if sample else stem, group[rows][has_group]
            barcodes = pd.arrays.ArrowExtensionArray(names.filter(has_group))
            table = pd.DataFrame({"Barcode": barcodes, key: pd.Categorical(layer.groups)[codes]})
            store.write_csv(table, folder / f"{start}_loupe.csv")
            if result.attrs.get("place_kind", CELL) == CELL:
                table = table.set_axis(["cell_id", "group"], axis=1)
                table["color"] = pd.Categorical(layer.colours)[codes]
                store.write_csv(table, folder / f"{start}_xenium_explorer.csv")


def _instrument_names(
    result: xr.Dataset, tissue: Tissue, names: pa.Array
) -> dict[str, tuple[np.ndarray, pa.Array]]:
    """For each file, by its sample: its places, and their names as their instrument has them.

    A sheet of samples puts the sample's name before each place's, which the viewers would not recognize. If
    one file serves all places, its sample is "".
    """

    def split(samples: pd.Series) -> dict[str, tuple[np.ndarray, pa.Array]]:
        rows_of = samples.groupby(samples, observed=True).indices
        return {
            str(sample): (rows_of[sample], names.take(rows_of[sample])) for sample in sorted(rows_of, key=str)
        }

    if SAMPLE in column_names(result) and (samples := place_column(result, SAMPLE)).notna().all():
        files = split(samples)
        if all(pc.all(pc.starts_with(some, f"{sample}_")).as_py() for sample, (_, some) in files.items()):
            return {
                sample: (rows, pc.utf8_slice_codeunits(some, len(sample) + 1))
                for sample, (rows, some) in files.items()
            }
    if pc.count_distinct(names).as_py() < len(names):
        return split(pd.Series(pd.Categorical(section_names(result))[tissue.slice]))
    return {"": (np.arange(len(names)), names)}
