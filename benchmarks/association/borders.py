"""How often real genes pass against random maps that go by groups or borders which the atlas does not name.

python -m benchmarks.association.borders [tables volumes cortex cells patterns artefacts]
"""

import sys

import numpy as np
import pandas as pd

import brainscale
from benchmarks.association.calibration import (
    GENES,
    MAPS,
    SECTIONS,
    rates,
    spots,
    volumes,
    with_regions,
    without_regions,
)
from benchmarks.association.random_maps import RandomMaps
from benchmarks.common import AGEA, DATA, sized
from brainscale.atlas import tissue_places

DIVISIONS = ("Isocortex", "OLF", "HPF", "CTXsp", "STR", "PAL", "TH", "HY", "MB", "P", "MY", "CB")
LAYERS = ("1", "2/3", "4", "5", "6a", "6b")
BLURRED = ("by region, blurred", "by region, Gaussian blur 1.5", "by region, blurred, with noise")
LAYER_MARKERS = (
    "MBP PLP1 MOBP PCP4 KRT17 CCK ENC1 HPCAL1 NEFM GFAP SNAP25 TMSB10 NEFH NEFL RORB CUX2 CARTPT AQP4 RELN "
    "MT1G CLU MALAT1 B3GALT2 CPLX3 CTGF TBR1 SYT2 PVALB C1QL2 HOPX LAMP5 TOX"
)


def allen_regions():
    """The volumes with Allen's own annotation, whose regions are the leaves of a tree."""
    folder = DATA / "allen_api"
    return brainscale.read_atlas(
        AGEA / "genes",
        annotation=folder / "P56_Mouse_gridAnnotation.zip",
        ontology=folder / "structure_graph_1.json",
    )


def anatomical_groups(atlas, layers: bool = False) -> np.ndarray:
    """`(voxel, slice)`: each place's major division in `allen_regions`, or its layer of the isocortex."""
    ontology, region_id = brainscale.Ontology.of(atlas), atlas["region_id"].values
    groups = np.zeros(region_id.shape, int)
    for number, name in enumerate(DIVISIONS, 1):
        groups[np.isin(region_id, ontology.descendants(ontology.find(name)))] = number
    is_isocortex, acronyms = groups == 1, atlas["structure_acronym"].to_series()
    for number, layer in enumerate(LAYERS if layers else (), len(DIVISIONS) + 1):
        in_layer = atlas["structure_id"].values[acronyms.str.endswith(layer)]
        groups[is_isocortex & np.isin(region_id, in_layer)] = number
    return groups


def by_group(atlas, groups: np.ndarray, noise: float, count: int) -> pd.DataFrame:
    """A table by region of random maps: a value for each region's commonest group, plus its own `noise`."""
    region_id, random = atlas["region_id"].values, np.random.default_rng(7)
    ids = pd.Index(np.setdiff1d(region_id, 0), name="id")
    group = [np.bincount(groups[region_id == one]).argmax() for one in ids]
    shared = random.standard_normal((groups.max() + 1, count))[group]
    return pd.DataFrame(shared + noise * random.standard_normal(shared.shape), ids).add_prefix("map ")


def without_tree(atlas):
    return atlas.assign(structure_parent=0 * atlas["structure_parent"])


def with_unrelated_regions(atlas, few_and_small: bool = False):
    """Four regions that ignore the anatomy: made of all 30 random areas, or else three and the rest."""
    areas = RandomMaps(atlas).other_regions
    return with_regions(atlas, np.minimum(areas, 3) if few_and_small else areas % 4)


def with_some_borders(cortex):
    """The Visium cortex with its white matter and layer 1, and four random areas for the other layers."""
    maker = RandomMaps(cortex)
    labels = maker.other_regions % 4
    for label, name in enumerate(("WM", "L1"), 4):
        is_inside = cortex["region_id"].values == brainscale.Ontology.of(cortex).find(name)
        labels[is_inside.T[maker.mask.T]] = label
    return with_regions(cortex, labels)


