"""`associate`: maps against every gene, network and gene set, gathered into one Dataset.

`maps/` reads the maps, `batches` groups them, and `graph` builds each batch's tasks, which test it under the
null of `null/`. This file joins those steps, corrects for the number of tests, and keeps the pictures.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from brainscale.association import columns
from brainscale.association.batches import MAPS_PER_BATCH, Batch, batches, chosen_places
from brainscale.association.graph import batch_task
from brainscale.association.maps.sources import MapReader, Maps
from brainscale.association.models import sample_size
from brainscale.association.null.domains import tile_count
from brainscale.association.null.patches import MOST_PATCHES, PATCHES
from brainscale.association.options import AssociationOptions
from brainscale.association.ranking import GENES_DRAWN, ranking, set_rankings
from brainscale.association.saved_networks import SavedNetworks, open_networks
from brainscale.association.set_maps import mean_maps, rank_regions
from brainscale.association.variables import ASSOCIATION, FITTED_NULL, GENE_STATUSES
from brainscale.atlas import AtlasLike, Tissue, anatomy, check_atlas, expression_chunks
from brainscale.cluster import compute
from brainscale.cluster.memory import Estimate
from brainscale.design.whole_animals import refuse_property_of_animals
from brainscale.errors import BrainscaleError
from brainscale.gene_set_sources import read_collections
from brainscale.genes.membership import MatchedSets, match_sets
from brainscale.genes.sets import GeneSets
from brainscale.readers.annotation import GivenAnnotation, annotate
from brainscale.readers.files import Source
from brainscale.schema import declare
from brainscale.stats.fdr import benjamini_hochberg
from brainscale.store import LOCATIONS, Checkpoints, Location

# The leading genes are kept as pictures for at least 12 maps, and for more while they fit in so many values.
_MAPS_WITH_GENES_DRAWN, _DRAWN_VALUES = 12, 2**22
# Regions, an ontology, domains and a map's own parcels give at most about this many variance components.
_MOST_COMPONENTS = 120


def estimate(atlas: xr.Dataset, options: AssociationOptions, maps: int, has_sets: bool) -> Estimate:
    """The memory that one worker needs, in the largest of the stages of a batch."""
    places, genes = int(chosen_places(atlas, options).sum()), atlas.sizes["gene"]
    width = columns.block_width(places)
    if atlas.attrs["layout"] == "grid":
        width = max(width, expression_chunks(atlas["expression"].data.shape)[1])
    regions = len(np.unique(atlas["region_id"].values))
    patches = min(places, PATCHES if regions * atlas.sizes["slice"] < PATCHES / 2 else MOST_PATCHES)
    # Throughout: the maps, where the places lie, the pooled genes and the variance components.
    held = places * (16 * min(maps, MAPS_PER_BATCH) + 200) + 16 * patches * genes
    held += 4 * _MOST_COMPONENTS * patches**2
    reading = 4 * places * min(width, genes) * (8 if options.correlation == "spearman" else 3)
    drawing = 16 * places * options.set_maps if has_sets else 0
    fitting = 4 * _MOST_COMPONENTS * patches**2 + 16 * patches * genes
    # The genes' means by tile are held until the domains are found, and are then copied once.
    by_tile = 4 * min(places, tile_count(genes)) * genes
    modelling = 10 * min(places, sample_size(genes)) * genes if options.model_size else 0
    needed = held + max(reading + drawing + by_tile, fitting + 2 * by_tile, modelling)
    return Estimate(f"{places:,} places × {genes:,} genes", needed, remedy="fewer genes or --regions")


@AssociationOptions.keywords
def associate(
    atlas: AtlasLike,
    maps: Maps | None = None,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
    networks: xr.Dataset | Location | None = None,
    gene_sets: GeneSets | Mapping[str, GeneSets] | Location | Sequence[Location] | None = None,
    covariates: Maps | None = None,
    map_column: str | Sequence[str] = (),
    covariate_column: str | Sequence[str] = (),
    parcels: Location | np.ndarray | None = None,
    symbol_table: pd.DataFrame | None = None,
    orthologues: pd.DataFrame | None = None,
    checkpoints: Checkpoints | Location | None = None,
    correlation: Literal["pearson", "spearman"] = "pearson",
    regions: str | Sequence[str] = (),
    hemisphere: Literal["left", "right"] | None = None,
    midline: float | None = None,
    zeros: Literal["missing", "measured"] | None = None,
    axes: str | None = None,
    measure: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    left_side: str | None = None,
    model_size: int = 5,
    min_set_size: int = 3,
    max_set_size: int | None = None,
    set_maps: int = 50,
    failed_networks: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Correlate maps with every gene, saved network and gene set, and test that against unrelated maps.

    `maps` and `covariates` are each one map, a list, or a mapping by name. A map is a file, the name of a
    column of the places, a Series or DataFrame by region, or an array: a volume, `(voxel, slice)`, or a
    value for each place. NaN is not measured. `parcels` has the regions that the maps were made with, if the
    atlas lacks them: a file, a column's name or an array. `gene_sets` are collections, or the paths of GMT
    files. With those and no maps, it only draws the sets. `map_column` and `covariate_column` add columns
    of the places, as the command's options do.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_atlas(genes=20, networks=2)
    >>> gene = atlas["expression"].sel(gene="Sim0003").values
    >>> result = bs.associate(atlas, {"my map": gene}, model_size=0)
    >>> bs.association_table(result)["gene"][0]
    'Sim0003'
    """
    atlas = check_atlas(annotate(atlas, annotation, ontology, label_column=label_column))
    options = AssociationOptions.of(locals())
    reader = MapReader(atlas, options)
    given, adjusting = reader.read(maps, map_column), reader.read(covariates, covariate_column)
    reader.require_measures()
    for one in given:
        refuse_property_of_animals(atlas, one.values, ~np.isnan(one.values), f"The map {one.name!r}")
    if not given and (gene_sets is None or networks is not None or adjusting):
        raise BrainscaleError("Give a --map to test. Without one, only --gene-sets can be drawn.")
    estimate(atlas, options, len(given), gene_sets is not None).enforce()
    sets = None
    if gene_sets is not None:
        limits = options.min_set_size, options.max_set_size
        sets = match_sets(atlas, _collections(gene_sets), symbol_table, orthologues, *limits)
    saved = None if networks is None else _networks_of(atlas, networks, options)
    mask, genes, is_counts = columns.expression(atlas, chosen_places(atlas, options))
    if not mask.any():
        raise BrainscaleError("No gene is expressed at any of the places chosen.")
    tissue = Tissue(atlas, mask)

    result = anatomy(atlas).drop_dims("planted_network", errors="ignore")
    result = result.assign(atlas[["symbol", "entrez", "experiment"]].compute().data_vars)
    found: dict[str, Any] = {"analysed": mask}
    coords = {"map": np.array([one.name for one in given], object)}
    blocks = []
    if saved:
        coords["network"] = np.array(saved.patterns.names, object)[saved.is_used]
        found["network_genes"] = saved.heaviest_genes(saved.is_used)
        blocks = columns.network_blocks(saved.patterns, coords["network"].tolist(), tissue)
    if given:
        labels = None if parcels is None else reader.read_parcels(parcels)
        groups = batches(atlas, mask, given, adjusting, labels, options.midline)
        decisive = groups, sets and sets.members, saved and saved.result
        checkpoints = Checkpoints.of(checkpoints, options, atlas, *decisive)
        members = sets.members if sets else None
        tasks = [batch_task(batch, genes, blocks, members, options, checkpoints) for batch in groups]
        found |= _by_map(groups, compute(*tasks, title="Testing maps"))
        found["map_values"] = np.stack([one.values for one in given])
        found["map_origin"] = np.array([one.origin for one in given], object)
    found |= _pictures(found, genes, tissue, tissue.pick(atlas["region_id"].values), sets, options)

    result = result.assign(declare(ASSOCIATION, **found)).assign_coords(coords)
    return result.assign_attrs(
        kind="association",
        options=options.model_dump(mode="json"),
        notes=[*reader.notes, *(sets.notes if sets else ()), *(saved.failed_note() if saved else ())],
        covariates=[one.name for one in adjusting],
        gene_statuses=list(GENE_STATUSES),
        null_model=FITTED_NULL,
        log_counts=is_counts,
        model_places=sample_size(atlas.sizes["gene"]),
    )


