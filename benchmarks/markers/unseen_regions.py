"""`label` on a region that training lacked. The tissue is real, and is cut or THINNED.

python -m benchmarks.markers.unseen_regions

Each region in turn is left out of the training tissue. The figures are the shares of the new sample's places
that get no label, in that region and in the others. `before` is the same without the unknown class.
`probability` is the mean of the wrong labels that the region keeps. `if taught` is the share of the region
that a linear discriminant names rightly from the same genes, when it is trained with the region.
The least distance was chosen on the first split of each tissue, and the least share with all in view.
"""

from collections.abc import Iterator

import anndata
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import brainscale
from benchmarks.common import sized
from benchmarks.markers.donors import PAIRS, SIZES, atlas_of, read, thinned, train
from benchmarks.networks.projection import halves, in_common, sections, with_counts
from brainscale.markers.panel.classifier import PanelSection
from brainscale.markers.panel.kernels.neighbourhood_features import POOLS


def splits() -> Iterator[tuple[str, anndata.AnnData, anndata.AnnData]]:
    """Each split's name, training tissue and new sample."""
    mice = read("mpfc_starmap")
    for animal in sized(("BZ5", "BZ9", "BZ14"), ("BZ5",)):
        yield f"STARmap to {animal}", mice[mice.obs["animal"] != animal], sections(mice, animal)
    for first, second in sized((PAIRS, PAIRS[::-1]), ()):
        cortex, donor = read("dlpfc_visium"), read("dlpfc_artifact_visium")
        yield f"Visium from {first[0]}", sections(cortex, *first), sections(cortex, *second)
        yield f"Second donor from {first[0]}", *in_common(sections(cortex, *first), donor)
    for name in sized(("hypothalamus_merfish", "v1_starmap_1k"), ()):
        data = read(name)
        yield f"Strips of {name}", *halves(data[data.obs["region"].notna()])


def probabilities(new: anndata.AnnData, panel) -> np.ndarray:
    """For each place, the probability of its label; NaN if it gets none."""
    try:
        labels = brainscale.label_places(atlas_of(new, None), panel)
    except brainscale.BrainscaleError:
        return np.full(new.n_obs, np.nan)
    sure = pd.Series(labels["probability"].values[0], brainscale.label_table(labels)["place"])
    return sure.reindex(new.obs_names, fill_value=0).to_numpy()


def features(data: anndata.AnnData) -> np.ndarray:
    """`(place, feature)`: those that a panel's classifier sees."""
    found = np.empty((data.n_obs, data.n_vars * 2 * len(POOLS)))
    for rows in data.obs.groupby("section", observed=True).indices.values():
        position = data.obsm["spatial"][rows].astype(float)
        section = PanelSection.of(data.X[rows].toarray(), position, list(POOLS), np.ones(data.n_vars))
        found[rows] = section.features(np.arange(len(rows)), 1).reshape(len(rows), -1)
    return found


def if_taught(training: anndata.AnnData, new: anndata.AnnData, region: str) -> float:
    has_label = training.obs["region"].notna().to_numpy()
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01)
    model.fit(features(training)[has_label], training.obs["region"][has_label].astype(str))
    return np.mean(model.predict(features(new)[(new.obs["region"] == region).to_numpy()]) == region)


def cases(new: anndata.AnnData) -> dict[str, anndata.AnnData]:
    shallow = np.random.default_rng(0).binomial(new.X.toarray().astype(int), 0.25)
    return {"as it is": new, "uneven": thinned(new, 0), "a quarter": with_counts(new, shallow)}


def main() -> None:
    for name, training, new in splits():
        region = new.obs["region"] if "region" in new.obs else pd.Series(index=new.obs_names, dtype=object)
        for size in SIZES:
            for left_out in ["none", *sized(sorted(region.dropna().unique()), [])]:
                panel, genes = train(training[training.obs["region"] != left_out].copy(), size)
                is_unseen, figures = (region == left_out).to_numpy(), []
                for case, sample in cases(new[:, genes].copy()).items():
                    sure = probabilities(sample, panel)
                    now = before = np.isnan(sure)
                    if now.any():
                        before = np.isnan(probabilities(sample, panel.drop_vars("classifier_misfits")))
                    figures.append(
                        f"{case}: {now[is_unseen].sum() / max(is_unseen.sum(), 1):.2f}, "
                        f"others {now[~is_unseen].mean():.3f} (before {before[~is_unseen].mean():.3f})"
                    )
                    if case == "as it is" and (is_unseen & ~now).any():
                        taught = if_taught(training[:, genes].copy(), sample, left_out)
                        figures[-1] += f", probability {sure[is_unseen & ~now].mean():.2f}"
                        figures[-1] += f", if taught {taught:.2f}"
                print(f"{name}, {size} genes, without {left_out}", *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
