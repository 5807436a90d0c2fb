"""Which samples `project` gives the saved domains. The tissue is real, and is cut, THINNED or SHUFFLED.

python -m benchmarks.networks.projection

Each figure is the share of a sample's places that get a domain. Sound samples should have all, and the others
none. In brackets is the share that gets the same domain as in the unchanged sample.
The limits were chosen with these data in view.
"""

from collections.abc import Iterator

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import brainscale
from benchmarks.common import DATA, sized
from benchmarks.markers.donors import read
from benchmarks.networks.domains import rand_by_section


def halves(data: anndata.AnnData) -> tuple[anndata.AnnData, anndata.AnnData]:
    """Alternate strips of one section, so that both parts have the same regions."""
    is_odd = pd.cut(data.obsm["spatial"][:, 1], 6, labels=False) % 2 == 1
    return data[is_odd].copy(), data[~is_odd].copy()


def sections(data: anndata.AnnData, *names: str) -> anndata.AnnData:
    return data[data.obs["section"].isin(names)].copy()


def in_common(saved: anndata.AnnData, new: anndata.AnnData) -> tuple[anndata.AnnData, anndata.AnnData]:
    genes = saved.var_names.intersection(new.var_names)
    return saved[:, genes].copy(), new[:, genes].copy()


def with_counts(data: anndata.AnnData, counts: np.ndarray) -> anndata.AnnData:
    return anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32), data.obs, data.var, obsm=data.obsm)


def changes(data: anndata.AnnData) -> Iterator[tuple[str, anndata.AnnData]]:
    random, counts, across = (
        np.random.default_rng(0),
        data.X.toarray().astype(int),
        data.obsm["spatial"][:, 0],
    )
    yield "As it is", data
    yield "A third of it", data[across < np.quantile(across, 1 / 3)].copy()
    yield "70% of the genes", data[:, random.random(data.n_vars) < 0.7].copy()
    yield "Uneven probes", with_counts(data, random.binomial(counts, random.uniform(0.2, 0.9, data.n_vars)))
    for name, share in {"A quarter as deep": 0.25, "A tenth as deep": 0.1}.items():
        yield name, with_counts(data, random.binomial(counts, share))
    yield "Names shuffled", with_counts(data, counts[:, random.permutation(data.n_vars)])
    # Each gene takes the name of the next more common one, so the genes' levels give nothing away.
    by_level = np.argsort(counts.sum(axis=0))
    yield "Names moved by level", with_counts(data, counts[:, np.roll(by_level, 1)[np.argsort(by_level)]])


def domains_of(data: anndata.AnnData, saved) -> pd.Series:
    result = brainscale.project_networks(brainscale.read_atlas(data), saved)
    return brainscale.to_anndata(result).obs["domain"].astype(object).reindex(data.obs_names)


def main() -> None:
    visium, starmap, merfish = map(read, ("dlpfc_visium", "mpfc_starmap", "hypothalamus_merfish"))
    visual, xenium = (
        read("v1_starmap_1k"),
        brainscale.to_anndata(brainscale.read_atlas(DATA / "spatial/xenium")),
    )
    xenium.var_names = xenium.var_names.str.upper()
    first, *_, last = merfish.obs["section"].unique()
    sound = {
        "STARmap, another mouse": (sections(starmap, "BZ9", "BZ14"), sections(starmap, "BZ5")),
        "Visium, another section": (sections(visium, "151673"), sections(visium, "151675")),
        "MERFISH, another mouse": (sections(merfish, first), sections(merfish, last)),
        "Visium, another donor": in_common(sections(visium, "151673"), read("dlpfc_artifact_visium")),
        "Xenium, other strips": halves(xenium),
    }
    hypothalamus = sections(merfish, first)
    other = {
        "Prefrontal cortex on hypothalamus": in_common(starmap, hypothalamus),
        "Visual cortex on prefrontal, other probes": in_common(visual, starmap),
        "Mouse cortex on human": in_common(starmap, sections(visium, "151673")),
        "Visual cortex on hypothalamus": in_common(visual, hypothalamus),
        "Human cortex on hypothalamus": in_common(sections(visium, "151673"), hypothalamus),
        "Hypothalamus on prefrontal cortex": in_common(hypothalamus, starmap),
        "Hypothalamus on visual cortex": in_common(hypothalamus, visual),
        "Hypothalamus on human cortex": in_common(hypothalamus, sections(visium, "151673")),
    }
    rows = {}
    for name, (fitted, new) in sized(sound | other, dict([*sound.items()][:1])).items():
        saved = brainscale.find_networks(brainscale.read_atlas(fitted))
        cases = changes(new) if name in sound else [("As it is", new)]
        rows[name] = {"Genes": new.n_vars, "Domains": saved.sizes["domain"]}
        found = {case: domains_of(changed, saved) for case, changed in cases}
        for case, domains in found.items():
            is_same = domains == found["As it is"][domains.index]
            rows[name][case] = f"{domains.notna().mean():.2f} ({is_same.mean():.2f})"
    print(pd.DataFrame(rows).T.to_string(na_rep=""))

    print("Adjusted Rand index with the authors' layers, when one section of a joint fit is thinned")
    counts, is_thinned = visium.X.toarray().astype(int), (visium.obs["section"] == "151675").to_numpy()
    for share in sized((1, 0.3, 0.15, 0.07), ()):
        kept = np.random.default_rng(0).binomial(counts, np.where(is_thinned, share, 1)[:, None])
        result = brainscale.find_networks(brainscale.read_atlas(with_counts(visium, kept)))
        found = brainscale.to_anndata(result).obs["domain"]
        thinned, others = (rand_by_section(visium.obs[rows], found) for rows in (is_thinned, ~is_thinned))
        print(f"To {share:.0%}: {thinned:.2f} there, and {others:.2f} in the other three")


if __name__ == "__main__":
    main()
