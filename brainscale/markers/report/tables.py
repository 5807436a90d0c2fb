"""A markers result as tables: the CSV files of its folder, and the public `*_table` functions."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.errors import listing
from brainscale.markers.measures import CONTRAST
from brainscale.markers.report.scores import at_columns, best_columns, best_genes, chance, contenders
from brainscale.markers.scoring.single_genes import status_reasons
from brainscale.schema import place_noun

# `gene_table` lists so many genes for each region and score.
_TOP_GENES = 20
# A note that many regions share names so many of the others.
_MOST_NOTED_REGIONS = 6
# Of the panel's lead over chance, a substitute keeps at least this share.
_USEFUL_SHARE = 0.75
MARKER_DETAILS = ("fold_change", "detected_inside", "detected_outside", "holds_in")
"""The variables that are shown beside a marker's contrast."""


def _labels(result: xr.Dataset, indices: np.ndarray) -> list[str]:
    """The labels of these genes, skipping the -1 that pads."""
    return result["gene"].values[indices[indices >= 0]].tolist()


def rival_names(result: xr.Dataset, indices: np.ndarray) -> np.ndarray:
    """The names for values of `runner_up`; empty for -1."""
    return np.append(result["rival_name"].values, "")[indices]


def _rival_columns(result: xr.Dataset, best: np.ndarray) -> dict[str, Any]:
    """The columns on each region's runner-up for its `best` gene, and on the pair that may stand in."""
    runner_up = np.nan_to_num(at_columns(result["runner_up"].values, best), nan=-1).astype(int)
    first, second = np.append(result["gene"].values, "")[result["pair_genes"].values.T]
    return {
        "runner_up": rival_names(result, runner_up),
        "fold_over_runner_up": at_columns(result["fold_over_runner_up"].values, best),
        "first_gene": first,
        "not_told_from": result["pair_rivals"].values,
        "second_gene": second,
        "second_gene_fold": result["pair_fold"].values,
        "still_not_told_from": result["pair_rivals_left"].values,
    }


def pair_texts(table: pd.DataFrame) -> list[str]:
    """For each row of `region_table`, its pair of genes in words; empty where it has none."""
    return [
        f"{first} {'with' if fold > 1 else 'without'} {second}" if second else ""
        for first, second, fold in table[["first_gene", "second_gene", "second_gene_fold"]].to_numpy()
    ]


def offered_panels(result: xr.Dataset) -> np.ndarray:
    """`(region, member)`: the genes of the panels that beat chance; -1 pads."""
    members = result["panel_members"].values
    largest = members[:, -1] if members.size else np.zeros((len(members), 0), int)
    return np.where(result["panel_marks"].values[:, None], largest, -1)


def useful_substitutes(result: xr.Dataset) -> np.ndarray:
    """`substitute_gene`, with -1 for those that would lose much of what the panel has over chance."""
    floor = _USEFUL_SHARE * result["panel_score"].values + (1 - _USEFUL_SHARE) * chance(result)
    return np.where(result["substitute_score"].values >= floor[:, None, None], result["substitute_gene"], -1)


