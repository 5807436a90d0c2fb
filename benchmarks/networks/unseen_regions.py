"""`project` on a region that the saved tissue lacked. The tissue is real, and is cut or THINNED.

python -m benchmarks.networks.unseen_regions

Each region in turn is left out of the fit. The figures are the shares of the new sample's places that get no
domain, in that region and in the others. Under `mostly`, the sample is cut down to the region and half as
many places around it. The Xenium regions are the domains of the whole section, so they are model-labelled.
Some strips lack regions anyway: those are scored where `none` is left out.
The method was chosen on the splits that `label` is tried on, and then checked on those marked `Check`.
"""

from collections.abc import Iterator

import anndata
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import brainscale
from benchmarks.common import DATA, sized
from benchmarks.markers.donors import read
from benchmarks.markers.unseen_regions import cases, splits
from benchmarks.networks.projection import domains_of, halves, sections

# A region is lacking anyway if the fitted tissue has less than this share of the new sample's places of it.
ALL_BUT_LACKING = 1 / 8


def checks() -> Iterator[tuple[str, anndata.AnnData, anndata.AnnData]]:
    """Further splits, as `splits` gives them."""
    cortex, hypothalamus = read("dlpfc_visium"), read("hypothalamus_merfish")
    yield "Check: Visium 151674 to 151676", sections(cortex, "151674"), sections(cortex, "151676")
    mice = read("mpfc_starmap")
    yield "Check: STARmap BZ14 to BZ5", sections(mice, "BZ14"), sections(mice, "BZ5")
    yield "Check: MERFISH, strips swapped", *halves(hypothalamus[hypothalamus.obs["region"].notna()])[::-1]
    atlas = brainscale.read_atlas(DATA / "spatial/xenium")
    xenium, domain = (brainscale.to_anndata(each) for each in (atlas, brainscale.find_networks(atlas)))
    xenium.obs["region"] = domain.obs["domain"].reindex(xenium.obs_names)
    yield "Check: Xenium, strips swapped", *halves(xenium)[::-1]


def mostly(new: anndata.AnnData, is_unseen: np.ndarray) -> anndata.AnnData:
    """The first section's part of the region, and half as many of the places nearest to it."""
    is_first = (new.obs["section"] == new.obs["section"].iloc[0]).to_numpy()
    first, is_unseen = new[is_first], is_unseen[is_first]
    distance = KDTree(first.obsm["spatial"][is_unseen]).query(first.obsm["spatial"])[0]
    return first[np.sort(np.argsort(distance)[: 3 * is_unseen.sum() // 2])].copy()


def main() -> None:
    for name, training, new in [*splits(), *(checks() if sized(True, False) else ())]:
        region = new.obs["region"] if "region" in new.obs else pd.Series(index=new.obs_names, dtype=object)
        sizes = region.value_counts()
        fitted_sizes = training.obs["region"].value_counts().reindex(sizes.index, fill_value=0)
        lacking = sizes.index[fitted_sizes < ALL_BUT_LACKING * sizes].tolist()
        in_turn = [] if "Xenium" in name else sorted(set(region.dropna()) - set(lacking))
        print(f"{name} lacks {lacking}")
        for left_out in ["none", *sized(in_turn, [])]:
            fitted = training[training.obs["region"] != left_out].copy()
            saved = brainscale.find_networks(brainscale.read_atlas(fitted))
            samples = cases(new) if left_out in ("none", "WM") else {"as it is": new}
            if left_out == "WM":
                samples["mostly"] = mostly(new, (region == left_out).to_numpy())
            figures = []
            for case, sample in samples.items():
                is_withheld = domains_of(sample, saved).isna()
                is_unseen = region[sample.obs_names].isin(lacking if left_out == "none" else [left_out])
                is_other = ~region[sample.obs_names].isin([left_out, *lacking])
                figures.append(
                    f"{case}: {is_withheld[is_unseen].sum() / max(is_unseen.sum(), 1):.2f}, "
                    f"others {is_withheld[is_other].mean():.3f}"
                )
            print(f"{name}, without {left_out}", *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
