"""The tasks for one batch of maps.

Each block of genes or networks is read once, correlated with every map, and pooled into the null's patches.
The variance components follow from the pooled genes. Then each few maps are fitted, and tested against all
the pooled patterns. Last come the models of each map from a few genes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed

from brainscale.association.batches import Batch
from brainscale.association.columns import Block, Content
from brainscale.association.competition import competitive_p
from brainscale.association.kernels.correlation import (
    block_products,
    covariate_basis,
    gap_factors,
    ranked,
    standardize,
)
from brainscale.association.models import SURROGATES, fit_models, model_places
from brainscale.association.null.geometry import from_zero
from brainscale.association.null.model import (
    FEWEST_CONTRASTS,
    CovarianceModel,
    FittedMap,
    Patching,
    Pooled,
    mean_patterns,
)
from brainscale.association.null.parcels import BY_REGION
from brainscale.association.options import AssociationOptions
from brainscale.association.variables import MOST_GAPS, NO_NULL
from brainscale.cluster import capacity, shared
from brainscale.genes.membership import SetMembership
from brainscale.store import Checkpoints

# The covariance of a map by place cannot be told from fewer places.
_FEWEST_PLACES = 30
# A network is defined only on its own slices, so it may have any number of gaps that leaves this many places.
_FEWEST_NETWORK_PLACES = 10
MAPS_PER_TASK = 8
_USED, _CONSTANT, _TOO_MANY_GAPS = range(3)


class UnitMaps(NamedTuple):
    """A batch's maps, ready to be correlated."""

    values: np.ndarray
    """`(place, map)`: centred, free of the covariates and of unit length."""
    basis: np.ndarray
    """`(place, effect)`: orthonormal columns that span the mean and the covariates."""
    patching: Patching | None
    """None if no map of the batch can be tested."""
    problems: list[str]
    """For each map, why it cannot be tested; empty if it can."""


class Correlated(NamedTuple):
    """Genes or networks against a batch's maps."""

    r: np.ndarray
    """`(map, pattern)`."""
    block_error: np.ndarray
    """`(map, pattern)`: the cluster-robust standard error of r, from its parts in the null's blocks."""
    status: np.ndarray
    """For each pattern, an index into `GENE_STATUSES`."""
    pooled: Pooled