def blurred_regions(atlas, seed: int = 7) -> dict[str, np.ndarray]:
    """Random maps by the atlas's regions, of the kinds that most resemble a marker gene."""
    maker, count = RandomMaps(atlas), max(MAPS // len(BLURRED), 1)
    return {name: values for kind in BLURRED for name, values in maker.draw(kind, count, seed).items()}


def noisy_regions(atlas, count: int = MAPS, noise: float = 0.3) -> list[np.ndarray]:
    """Random maps with a value for each of the atlas's regions, plus white noise."""
    random, regions = np.random.default_rng(7), atlas["region_id"].values
    regions = np.unique(regions, return_inverse=True)[1].reshape(regions.shape)
    return [
        random.standard_normal(regions.max() + 1)[regions] + noise * random.standard_normal(regions.shape)
        for _ in range(count)
    ]


def by_slice(atlas, count: int = MAPS) -> list[np.ndarray]:
    """Noise with a level for each slice, as from serial sections that were stained one by one."""
    random, shape = np.random.default_rng(7), atlas["region_id"].shape
    return [random.standard_normal(shape) + random.standard_normal(shape[1]) / 2 for _ in range(count)]


def with_rare_labels(atlas, size: int, count: int = MAPS):
    """The atlas with columns that each mark so many places at random, and the maps of those labels."""
    random, places, columns = np.random.default_rng(7), tissue_places(atlas), {}
    for number in range(count):
        columns[f"label {number}"] = marks = np.zeros(places.shape)
        marks.flat[random.choice(np.flatnonzero(places), size, replace=False)] = 1
    return brainscale.with_columns(atlas, columns), [f"{name}=1" for name in columns]


def olfactory_bulb():
    """A section of only 262 spots, whose layers are one or two spots thick."""
    return brainscale.read_atlas(DATA / "wide" / "olfactory_bulb.h5ad", label_column="layer").compute()


def report(title: str, atlas, maps, of: str = "gene", **options) -> None:
    result = brainscale.associate(atlas, maps, zeros="measured", model_size=0, **options)
    found = rates(result[f"{of}_p"].values, result[f"{of}_q"].values)
    print("{:76}{:6.1f}{:6.2f}{:6.0f}".format(title, *found), flush=True)
    assert found[0] < sized(12, 50)


def tables() -> None:
    allen, standard = allen_regions().isel(gene=slice(GENES + 1)).compute(), volumes()
    divisions, layers = anatomical_groups(allen), anatomical_groups(allen, layers=True)
    for title, atlas, labels, noise in (
        ("202 regions with no tree, by division", standard, divisions, 0.1),
        ("202 regions with no tree, by division", standard, divisions, 0.5),
        ("649 regions with no tree, by division", without_tree(allen), divisions, 0.1),
        ("649 regions with no tree, by division", without_tree(allen), divisions, 0.5),
        ("649 regions with their tree, by division and layer", allen, layers, 0.3),
    )[:: sized(1, 5)]:
        report(f"Tables of {title}, noise {noise}", atlas, by_group(atlas, labels, noise, MAPS))


def in_volumes() -> None:
    allen, standard = allen_regions(), volumes()
    annotations = {
        "202 regions with no tree": standard,
        "30 random areas": with_regions(standard, RandomMaps(standard).other_regions),
        "no regions": without_regions(standard),
    }
    for title, layers, kind in (
        ("division, blurred", False, "other regions, blurred"),
        ("division and layer, noisy", True, "other regions, with noise"),
    )[: sized(2, 1)]:
        maps = RandomMaps(standard, anatomical_groups(allen, layers)).draw(kind, MAPS, seed=7)
        for regions, atlas in annotations.items():
            report(f"Volumes by {title}, on {regions}", atlas, maps)


def in_cortex() -> None:
    whole = spots("dlpfc_visium", None)
    maps = blurred_regions(whole)
    for cortex in (whole, spots("dlpfc_visium", GENES))[sized(0, 1) :]:
        for regions, atlas in {
            "its layers": cortex,
            "some of its borders": with_some_borders(cortex),
            "four unrelated regions": with_unrelated_regions(cortex),
            "no regions": without_regions(cortex),
        }.items():
            report(f"Visium by layer, {cortex.sizes['gene']:,} genes, on {regions}", atlas, maps)
    # Few genes show the borders badly, and these are the ones that follow them most.
    markers = np.intersect1d(LAYER_MARKERS.split(), whole["gene"])
    for seed in range(sized(6, 1)):
        dozen = whole.sel(gene=np.random.default_rng(seed).choice(markers, 12, replace=False))
        report(
            "Visium by layer, 12 markers, on no regions", without_regions(dozen), blurred_regions(dozen, seed)
        )


def in_cells() -> None:
    for name in SECTIONS[1 : sized(None, 2)]:
        atlas = spots(name, None)
        maps = blurred_regions(atlas)
        report(f"{name} by region, on four unrelated regions", with_unrelated_regions(atlas), maps)
        report(f"{name} by region, on no regions", without_regions(atlas), maps)
    for folder in sized([DATA / "spatial" / "xenium"], []):
        brain = brainscale.read_atlas(folder).compute()
        domains = brainscale.annotate(brain, brainscale.find_networks(brain))
        report(
            "Xenium by the domains of `networks`, on no regions",
            without_regions(domains),
            blurred_regions(domains),
        )


def of_patterns() -> None:
    """Networks and gene sets average out the genes' noise, so they show a border more clearly."""
    for name, atlas in (("Bulb", olfactory_bulb()), ("Visium", spots("dlpfc_visium", GENES)))[sized(0, 1) :]:
        bare, maps = without_regions(atlas), noisy_regions(atlas, 2 * MAPS)
        report(f"{name} by layer, on no regions: genes", bare, maps)
        networks = brainscale.find_networks(bare)
        report(f"{name} by layer, on no regions: networks", bare, maps, "network", networks=networks)
        if name == "Bulb":
            sets = DATA / "gene_sets" / "zeisel2015_mouse.gmt"
            report(f"{name} by layer, on no regions: sets", bare, maps, "set", gene_sets=sets, set_maps=0)


def of_artefacts() -> None:
    allen = volumes()
    blurred = RandomMaps(allen).draw("by region, blurred, with noise", MAPS, seed=7)
    for region in ("CTX", "CBX")[: sized(2, 1)]:
        report(f"Volumes with a level for each slice, in {region}", allen, by_slice(allen), regions=[region])
        report(f"Volumes by region, blurred across the rim of {region}", allen, blurred, regions=[region])
    cells = spots("v1_starmap_1k", None)
    for size in (3, 10, 30, 100)[: sized(4, 1)]:
        report(f"Labels of {size} random cells, in v1_starmap_1k", *with_rare_labels(cells, size))


if __name__ == "__main__":
    parts = {"tables": tables, "volumes": in_volumes, "cortex": in_cortex, "cells": in_cells}
    parts |= {"patterns": of_patterns, "artefacts": of_artefacts}
    print(
        f"At least {MAPS} maps in each row. Per cent of p < 0.05, of p < 0.001, and of maps with a finding:"
    )
    for name in sys.argv[1:] or parts:
        parts[name]()
