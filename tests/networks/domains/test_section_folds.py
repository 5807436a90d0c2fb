"""What a joint fit puts down to technique is kept, and shown."""

import anndata
import numpy as np
import pytest

import brainscale
from benchmarks.networks.domains import piece_of
from brainscale.networks.domains.section_folds import section_folds
from brainscale.networks.report.domain_blocks import domain_blocks, domain_findings

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("seed", range(3))
def test_a_fold_follows_the_gene_and_not_the_leaves_that_a_section_has(seed):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 1, (4, 500))
    sizes = rng.uniform(1e3, 1e4, (3, 4)) * [[1, 1, 1, 1], [1, 0, 1, 1], [1, 0, 0, 1]]
    counts = sizes[:, :, None] * rates
    np.testing.assert_allclose(section_folds(counts), 1, rtol=1e-9)

    counts[1, :, 7] *= 3
    folds = section_folds(counts)
    assert folds[1, 7] == pytest.approx(3, rel=0.05)
    np.testing.assert_allclose(np.delete(folds[1], 7), 1, rtol=0.05)


def test_sections_without_a_common_leaf_have_no_folds():
    counts = np.array([[[50, 900], [0, 0]], [[0, 0], [700, 20]]])
    np.testing.assert_array_equal(section_folds(counts), 1)


def test_layers_that_are_taken_for_technique_are_named_by_their_markers(real_data):
    data = anndata.read_h5ad(real_data / "spatial" / "dlpfc_visium.h5ad")
    both = anndata.concat([piece_of(data, "151673", "L3"), piece_of(data, "151675", "L5")])
    result = brainscale.find_networks(brainscale.read_atlas(both))

    genes = brainscale.result_tables(result)["section_genes"]
    assert genes.groupby("slice_name")["symbol"].first().to_dict() == {"151673": "CARTPT", "151675": "PCP4"}
    assert "section 151675: PCP4" in domain_findings(result)[1]
    assert domain_blocks(result)[-1].columns[0]["values"] == ["151673", "151675"]