def region_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each region. `best_gene` and `panel` are empty where they do not mark it.

    Without a best gene, or beside a weak one, `first_gene` and `second_gene` may mark it together.

    >>> import brainscale as bs
    >>> result = bs.find_markers(bs.simulate_atlas(genes=30), regions=["CTX", "CB"], panel_size=2)
    >>> table = bs.region_table(result).set_index("region")
    >>> len(table.loc["CB", "panel"].split("; "))
    2
    """
    localization = result["localization"].values
    usable = np.isfinite(localization).sum(axis=1)
    columns: dict[str, Any] = {"region": result["region"].values, "voxels": result["voxels"].values}
    for reference in ("uniform", "average"):
        # The margin keeps a gene that equals the reference from counting by rounding.
        above = (localization > result[f"{reference}_reference"].values[:, None] + 1e-12).sum(axis=1)
        columns[f"pct_above_{reference}"] = 100 * above / np.where(usable, usable, np.nan)
    columns["best_localized_gene"], best_localization = best_genes(result, "localization")
    columns["best_fitting_gene"], best_fitting = best_genes(result, "fitting")
    for kind in ("eigen", "lasso", "panel", "shared"):
        columns |= {n: result[n].values for n in (f"{kind}_score", f"{kind}_score_heldout") if n in result}
    best = best_columns(result, CONTRAST)
    columns["best_gene"], columns["best_contrast"] = best_genes(result, CONTRAST)
    columns["best_contrast_heldout"] = result["best_contrast_heldout"].values
    columns |= {name: at_columns(result[name].values, best) for name in MARKER_DETAILS}
    columns |= {
        "holds_in": pd.array(columns["holds_in"], "Int64"),
        "tested_in": result["tested_in"].values,
        "held_out": result["held_out"].values,
        **_rival_columns(result, best),
        "measure": result.attrs["measure"],
        "chance": chance(result),
        "best_localization": best_localization,
        "best_fitting": best_fitting,
        "uniform_localization": result["uniform_reference"].values,
        "uniform_fitting": np.sqrt(result["uniform_reference"].values),
        "lasso_genes": (result["lasso_weights"].values > 0).sum(axis=1),
        "panel": ["; ".join(_labels(result, members)) for members in offered_panels(result)],
        "ridge": result["ridge"].values,
        "tissue_voxels": result["tissue_voxels"].values,
        "genes": usable,
        "name": result["region_name"].values,
        "note": result["note"].values,
    }
    return pd.DataFrame(columns)


def _pairs(result: xr.Dataset, region: np.ndarray, gene: np.ndarray, *names: str) -> pd.DataFrame:
    """These variables, whether by region or by region and gene, at these pairs."""
    columns = {"region": result["region"].values[region], "gene": result["gene"].values[gene]}
    for name in names:
        values = result[name].values
        columns[name] = values[region] if values.ndim == 1 else values[region, gene]
    if "runner_up" in columns:
        columns["runner_up"] = rival_names(result, columns["runner_up"])
    return pd.DataFrame(columns)


def _ranks(scores: np.ndarray) -> np.ndarray:
    """The rank of each score in its row, from 1 for the highest; NaN for NaN."""
    order = np.argsort(-scores, axis=1, kind="stable")
    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, order, np.arange(1, scores.shape[1] + 1), axis=1)
    return np.where(np.isnan(scores), np.nan, ranks)


def gene_table(result: xr.Dataset) -> pd.DataFrame:
    """The best single genes of each region: by contrast and, where fitting is the measure, by its scores.

    >>> import brainscale as bs
    >>> result = bs.find_markers(bs.simulate_atlas(genes=30), regions="CB", panel_size=0)
    >>> bs.gene_table(result)["fitting_rank"].head(3).tolist()
    [1, 2, 3]
    """
    measure = result.attrs["measure"]
    ranks = {name: _ranks(contenders(result, name)) for name in ("fitting", "localization")}
    # A contrast lies within ±1, so adding 2 ranks the markers first, and the other enriched genes next.
    tier = result["is_marker"].values.astype(int) + result["is_enriched"].values
    ranks[CONTRAST] = _ranks(result[CONTRAST].values + 2 * tier)
    best = ranks[CONTRAST] if measure == CONTRAST else np.fmin.reduce(list(ranks.values()))
    region, gene = np.nonzero(best <= _TOP_GENES)
    order = np.lexsort((ranks[measure][region, gene], region))
    region, gene = region[order], gene[order]
    scores = ["fitting", "localization", CONTRAST]
    if measure == CONTRAST:
        scores.reverse()
    rest = (
        "is_marker",
        *MARKER_DETAILS,
        "tested_in",
        "held_out",
        "runner_up",
        "fold_over_runner_up",
        "is_enriched",
    )
    table = _pairs(result, region, gene, *scores[:2], "measured_fraction", scores[2], *rest)
    for name in scores:
        rank = pd.array(ranks[name][region, gene], "Int64")
        table.insert(list(table).index(name) + 1, f"{name}_rank", rank)
    first = [CONTRAST, "contrast_rank", *rest] if measure == CONTRAST else []
    return table[list(dict.fromkeys(["region", "gene", *first, *table]))]


def panel_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each gene of each panel that beats chance, with its weight and its substitutes.

    >>> import brainscale as bs
    >>> result = bs.find_markers(bs.simulate_atlas(genes=30), regions="CB", panel_size=2)
    >>> bs.panel_table(result)["region"].tolist()
    ['CB', 'CB']
    """
    members, labels = offered_panels(result), result["gene"].values
    region, member = np.nonzero(members >= 0)
    others = useful_substitutes(result)[region, member]
    scores = result["substitute_score"].values[region, member]
    names = ("panel_weights", "fitting", "panel_frequency", "panel_score", "panel_score_heldout")
    more = (
        "measured_fraction",
        CONTRAST,
        *MARKER_DETAILS,
        "tested_in",
        "held_out",
        "runner_up",
        "fold_over_runner_up",
    )
    table = _pairs(result, region, members[region, member], *names, *more)
    texts = [
        "; ".join(
            f"{labels[gene]} ({score:.3f})" for gene, score in zip(*substitutes, strict=True) if gene >= 0
        )
        for substitutes in zip(others, scores, strict=True)
    ]
    table.insert(5, "substitutes", texts)
    table = table.rename(columns={"panel_weights": "weight", "panel_frequency": "frequency"})
    return table.assign(chance=chance(result)[region])