def batch_task(
    batch: Batch,
    genes: Sequence[Block],
    networks: Sequence[Block],
    members: SetMembership | None,
    options: AssociationOptions,
    checkpoints: Checkpoints,
) -> Delayed:
    """A task that gives arrays named as the result's variables, each with a row for each map of the batch."""
    by_rank, count = options.correlation == "spearman", len(batch.indices)
    gene_count = sum(len(block.columns) for block in genes)
    sample = model_places(batch.fold, gene_count) if options.model_size else np.zeros(0, int)
    maps, rows = dask.delayed(_unit_maps)(shared(batch), by_rank, gene_count), shared((batch.places, sample))
    correlated, sampled, by_tile = {}, {}, {}
    for kind, blocks in (("gene", genes), ("network", networks)):
        if blocks:
            correlate = dask.delayed(_correlate, nout=3)
            outputs = [correlate(block.content, maps, rows, by_rank, kind == "gene") for block in blocks]
            correlated[kind] = dask.delayed(_joined)([output[0] for output in outputs])
            sampled[kind] = [output[1] for output in outputs]
            by_tile[kind] = [output[2] for output in outputs]

    models = dask.delayed(_covariance_models)(maps, correlated["gene"], by_tile)
    settings, sets = shared(options), shared(members)
    few_maps = np.array_split(np.arange(count), -(-count // MAPS_PER_TASK))
    test = dask.delayed(_test_maps, nout=2)
    tested = [test(few, maps, models, correlated, sets, rows, settings) for few in few_maps]
    parts = [[output[0] for output in tested]]
    if options.model_size:
        # Each task holds a copy of the sampled genes, so there are no more tasks than workers.
        shares = np.array_split(np.arange(len(tested)), min(capacity()[0], len(tested)))
        fit, fold = dask.delayed(fit_models), shared(batch.fold[sample])
        for kind, columns in sampled.items():
            targets = [[tested[index][1] for index in share] for share in shares]
            parts.append([fit(kind, columns, some, fold, options.model_size) for some in targets])
    return checkpoints.task(f"maps-{batch.indices[0]}", _gather, maps, parts)


def _unit_maps(batch: Batch, by_rank: bool, gene_count: int) -> UnitMaps:
    values, covariates = batch.values, batch.covariates
    if by_rank:
        values, covariates = ranked(values), ranked(covariates)
    basis = covariate_basis(covariates)
    unit = standardize(values.astype(np.float32), basis)
    patching, problem = None, "the places have no positions, so how smooth it is cannot be known"
    if batch.arrangement is not None:
        patching = Patching(batch.arrangement, batch.resolution, basis, gene_count)
        problem = _too_few_values(patching)
    problems = [problem] * len(batch.indices)
    for index in np.flatnonzero(unit.is_flat):
        problems[index] = "the covariates explain all of it" if np.ptp(values[:, index]) else "it is constant"
    return UnitMaps(unit.values, basis, None if all(problems) else patching, problems)


def _too_few_values(patching: Patching) -> str:
    """Why maps on these patches cannot be tested; empty if they can."""
    count = len(patching.sizes)
    if patching.kind == BY_REGION and patching.contrasts < FEWEST_CONTRASTS:
        beyond = " beyond the covariates" if patching.contrasts < count - 1 else ""
        return f"it is made of only {count} regions or sections, too few to tell chance{beyond}"
    if patching.kind != BY_REGION and patching.contrasts + 1 < _FEWEST_PLACES:
        return f"it covers only {count} places that lie apart, too few to tell how smooth it is"
    return ""


def _covariance_models(
    maps: UnitMaps, genes: Correlated, by_tile: dict[str, list[np.ndarray]]
) -> dict[str, CovarianceModel]:
    """The model for genes and their sets, and one for networks where those need their own."""
    if not maps.patching:
        return {}
    given = maps.patching, genes.pooled.means * (genes.status == _USED), np.hstack(by_tile["gene"])
    models = {"gene": CovarianceModel(*given)}
    if "network" in by_tile and maps.patching.tiling:
        # Networks trace borders more exactly than the null's domains do, so where each leads is a region too.
        leading = np.hstack(by_tile["network"]).argmax(axis=1)[maps.patching.tiling.tiles]
        models["network"] = CovarianceModel(*given, from_zero(leading))
    return models


def _correlate(
    content: Content, maps: UnitMaps, rows: tuple[np.ndarray, np.ndarray], by_rank: bool, is_gene: bool
) -> tuple[Correlated, np.ndarray, np.ndarray]:
    """One block against the maps.

    It also gives its z-scores at the models' places, with NaN for what is unusable, and its means
    in the null's tiles, with 0 for that.
    """
    (places, sample), values = rows, content.read()
    values = values if len(places) == len(values) else values[places]
    columns = standardize(ranked(values) if by_rank else values, maps.basis)
    status = np.where(columns.is_flat, _CONSTANT, _USED).astype(np.int8)
    sampled = columns.values[sample] * np.float32(len(places) ** 0.5)
    most_gaps = MOST_GAPS * len(places) if is_gene else len(places) - _FEWEST_NETWORK_PLACES
    for column, is_gap in columns.gaps.items():
        sampled[is_gap[sample], column] = np.nan
        if np.count_nonzero(is_gap) > most_gaps:
            status[column] = _TOO_MANY_GAPS
    sampled[:, status != _USED] = np.nan
    tiling = maps.patching and maps.patching.tiling
    # With no tiles, any runs of places will do: single precision loses digits over one long sum.
    blocks = tiling.blocks if tiling else np.arange(len(places)) // 8192
    factors = gap_factors(columns, maps.values, maps.basis)
    r, block_error = block_products(columns.values, maps.values, blocks) * factors
    r[status != _USED] = np.nan
    no_patches = np.zeros((0, len(status)), np.float32)
    pooled = Pooled(no_patches, np.zeros(len(status)), no_patches)
    if maps.patching:
        pooled = maps.patching.pool(columns.values, columns.gaps)
    by_tile = (tiling.pooling @ columns.values) * (status == _USED) if tiling else no_patches
    return Correlated(np.clip(r.T, -1, 1), block_error.T, status, pooled), sampled, by_tile


def _joined(parts: Sequence[Correlated]) -> Correlated:
    r, block_error, status, pooled = zip(*parts, strict=True)
    joined = Pooled(*map(np.hstack, zip(*pooled, strict=True)))
    return Correlated(np.hstack(r), np.hstack(block_error), np.hstack(status), joined)


def _test_maps(
    indices: np.ndarray,
    maps: UnitMaps,
    models: dict[str, CovarianceModel],
    correlated: dict[str, Correlated],
    members: SetMembership | None,
    rows: tuple[np.ndarray, np.ndarray],
    options: AssociationOptions,
) -> tuple[dict[str, np.ndarray], list[np.ndarray | None]]:
    """The tests of a few maps, and for each the targets of its models: None for a map with no null."""
    r = {kind: patterns.r[indices] for kind, patterns in correlated.items()}
    pooled = {kind: patterns.pooled for kind, patterns in correlated.items()}
    found = {"gene_status": np.tile(correlated["gene"].status, (len(indices), 1))}
    null = maps.patching.kind if maps.patching else NO_NULL
    found["null"] = np.array([NO_NULL if maps.problems[index] else null for index in indices])
    if members is not None:
        # A set's mean correlation is the product of the map with the mean of its standardized genes.
        weights, sizes = members.averaging(correlated["gene"].status == _USED)
        is_tested = (sizes >= options.min_set_size) & ~np.isnan(r["gene"]).all(axis=1, keepdims=True)
        r["set"] = np.where(is_tested, (weights @ np.nan_to_num(r["gene"].T)).T, np.nan)
        pooled["set"] = mean_patterns(pooled["gene"], weights)
        found["set_genes"] = np.tile(sizes, (len(indices), 1))
        found["set_p_genes"] = np.full_like(r["set"], np.nan)
    for kind, values in r.items():
        found[f"{kind}_r"] = values
        found |= {f"{kind}_{name}": np.full_like(values, np.nan) for name in ("p", "chance")}

    targets: list[np.ndarray | None] = [None] * len(indices)
    testable = [row for row, index in enumerate(indices) if not maps.problems[index]]
    fits = {kind: model.fit(maps.values[:, indices[testable]]) for kind, model in models.items() if testable}
    for number, row in enumerate(testable):
        fitted = fits["gene"][number]
        for kind, patterns in pooled.items():
            if kind == "network":
                p, chance = fits.get(kind, fits["gene"])[number].test_where_measured(patterns, r[kind][row])
            elif kind == "set":
                p, chance = fitted.p(patterns, r[kind][row]), fitted.chance(patterns)
            else:
                block_error = correlated[kind].block_error[indices[row]]
                p, chance = fitted.p_of_genes(patterns, r[kind][row], block_error), fitted.chance(patterns)
            found[f"{kind}_p"][row], found[f"{kind}_chance"][row] = p, np.where(np.isnan(p), np.nan, chance)
        if members is not None:
            p = competitive_p(r["gene"][row], found["gene_chance"][row], members, r["set"][row])
            found["set_p_genes"][row] = np.where(np.isnan(r["set"][row]), np.nan, p)
        if options.model_size:
            targets[row] = _model_targets(fitted, maps, indices[row], rows[1], options.seed)
    if members is not None:
        # A set must pass both tests, so the larger p is valid for it (an intersection-union test).
        found["set_p_maps"], found["set_p"] = found["set_p"], np.maximum(found["set_p"], found["set_p_genes"])
    return found, targets


def _model_targets(
    fitted: FittedMap, maps: UnitMaps, index: int, sample: np.ndarray, seed: int
) -> np.ndarray:
    """`(target, sampled place)` z-scores: the map, and then its surrogates, free of the covariates."""
    assert maps.patching is not None
    values, basis = maps.values[:, index], maps.basis[sample]
    surrogates = fitted.surrogates(values, maps.patching, sample, SURROGATES, seed)
    surrogates -= surrogates @ np.linalg.pinv(basis, rcond=1e-5).T @ basis.T
    return np.vstack([values[sample], surrogates]) * np.float32(len(values) ** 0.5)


def _gather(maps: UnitMaps, parts: list[list[dict[str, np.ndarray]]]) -> dict[str, Any]:
    """Each of the `parts` has the same arrays for successive shares of the maps."""
    arrays = {name: np.concatenate([one[name] for one in part]) for part in parts for name in part[0]}
    regions = np.where(arrays["null"] == BY_REGION, len(maps.patching.sizes) if maps.patching else 0, 0)
    return arrays | {"problem": np.array(maps.problems), "null_regions": regions}
