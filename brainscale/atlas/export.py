"""An atlas as AnnData, for Scanpy, Squidpy and their like."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from brainscale.atlas.model import check_atlas, foreground
from brainscale.atlas.ontology import Ontology
from brainscale.errors import require
from brainscale.schema import COUNTS

_BLOCK_VALUES = 16 * 2**20


def to_anndata(atlas: xr.Dataset, *, all_voxels: bool = False, lazy: bool = False) -> Any:
    """An AnnData with a row for each place, slice by slice. Counts are sparse; NaN is "not measured".

    A grid gives only its labelled voxels, unless `all_voxels`. With `lazy`, `X` is a Dask array.
    """
    anndata = require("anndata", "anndata")
    is_grid = check_atlas(atlas).attrs["layout"] == "grid"
    kept = foreground(atlas) if is_grid and not all_voxels else atlas["present"].values
    section, voxel = np.nonzero(kept.T)
    matrix = _matrix(atlas, kept)
    var = atlas[["symbol", "entrez", "experiment"]].to_dataframe()
    result = anndata.AnnData(matrix if lazy else matrix.compute(), obs=_obs(atlas, voxel, section), var=var)
    if atlas.attrs["layout"] != "table":
        xyz = atlas["position"].values[voxel, section, ::-1]
        result.obsm["spatial"] = np.ascontiguousarray(xyz[:, :2] if np.isnan(xyz[:, 2]).all() else xyz)
    names = ("unit", "position_unit", "normalization", "simulated", "credit")
    result.uns["brainscale"] = {name: atlas.attrs[name] for name in names if name in atlas.attrs}
    return result


def _obs(atlas: xr.Dataset, voxel: np.ndarray, section: np.ndarray) -> pd.DataFrame:
    ontology, region_id = Ontology.of(atlas), atlas["region_id"].values[voxel, section]
    names = atlas["place_name"].values[voxel, section] if "place_name" in atlas else None
    if names is None or len(set(names)) < len(names):
        names = [
            f"{first}_{second}"
            for first, second in zip(section, voxel if names is None else names, strict=True)
        ]
    slices = atlas["slice_name"].values if "slice_name" in atlas else atlas["slice"].values.astype(str)
    region = pd.Categorical.from_codes(pd.Index(ontology.ids).get_indexer(region_id), ontology.acronyms)
    columns = {
        "region": region.remove_unused_categories(),
        "region_id": region_id,
        "section": pd.Categorical.from_codes(section, slices, ordered=True),
    }
    return pd.DataFrame(columns, index=pd.Index(names, dtype=object))


def _matrix(atlas: xr.Dataset, kept: np.ndarray) -> da.Array:
    expression = da.asarray(atlas["expression"].transpose("voxel", "gene", "slice").data)
    parts = [expression[:, :, index][kept[:, index]] for index in np.flatnonzero(kept.any(axis=0))]
    matrix = da.concatenate(parts).rechunk({0: max(1, _BLOCK_VALUES // expression.shape[1]), 1: -1})
    if atlas.attrs["unit"] != COUNTS:
        return matrix
    return matrix.map_blocks(scipy.sparse.csr_matrix, meta=scipy.sparse.csr_matrix((0, 0), dtype=np.float32))
