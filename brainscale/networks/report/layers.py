"""The domains and networks of a result, as layers of the viewer and of `section_figure`."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Tissue
from brainscale.networks.exclusions import KEPT
from brainscale.networks.maps import map_at
from brainscale.networks.report.domain_tables import domain_gene_table, domain_table
from brainscale.networks.report.pictures import drawn_places
from brainscale.networks.variables import has_domains, is_mixture, section_of_networks
from brainscale.networks.verdicts import passing
from brainscale.report.chapter import Subject
from brainscale.report.charts import Block
from brainscale.report.viewer.block import viewer_blocks
from brainscale.report.viewer.genes import in_turns
from brainscale.report.viewer.layers import GroupLayer, Layer, ValueLayer, at_places
from brainscale.schema import place_noun

# The genes beside a domain in the key, and those of each network that the viewer features.
_GENES_IN_KEY, _FEATURED_GENES = 3, 10


def domain_layer(result: xr.Dataset) -> GroupLayer:
    """The domains of a result that has them, each with its leading genes."""
    genes = [", ".join(listed.split("; ")[:_GENES_IN_KEY]) for listed in domain_table(result)["top_genes"]]
    return GroupLayer(
        "domain", result["domain"].values.tolist(), at_places(result["place_domain"].values), notes=genes
    )


def network_layers(result: xr.Dataset, *, of_slices: bool = True) -> list[Layer]:
    """The domains, and then the networks that pass and those that fail.

    Without `of_slices`, the networks are only those that span slices.
    """
    meaning = f"share of each {place_noun(result.attrs)}" if is_mixture(result) else "strength of the map"
    judged = list(zip(result["brain_network"].values, passing(result, brain_wide=True), strict=True))
    if of_slices:
        judged += zip(result["network"].values, passing(result), strict=True)
    layers: list[Layer] = [domain_layer(result)] if has_domains(result) else []
    for name, passes in sorted(judged, key=lambda pair: not pair[1]):
        family = "Networks" if passes else "Networks that fail"
        label = meaning if passes else f"{meaning}; this network fails its tests"
        layers.append(ValueLayer(name, partial(_map_at, result, name), label, family))
    return layers


def _map_at(result: xr.Dataset, name: str, tissue: Tissue) -> np.ndarray:
    """A network's map at these places. Where it was not fitted it has no value, which is not 0."""
    is_fitted = tissue.pick(result["voxel_status"].values) == KEPT
    for section in section_of_networks(result)[result["network"].values == name]:
        is_fitted &= tissue.slice == section
    return np.where(is_fitted, map_at(result, name, tissue.voxel, tissue.slice), np.nan)


def tissue_blocks(subject: Subject, members: pd.DataFrame) -> list[Block]:
    """The chapter's viewer. `members` has a row for each gene of each network, heaviest first."""
    result = subject.result
    is_used = result["networks"].values > 0
    # Slices can have thousands of networks of their own, which the explorer shows.
    layers = network_layers(result, of_slices=is_used.sum() == 1 and not result.sizes["brain_network"])
    drawn = members[members["network"].isin([layer.name for layer in layers])]
    lists = [genes.tolist()[:_FEATURED_GENES] for _, genes in drawn.groupby("network", sort=False)["gene"]]
    if has_domains(result):
        lists[:0] = [
            genes.tolist() for _, genes in domain_gene_table(result).groupby("domain", sort=False)["gene"]
        ]
    return viewer_blocks(
        subject, layers, in_turns(lists), where=drawn_places(result) & is_used, dot_plot=has_domains(result)
    )
