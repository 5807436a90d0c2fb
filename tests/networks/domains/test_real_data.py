"""Default domains and cell types of real sections, against their authors' labels and known anatomy."""

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import brainscale
from benchmarks.networks.domains import piece_of, rand_by_section
from brainscale.networks.report.domain_blocks import domain_findings
from tests.networks.planted import thinned

pytestmark = pytest.mark.usefixtures("here")


def leading(result):
    """Each domain's eight leading genes."""
    table = brainscale.result_tables(result)["domains"].set_index("domain")
    return table["top_genes"].str.split("; ")


@pytest.fixture(scope="module")
def xenium(real_data):
    return brainscale.read_atlas(real_data / "spatial" / "xenium").compute()


@pytest.mark.parametrize(
    ("name", "least"),
    [("dlpfc_visium", 0.56), ("mpfc_starmap", 0.6), ("hypothalamus_merfish", 0.5), ("v1_starmap_1k", 0.8)],
)
def test_domains_agree_with_the_authors_regions(real_data, name, least):
    data = anndata.read_h5ad(real_data / "spatial" / f"{name}.h5ad")
    found = brainscale.to_anndata(brainscale.find_networks(brainscale.read_atlas(data))).obs
    assert rand_by_section(data.obs, found["domain"]) > least


@pytest.mark.parametrize(
    ("name", "section", "regions", "count", "least"),
    [
        ("dlpfc_visium", "151675", "L3", 1, 0.99),
        ("dlpfc_visium", "151675", "L3 L4 L5", 2, 0.55),  # The thin layer 4 has no leaf of its own.
        ("mpfc_starmap", "BZ5", "L5 L6", 2, 0.8),
        ("v1_starmap_1k", "BY3", "L2/3", 1, 0.99),
        ("hypothalamus_merfish", "1.-0.09", "PVH PVT", 2, 0.9),
    ],
)
def test_a_small_piece_has_as_few_domains_as_regions(real_data, name, section, regions, count, least):
    piece = piece_of(anndata.read_h5ad(real_data / "spatial" / f"{name}.h5ad"), section, regions)
    result = brainscale.find_networks(brainscale.read_atlas(piece))
    assert result.sizes["domain"] == count < result.sizes["leaf"]
    assert rand_by_section(piece.obs, brainscale.to_anndata(result).obs["domain"]) > least


def test_the_thin_layers_of_deep_unpooled_spots_stay_apart(real_data):
    data = anndata.read_h5ad(real_data / "wide" / "olfactory_bulb.h5ad")
    result = brainscale.find_networks(brainscale.read_atlas(data))
    assert result.sizes["domain"] == data.obs["layer"].nunique()
    obs = data.obs.assign(region=data.obs["layer"])
    assert rand_by_section(obs, brainscale.to_anndata(result).obs["domain"]) > 0.64


def test_xenium_has_layers_1_and_6b_and_a_dentate_gyrus_of_granule_cells(xenium):
    result = brainscale.find_networks(xenium)
    data, genes = brainscale.to_anndata(result, xenium), leading(result)
    markers = {
        "meninges": {"Fmod", "Gjb2"},
        "layer 1": {"Hapln1", "Gad2", "Ntsr2"},
        "layer 6b": {"Cplx3", "Ccn2"},
        "CA1": {"Fibcd1"},
        "CA3": {"Npy2r"},
        "granule cells": {"Prox1", "Plekha2"},
    }
    found = {name: genes.index[genes.map(wanted.issubset)].item() for name, wanted in markers.items()}
    assert len(set(found.values())) == len(markers)
    # Pooling closes the hilus, and so gives the granule layer many cells that lack its marker.
    lacks_prox1, is_granule = (
        data[:, "Prox1"].X.toarray().ravel() == 0,
        data.obs["domain"] == found["granule cells"],
    )
    is_pooled_granule = data.obs["network"] == data.obs["network"][is_granule].mode()[0]
    assert np.sum(lacks_prox1 & is_granule) < 0.7 * np.sum(lacks_prox1 & is_pooled_granule)


def test_xeniums_vip_cells_are_apart_from_pvalb_and_sst(xenium):
    genes = leading(brainscale.find_networks(xenium, pool=0)).str[:3]
    types = [set(genes.index[genes.map({marker}.issubset)]) for marker in ("Vip", "Pvalb", "Sst")]
    assert all(types)
    assert len(set.union(*types)) == sum(map(len, types))


def test_cell_types_agree_with_the_authors(real_data):
    data = anndata.read_h5ad(real_data / "spatial" / "mpfc_starmap.h5ad")
    obs = brainscale.to_anndata(brainscale.find_networks(brainscale.read_atlas(data), pool=0)).obs
    assert adjusted_mutual_info_score(obs["cell_type"], obs["domain"]) > 0.54


