"""What is said of an association's findings and doubts, in the terminal and in the chapter."""

import numpy as np
import xarray as xr

from brainscale.association.null.parcels import BY_REGION, SHAPE
from brainscale.association.ranking import ranking, set_rankings
from brainscale.association.report.tables import Tested
from brainscale.association.variables import EARLIER_NULL, NO_NULL, SIGNIFICANT
from brainscale.errors import listing
from brainscale.report.chapter import counted
from brainscale.schema import place_noun

NOUNS: dict[Tested, str] = {"gene": "gene", "network": "network", "set": "gene set"}


def tested_kinds(result: xr.Dataset) -> list[Tested]:
    return [kind for kind in NOUNS if f"{kind}_r" in result]


def names_of(result: xr.Dataset, kind: Tested) -> np.ndarray:
    return result["set_name" if kind == "set" else kind].values


def verdicts(q: np.ndarray, r: np.ndarray) -> np.ndarray:
    """A word for each test. Only q decides whether it is a finding, and r which way."""
    conditions = [np.isnan(q), (q < SIGNIFICANT) & (r > 0), q < SIGNIFICANT]
    return np.select(conditions, ["not tested", "follows", "opposes"], "within chance")


def headline(result: xr.Dataset) -> str:
    """One sentence on all the maps. If none could be tested, it says that first."""
    count, problems = result.sizes["map"], result["problem"].values
    if all(problems) and len(set(problems)) == 1:
        closest = f" {map_sentence(result, 0)}" if count == 1 else ""
        subject = "the map" if count == 1 else "each map"
        return f"Nothing was tested: {subject} has correlations but no p, since {problems[0]}.{closest}"
    if count == 1:
        return map_sentence(result, 0)
    passing = (result["gene_q"].values < SIGNIFICANT).any(axis=1).sum()
    tested = np.count_nonzero(problems == "")
    if not tested:
        return f"Nothing was tested: none of the {count:,} maps has a p."
    others = f" The other {count - tested:,} could not be tested." if tested < count else ""
    return f"{passing:,} of {counted(tested, 'map')} have a gene beyond chance, at q < {SIGNIFICANT}.{others}"


def map_sentence(result: xr.Dataset, index: int) -> str:
    """For each kind of pattern: how many follow the map and how many oppose it, with the best of each."""
    parts, has_null = [], result["null"].values[index] != NO_NULL
    for kind in tested_kinds(result):
        r, q = (result[f"{kind}_{name}"].values[index] for name in ("r", "q"))
        order = set_rankings(result.isel(map=[index]))[0] if kind == "set" else ranking(r, q)
        if len(order):
            parts.append(_kind_clause(kind, names_of(result, kind), r, q, order, has_null))
    if not has_null:
        parts.insert(0, "not tested")
    return f"{result['map'].values[index]}: {'; '.join(parts) or 'no gene varies there'}."


def _kind_clause(
    kind: Tested, names: np.ndarray, r: np.ndarray, q: np.ndarray, order: np.ndarray, has_null: bool
) -> str:
    noun, figure = NOUNS[kind], "mean r" if kind == "set" else "r"
    closest = f"{names[order[0]]} ({figure} = {r[order[0]]:.2f}"
    if not has_null:
        return f"the closest {noun} is {closest})"
    findings = order[q[order] < SIGNIFICANT]
    if not len(findings):
        tested = counted(len(order), noun)
        return f"none of {tested} is beyond chance, not even {closest}, q = {q[order[0]]:.2g})"
    sides = []
    for verb, chosen in (("follow", findings[r[findings] > 0]), ("oppose", findings[r[findings] < 0])):
        if not len(chosen):
            sides.append(f"none {verb}s it")
            continue
        best = f"{names[chosen[0]]}, {figure} = {r[chosen[0]]:.2f}"
        sides.append(
            f"1 {verb}s it ({best})" if len(chosen) == 1 else f"{len(chosen):,} {verb} it (led by {best})"
        )
    return f"of {counted(len(order), noun)}, {' and '.join(sides)}"


def null_sentence(result: xr.Dataset, index: int) -> str:
    """Where the map came from, and what it was compared with."""
    null, regions = result["null"].values[index], result["null_regions"].values[index]
    if null == NO_NULL:
        chance = f"It has no p values, since {result['problem'].values[index]}."
    elif null == BY_REGION:
        chance = (
            f"It has one value in each of {regions:,} regions, so chance is other values for those, with "
            "neighbours as alike as they are here."
        )
    elif null == SHAPE:
        chance = "It marks one part of the tissue, so chance is an unrelated shape that is as smooth."
    elif result.attrs["null_model"] == EARLIER_NULL:
        chance = f"Chance is an unrelated map of the kind that it was taken for: {null}."
    else:
        chance = "Chance is an unrelated map that is as smooth, as symmetric and as bound to anatomy."
    places = counted(result["map_places"].values[index], place_noun(result.attrs))
    origin = result["map_origin"].values[index]
    return f"Given as {origin}, and used at {places}. {chance}"


def notes(result: xr.Dataset) -> list[str]:
    """What was left out or is in doubt."""
    found = list(result.attrs["notes"])
    if result.attrs["layout"] == "grid" and not result["region_id"].values.any():
        found.append(
            "The atlas has no annotation, so every voxel in which some gene is expressed was used. If some "
            "are outside the brain, its outline will pass for a correlation: give --annotation, or NaN "
            "there in the map."
        )
    if not result.sizes["map"]:
        return found
    if result.attrs["null_model"] == EARLIER_NULL:
        found.append(
            "This result is from release 0.2, whose p values can be too small for blurred, masked or "
            "parcellated maps, and which did not compare gene sets with other genes. Run it again."
        )
    maps, problems = result["map"].values, result["problem"].values
    found += [f"No p for {listing(maps[problems == p], 5)}: {p}." for p in dict.fromkeys(problems) if p]
    for code, reason in list(enumerate(result.attrs["gene_statuses"]))[1:]:
        is_out = result["gene_status"].values == code
        if len(genes := result["gene"].values[is_out.any(axis=0)]):
            whose = "" if (is_out == is_out[0]).all() else " for some maps"
            found.append(f"Left out {counted(len(genes), 'gene')}{whose}, as {reason}: {listing(genes, 5)}.")
    return found