def panel_size_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each region and size of panel, with its genes and its fitted and held-out score."""
    curves = result[["panel_curve", "panel_curve_heldout", "held_out", "panel_marks"]]
    table = curves.assign(chance=("region", chance(result))).to_dataframe(["region", "size"]).reset_index()
    members = result["panel_members"].values
    table.insert(4, "genes", ["; ".join(_labels(result, panel)) for panels in members for panel in panels])
    names = {"panel_curve": "panel_score", "panel_curve_heldout": "panel_score_heldout"}
    return table.rename(columns=names).dropna(subset="panel_score")


def lasso_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each gene of each lasso that beats chance."""
    region, gene = np.nonzero((result["lasso_weights"].values > 0) & result["lasso_marks"].values[:, None])
    table = _pairs(result, region, gene, "lasso_weights", "lasso_score", "lasso_score_heldout", "held_out")
    return table.rename(columns={"lasso_weights": "weight"}).assign(chance=chance(result)[region])


def left_out_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each gene that no region could use, with the reason."""
    return pd.DataFrame({"gene": result["left_out_gene"].values, "reason": result["left_out_reason"].values})


def locally_left_out_table(result: xr.Dataset) -> pd.DataFrame:
    """Genes that fail the filters for one region, and are used for others."""
    status, words = result["gene_status"].values, status_reasons(place_noun(result.attrs))
    region, gene = np.nonzero(status)
    return _pairs(result, region, gene).assign(reason=[words[code] for code in status[region, gene]])


def region_notes(result: xr.Dataset) -> list[str]:
    """The regions' notes, with one line for all those that differ only in their numbers.

    The numbers in a line are those of the first region.
    """
    kinds: dict[str, tuple[str, list[str]]] = {}
    for region, note in zip(result["region"].values, result["note"].values, strict=True):
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", note) if note else ():
            kinds.setdefault(re.sub(r"\d[\d,.]*", "", sentence), (sentence, []))[1].append(region)
    return [
        f"{first}: {sentence}" + (f" Likewise {listing(others, _MOST_NOTED_REGIONS)}." if others else "")
        for sentence, (first, *others) in kinds.values()
    ]
