"""What the results of `networks` and `network-grid` print, save and export."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale import store
from brainscale.atlas import Grid, nifti_bytes
from brainscale.atlas.export import result_anndata
from brainscale.networks import variables
from brainscale.networks.domains.choice import network_domains
from brainscale.networks.exclusions import KEPT
from brainscale.networks.grid_search import grid_table, recommended_flags
from brainscale.networks.maps import network_map
from brainscale.networks.patterns import network_patterns
from brainscale.networks.report import domain_tables, tables
from brainscale.networks.report.chapter import networks_chapter
from brainscale.networks.report.domain_blocks import domain_findings
from brainscale.networks.report.grid_chapter import grid_chapter, grid_figure
from brainscale.networks.report.layers import domain_layer, network_layers
from brainscale.networks.report.notes import grid_notes, network_notes
from brainscale.networks.upgrade import upgrade_grid, upgrade_networks
from brainscale.networks.variables import has_domains, is_projected, is_shared, slice_noun
from brainscale.networks.verdicts import passing, verdicts
from brainscale.report.chapter import counted
from brainscale.results.cell_groups import write_cell_groups
from brainscale.results.kinds import Kind
from brainscale.results.writing import Saving
from brainscale.schema import place_noun


def _summary(networks: xr.Dataset) -> tuple[str, pd.DataFrame]:
    """A headline and a row for each slice, for the terminal."""
    slices, sizes, noun = tables.slice_table(networks), networks.sizes, slice_noun(networks)
    where, shared = f"{len(slices)} of {counted(sizes['section'], noun)}", is_shared(networks)
    found = f"{counted(sizes['brain_network' if shared else 'network'], 'network')} in {where}"
    headline = f"{found}; {passing(networks, brain_wide=shared).sum():,} pass."
    if not shared and len(slices) > 1:
        headline += f" {sizes['brain_network']:,} span {noun}s."
    if is_projected(networks):
        headline += f" They explain {slices['explained'].median():.0%} of the variance in the median {noun}."
    headline = " ".join([headline, *domain_findings(networks)])
    if "explained" in slices:
        slices = slices.drop(columns=["objective", "error", "density"])
    if "slice_name" in slices:
        slices["slice"] = slices.pop("slice_name")
    return headline, slices.rename(columns={"slice": noun, "voxels": f"{place_noun(networks.attrs)}s"})


def _tables(networks: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Each is saved as NAME.csv."""
    found = {
        "slices": tables.slice_table(networks),
        "networks": tables.network_table(networks),
        "brain_networks": tables.brain_network_table(networks),
        "network_genes": tables.weight_table(networks),
        "brain_network_genes": tables.weight_table(networks, brain_wide=True),
        "network_regions": tables.region_table(networks),
        "dropped": tables.dropped_table(networks),
    }
    if has_domains(networks):
        found["domains"] = domain_tables.domain_table(networks)
        found["domain_genes"] = domain_tables.domain_gene_table(networks)
        found["domain_tree"] = domain_tables.tree_table(networks)
    if "section_fold" in networks:
        found["section_genes"] = domain_tables.section_gene_table(networks)
    return found


def _write_files(saving: Saving) -> None:
    """The networks' genes as GMT files, the domains as cell groups and, for volumes, their maps as NIfTI."""
    networks, folder = saving.result, saving.folder
    origin = "brainscale, simulated data" if networks.attrs.get("simulated") else "brainscale"
    for name, brain_wide in (("networks", False), ("brain_networks", True)):
        sets = tables.network_gene_sets(networks, brain_wide=brain_wide)
        with_genes = {network: genes for network, genes in sets.items() if genes}
        if with_genes:
            store.write_gmt(with_genes, origin, folder / f"{name}.gmt")

    if has_domains(networks):
        write_cell_groups(saving, lambda result: {"domain": domain_layer(result)})

    if saving.options.get("nifti", True) and networks.attrs["layout"] == "grid":
        for name in (*networks["network"].values, *networks["brain_network"].values):
            volume = nifti_bytes(network_map(networks, name), Grid.of(networks))
            store.write_whole(folder / "maps" / f"{name}.nii.gz", volume)


def _anndata(networks: xr.Dataset, atlas: xr.Dataset | None) -> Any:
    """A column for each network of each slice or, where slices share their networks, for each of those."""
    data, voxel, section = result_anndata(networks.drop_vars("slice").rename(section="slice"), atlas)
    shared = is_shared(networks)
    if is_projected(networks):
        names = networks["saved_as"].values
    else:
        names = networks["brain_network" if shared else "network"].values
    maps, strongest = np.zeros((len(voxel), len(names)), np.float32), np.full(len(voxel), -1)
    is_kept = networks["voxel_status"].values[voxel, section] == KEPT
    for index, number in enumerate(networks["section"].values):
        parts = np.flatnonzero(networks["slice"].values == number)
        if not len(parts):
            continue
        rows = np.flatnonzero(is_kept & (section == index))
        columns = networks["rank"].values[parts] if shared else parts
        section_maps = networks["atoms"].values[np.ix_(parts, voxel[rows])].T
        strongest[rows] = columns[section_maps.argmax(axis=1)]
        if shared:
            section_maps = section_maps * networks["amplitude"].values[parts]
        maps[np.ix_(rows, columns)] = section_maps
    data.obsm["network_maps"], data.uns["networks"] = maps, names
    data.uns["network_verdicts"] = verdicts(networks, brain_wide=shared)
    data.obs["network"] = pd.Categorical.from_codes(strongest, names)
    if has_domains(networks):
        domain = networks["place_domain"].values[voxel, section]
        if "domain" in data.obs:  # The user's own column of that name.
            data.obs["domain_original"] = data.obs["domain"]
        data.obs["domain"] = pd.Categorical.from_codes(domain, networks["domain"].values)
    data.varm["network_weights"] = networks["brain_weights" if shared else "weights"].values.T
    return data


def _grid_summary(grid: xr.Dataset) -> tuple[str, pd.DataFrame]:
    """The recommendation and every setting, best first, for the terminal."""
    table = grid_table(grid).drop(columns="objective").sort_values("score", ascending=False, kind="stable")
    return f"Recommended: {recommended_flags(grid)}. {grid.attrs['rule']}", table


NETWORKS = Kind(
    "networks",
    variables.NETWORKS,
    networks_chapter,
    needs=("atoms",),
    patterns=network_patterns,
    domains=network_domains,
    layers=network_layers,
    stem="networks",
    summary=_summary,
    tables=_tables,
    notes=network_notes,
    files=_write_files,
    anndata=_anndata,
    assets=tuple(f"brainscale.networks.report/{name}" for name in ("page.js", "domains.js", "page.css")),
    items=("network", "brain_network"),
    upgrade=upgrade_networks,
)
GRID = Kind(
    "network-grid",
    variables.grid_variables(variables.PAPER_SETTINGS),
    grid_chapter,
    needs=("score",),
    stem="grid",
    summary=_grid_summary,
    tables=lambda grid: {"grid": grid_table(grid)},
    notes=grid_notes,
    files=lambda saving: store.write_whole(saving.folder / "grid.png", grid_figure(saving.result).png()),
    upgrade=upgrade_grid,
)
