"""Where in the anatomy each network lies."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from brainscale.atlas import Ontology
from brainscale.networks.preprocess import KEPT
from brainscale.networks.variables import NETWORKS
from brainscale.schema import declare


def region_profiles(networks: xr.Dataset) -> dict[str, Any]:
    """`region_share` and `region_cover`. A region includes its descendants."""
    ontology = Ontology.of(networks)
    # Row 0 stands for unlabelled places, which are in no region.
    row_of = {region: row for row, region in enumerate([0, *ontology.ids])}
    within = np.zeros((len(row_of), len(ontology)), bool)
    for column, region in enumerate(ontology.ids):
        within[[row_of[part] for part in ontology.descendants(region)], column] = True
    lineage = sparse.csr_array(within, dtype=np.float32)

    share, cover = np.zeros((2, networks.sizes["network"], len(ontology)), np.float32)
    for index, number in enumerate(networks["section"].values):
        rows = np.flatnonzero(networks["slice"].values == number)
        if len(rows):
            kept = networks["voxel_status"].values[:, index] == KEPT
            inside = lineage[[row_of[region] for region in networks["region_id"].values[kept, index]]]
            atoms = networks["atoms"].values[np.ix_(rows, kept)]
            energy = np.maximum(atoms, 0) ** 2
            share[rows] = energy @ inside / np.maximum(energy.sum(axis=1, keepdims=True), 1e-30)
            strongest = atoms.argmax(axis=0) == np.arange(len(rows))[:, None]
            cover[rows] = strongest @ inside / np.maximum(inside.sum(axis=0), 1)
    return declare(NETWORKS, region_share=np.minimum(share, 1), region_cover=cover)


def main_regions(networks: xr.Dataset, most: int = 3, *, brain_wide: bool = False) -> list[list[str]]:
    """For each network, the regions that describe it best, none of them inside another.

    Regions are ranked by the product of share and cover: one must hold much of the map, and be
    filled by it. For a brain-wide network, the products of its parts add up by their strength.
    """
    ontology = Ontology.of(networks)
    below = [set(ontology.descendants(region)) for region in ontology.ids]
    described = []
    fit = networks["region_share"].values * networks["region_cover"].values
    # A region that is the whole slice says nothing, unless there is no other.
    slices = networks["slice"].values
    for number in np.unique(slices):
        whole = networks["region_share"].values[slices == number].min(axis=0) > 0.999
        fit[np.ix_(slices == number, whole)] *= 1e-3
    if brain_wide:
        energy, linked_to = networks["amplitude"].values ** 2, networks["linked_to"].values
        fit = [
            energy[linked_to == name] @ fit[linked_to == name] for name in networks["brain_network"].values
        ]
    for scores in fit:
        chosen: list[int] = []
        candidates = np.flatnonzero(scores > 0.2 * scores.max(initial=0)).tolist()
        # Of regions with the same voxels in this slice, the finest says the most.
        for column in sorted(candidates, key=lambda column: (-scores[column], len(below[column]))):
            if len(chosen) < most and all(below[column].isdisjoint(below[other]) for other in chosen):
                chosen.append(column)
        described.append([ontology.acronyms[column] for column in chosen])
    return described
