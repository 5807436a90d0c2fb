"""A networks result as a chapter of the report: its findings, the explorer, tables, and charts by slice."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.networks.exclusions import KEPT, LOW_VARIANCE, MISSING, RARE
from brainscale.networks.regions import main_regions
from brainscale.networks.report import tables
from brainscale.networks.report.domain_blocks import domain_blocks, domain_findings
from brainscale.networks.report.explorer import explorer
from brainscale.networks.report.layers import tissue_blocks
from brainscale.networks.report.methods import REFERENCES, network_sentences
from brainscale.networks.report.wording import gene_status_words, verdict_words
from brainscale.networks.twins import near_twins
from brainscale.networks.variables import (
    has_domains,
    is_mixture,
    is_projected,
    is_shared,
    slice_names,
    slice_noun,
)
from brainscale.networks.verdicts import (
    ABSENT,
    LEAST_STABILITY,
    VERDICT_STATISTICS,
    has_verdicts,
    passing,
    verdicts,
)
from brainscale.report.chapter import Chapter, Subject, counted
from brainscale.report.charts import Block, Heat, Lines, Plate, Series, table
from brainscale.schema import place_noun

# The page lists this many pairs of a network and a gene at most, to keep the file small.
_MOST_MEMBERS = 1_500_000
# With more sections, their names would not fit beside the chart of where networks occur.
_MOST_NAMED_SLICES = 24
_HEADINGS = {
    "network": "Network",
    "saved_as": "Saved as",
    "verdict": "Verdict",
    "twin": "Near twin",
    "regions": "Regions",
    "top_genes": "Top genes",
    "genes": "Genes",
    "animals": "Animals",
    "first": "From",
    "last": "To",
    "coherence": "Coherence",
    "stability": "Stability",
    "gene_stability": "Gene stability",
    "peak_share": "Peak share",
}


def networks_chapter(subject: Subject) -> Chapter:
    """The chapter of a result of `networks` or `project`."""
    result, noun = subject.result, slice_noun(subject.result)
    members = pd.concat([tables.weight_table(result), tables.weight_table(result, brain_wide=True)])
    slice_networks, brain_networks = (
        _network_rows(result, members, brain_wide) for brain_wide in (False, True)
    )
    slices = tables.slice_table(result).assign(explained=lambda frame: 1 - frame["error"])
    listed, cut = members, []
    if len(members) > (room := _MOST_MEMBERS * subject.room):
        most = max(1, int(room / (len(slice_networks) + len(brain_networks))))
        listed = members.groupby("network", sort=False).head(most)
        cut.append(f"To keep this file small, it lists {most:,} genes of a network at most.")
    on_tissue, by_slice = (
        tissue_blocks(subject, members),
        [explorer(subject, slice_networks, brain_networks, listed)],
    )
    blocks = [
        *(
            [*on_tissue, *domain_blocks(result), *by_slice]
            if has_domains(result)
            else [*by_slice, *on_tissue]
        ),
        *_tables(result, slice_networks, brain_networks),
        *_slice_plates(result, slices),
    ]
    main = brain_networks if is_shared(result) else slice_networks
    return Chapter(
        subject,
        "Saved networks in a new sample" if is_projected(result) else "Coexpression networks",
        f"{counted(len(main), 'network')} in {counted(len(slices), noun)}, "
        f"{counted(result.sizes['gene'], 'gene')}",
        [
            *domain_findings(result),
            *_network_findings(result, main, brain_networks),
            *_fit_findings(result, slices),
        ],
        blocks,
        cut,
        _left_out(result),
        network_sentences(result),
        REFERENCES,
    )


def _network_rows(result: xr.Dataset, members: pd.DataFrame, brain_wide: bool) -> pd.DataFrame:
    """A row for each network of a slice, or for each brain-wide one, with all that the page says of it.

    `members` has a row for each gene of each network, heaviest first.
    """
    names, name_of = result["brain_network" if brain_wide else "network"].values, slice_names(result)

    is_volume = slice_noun(result) == "slice"

    def label(number: Any) -> Any:
        return number if is_volume else name_of.get(number, "")

    acronyms, full = result["structure_acronym"].values, result["structure_name"].values
    regions, by_network = main_regions(result, brain_wide=brain_wide), members.groupby("network", sort=False)
    top_genes = by_network.head(5).groupby("network")["gene"].agg(", ".join)
    columns: dict[str, Any] = {
        "network": names,
        "verdict": list(map(verdict_words, verdicts(result, brain_wide=brain_wide))),
        "passes": passing(result, brain_wide=brain_wide),
        "twin": near_twins(result, brain_wide=brain_wide),
        "regions": [
            ", ".join(f"{acronyms[region]} {share:.0%}" for region, share in shares.items())
            for shares in regions
        ],
        "region_share": [sum(shares.values()) for shares in regions],
        "region_names": [
            "; ".join(f"{full[region] or acronyms[region]} ({share:.0%})" for region, share in shares.items())
            for shares in regions
        ],
        "genes": by_network["symbol"].nunique().reindex(names, fill_value=0).values,
        "top_genes": top_genes.reindex(names, fill_value="").values,
    }
    statistics = {name: result[name].values for name in VERDICT_STATISTICS}
    if not brain_wide:
        location = {
            "slice": result["slice"].values,
            "where": [label(number) for number in result["slice"].values],
            "wide": result["linked_to"].values,
        }
        return pd.DataFrame(columns | statistics | location)

    columns |= {name: values.values for name, values in tables.occurrence_table(result).items()}
    for end in ("first", "last"):
        columns[end] = [label(number) for number in columns.pop(f"{end}_slice").astype(object)]
    if is_shared(result) and is_mixture(result):
        # One fit gives all the parts of a network the same statistics.
        shared = pd.DataFrame(statistics).groupby(result["linked_to"].values).max().reindex(names)
        columns |= {name: values.values for name, values in shared.items()}
    return pd.DataFrame(columns | {"coherence": result["brain_coherence"].values})


def _tables(result: xr.Dataset, slice_networks: pd.DataFrame, brain_networks: pd.DataFrame) -> list[Block]:
    """One table of the networks that sections share, or else one of the linked and one of all."""
    noun = slice_noun(result)
    headings = _HEADINGS | {"where": noun.capitalize(), "slices": f"{noun.capitalize()}s"}

    def listed(title: str, caption: str, frame: pd.DataFrame, columns: str) -> Block:
        frame = frame.sort_values("passes", ascending=False, kind="stable")
        frame = frame.assign(regions=frame["region_names"])  # A table has room for the full names.
        return table(
            title,
            caption,
            frame[[name for name in columns.split() if name in frame]].rename(columns=headings),
            {"Network": "key"},
            failing=~frame["passes"].to_numpy(bool),
        )

    share = (
        "Regions are given with their share of the map." if (slice_networks["regions"] != "").any() else ""
    )
    if is_shared(result):
        caption = f"Each is the same thing in every {noun}; the table counts those where it occurs. {share}"
        return [
            listed(
                "All networks",
                caption,
                brain_networks,
                "network saved_as verdict twin slices animals stability genes regions top_genes",
            )
        ]
    caption = (
        "Those that pass come first. The peak share is how much of a map lies in one "
        f"{place_noun(result.attrs)}. {share}"
    )
    where = "where" if slice_networks["slice"].nunique() > 1 else ""
    blocks = [
        listed(
            "All networks",
            caption,
            slice_networks,
            f"network {where} verdict twin stability gene_stability peak_share genes regions top_genes",
        )
    ]
    if len(brain_networks):
        caption = (
            f"Networks of several {noun}s that share their genes. Coherence is how well the parts agree."
        )
        blocks.insert(
            0,
            listed(
                f"Networks that span {noun}s",
                caption,
                brain_networks,
                "network verdict slices animals first last coherence genes regions top_genes",
            ),
        )
    return blocks


def _network_findings(result: xr.Dataset, main: pd.DataFrame, brain_networks: pd.DataFrame) -> list[str]:
    """Sentences on how many networks pass, and on the most notable.

    `main` has the rows that the chapter counts: the brain-wide ones if they are shared, else the slices'.
    """

    def described(network: pd.Series) -> str:
        extent = "mainly" if network["region_share"] > 0.5 else "partly"
        where = f", {extent} in {network['region_names']}" if network["regions"] else ""
        return f"{network['network']}{where}, led by {network['top_genes']}"

    noun, passed, brain_networks = (
        slice_noun(result),
        main[main["passes"]],
        brain_networks[brain_networks["passes"]],
    )
    tally = f"{len(passed):,} of {counted(len(main), 'network')}"
    has_stability = not is_projected(result) and main["stability"].notna().any()
    if is_projected(result):
        findings = [f"{tally} pass their tests and occur in this sample."]
    elif has_verdicts(result):
        stable = " come back from other random starts," if has_stability else ""
        findings = [
            f"{tally} pass. To pass, one must be stronger than in shuffled data,{stable} and be neither a "
            "speck nor an echo of the total signal."
        ]
    else:
        stable = f"{(main['stability'] >= LEAST_STABILITY).sum():,} of {counted(len(main), 'map')}"
        findings = [f"{stable} come back from other random starts."] if has_stability else []
    if not (is_projected(result) or has_stability):
        findings.append("There was one fit, so the networks' stability is unknown.")
    used = np.count_nonzero(result["networks"])
    if is_shared(result) and len(passed) and used > 1:
        everywhere = f"{(passed['slices'] == used).sum():,} of them occur in all {used} {noun}s"
        animals = passed["animals"].max() if "animals" in passed else 0
        if animals > 1:
            everywhere += f", and {(passed['animals'] == animals).sum():,} in {animals} animals"
        findings.append(f"{everywhere}.")
    if len(brain_networks) and not is_shared(result):
        findings.append(
            f"{counted(len(brain_networks), 'network')} can be followed across {noun}s. The longest, through "
            f"{brain_networks['slices'].iloc[0]} {noun}s, is {described(brain_networks.iloc[0])}."
        )
    elif len(passed):
        findings.append(f"The one with the most genes is {described(passed.loc[passed['genes'].idxmax()])}.")
    return findings


def _fit_findings(result: xr.Dataset, slices: pd.DataFrame) -> list[str]:
    """Sentences on how much the networks explain together. They are no finding where none passes."""
    if not passing(result).any():
        return []
    options, in_median = result.attrs["options"], f" in the median {slice_noun(result)}"
    typical = in_median if len(slices) > 1 else ""
    what = "the signal" if not is_projected(result) else "their genes' variance"
    if is_mixture(result):
        pool = slices["pool"].median()
        what = f"the variance of {slices['pattern_genes'].median():,.0f} chosen genes"
        if pool:
            what += f" (pooled over {pool:g} neighbours)"
    cap = ""
    # Weights that sum to λ rebuild that much of a gene's length at most, however good the maps.
    if options.get("form") == "constraint" and options["sparsity"] < 1:
        cap = f", of {1 - (1 - options['sparsity']) ** 2:.0%} at most that this sparsity allows"
    findings = [f"The networks explain {slices['explained'].median():.0%} of {what}{typical}{cap}."]
    if slices["anatomy_mi"].notna().any():
        typical = in_median if slices["anatomy_mi"].count() > 1 else ""
        findings.append(
            f"Their agreement with the annotation is {slices['anatomy_mi'].median():.2f}{typical}, by "
            "adjusted mutual information (0 is chance, and 1 the same partition)."
        )
    return findings


def _slice_plates(result: xr.Dataset, slices: pd.DataFrame) -> list[Block]:
    """The scores of several slices: as lines through a volume, or as a table of sections."""
    noun = slice_noun(result)
    titles = {"anatomy_mi": "Agreement with anatomy", "explained": "Share explained", "genes": "Genes kept"}
    if len(slices) < 2:
        return []
    chance = "Agreement with anatomy is 0 at chance, and 1 at best." if slices["anatomy_mi"].count() else ""
    if noun == "section":
        names = slices["slice"].map(slice_names(result)).tolist()
        counts = {"voxels": f"{place_noun(result.attrs).capitalize()}s", "networks": "Networks"}
        frame = slices[[*counts, *titles]].rename(columns=counts | titles)
        frame.insert(0, "Section", names)
        return [
            table("From section to section", chance, frame),
            *_occurrence_plate(result, slices["slice"].tolist(), names),
        ]
    labels = {"anatomy_mi": "Adjusted mutual information", "explained": "Share", "genes": "Genes"}
    charts = [
        Lines(
            title,
            "Slice",
            labels[name],
            [Series("", slices[name].values, x=slices["slice"].values)],
            x_scale="count",
        )
        for name, title in titles.items()
        if slices[name].notna().any()
    ]
    return [Plate("From slice to slice", chance, charts)]


def _occurrence_plate(result: xr.Dataset, numbers: list[int], names: list[str]) -> list[Block]:
    """A heat map of each passing network's share of each section, for a mixture that they share."""
    passed = result["brain_network"].values[passing(result, brain_wide=True)]
    if not (is_shared(result) and is_mixture(result) and len(passed)) or len(names) > _MOST_NAMED_SLICES:
        return []
    share = result["atoms"].values.sum(axis=1) / result["voxels"].sel(section=result["slice"].values).values
    parts = pd.Series(
        share * (verdicts(result) != ABSENT), [result["linked_to"].values, result["slice"].values]
    )
    values = parts.unstack(fill_value=0).reindex(index=passed, columns=numbers, fill_value=0).values.T
    texts = [f"{value:.0%}" if value else "" for value in values.ravel()]
    chart = Heat(
        "", names, passed.tolist(), values, "Share", "Network", "Section", float(values.max()), texts
    )
    return [
        Plate("Where each network occurs", "Its share of each section; empty where it is not found.", [chart])
    ]


def _left_out(result: xr.Dataset) -> list[Block]:
    """A table of how many genes each slice kept and dropped, if the slices differ in that."""
    used, noun = result["networks"].values > 0, slice_noun(result)
    status = result["gene_status"].values[used]
    counts = {
        gene_status_words(result)[code].capitalize(): (status == code).sum(axis=1)
        for code in (KEPT, MISSING, LOW_VARIANCE, RARE)
    }
    names = np.array(list(slice_names(result).values()), object)[used]
    frame = pd.DataFrame(
        {noun.capitalize(): names} | {why: count for why, count in counts.items() if count.any()}
    )
    caption = f"Genes in each {noun}. Search for a gene above to see where it was left out."
    return [table("", caption, frame, page=6)] if (status != status[0]).any() else []
