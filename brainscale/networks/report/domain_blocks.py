"""What the page and the terminal say of domains: findings, notes, a table and the tree.

`domains.js` draws the tree. The viewer has their map, from `layers`.
"""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.errors import listing
from brainscale.networks.report.domain_tables import domain_table, section_gene_table, tree_table
from brainscale.networks.report.methods import uses_positions
from brainscale.networks.variables import has_domains, is_projected, is_shared, slice_names
from brainscale.networks.verdicts import passing
from brainscale.report.chapter import counted, span
from brainscale.report.charts import Block, View, table
from brainscale.report.colours import group_colours
from brainscale.schema import place_noun

# The genes that stand beside a leaf of the tree, and the most leaves that can still be read.
_GENES_OF_LEAF = 4
_MOST_DRAWN_LEAVES = 200
# The genes that the findings name for the section that stands furthest apart.
_GENES_OF_SECTION = 4


def domain_noun(result: xr.Dataset) -> str:
    """Domains that were found without positions are types of cell, or of whatever a place is."""
    is_spatial = result["pool"].values.any() if is_projected(result) else uses_positions(result)
    return "domain" if is_spatial else "type"


def _tree_sizes(result: xr.Dataset, chosen: np.ndarray) -> np.ndarray:
    """For each tree, how many of its leaves the `(leaf,)` mask has."""
    return np.add.reduceat(chosen.astype(int), np.flatnonzero(result["leaf_level"].values == 1))


def domain_findings(result: xr.Dataset) -> list[str]:
    """A sentence on how many domains there are, and why so many; or none."""
    if not has_domains(result):
        return []
    if is_projected(result):
        return [_projected_finding(result)]
    recommended = _tree_sizes(result, result["leaf_recommended"].values)
    finest = _tree_sizes(result, result["leaf_level"].values > 0)
    found = (
        f"The {place_noun(result.attrs)}s fall into {counted(result.sizes['domain'], domain_noun(result))}"
    )
    each = " in a section" if len(finest) > 1 else ""
    if result.attrs["options"]["domains"] or result.attrs["domain_names"]:
        found += f", as chosen; {span(recommended)} would be recommended{each}"
    else:
        found += ", as recommended"
        if result.sizes["domain"] == 1:
            found += _why_one(result)
    return [f"{found}. --domains takes any number up to {finest.max():,}{each}.", *_section_findings(result)]


def _section_genes(result: xr.Dataset) -> pd.DataFrame:
    """The rows of `section_genes.csv`. A result that is no joint fit has none."""
    return section_gene_table(result) if "section_fold" in result else pd.DataFrame()


def _section_findings(result: xr.Dataset) -> list[str]:
    """A sentence on what the fit set aside so that sections could share domains, with the plainest case."""
    genes = _section_genes(result)
    if genes.empty:
        return []
    section = np.log(genes["fold"]).groupby(genes["slice"]).sum().idxmax()
    plainest = genes[genes["slice"] == section].head(_GENES_OF_SECTION)
    return [
        f"To share {domain_noun(result)}s, what is raised throughout a section was put down to technique or "
        f"to its animal. That is greatest in section {plainest['slice_name'].iloc[0]}: "
        f"{', '.join(plainest['symbol'])}."
    ]


def _why_one(result: xr.Dataset) -> str:
    """A single domain is a lack of evidence for a border, and must not read as evidence against one."""
    passed = passing(result, brain_wide=is_shared(result)).sum()
    if not passed:
        return ", since no network passes. Too few counts can hide real differences"
    return (
        ", since no border is clear enough in these counts. The tissue is not uniform, as it has "
        f"{counted(passed, 'passing network')}, and in small or shallow data real regions can share a "
        f"{domain_noun(result)}. Look at a finer level too"
    )


def _withheld(result: xr.Dataset) -> np.ndarray:
    """`(leaf, section)`: the places that `project` gave no domain, since they are unlike the nearest."""
    return result.get("leaf_withheld", 0 * result["leaf_places"]).values


def _projected_finding(result: xr.Dataset) -> str:
    noun, given, withheld = place_noun(result.attrs), result["leaf_places"].values, _withheld(result).sum()
    saved = counted(result.sizes["domain"], f"saved {domain_noun(result)}")
    if withheld and not given.any():
        return (
            f"No {noun} gets a {domain_noun(result)}, since the sample looks like none of the {saved}. It "
            "may be other tissue, or of other probes or another method. Run `networks` on the sample itself."
        )
    used = len(set(result["leaf_domain"].values[given.any(axis=1)]))
    if withheld:
        return (
            f"{given.sum():,} of {counted(given.sum() + withheld, noun)} fall into {used:,} of the {saved}."
        )
    return f"The {noun}s fall into {used:,} of the {saved}."


