"""The notes of a networks result or a grid search: what was left out, or is in doubt.

They are printed after a run, and stand on the page.
"""

import numpy as np
import xarray as xr

from brainscale.errors import listing
from brainscale.networks.dictionary.fitting import USUAL_LEAST_ATOMS
from brainscale.networks.exclusions import EMPTY, LOW_VARIANCE, MISSING, MOST_MISSING, RARE, describe_problems
from brainscale.networks.grid_search import recommended
from brainscale.networks.mixture.kernels.model_selection import MOST_NETWORKS
from brainscale.networks.report.domain_blocks import domain_notes
from brainscale.networks.report.methods import uses_positions
from brainscale.networks.report.tables import slice_problems
from brainscale.networks.report.wording import gene_status_words, verdict_meanings
from brainscale.networks.twins import near_twins
from brainscale.networks.variables import is_mixture, is_projected, is_shared, slice_noun
from brainscale.networks.verdicts import CHANCE, PASS, has_verdicts, passing, verdicts
from brainscale.report.chapter import counted
from brainscale.schema import place_noun

# If the average gene is in more than this share of the networks, their lists of genes are nearly the same.
_DENSE = 0.75
# The option of `network-grid` that lists each setting's values.
_LIST_OPTIONS = {"sparsity": "--sparsities", "ratio": "--ratios", "pool": "--pools", "atoms": "--atom-counts"}


def network_notes(result: xr.Dataset) -> list[str]:
    """All the notes of a result of `networks` or `project`."""
    notes = _common_notes(result, slice_problems(result)) + _verdict_notes(result) + _left_out(result)
    notes += domain_notes(result) + _twin_notes(result)
    if result.attrs["linked_by"] == "genes" and np.count_nonzero(result["networks"]) > 1:
        notes.append("The sections are not aligned, so networks were linked by their genes alone.")
    if is_projected(result):
        return notes
    return notes + (_mixture_notes(result) if is_mixture(result) else _dense_weights(result))


def _verdict_notes(result: xr.Dataset) -> list[str]:
    """A note for each reason for which some networks fail."""
    if not has_verdicts(result):
        return [
            "These networks were stored without verdicts, so all count as findings. Fit them again to get "
            "verdicts."
        ]
    wide = is_shared(result)
    names, verdict = result["brain_network" if wide else "network"].values, verdicts(result, brain_wide=wide)
    notes = []
    for reason, meaning in verdict_meanings(result).items():
        failed = names[verdict == reason]
        if len(failed):
            notes.append(
                f"Not a finding, since {meaning}: {counted(len(failed), 'network')} ({listing(failed, 5)})."
            )
    return notes


def _twin_notes(result: xr.Dataset) -> list[str]:
    """A note that lists the pairs of passing networks with almost the same genes; or none."""
    wide = is_shared(result)
    names, twins = result["brain_network" if wide else "network"].values, near_twins(result, brain_wide=wide)
    has_twin = (twins != "") & passing(result, brain_wide=wide)
    pairs = dict.fromkeys(
        " and ".join(sorted(pair)) for pair in zip(names[has_twin], twins[has_twin], strict=True)
    )
    return [f"Near twins, with almost the same genes: {listing(pairs, 5)}."] if pairs else []


def _left_out(result: xr.Dataset) -> list[str]:
    """Notes on the genes and places that the filters dropped, and on gaps that had to be guessed."""
    used, noun, part = result["networks"].values > 0, place_noun(result.attrs), slice_noun(result)
    status, notes = result["gene_status"].values[used], []
    reasons = gene_status_words(result)
    varies = bool((status != status[0]).any())
    for code in (MISSING, LOW_VARIANCE, RARE):
        genes = result["gene"].values[(status == code).any(axis=0)]
        if len(genes):
            usual = np.median((status == code).sum(axis=1))
            where = f" in one {part} or more ({usual:,.0f} in the median {part})" if varies else ""
            notes.append(
                f"Left out {counted(len(genes), 'gene')}{where}, {reasons[code]}: {listing(genes, 5)}."
            )
    never = result["gene"].values[(status == MISSING).all(axis=0)]
    if varies and len(never):
        notes.append(f"Left out of every {part} as {reasons[MISSING]}: {listing(never)}.")
    for code, why in ((MISSING, f"missing in over {MOST_MISSING:.0%} of genes"), (EMPTY, "with no counts")):
        if count := (result["voxel_status"].values[:, used] == code).sum():
            notes.append(f"Left out {counted(count, noun)}, {why}.")
    if isolated := result["isolated"].values.sum():
        notes.append(f"{counted(isolated, 'gap')} had no measured neighbour, and took the gene's mean.")
    return notes


def _mixture_notes(result: xr.Dataset) -> list[str]:
    """Advice where another --pool or more --atoms may find more."""
    verdict, notes = verdicts(result), []
    if uses_positions(result) and CHANCE in verdict and PASS not in verdict:
        notes.append("No spatial pattern stands out from chance. For cell types, use --pool 0.")
    if not result.attrs["options"]["atoms"] and result["rank"].max() + 1 >= MOST_NETWORKS:
        notes.append(
            f"The data may support more than the default limit of {MOST_NETWORKS} networks. Ask for more "
            "with --atoms."
        )
    return notes


def _dense_weights(networks: xr.Dataset) -> list[str]:
    """A warning if the weights are so far from sparse that the lists of genes mean little."""
    density = np.nanmedian(networks["density"].values)
    if density <= _DENSE:
        return []
    change = "Lower" if networks.attrs["options"]["form"] == "constraint" else "Raise"
    return [
        f"The average gene is in {density:.0%} of its {slice_noun(networks)}'s networks, so their lists of "
        f"genes, and enrichment of those, say little. {change} --sparsity, or ask for more networks."
    ]


def grid_notes(grid: xr.Dataset) -> list[str]:
    """All the notes of a grid search."""
    return grid_caveats(grid) + _common_notes(grid, grid["problem"].to_series().to_dict())


def grid_caveats(grid: xr.Dataset) -> list[str]:
    """Signs that the best setting lies outside the grid."""
    notes = []
    most = float(grid["networks"].mean("slice").max())
    if "ratio" in grid.dims and most < USUAL_LEAST_ATOMS:
        notes.append(
            f"No setting gives more than {most:.3g} networks at a time, on average, while the networks "
            f"command makes {USUAL_LEAST_ATOMS} or more by default. With so few genes, try smaller --ratios."
        )
    for name, best in recommended(grid).items():
        tried = grid[name].values
        is_at_an_end = len(tried) > 1 and best in (tried[0], tried[-1])
        # Nothing lies below a pool of 0, and the data's own choice needs no wider search.
        if is_at_an_end and best not in (0, grid.attrs.get(f"supported_{name}")):
            end = "lowest" if best == tried[0] else "highest"
            what = "number of networks" if name == "atoms" else name
            notes.append(
                f"The recommended {what} is the {end} tried. Widen {_LIST_OPTIONS[name]} to see past it."
            )
    return notes


def _common_notes(result: xr.Dataset, problems: dict[int, str]) -> list[str]:
    """The stored notes, the gene filters, and the slices that were not used."""
    notes, options = list(result.attrs.get("notes", ())), result.attrs["options"]
    if options.get("min_std") is not None and (options["min_std"] or options["min_detected"]):
        notes.append("Gene filters: --min-std {min_std:g} --min-detected {min_detected:g}.".format(**options))
    if any(problems.values()):
        notes.append(f"Not used: {describe_problems(result, problems, options)}.")
    return notes