def test_real_counts_at_shuffled_positions_have_one_domain(real_data):
    data = anndata.read_h5ad(real_data / "spatial" / "v1_starmap_1k.h5ad")
    data.obsm["spatial"] = np.random.default_rng(0).permutation(data.obsm["spatial"])
    result = brainscale.find_networks(brainscale.read_atlas(data))
    assert "pass" not in result["verdict"].values
    assert result.sizes["domain"] == 1
    assert "since no network passes" in domain_findings(result)[0]


def test_shallow_layers_that_share_a_domain_are_not_called_uniform(real_data):
    piece = piece_of(anndata.read_h5ad(real_data / "spatial" / "dlpfc_visium.h5ad"), "151675", "L3 L4 L5")
    piece.X = thinned(piece.X, 0.25)
    (finding,) = domain_findings(brainscale.find_networks(brainscale.read_atlas(piece)))
    assert "1 domain" in finding
    assert "The tissue is not uniform" in finding


def read(real_data, name):
    return anndata.read_h5ad(real_data / "spatial" / f"{name}.h5ad")


def projected_domains(data, saved):
    return brainscale.to_anndata(brainscale.project_networks(brainscale.read_atlas(data), saved)).obs[
        "domain"
    ]


@pytest.mark.parametrize(
    ("name", "trained", "new", "layer"),
    [("mpfc_starmap", ["BZ9", "BZ14"], "BZ5", "L2/3"), ("dlpfc_visium", ["151673"], "151675", "L5")],
)
def test_saved_domains_go_to_sound_samples_and_not_to_shuffled_names(real_data, name, trained, new, layer):
    data = read(real_data, name)
    fitted, sample = (data[data.obs["section"].isin(sections)].copy() for sections in (trained, [new]))
    saved = brainscale.find_networks(brainscale.read_atlas(fitted), restarts=2)
    whole = projected_domains(sample, saved).to_numpy()
    assert rand_by_section(sample.obs, pd.Series(whole, sample.obs_names)) > 0.4

    shallow, across = sample.copy(), sample.obsm["spatial"][:, 0]
    for share in (0.25, 0.06):
        shallow.X = thinned(sample.X, share)
        assert np.mean(projected_domains(shallow, saved).reindex(sample.obs_names).to_numpy() == whole) > 0.8
    for is_kept in (across < np.quantile(across, 0.3), (sample.obs["region"] == layer).to_numpy()):
        found = projected_domains(sample[is_kept].copy(), saved)
        assert found.notna().mean() > 0.98
        assert np.mean(found.to_numpy() == whole[is_kept]) > 0.75

    sample.var_names = np.random.default_rng(0).permutation(sample.var_names)
    assert projected_domains(sample, saved).isna().all()


@pytest.mark.parametrize("name", ["mpfc_starmap", "v1_starmap_1k"])
def test_the_hypothalamus_gets_no_domains_of_the_cortex(real_data, name):
    cortex, other = read(real_data, name), read(real_data, "hypothalamus_merfish")
    cortex = cortex[:, cortex.var_names.isin(other.var_names)].copy()
    saved = brainscale.find_networks(brainscale.read_atlas(cortex), restarts=2)
    assert saved.sizes["domain"] > 1
    assert projected_domains(other[other.obs["section"] == "1.-0.09"].copy(), saved).isna().all()


def test_human_cortex_is_not_taken_for_a_nucleus_of_the_mouse(real_data):
    mouse, human = read(real_data, "hypothalamus_merfish"), read(real_data, "dlpfc_visium")
    mouse = mouse[mouse.obs["section"] == "1.-0.09", mouse.var_names.str.upper().isin(human.var_names)].copy()
    human = human[human.obs["section"] == "151673"].copy()
    found = projected_domains(human, brainscale.find_networks(brainscale.read_atlas(mouse)))
    assert found[human.obs_names[human.obs["region"].isin(["L2", "L3", "L4"])]].isna().all()


def test_a_section_far_shallower_than_the_others_keeps_its_layers(real_data):
    data = read(real_data, "dlpfc_visium")
    is_shallow = (data.obs["section"] == "151675").to_numpy()
    shallow = data[is_shallow].copy()
    shallow.X = thinned(shallow.X, 0.12)
    result = brainscale.find_networks(
        brainscale.read_atlas(anndata.concat([data[~is_shallow], shallow])), restarts=2
    )
    assert rand_by_section(shallow.obs, brainscale.to_anndata(result).obs["domain"]) > 0.4