def _collections(given: Any) -> GeneSets | Mapping[str, GeneSets]:
    """Gene sets as they were given, or those of one or several files."""
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(isinstance(path, LOCATIONS) for path in paths):
        return read_collections(map(str, paths))
    return given


def _networks_of(
    atlas: xr.Dataset, networks: xr.Dataset | Location, options: AssociationOptions
) -> SavedNetworks:
    """Saved networks, which must have been found in this atlas."""
    saved = open_networks(networks, options.failed_networks)
    theirs, ours = saved.result["position"].values, atlas["position"].values
    is_same = theirs.shape == ours.shape and np.allclose(theirs, ours, equal_nan=True)
    if is_same and "place_name" in atlas and "place_name" in saved.result:
        is_same = np.array_equal(atlas["place_name"].values, saved.result["place_name"].values)
    if not is_same:
        raise BrainscaleError(
            "The --networks have other places than this atlas. Give those that were found in it."
        )
    return saved


def _by_map(groups: Sequence[Batch], units: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The batches' arrays, joined in the order of the maps, with each map's q values."""
    order = np.argsort(np.concatenate([batch.indices for batch in groups]))
    found = {name: np.concatenate([unit[name] for unit in units])[order] for name in units[0]}
    found["map_places"] = np.array([len(batch.places) for batch in groups for _ in batch.indices])[order]
    found["held_out"] = np.array([batch.held_out for batch in groups for _ in batch.indices])[order]
    for kind in ("gene", "network", "set"):
        if f"{kind}_p" in found:
            found[f"{kind}_q"] = _adjusted(found[f"{kind}_p"])
    return {
        name: values.astype(object) if values.dtype.kind == "U" else values for name, values in found.items()
    }


def _adjusted(p: np.ndarray) -> np.ndarray:
    return np.array([benjamini_hochberg(row) for row in p]).reshape(p.shape)


def _pictures(
    found: Mapping[str, np.ndarray],
    genes: Sequence[columns.Block],
    tissue: Tissue,
    region_id: np.ndarray,
    sets: MatchedSets | None,
    options: AssociationOptions,
) -> dict[str, np.ndarray]:
    """Maps of the genes that lead the first maps, and of the sets that match best or stand out most."""
    maps = max(_MAPS_WITH_GENES_DRAWN, _DRAWN_VALUES // (GENES_DRAWN * found["analysed"].size))
    tests = zip(found.get("gene_r", [])[:maps], found.get("gene_q", [])[:maps], strict=True)
    leaders = [ranking(r, q)[:GENES_DRAWN] for r, q in tests]
    drawn = np.unique(np.concatenate([np.zeros(0, int), *leaders]))
    count = sum(len(block.columns) for block in genes)
    weights = [sparse.eye_array(count, format="csr", dtype=np.float32)[drawn]]
    pictures: dict[str, np.ndarray] = {"drawn_gene": drawn}
    if sets:
        pictures |= rank_regions(genes, region_id, sets.members)
        pictures["drawn_set"] = _sets_to_draw(found, pictures)[: options.set_maps]
        pictures["set_name"], pictures["set_collection"] = np.array([sets.names, sets.collections], object)
        weights.append(sets.members[pictures["drawn_set"]].averaging(pictures.pop("is_usable"))[0])
    stacked = sparse.vstack(weights, format="csc")
    spread = np.full((stacked.shape[0], *found["analysed"].shape), np.nan, np.float32)
    if stacked.nnz:
        spread[:, tissue.voxel, tissue.slice] = mean_maps(genes, stacked).T
    return pictures | {"gene_map": spread[: len(drawn)]} | ({"set_map": spread[len(drawn) :]} if sets else {})


def _sets_to_draw(found: Mapping[str, np.ndarray], ranked: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each map's best set, then each one's second, and so on; then by how far a set passes random genes."""
    excess = np.nan_to_num(ranked["set_level"] - ranked["set_level_chance"]).max(axis=1, initial=-1e9)
    lists = set_rankings(found) if "set_r" in found else []
    turns = np.argsort(np.concatenate([np.zeros(0), *(np.arange(len(one)) for one in lists)]), kind="stable")
    order = np.concatenate(
        [np.concatenate([np.zeros(0, int), *lists])[turns], np.argsort(-excess, kind="stable")]
    )
    return pd.unique(order[ranked["set_size"][order] > 0])
