"""Build an atlas from arrays, give it regions, and find its genes by name.

An atlas is an xarray Dataset whose `expression` is `(voxel, gene, slice)`. Spots, cells and the rows of a
table also lie along `voxel`, and each section is a slice, padded to the longest. `schema.ATLAS` lists the
variables. Every reader ends in `grid_atlas` or `places_atlas`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr

from brainscale.atlas.columns import SPECIMEN_COLUMN, Columns, place_column, with_columns
from brainscale.atlas.grid import Grid
from brainscale.atlas.labels import label_regions
from brainscale.atlas.ontology import Ontology
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.genes.alignment import GeneList, candidate_genes
from brainscale.schema import ATLAS, AXES, REGIONS_FROM_COUNTS, UNKNOWN_UNIT, declare

# The attributes of an atlas that a result keeps, so that it can be drawn and described without the atlas.
_ANATOMY_ATTRIBUTES = (
    *("layout", "place_kind", "position_unit", "grid_shape", "voxel_mm", "origin_mm"),
    *("unit", "normalization", "simulated", "credit", SPECIMEN_COLUMN, "label_column"),
    REGIONS_FROM_COUNTS,
)
# The finest taxonomies of cell types have some 5,000 clusters.
_MOST_LABELS = 20_000


def gene_labels(symbols: Sequence[str], experiments: Sequence[int]) -> list[str]:
    """Unique labels: the symbol, or `symbol_experiment` (else `symbol_2`...) where it repeats."""
    count, seen = Counter(symbols), Counter[str]()
    labels: list[str] = []
    used = {symbol for symbol in symbols if count[symbol] == 1}
    for symbol, experiment in zip(symbols, experiments, strict=True):
        label = symbol
        if count[symbol] > 1:
            seen[symbol] += 1
            label = f"{symbol}_{experiment or seen[symbol]}"
            while label in used:
                label += f"_{seen[symbol]}"
            used.add(label)
        labels.append(label)
    return labels


def _assemble(
    expression: Any,
    symbols: Sequence[str],
    entrez: Sequence[int] | None,
    experiments: Sequence[int] | None,
    attrs: dict[str, Any],
    **places: np.ndarray,
) -> xr.Dataset:
    """The Dataset of an atlas that has no regions yet. `places` are its variables by place or slice."""
    voxels, genes, slices = expression.shape
    if len(symbols) != genes:
        raise BrainscaleError(f"There are {len(symbols):,} symbols for {genes:,} genes.")
    symbols = [str(symbol) for symbol in symbols]
    ids = {
        name: np.zeros(genes, np.int64) if values is None else np.asarray(values, np.int64)
        for name, values in (("entrez", entrez), ("experiment", experiments))
    }
    labels = gene_labels(symbols, ids["experiment"].tolist())
    return xr.Dataset(
        declare(
            ATLAS,
            expression=expression.astype(np.float32, copy=False),
            symbol=np.array(symbols, dtype=object),
            **ids,
            **places,
        ),
        coords={
            "voxel": np.arange(voxels),
            "gene": np.array(labels, dtype=object),
            "slice": np.arange(slices),
            "axis": np.array(AXES, dtype=object),
        },
        attrs={"kind": "atlas"} | attrs,
    )


def grid_atlas(
    expression: Any,
    symbols: Sequence[str],
    grid: Grid,
    *,
    annotation: np.ndarray | None = None,
    ontology: Ontology | None = None,
    entrez: Sequence[int] | None = None,
    experiments: Sequence[int] | None = None,
    unit: str = UNKNOWN_UNIT,
) -> xr.Dataset:
    """An atlas of volumes.

    `expression` is a NumPy or Dask array `(voxel, gene, slice)`, NaN where not measured (see
    `Grid.flatten`). `annotation` is a volume of region ids on the grid.

    >>> import numpy as np
    >>> import brainscale as bs
    >>> grid = bs.Grid(shape=(2, 3, 4), voxel_mm=(0.2, 0.2, 0.2))
    >>> volumes = [np.ones(grid.shape), np.zeros(grid.shape)]
    >>> expression = np.stack([grid.flatten(volume) for volume in volumes], axis=1)
    >>> bs.grid_atlas(expression, ["Gad1", "Pvalb"], grid)["expression"].shape
    (12, 2, 2)
    """
    position = grid.positions()
    if (expression.shape[0], expression.shape[2]) != position.shape[:2]:
        raise BrainscaleError(f"Expression of shape {expression.shape} does not fit the grid {grid.shape}.")
    present = np.ones(position.shape[:2], dtype=bool)
    attrs = grid.attributes() | {"unit": unit}
    atlas = _assemble(expression, symbols, entrez, experiments, attrs, position=position, present=present)
    region_id = np.zeros(present.shape, np.int64) if annotation is None else grid.flatten(annotation)
    return with_annotation(atlas, region_id, ontology)


def places_atlas(
    expression: Any,
    symbols: Sequence[str],
    *,
    region_id: np.ndarray | None = None,
    ontology: Ontology | None = None,
    position: np.ndarray | None = None,
    position_unit: str = UNKNOWN_UNIT,
    present: np.ndarray | None = None,
    place_names: np.ndarray | None = None,
    slice_names: Sequence[str] | None = None,
    columns: Columns | None = None,
    specimen_column: str | None = None,
    entrez: Sequence[int] | None = None,
    experiments: Sequence[int] | None = None,
    unit: str = UNKNOWN_UNIT,
) -> xr.Dataset:
    """An atlas of spots or, with no `position`, of a table's rows.

    `expression` is `(voxel, gene, slice)`; `region_id`, `present` and `place_names` are `(voxel, slice)`.
    `position` is `(voxel, slice, 3)`: front-back, top-bottom, left-right. Its first component is NaN
    where sections are not aligned with each other. `position_unit` is "mm" where that is known.
    `columns` holds what else is known of the places, as for `with_columns`; `specimen_column` names the
    one that tells their animals.

    >>> import numpy as np
    >>> import brainscale as bs
    >>> counts = np.array([[3, 0], [1, 2], [0, 5]])  # Three cells by two genes, in one section.
    >>> atlas = bs.places_atlas(counts[:, :, None], ["Gad1", "Pvalb"], unit="counts")
    >>> atlas["expression"].sel(gene="Pvalb", slice=0).values.tolist()
    [0.0, 2.0, 5.0]
    """
    shape = (expression.shape[0], expression.shape[2])
    places = {
        "position": np.full((*shape, 3), np.nan) if position is None else np.asarray(position, np.float64),
        "present": np.ones(shape, dtype=bool) if present is None else np.asarray(present, dtype=bool),
    }
    if place_names is not None:
        places["place_name"] = np.asarray(place_names, dtype=object)
    if slice_names is not None:
        places["slice_name"] = np.array(slice_names, dtype=object)
    attrs = {"layout": "table" if position is None else "spots", "position_unit": position_unit, "unit": unit}
    atlas = _assemble(expression, symbols, entrez, experiments, attrs, **places)
    atlas = with_columns(atlas, {} if columns is None else columns, specimen_column)
    return with_annotation(atlas, np.zeros(shape, np.int64) if region_id is None else region_id, ontology)


def with_annotation(atlas: xr.Dataset, region_id: np.ndarray, ontology: Ontology | None = None) -> xr.Dataset:
    """The atlas with these `(voxel, slice)` region ids. Ids outside the ontology go by their number."""
    if region_id.dtype.kind not in "iub":
        raise BrainscaleError(f"Region ids must be integers, not {region_id.dtype}.")
    complete = (ontology or Ontology()).including(region_id)
    bare = atlas.drop_dims("structure", errors="ignore")
    of_old_regions = ("label_column", REGIONS_FROM_COUNTS)
    bare.attrs = {name: value for name, value in atlas.attrs.items() if name not in of_old_regions}
    return bare.assign(declare(ATLAS, region_id=region_id.astype(np.int64)) | complete.variables())


def with_regions(atlas: xr.Dataset, column: str, ontology: Ontology | None = None) -> xr.Dataset:
    """The atlas with one of its places' columns, such as the cell type, as the regions.

    The atlas's own tree of regions is kept where it has every one of the labels as an acronym.

    >>> import numpy as np
    >>> import brainscale as bs
    >>> atlas = bs.places_atlas(np.ones((3, 1, 1)), ["Gad1"], columns={"type": ["glia", "neuron", "glia"]})
    >>> bs.Ontology.of(bs.with_regions(atlas, "type")).acronyms
    ['glia', 'neuron']
    """
    labels, existing = place_column(atlas, column), Ontology.of(atlas)
    distinct = labels.dropna().unique()
    if not len(distinct):
        raise BrainscaleError(f"The column {labels.name!r} is empty, so it cannot serve as the regions.")
    if len(distinct) > _MOST_LABELS or (labels.dtype.kind == "f" and (distinct % 1).any()):
        raise BrainscaleError(
            f"The column {labels.name!r} holds measurements or names ({len(distinct):,} different ones), "
            "not labels. Choose a column that sorts the places into groups."
        )
    if ontology is None and any(existing.parents) and set(distinct) <= set(existing.acronyms):
        ontology = existing
    present = atlas["present"].values
    region_id = np.zeros(present.shape, np.int64)
    region_id.T[present.T], ontology = label_regions(labels, ontology)
    return with_annotation(atlas, region_id, ontology).assign_attrs(label_column=labels.name)


def check_atlas(atlas: object) -> xr.Dataset:
    """Refuse a path, a result, or an atlas whose dimensions were dropped or reordered."""
    if not isinstance(atlas, xr.Dataset) or "expression" not in atlas:
        raise BrainscaleError("This needs an atlas, such as `open_atlas(path)` or `read_atlas(path)` gives.")
    if any(atlas[name].dims != ATLAS[name].dims for name in ("expression", "region_id")):
        raise BrainscaleError(
            f"An atlas has the dimensions (voxel, gene, slice), but this has {atlas.expression.dims}. Keep "
            'their order, and select with lists, as in atlas.sel(gene=["Gad1"]).'
        )
    return atlas


def anatomy(atlas: xr.Dataset) -> xr.Dataset:
    """The places, regions and ontology without the genes: what a result needs to be drawn."""
    result = atlas.drop_dims("gene")
    if dask.is_dask_collection(result):  # Names that a command has not read yet stay unread.
        result = result.compute()
    result.attrs = {name: atlas.attrs[name] for name in _ANATOMY_ATTRIBUTES if name in atlas.attrs}
    return result


def match_genes(atlas: xr.Dataset, names: Iterable[str]) -> dict[str, list[int]]:
    """The columns that each name means: by label, else symbol, else either ignoring case."""
    names = list(names)
    genes = GeneList(atlas["symbol"].values.tolist(), atlas["gene"].values.tolist())
    return dict(zip(names, candidate_genes(GeneList(names, names), genes), strict=True))


def find_genes(atlas: xr.Dataset, names: Iterable[str]) -> dict[str, list[int]]:
    """Like `match_genes`, where every name must be found."""
    matched = match_genes(atlas, names)
    if unknown := [name for name, columns in matched.items() if not columns]:
        hint = suggest(unknown[0], atlas["gene"].values)
        raise BrainscaleError(f"The atlas has no gene {listing(unknown)}.{hint}")
    return matched


def declares_logarithms(atlas: xr.Dataset) -> bool:
    """Whether the atlas says that its values are logarithms, by how it was imported or by its unit."""
    is_named_so = re.search(r"(?<![a-z])(r?log|ln(?![a-z]))", atlas.attrs["unit"].lower())
    return bool(is_named_so) or atlas.attrs.get("normalization") == "log"
