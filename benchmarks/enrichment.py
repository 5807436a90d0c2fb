"""Enrichment of 2,000 networks in GO Biological Process, beside gseapy.

python -m benchmarks.enrichment    needs gseapy
"""

import time

import dask
import gseapy
import numpy as np
from threadpoolctl import threadpool_limits

import brainscale
from benchmarks.common import DATA, sized

NETWORKS, PEER_NETWORKS = sized((2000, 10), (20, 2))


def real_networks():
    """Gene lists learned from the region-by-gene table under many seeds, and its genes."""
    atlas = brainscale.read_atlas(DATA / "wide" / "region_by_gene_60x3958.csv.gz").compute()
    lists = {}
    while len(lists) < NETWORKS:
        networks = brainscale.find_networks(atlas, restarts=1, seed=len(lists))
        lists |= {
            f"{len(lists)}-{name}": genes for name, genes in brainscale.network_gene_sets(networks).items()
        }
    return dict(list(lists.items())[:NETWORKS]), atlas["symbol"].values.tolist()


def main():
    sets = brainscale.read_gmt(DATA / "gene_sets" / "m5.go.bp.v2024.1.Mm.symbols.gmt")
    lists, universe = real_networks()
    few = dict(list(lists.items())[:PEER_NETWORKS])
    brainscale.enrich(few, sets, universe=universe)  # compiles

    start = time.perf_counter()
    result = brainscale.enrich(lists, sets, universe=universe)
    table = brainscale.enrichment_table(result)
    ours = (time.perf_counter() - start) / len(lists)
    start = time.perf_counter()
    theirs = {
        name: gseapy.enrich(genes, sets, background=universe, outdir=None, no_plot=True)
        for name, genes in few.items()
    }
    peer = (time.perf_counter() - start) / len(few)

    difference, compared = 0.0, 0
    for name, run in theirs.items():
        expected = run.results.set_index("Term")["P-value"]
        found = table[table["query"] == name].set_index("gene_set")["p"]
        assert set(found.index) == set(expected.index[expected < 0.01]), name
        difference = max(difference, (found / expected[found.index] - 1).abs().max())
        compared += len(found)
    sizes = result["query_size"].values
    print(f"{len(lists):,} networks of {sizes.mean():.0f} genes x {len(sets):,} sets, one thread each")
    print(
        f"brainscale {1000 * ours:.2f} ms, gseapy {1000 * peer:.0f} ms per network: {peer / ours:.0f} times"
    )
    print(
        f"The same {compared:,} hits in the {len(few)} networks that both ran; p differs by {difference:.1e}"
    )

    rng = np.random.default_rng(0)
    shuffled = {}
    for place, (name, genes) in enumerate(lists.items()):
        if place % 40 == 0:  # a new shuffle for each fit
            renamed = dict(zip(universe, rng.permutation(universe).tolist(), strict=True))
        shuffled[name] = [renamed[gene] for gene in genes]
    for label, tested in (
        ("real", result),
        ("shuffled", brainscale.enrich(shuffled, sets, universe=universe)),
    ):
        print(f"Networks with any q < 0.05, {label} names: {(tested['least_q'] < 0.05).mean().item():.1%}")


if __name__ == "__main__":
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        main()
