"""Project networks of counts: the saved model of profiles is applied to the new sections.

Only each section's offset is fitted anew. The networks keep their saved genes, statistics and verdicts, and
are marked as absent from the sections where they do not occur. Places get the saved domains, where
`recognition` finds that they look like them, and `unseen` does not find a region that the fit lacked.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from brainscale import store
from brainscale.atlas import Counts
from brainscale.cluster import compute, fused
from brainscale.networks.assembly import assemble
from brainscale.networks.domains.choice import with_domains
from brainscale.networks.domains.kernels.ward import LeafTree
from brainscale.networks.domains.leaves import with_leaves
from brainscale.networks.exclusions import (
    KEPT,
    MISSING,
    UNSAVED,
    refuse_if_unusable,
)
from brainscale.networks.linking.brain_networks import with_shared_networks
from brainscale.networks.method_choice import chosen_counts, refuse_mixture
from brainscale.networks.mixture.graph import GroupFit, map_tasks
from brainscale.networks.mixture.groups import SectionGroup, depth_rule, plan_sections, unmeasured
from brainscale.networks.mixture.saved_model import saved_model
from brainscale.networks.mixture.section_networks import section_fits
from brainscale.networks.mixture.sources import StreamedSections, check_memory
from brainscale.networks.projection.genes import lacking_note, shared_genes
from brainscale.networks.projection.recognition import recognized_domains
from brainscale.networks.projection.unseen import unseen_places
from brainscale.networks.variables import NETWORKS, has_domains, section_of_networks
from brainscale.networks.verdicts import ABSENT, PASS, SPECK, VERDICT_STATISTICS
from brainscale.schema import declare


def project_mixtures(
    atlas: xr.Dataset, saved: xr.Dataset, options: Mapping[str, Any], checkpoints: store.Checkpoints
) -> tuple[xr.Dataset, list[str]]:
    """The result for the new atlas, and the name that each of its brain-wide networks was saved under."""
    counts = chosen_counts(atlas, options["slices"])
    if counts is None:
        refuse_mixture(atlas, "A mixture")
    chosen = np.flatnonzero(counts.where.any(axis=0)).tolist()
    is_missing = unmeasured(counts, chosen)
    saved_genes, columns = shared_genes(atlas, saved, ~is_missing)
    plans, problems = plan_sections(counts, _depth_over(counts, columns))
    refuse_if_unusable(atlas, problems, options, "Choose other --slices.")

    is_kept = (saved["gene_status"].values == KEPT).any(axis=0)[saved_genes]
    status = np.where(is_missing, MISSING, UNSAVED).astype(np.int8)
    status[columns[is_kept]] = KEPT
    # Counts are scaled to the depth that the shared genes had in the saved fit.
    target_depth = float(saved["model_depth"].values[saved_genes].sum())
    fitted = saved.attrs["options"]
    is_shared = np.isin(np.arange(atlas.sizes["gene"]), columns)
    rule = depth_rule(plans, fitted.get("min_counts"))._replace(target=target_depth, genes=is_shared)
    group = SectionGroup(counts, plans, status, rule, fitted["seed"])
    model = saved_model(saved, saved_genes, columns)
    if options["pool"] is not None:
        _, model["pool"] = group.training_sections(options["pool"])
    elif atlas.attrs["layout"] != "spots":
        model["pool"] = 0  # The rows of a table have no neighbours.
    source = StreamedSections(group, is_kept=check_memory([group]))
    (mapped,) = compute(map_tasks(source, model, "project", checkpoints), title="Mapping networks")

    names, networks = _saved_mixture(saved)
    weights = np.zeros((len(names), atlas.sizes["gene"]), np.float32)
    weights[:, columns] = networks["weights"][:, saved_genes]
    networks["weights"] = weights[:, group.genes]
    by_section = {number: {"problem": problem} for number, problem in problems.items()}
    fit = GroupFit(group, model, mapped)
    by_section |= section_fits(fit, networks, is_shared=True)
    result = assemble(atlas, by_section, options)
    if has_domains(saved):
        known = fit
        if _has_spatial_domains(saved, atlas, options["pool"]):
            is_unseen = unseen_places(source, saved, saved_genes, columns)
            known = _fit_without(fit, is_unseen, columns, checkpoints)
        result = _with_saved_domains(result, fit, known, saved, saved_genes[is_kept], columns[is_kept])
    lacking = np.setdiff1d(np.flatnonzero(saved["model_scales"].values), saved_genes)
    result = with_shared_networks(
        result, [f"b{rank}" for rank in range(len(names))], weights, networks["verdict"]
    )
    return result.assign_attrs(notes=lacking_note(saved, lacking)), names


def _has_spatial_domains(saved: xr.Dataset, atlas: xr.Dataset, pool: int | None) -> bool:
    """Whether the saved domains are regions, and not cell types, and are given as regions here too."""
    are_placed = saved.attrs["layout"] == atlas.attrs["layout"] == "spots"
    return are_placed and 0 not in (saved.attrs["options"]["pool"], pool)


def _fit_without(
    fit: GroupFit, is_unseen: np.ndarray, columns: np.ndarray, checkpoints: store.Checkpoints
) -> GroupFit:
    """Map the sections again without these places, which had bent their offsets and so the other domains."""
    is_changed = is_unseen.any(axis=0)
    if not is_changed.any():
        return fit
    counts = fit.group.counts.select(fit.group.counts.where & is_changed & ~is_unseen)
    group = replace(fit.group, counts=counts, plans=plan_sections(counts, _depth_over(counts, columns))[0])
    source = StreamedSections(group, is_kept=False)
    (mapped,) = compute(map_tasks(source, fit.model, "project-known", checkpoints), title="Mapping domains")
    again = {plan.number: (plan, part) for plan, part in zip(group.plans, mapped, strict=True)}
    first = zip(fit.group.plans, fit.mapped, strict=True)
    plans, parts = zip(*(again.get(plan.number, (plan, part)) for plan, part in first), strict=True)
    return GroupFit(replace(fit.group, plans=plans), fit.model, parts)


def _with_saved_domains(
    result: xr.Dataset,
    whole: GroupFit,
    fit: GroupFit,
    saved: xr.Dataset,
    saved_genes: np.ndarray,
    columns: np.ndarray,
) -> xr.Dataset:
    """Give the new places the saved domains, at the level and under the names that they were saved with.

    `whole` has all places, and `fit` only those outside regions that the saved tissue lacked. A section's
    places get none of a domain that is not recognized there. If none is, the section is other tissue, and a
    network that seems to occur in it does so by chance. The atlas has the `saved_genes` in its `columns`.
    """
    leaf_domain, counts = saved["leaf_domain"].values, saved["leaf_counts"].values[:, saved_genes]
    is_in_maps = saved["model_scales"].values[saved_genes] > 0
    withheld, mapped = np.zeros((len(leaf_domain), result.sizes["section"]), np.int64), []
    for plan, part in zip(fit.group.plans, fit.mapped, strict=True):
        is_known = recognized_domains(part["leaf_counts"][:, columns], counts, leaf_domain, is_in_maps)
        withheld[:, plan.index_in_atlas] = part["leaf_regions"].sum(axis=1) * ~is_known[leaf_domain]
        mapped.append(_with_only_leaves(part, is_known[leaf_domain]))
    for plan, part, known in zip(whole.group.plans, whole.mapped, fit.group.plans, strict=True):
        unseen = part["leaf"][~np.isin(plan.voxel, known.voxel, kind="table")]
        withheld[:, plan.index_in_atlas] += np.bincount(unseen[unseen >= 0], minlength=len(leaf_domain))

    levels, explained = saved["leaf_level"].values, saved["leaf_explained"].values
    tree = LeafTree(np.arange(len(levels)), levels, explained, int(saved["leaf_recommended"].sum()))
    result = with_leaves(result, [GroupFit(fit.group, fit.model, mapped)], [tree])
    is_foreign = (withheld.sum(axis=0) > 0) & (result["leaf_places"].values.sum(axis=0) == 0)
    verdict = result["verdict"].values
    verdict = np.where((verdict == PASS) & is_foreign[section_of_networks(result)], ABSENT, verdict)
    result = result.assign(declare(NETWORKS, leaf_withheld=withheld, verdict=verdict))
    return with_domains(result, saved.attrs["options"]["domains"], saved.attrs["domain_names"])


def _with_only_leaves(part: Mapping[str, Any], is_kept: np.ndarray) -> dict[str, Any]:
    """A mapped section in which the places of all but the `(leaf,)` mask have no leaf."""
    sums = {name: part[name] * is_kept[:, None] for name in ("leaf_counts", "leaf_regions")}
    return {**part, **sums, "leaf": np.where(is_kept[part["leaf"]], part["leaf"], -1)}


def _depth_over(counts: Counts, genes: np.ndarray) -> np.ndarray:
    """Depth over the genes that both samples have, so that a wider panel does not dilute them."""
    if len(genes) == counts.atlas.sizes["gene"]:
        return counts.summary.depth
    tasks = [
        fused(sparse.csr_array.dot, run.matrix, np.ones(len(genes)))
        for run in counts.select(genes=genes).rows()
    ]
    return np.concatenate(compute(*tasks, title="Counting"))


def _saved_mixture(saved: xr.Dataset) -> tuple[list[str], dict[str, np.ndarray]]:
    """Each saved profile's name, and its weights, statistics and verdict as `judged_networks` gives them.

    A profile that was nowhere the strongest has no network in the result, and counts as a speck.
    """
    count, rank = saved.sizes["profile"], saved["rank"].values
    networks = {name: np.full(count, np.nan) for name in VERDICT_STATISTICS}
    networks |= {
        "weights": np.zeros((count, saved.sizes["gene"]), np.float32),
        "verdict": np.full(count, SPECK, object),
    }
    for name, values in networks.items():
        values[rank] = saved[name].values
    networks["rise"] = saved["model_rise"].values
    if saved.sizes["brain_network"]:
        return saved["brain_network"].values.tolist(), networks | {"verdict": saved["brain_verdict"].values}
    return [f"s{int(saved['slice'][0])}n{index}" for index in range(count)], networks
