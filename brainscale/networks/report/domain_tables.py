"""The domains of a networks result as the tables that are saved as CSV.

A domain's leading genes come from the counts that made it. So they describe it, and are no test.
"""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.networks.domains.choice import network_domains
from brainscale.networks.domains.tree import branches, largest_branches
from brainscale.networks.variables import slice_names

# How many genes a domain has in the table of genes, and how many the column `top_genes` names.
_LISTED_GENES = 20
_TOP_GENES = 8
# A leading gene takes at least this many times its share elsewhere.
_LEAST_FOLD = 1.25
# A gene is listed as raised in a whole section from this fold on.
_LEAST_SECTION_FOLD = 1.5
# These counts are added to both sides of a fold, so that a few counts of a rare gene give no high one.
_PRIOR_COUNTS = 5


def leading_genes(counts: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a group's leading genes, and their folds, from its `(gene,)` counts and those of all.

    The fold compares the gene's share of the counts in the group with that outside. Genes go by the log fold
    times the log of their counts, which favours those that are particular to it over those that are abundant.
    """
    inside, outside = counts.astype(float), np.maximum(total - counts, 0).astype(float)
    if not outside.any():
        return np.zeros(0, int), np.zeros(0)
    fold = (inside + _PRIOR_COUNTS) / (outside * inside.sum() / outside.sum() + _PRIOR_COUNTS)
    genes = np.flatnonzero(fold >= _LEAST_FOLD)
    genes = genes[np.argsort(-np.log(fold[genes]) * np.log1p(inside[genes]), kind="stable")[:_LISTED_GENES]]
    return genes, fold[genes]


def _top_genes(networks: xr.Dataset, counts: np.ndarray) -> list[str]:
    """The column `top_genes` of groups with these `(group, gene)` counts."""
    total, symbols = networks["leaf_counts"].values.sum(axis=0, dtype=float), networks["symbol"].values
    return ["; ".join(symbols[leading_genes(row, total)[0][:_TOP_GENES]]) for row in counts]


def domain_table(networks: xr.Dataset) -> pd.DataFrame:
    """A row for each domain. With its column `name` filled in, it serves as --domain-names."""
    domains, levels = network_domains(networks), networks["leaf_level"].values
    holds_leaf = np.arange(len(domains.names))[:, None] == networks["leaf_domain"].values
    sizes = holds_leaf @ networks["leaf_places"].values
    given = set(networks.attrs["domain_names"].values())
    region, region_share = _main_regions(networks, holds_leaf)
    return pd.DataFrame(
        {
            "domain": domains.names,
            "name": [name if name in given else "" for name in domains.names],
            "branches": ["; ".join(largest_branches(levels, leaves)) for leaves in holds_leaf],
            "places": sizes.sum(axis=1),
            "share": sizes.sum(axis=1) / max(sizes.sum(), 1),
            "slices": np.count_nonzero(sizes, axis=1),
            "top_genes": _top_genes(networks, domains.counts),
            "region": region,
            "region_share": region_share,
        }
    )


def _main_regions(networks: xr.Dataset, holds_leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each domain's commonest label in the annotation, and that label's share of its labelled places."""
    acronyms = np.append(networks["structure_acronym"], "")
    together = np.pad(holds_leaf @ networks["leaf_regions"].values, ((0, 0), (0, 1)))
    labelled = together.sum(axis=1)
    commonest = np.where(labelled > 0, together.argmax(axis=1), -1)
    return acronyms[commonest], together.max(axis=1) / np.where(labelled > 0, labelled, np.nan)


def domain_gene_table(networks: xr.Dataset) -> pd.DataFrame:
    """Each domain's leading genes, best first."""
    domains, parts = network_domains(networks), []
    total = domains.counts.sum(axis=0, dtype=float)
    for name, counts in zip(domains.names, domains.counts, strict=True):
        genes, fold = leading_genes(counts, total)
        labels = {column: networks[column].values[genes] for column in ("gene", "symbol")}
        figures = {"fold": fold, "counts": counts[genes].round().astype(np.int64)}
        parts.append(pd.DataFrame({"domain": name, **labels, **figures}))
    return pd.concat(parts, ignore_index=True)


def section_gene_table(networks: xr.Dataset) -> pd.DataFrame:
    """The genes that are most raised throughout each section, which a joint fit put down to technique.

    They are ordered as a domain's leading genes are. A section may have none.
    """
    folds, names = networks["section_fold"].values, list(slice_names(networks).items())
    weight = np.log1p(networks["leaf_counts"].values.sum(axis=0, dtype=float) / len(folds))
    parts = []
    for (number, name), fold in zip(names, folds, strict=True):
        genes = np.flatnonzero(fold >= _LEAST_SECTION_FOLD)
        genes = genes[np.argsort(-np.log(fold[genes]) * weight[genes], kind="stable")[:_TOP_GENES]]
        labels = {column: networks[column].values[genes] for column in ("gene", "symbol")}
        parts.append(pd.DataFrame({"slice": number, "slice_name": name, **labels, "fold": fold[genes]}))
    return pd.concat(parts, ignore_index=True)


def tree_table(networks: xr.Dataset) -> pd.DataFrame:
    """A row for each branch and leaf, with the numbers of domains from which and up to which it is one."""
    levels, sizes = networks["leaf_level"].values, networks["leaf_places"].values.sum(axis=1)
    counts, runs, rows = networks["leaf_counts"].values, branches(levels), []
    holder = np.full(len(levels), "", object)
    for name, run in runs.items():
        first = max(levels[run.start], levels[run.stop] if run.stop < len(levels) else 1)
        last = levels[run.start + 1 : run.stop].min(initial=levels.max() + 1) - 1
        rows.append((name, holder[run.start], first, last, sizes[run].sum()))
        holder[run] = name
    table = pd.DataFrame(rows, columns=["branch", "parent", "first_level", "last_level", "places"])
    return table.assign(
        top_genes=_top_genes(networks, np.array([counts[run].sum(axis=0) for run in runs.values()]))
    )
