"""Two checks of `markers` on real genes. Without a part's name, both run.

python -m benchmarks.markers.panels [search] [sides]

`search` counts how often the panel search finds the optimum, where every subset can be tried. `sides` takes
real tables with a row for each side of each region, and PLANTS a marker in them or SHUFFLES them.
"""

import sys

import numpy as np

import brainscale
from benchmarks.common import AGEA, AGEA_GRID, DATA, agea_annotation, sized
from brainscale.atlas import with_annotation
from brainscale.atlas.hemispheres import LEFT, RIGHT, split_side
from brainscale.markers.weighted.kernels import greedy_panels

# Genes (evenly spaced among the 228) and panel size.
PROBLEMS = sized([(228, 2), (228, 3), (120, 4), (60, 5)], [(12, 2)])
TABLES = ("wide/region_by_gene_60x3958", "human/human_homologous_regions_by_gene", "human/dk83_expression")
TRIES = sized(20, 1)


def scores(atlas, size: int, most_subsets: float) -> np.ndarray:
    """Each region's panel score: by trying every subset if `most_subsets` is infinite, or by search if 0."""
    greedy_panels._MOST_SUBSETS_OF_ALL_GENES = most_subsets
    result = brainscale.find_markers(atlas, panel_size=size, eigen=False, validate=False)
    assert (result["panel_is_optimal"] == bool(most_subsets)).all()
    return result["panel_score"].values


def search() -> None:
    real = brainscale.read_atlas(AGEA / "genes").compute()
    real = real.isel(gene=real["expression"].any(["voxel", "slice"]))
    for genes, size in PROBLEMS:
        gaps = []
        for name in sized(("big12", "fine"), ("big12",)):
            volume, ontology = agea_annotation(name)
            atlas = with_annotation(real, AGEA_GRID.flatten(volume), ontology)
            atlas = atlas.isel(gene=np.linspace(0, real.sizes["gene"] - 1, genes).astype(int))
            gaps.extend(scores(atlas, size, np.inf) - scores(atlas, size, 0))
        assert min(gaps) > -1e-9, "The search beat the enumeration, so one of them is wrong."
        optimal = np.count_nonzero(np.array(gaps) < 1e-9)
        print(f"{size} of {genes}: optimal in {optimal} of {len(gaps)} regions; worst gap {max(gaps):.1e}")


def markers_of(atlas, values: np.ndarray) -> set[tuple[str, str]]:
    """Each region and gene that is a marker, when the table has these `(row, gene)` values."""
    changed = atlas.assign(expression=atlas["expression"].copy(data=values[:, :, None]))
    result = brainscale.find_markers(changed, measure="contrast", panel_size=0)
    region, gene = np.nonzero(result["is_marker"].values)
    return set(zip(result["region"].values[region], result["gene"].values[gene], strict=True))


def sides(table: str) -> None:
    atlas, random = brainscale.read_atlas(DATA / f"{table}.csv.gz").compute(), np.random.default_rng(0)
    real = atlas["expression"].values[:, :, 0]
    row_of = {split_side(name): row for row, name in enumerate(atlas["place_name"].values[:, 0])}
    regions = np.array([name for name, side in row_of if side == LEFT and (name, RIGHT) in row_of])
    rows = np.array([[row_of[name, LEFT], row_of[name, RIGHT]] for name in regions])
    means, noise = real[rows].mean(axis=1), (real[rows[:, 0]] - real[rows[:, 1]]) / np.sqrt(2)
    most_distinct = (means > means.mean(axis=0) + 2.5 * means.std(axis=0)).sum(axis=1).argmax()
    planted = rows_shuffled = genes_shuffled = twins = 0
    for _ in range(TRIES):
        region, gene, values = random.integers(len(rows)), random.integers(real.shape[1]), real.copy()
        values[rows[region], gene] += 1.5 * np.delete(real[:, gene], rows[region]).max() - means[region, gene]
        planted += (regions[region], atlas["gene"].values[gene]) in markers_of(atlas, values.clip(0))

        order, values = random.permutation(rows[:, 1]), real.copy()
        values[order] = real[np.roll(order, 1)]  # No row stays where it was.
        rows_shuffled += bool(markers_of(atlas, values))
        genes_shuffled += bool(markers_of(atlas, random.permuted(real, axis=0)))

        pair, values = (
            [most_distinct, (most_distinct + random.integers(1, len(rows))) % len(rows)],
            real.copy(),
        )
        errors = random.choice(noise, 4, replace=False) * random.choice([-1, 1], (4, 1))
        values[rows[pair].ravel()] = np.maximum(means[most_distinct] + errors, 0)
        twins += len({region for region, _ in markers_of(atlas, values)} & set(regions[pair]))
    print(
        f"{table}: {len({region for region, _ in markers_of(atlas, real)})} of {len(regions)} regions have a "
        f"marker. In {TRIES} tries: planted found {planted}; any marker with right rows shuffled "
        f"{rows_shuffled}, with genes shuffled {genes_shuffled}; twins with a marker {twins} of {2 * TRIES}."
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or ["search", "sides"]
    if "search" in parts:
        search()
    if "sides" in parts:
        for name in sized(TABLES, TABLES[:1]):
            sides(name)
