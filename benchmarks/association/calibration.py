"""How often real genes and GO sets are called significant against random maps, and how often true ones are.

python -m benchmarks.association.calibration volumes|spots|cells|merfish|sets|models|power|robustness

A number after the name of an atlas says how many maps of each kind to draw.
"""

import sys

import nibabel
import numpy as np
from scipy import stats

import brainscale
from benchmarks.association.random_maps import RandomMaps
from benchmarks.common import AGEA, DATA, sized
from brainscale.atlas import tissue_places

GENES = sized(228, 12)
MAPS = sized(48, 2)
TOP_GENES = 200
LABEL = "a label of random shape"
SECTIONS = ("dlpfc_visium", "mpfc_starmap", "hypothalamus_merfish", "v1_starmap_1k")
# Genes that mark the same cells.
PARTNERS = {
    "dlpfc_visium": ("PLP1 MBP", "HBA2 HBB", "IGHG1 IGKC", "SST NPY", "GFAP AQP4", "NEFM NEFH"),
    "hypothalamus_merfish": ("Aldh1l1 Aqp4", "Pgr Esr1", "Selplg Slc15a3", "Ermn Opalin", "Gad1 Slc17a6"),
}


def spots(name: str, genes: int | None):
    """A real atlas of spots or cells, thinned evenly to at most so many genes."""
    atlas = brainscale.read_atlas(DATA / "spatial" / f"{name}.h5ad", label_column="region").compute()
    return atlas.isel(gene=slice(None, None, -(-atlas.sizes["gene"] // genes))) if genes else atlas


def volumes():
    regions = {"annotation": AGEA / "standard.nii.gz", "ontology": AGEA / "standard.csv"}
    return brainscale.read_atlas(AGEA / "genes", **regions).isel(gene=slice(GENES + 1)).compute()


def fine_regions(atlas) -> np.ndarray:
    """Another real annotation of the volumes. It labels the left hemisphere, and is mirrored here."""
    left = np.asarray(nibabel.load(AGEA / "fine.nii.gz").dataobj)
    return brainscale.Grid.of(atlas).flatten(np.where(left > 0, left, left[:, :, ::-1]))


def with_regions(atlas, labels):
    """The atlas with other regions, from a label for each place, in the order of `RandomMaps`."""
    region_id = atlas["region_id"].values.copy()
    region_id.T[tissue_places(atlas).T] = np.setdiff1d(region_id, 0)[labels]
    return atlas.assign(region_id=atlas["region_id"].copy(data=region_id))


def without_regions(atlas):
    """All of the tissue as one region."""
    return with_regions(atlas, 0)


def models() -> None:
    """Print how often a model of five genes beats its chance level, for random maps and for planted ones."""
    kinds = ("symmetric, 5", "by region, Gaussian blur 2.5", "other regions, with noise", "by region")
    for name in ("volumes", "dlpfc_visium", "hypothalamus_merfish")[: sized(3, 1)]:
        atlas = volumes() if name == "volumes" else spots(name, GENES)
        maker, count = RandomMaps(atlas), sized(24, 1)
        maps = {kind: list(maker.draw(kind, count, seed=8).values()) for kind in kinds}
        if name == "volumes":
            maps["a PLANTED gene at r = 0.7"] = list(planted(atlas, 0.7, "smooth, 2", 7).values())
        for kind, some in maps.items():
            beaten = beat_chance(brainscale.associate(atlas, some, zeros="measured"))
            print(f"{name:22}{kind:32}{beaten.sum():3} of {len(beaten)}", flush=True)


def beat_chance(result) -> np.ndarray:
    """For each map, whether its whole model of genes does."""
    return (result["gene_model_heldout"] > result["gene_model_chance"]).values[:, -1]


def planted(atlas, r: float, kind: str, step: int) -> dict[str, np.ndarray]:
    """For every `step`th gene of a volume, a map that is that gene under noise of this kind."""
    maker, expression = RandomMaps(atlas), atlas["expression"]
    chosen = atlas["gene"].values[expression.any(("voxel", "slice"))][::step]
    maps = {}
    for gene, noise in zip(chosen, maker.draw(kind, len(chosen)).values(), strict=True):
        values = np.where(maker.mask, expression.sel(gene=gene).values, np.nan)
        maps[gene] = r * values / np.nanstd(values) + (1 - r**2) ** 0.5 * noise / np.nanstd(noise)
    return maps


def rates(p: np.ndarray, q: np.ndarray) -> tuple[float, float, float]:
    """From `(map, gene)` values: the per cent of tests under 0.05 and 0.001, and of maps with a finding."""
    tested = p[np.isfinite(p)]
    return 100 * np.mean(tested < 0.05), 100 * np.mean(tested < 0.001), 100 * np.mean((q < 0.05).any(axis=1))


def genes(atlas, other_regions: np.ndarray | None = None, count: int = MAPS) -> None:
    """Print how often genes pass against random maps of each kind, beside the usual t test."""
    maker, row, with_findings = (
        RandomMaps(atlas, other_regions),
        "{:40}{:14.0f} {:10.1f} {:11.2f} {:10.0f}",
        [],
    )
    print(f"{atlas.sizes['gene']} real genes, {count} maps of each kind. Per cent of tests:")
    print(f"{'':40}usual p < 0.05   p < 0.05   p < 0.001   maps with any q < 0.05")
    for kind in (*maker.kinds[:: sized(1, 8)], LABEL):
        if kind == LABEL:
            masks = maker.draw("thresholded to 0 and 1", count, seed=1).values()
            labels = {f"label {number}": mask for number, mask in enumerate(masks)}
            atlas, maps = brainscale.with_columns(atlas, labels), [f"{name}=1" for name in labels]
        else:
            maps = maker.draw(kind, count)
        result = brainscale.associate(atlas, maps, zeros="measured", model_size=0)
        r, freedom = result["gene_r"].values, int(result["map_places"][0]) - 2
        r = r[np.isfinite(r)]
        usual = 2 * stats.t.sf(np.abs(r) * np.sqrt(freedom / (1 - r**2)), freedom)
        found = rates(result["gene_p"].values, result["gene_q"].values)
        print(row.format(kind, 100 * np.mean(usual < 0.05), *found), flush=True)
        with_findings.append(found[2])
        assert found[0] < sized(12, 50)
    print(f"Of all maps, {np.mean(with_findings):.1f}% have a finding.")


def power() -> None:
    """Genes against themselves under noise, against their known partners, and against their layers."""
    atlas = volumes()
    maker = RandomMaps(atlas)
    values = {gene: atlas["expression"].sel(gene=gene).values for gene in atlas["gene"].values}
    values = {gene: np.where(maker.mask, one, np.nan) for gene, one in values.items() if one.any()}

    def against_itself(maps, figure, of=atlas):
        result = brainscale.associate(of, maps, zeros="measured", model_size=0)
        return np.array([result[figure].sel(map=gene, gene=gene) for gene in maps])

    p = against_itself(values, "gene_p")
    print(f"{len(p)} genes against their own maps: largest p {p.max():.1g}, median {np.median(p):.1g}")
    for kind in ("smooth, 2", "smooth, 5"):
        found = against_itself(planted(atlas, 0.3, kind, sized(4, 6)), "gene_q") < 0.05
        print(f"At r = 0.3 under noise that is {kind}: found in {found.sum()} of {len(found)} maps")
    for r in (0.3, 0.6):
        found = against_itself(planted(atlas, r, "smooth, 2", 7), "gene_q", without_regions(atlas)) < 0.05
        print(f"At r = {r} under the first, on an atlas with no regions: {found.sum()} of {len(found)} maps")

    for name in SECTIONS[: sized(None, 1)]:
        section = spots(name, GENES)
        maps = planted(section, 0.3, "smooth, 2", section.sizes["gene"] // sized(24, 2))
        found = against_itself(maps, "gene_q", section) < 0.05
        print(f"At r = 0.3 under the first, in {name}: {found.sum()} of {len(found)} maps")

    for name, pairs in PARTNERS.items():
        section = spots(name, None)
        for gene, partner in map(str.split, pairs[: sized(None, 1)]):
            values = np.where(tissue_places(section), section["expression"].sel(gene=gene).values, np.nan)
            result = brainscale.associate(section.drop_sel(gene=gene), values, zeros="measured", model_size=0)
            r, q = (result[figure].sel(gene=partner).item() for figure in ("gene_r", "gene_q"))
            print(f"{partner} against {gene}, which is left out of {name}: r = {r:.2f}, q = {q:.1g}")

    cortex = spots("dlpfc_visium", None)
    result = brainscale.associate(cortex, ["region=WM", "region=L5"], model_size=0)
    for label, gene in zip(result["map"].values, ("MBP", "PCP4"), strict=True):
        r, q = (float(result[name].sel(map=label, gene=gene)) for name in ("gene_r", "gene_q"))
        print(f"{gene} against {label}: r = {r:.2f}, q = {q:.1g}")


def robustness() -> None:
    """On the volumes: a trace of noise, and false findings with covariates, gaps and networks."""
    atlas = volumes()
    maker, random = RandomMaps(atlas, fine_regions(atlas)), np.random.default_rng(0)

    def run(maps, of=atlas, **options):
        return brainscale.associate(of, maps, zeros="measured", model_size=0, **options)

    each_kind = [values for kind in maker.kinds[:: sized(1, 8)] for values in maker.draw(kind, 1, 2).values()]
    noisy = [values + 1e-5 * random.standard_normal(values.shape) for values in each_kind]
    before, after = (run(maps)["gene_p"].values for maps in (each_kind, noisy))
    change = np.abs(after / before - 1)[before > 1e-6].max()
    print(f"Noise of 0.00001 on a map of each of {len(each_kind)} kinds changes p by at most {change:.2%}.")

    kinds = ("symmetric, 2", "symmetric, 5", "symmetric, log-normal", "by region, Gaussian blur 2.5")
    maps = [values for kind in kinds for values in maker.draw(kind, sized(12, 1), 3).values()]
    covariate = atlas["expression"].mean("gene").values / atlas["expression"].mean("gene").std().item()
    is_lost = random.random((1, *atlas["expression"].shape[1:])) < 0.08
    fields = maker.draw("symmetric, 5", atlas.sizes["gene"], 4).values()
    smooth = atlas["expression"].copy(data=np.stack(list(fields), axis=1))
    results = {
        "plain": (plain := run(maps)),
        "plus the mean gene, as a covariate": run([one + covariate for one in maps], covariates=covariate),
        "genes lack 8% of their sections": run(
            maps, atlas.assign(expression=atlas["expression"].where(~is_lost))
        ),
        "SIMULATED genes, smooth without noise": run(maps, atlas.assign(expression=smooth)),
        "Spearman": run(maps, correlation="spearman"),
        "the mirror is 0.6 mm off": run(maps, midline=5.1),
    }
    print(f"{len(maps)} random maps. Per cent of p < 0.05, of p < 0.001, and of maps with a finding:")
    for name, result in results.items():
        print(
            "{:40}{:6.1f}{:6.2f}{:6.0f}".format(
                name, *rates(result["gene_p"].values, result["gene_q"].values)
            )
        )
    networks = brainscale.find_networks(atlas, slices=sized("30-35", 30), restarts=1)
    result = run(maps, networks=networks, failed_networks=True)
    print(
        "{:40}{:6.1f}{:6.2f}{:6.0f}".format(
            "networks", *rates(result["network_p"].values, result["network_q"].values)
        )
    )
    print(f"r passes `chance` in {np.nanmean(np.abs(plain['gene_r']) > plain['gene_chance']):.1%} of tests.")


def sets(count: int) -> None:
    """Print how often GO sets pass against random maps, beside Fisher's test on the top genes."""
    atlas, folder = spots("dlpfc_visium", sized(None, 400)), DATA / "gene_sets"
    collection = brainscale.read_gmt(next(folder.glob("m5.go.bp*")))
    orthologues = brainscale.read_orthologues(folder / "mouse_human_homologene.tsv")
    maker = RandomMaps(atlas)
    kinds = maker.kinds[:: sized(1, 8)]
    maps = {name: values for kind in kinds for name, values in maker.draw(kind, count).items()}
    result = brainscale.associate(
        atlas, maps, gene_sets=collection, orthologues=orthologues, model_size=0, min_set_size=5, set_maps=0
    )
    ours = (result["set_q"].values < 0.05).any(axis=1)
    symbols, order = result["symbol"].values, np.argsort(-np.nan_to_num(result["gene_r"].values), axis=1)
    top = {
        name: list(symbols[ranked[: sized(TOP_GENES, 20)]]) for name, ranked in zip(maps, order, strict=True)
    }
    fisher = brainscale.enrich(top, collection, universe=atlas, orthologues=orthologues, min_set_size=5)
    theirs = fisher["least_q"].values[0] < 0.05
    print(
        f"{result.sizes['set']:,} GO sets, {count} maps of each kind. Per cent of maps with any set at q < "
        "0.05:"
    )
    print(f"{'':34}associate   Fisher's test on the top {TOP_GENES} genes")
    for kind, our_hits, their_hits in zip(
        [*kinds, "all"], *([*x.reshape(-1, count), x] for x in (ours, theirs)), strict=True
    ):
        print(f"{kind:34}{100 * our_hits.mean():9.1f} {100 * their_hits.mean():8.1f}")
    print(f"Sets with p < 0.05: {100 * np.mean(result['set_p'].values < 0.05):.1f}%")
    assert ours.mean() <= sized(0.1, 0.5)


if __name__ == "__main__":
    count = int(sys.argv[2]) if sys.argv[2:] else MAPS
    {
        "volumes": lambda: genes(atlas := volumes(), fine_regions(atlas), count),
        "spots": lambda: genes(spots("dlpfc_visium", GENES), count=count),
        "cells": lambda: genes(spots("mpfc_starmap", GENES), count=count),
        "merfish": lambda: genes(spots("hypothalamus_merfish", GENES), count=count),
        "sets": lambda: sets(sized(4, 2)),
        "models": models,
        "power": power,
        "robustness": robustness,
    }[sys.argv[1]]()