def _withheld_notes(result: xr.Dataset) -> list[str]:
    withheld = _withheld(result)
    if not (withheld.any() and result["leaf_places"].values.any()):
        return []
    nearest = result["domain"].values[np.unique(result["leaf_domain"].values[withheld.any(axis=1)])]
    sections = np.array(list(slice_names(result).values()))[withheld.any(axis=0)]
    where = f" (section {listing(sections)})" if result.sizes["section"] > 1 else ""
    return [
        f"No {domain_noun(result)} for {counted(withheld.sum(), place_noun(result.attrs))}{where}. They are "
        f"nearest to {listing(nearest)}, but do not have its pattern of genes."
    ]


def domain_notes(result: xr.Dataset) -> list[str]:
    """Notes on places without a domain, on sections that share none, and on a level that the tree lacks."""
    if not has_domains(result):
        return []
    notes, noun, asked = _withheld_notes(result), domain_noun(result), result.attrs["options"]["domains"]
    shallow = result["voxels"].values.sum() - result["leaf_places"].values.sum() - _withheld(result).sum()
    if shallow:
        notes.append(
            f"No {noun} for {counted(shallow, place_noun(result.attrs))} with too few counts to judge."
        )
    finest = _tree_sizes(result, result["leaf_level"].values > 0)
    if len(finest) > 1:
        notes.append(f"Each section has {noun}s of its own. For ones that all share, fit with --joint.")
    if asked and asked > finest.min():
        notes.append(
            f"Of the {asked} {noun}s that were asked for, {span(np.minimum(finest, asked))} kept any "
            f"{place_noun(result.attrs)}s once their borders were sharpened."
        )
    return notes


def domain_blocks(result: xr.Dataset) -> list[Block]:
    """The table of the domains, their tree, and the genes that set each section apart."""
    if not has_domains(result) or not result["leaf_places"].values.any():
        return []
    domains, noun, place = domain_table(result), domain_noun(result), place_noun(result.attrs)
    key = {"names": domains["domain"].tolist(), "colours": group_colours(domains["domain"].tolist())}
    blocks = [_table_block(domains, noun, place)]
    if 1 < result.sizes["leaf"] <= _MOST_DRAWN_LEAVES:
        caption = (
            f"A fork's number is the --domains at which it opens. Each {noun} is named for its run of "
            "leaves, and --domain-names can rename any branch, or merge several under one name."
        )
        blocks.append(View(f"The tree of {noun}s", caption, "domainTree", key | _tree_data(result)))
    if not (genes := _section_genes(result)).empty:
        blocks.append(_section_block(genes, noun))
    return blocks


def _section_block(genes: pd.DataFrame, noun: str) -> Block:
    by_section = genes.groupby("slice", sort=False).agg(
        **{
            "Section": ("slice_name", "first"),
            "Greatest fold": ("fold", "max"),
            "Raised genes": ("symbol", "; ".join),
        }
    )
    caption = (
        f"These genes are higher in a section than in the same {noun}s of the others. The fit set that "
        f"aside, as it must for animals to share {noun}s. If they are the markers of a region that the other "
        f"sections lack, the {noun}s are wrongly shared: fit the sections apart, with --no-joint."
    )
    forms = {"Raised genes": "genes", "Greatest fold": "number"}
    return table("What sets each section apart", caption, by_section.round(1), forms)


def _table_block(domains: pd.DataFrame, noun: str, place: str) -> Block:
    labels = zip(domains["region"], domains["region_share"], strict=True)
    frame = pd.DataFrame(
        {
            noun.capitalize(): domains["domain"],
            "Branches": domains["branches"].where(domains["branches"] != domains["domain"], ""),
            f"{place.capitalize()}s": domains["places"],
            "Sections": domains["slices"],
            "Commonest region": [f"{region} ({share:.0%})" if region else "" for region, share in labels],
            "Leading genes": domains["top_genes"],
        }
    )
    if domains["slices"].max() < 2:
        frame = frame.drop(columns="Sections")
    caption = (
        f"The {noun}s were made from these same counts, so their leading genes describe them and are no test."
    )
    return table(
        f"Leading genes of each {noun}",
        caption,
        frame,
        {"Leading genes": "genes"},
        failing=(domains["places"] == 0).to_numpy(),
    )


def _tree_data(result: xr.Dataset) -> dict[str, object]:
    names = [f"d{leaf + 1}" for leaf in range(result.sizes["leaf"])]
    leaves = tree_table(result).set_index("branch").loc[names]
    return {
        "noun": place_noun(result.attrs),
        "levels": result["leaf_level"].values,
        "domain": result["leaf_domain"].values,
        "places": leaves["places"].to_numpy(),
        "genes": [", ".join(genes.split("; ")[:_GENES_OF_LEAF]) for genes in leaves["top_genes"]],
    }
