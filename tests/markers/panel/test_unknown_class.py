"""`label` on a region that did not train the panel, in simulated tissue."""

import anndata
import numpy as np
import pytest

import brainscale
from brainscale import find_markers, label_places, label_table

GENES = 12
# Region C goes on where B leads away from A, as white matter does beyond layer 6.
FOLDS = {"A": np.repeat([2, 1, 1], 4), "B": np.repeat([1, 2, 1], 4), "C": np.repeat([0.5, 5, 1], 4)}


def tissue(bands, seeds, gain=1.0):
    """A section of equal bands for each seed."""
    sections = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        position = 1000 * random.random((1500, 2))
        region = np.array(list(bands))[(position[:, 0] * len(bands) / 1000).astype(int)]
        counts = random.poisson(gain * np.array([FOLDS[name] for name in region])).astype(np.float32)
        section = anndata.AnnData(counts, {"region": region}, obsm={"spatial": position})
        section.obs["section"], section.var_names = f"s{seed}", [f"g{gene}" for gene in range(GENES)]
        sections.append(section)
    data = anndata.concat(sections, index_unique="-")
    return brainscale.read_atlas(data, label_column="region", section_column="section")


@pytest.fixture(scope="module")
def panel():
    return find_markers(tissue("AB", range(3)), shared_panel=GENES, panel_size=0)


def test_a_region_that_training_lacked_gets_no_label(panel):
    labels = label_places(tissue("AABBC", [9]), panel)
    called, given = labels["called"].values[0], labels["given"].values[0]
    assert np.mean(called[given < 0] < 0) > 0.9
    assert np.mean((called == given)[given >= 0]) > 0.93
    assert set(label_table(labels)["note"][called < 0]) == {"unlike the training tissue"}


def test_a_panel_that_was_stored_without_the_misfits_still_labels(panel):
    labels = label_places(tissue("AABBC", [9]), panel.drop_vars("classifier_misfits"))
    called, given = labels["called"].values[0], labels["given"].values[0]
    assert np.mean(called[given < 0] >= 0) > 0.9
    assert np.mean((called == given)[given >= 0]) > 0.8


@pytest.mark.parametrize("gain", [1.0, 0.2, np.random.default_rng(0).uniform(0.2, 0.9, GENES)])
@pytest.mark.parametrize("bands", ["AB", "AAAAB"])
def test_known_regions_keep_their_labels_at_any_depth_and_mix(panel, bands, gain):
    assert (label_places(tissue(bands, [9], gain), panel)["called"] >= 0).all()
