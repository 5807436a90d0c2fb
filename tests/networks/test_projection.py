import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse

import brainscale
from brainscale import BrainscaleError, find_networks, network_map, project_networks
from brainscale.networks.mixture import groups
from brainscale.networks.projection.recognition import partial_correlation
from brainscale.networks.report.notes import network_notes
from brainscale.stats.linear_algebra import unit_rows
from tests.networks.planted import agreement, atlas_of, passed, stripes

SIZE = {"places": 600, "genes": 150, "raised": 0.6}


@pytest.fixture(scope="module")
def atlas():
    return atlas_of(*(stripes(range(4), seed=seed, **SIZE) for seed in range(2)))


@pytest.fixture(scope="module")
def saved(atlas):
    return find_networks(atlas, restarts=2)


def name_of(saved, region):
    return saved["brain_weights"].sel(gene=f"g{10 * region}").idxmax().item()


def test_the_sample_that_was_fitted_gets_its_own_maps_back(atlas, saved):
    again = project_networks(atlas, saved)
    for name in ("atoms", "weights", "error", "brain_sections"):
        xr.testing.assert_allclose(again[name], saved[name], atol=1e-3)


def test_a_new_sample_with_fewer_regions_and_another_panel(saved):
    counts, position, region = stripes([3, 1], seed=9, **SIZE)
    kept = np.random.default_rng(0).permutation([gene for gene in range(150) if gene % 5])
    extra = np.random.default_rng(0).poisson(20, (600, 7))
    symbols = [*(f"G{gene}" for gene in kept), *"abcdefh"]
    new = atlas_of(
        (sparse.csr_array(sparse.hstack([counts[:, kept], extra])), position, region), symbols=symbols
    )
    result = project_networks(new, saved)
    strongest = brainscale.to_anndata(result).obs["network"].values
    assert np.mean(strongest == np.where(region == 3, name_of(saved, 3), name_of(saved, 1))) > 0.93
    table = brainscale.brain_network_table(result).set_index("saved_as")
    assert [table.loc[name_of(saved, r), "verdict"] for r in range(4)] == ["not found here", "pass"] * 2
    assert result["error"].item() < 0.6
    assert "This sample lacks" in result.attrs["notes"][0]


def test_noise_is_not_explained_and_holds_no_network(saved):
    counts, position, region = stripes(range(4), seed=9, **SIZE)
    result = project_networks(
        atlas_of((counts, np.random.default_rng(0).permutation(position), region)), saved, pool=18
    )
    assert result["error"].item() > 0.85
    assert passed(result) == 0


def foreign(seed):
    """A section with real patterns, whose genes have the wrong names."""
    counts, position, region = stripes(range(4), seed=seed, **SIZE)
    return counts[:, np.random.default_rng(seed).permutation(SIZE["genes"])], position, region


def test_only_the_sections_that_look_like_the_saved_domains_get_them(saved):
    sections = stripes([3, 1], seed=9, **SIZE), foreign(5), stripes([2], seed=7, **SIZE)
    result = project_networks(atlas_of(*sections), saved)
    assert (result["place_domain"] >= 0).mean("voxel").round(1).values.tolist() == [1, 0, 1]
    assert result["leaf_withheld"].sum("leaf")[1] == 600
    assert "pass" not in result["verdict"].values[result["slice"].values == 1]
    assert brainscale.result_tables(result)["domains"]["places"].sum() == (result["place_domain"] >= 0).sum()
    notes = " ".join(network_notes(result))
    assert "do not have its pattern of genes" in notes
    assert "too few counts" not in notes
    assert (brainscale.choose_domains(result, domains=2)["place_domain"][:, 1] == -1).all()


def test_other_tissue_gets_no_domain_and_the_command_says_so(saved, cli, tmp_path):
    other = atlas_of(foreign(5))
    brainscale.write_atlas(other, tmp_path / "other.zarr")
    brainscale.save_result(saved, tmp_path / "fit")
    said = cli("project", tmp_path / "other.zarr", "--networks", tmp_path / "fit", "-o", tmp_path / "new")
    assert "looks like none of the 4 saved domains" in " ".join(said.split())
    assert pd.read_csv(tmp_path / "new" / "domains.csv")["places"].sum() == 0
    with pytest.raises(BrainscaleError, match="recognized no saved domain"):
        brainscale.annotate(other, tmp_path / "new")


def bands(names, seed, gain=1.0):
    """Equal bands. Region 3 goes on where 2 leads away from the rest, as white matter does beyond layer 6."""
    rng = np.random.default_rng(seed)
    folds = np.ones((4, 5, 20))
    folds[[0, 1, 2, 3, 3], [0, 1, 2, 2, 3]] = np.array([2, 2, 2, 5, 3])[:, None]
    rates = np.random.default_rng(0).lognormal(-1, 0.7, 100) * folds.reshape(4, 100) * gain
    position = rng.random((1500, 2))
    region = np.array(names)[(position[:, 0] * len(names)).astype(int)]
    return sparse.csr_array(rng.poisson(rates[region]).astype(np.float32)), position, region


@pytest.fixture(scope="module")
def three_bands():
    return find_networks(atlas_of(bands([0, 1, 2], 1), bands([0, 1, 2], 2)), restarts=2)


GAINS = {"even": 1.0, "shallow": 0.25, "uneven": np.random.default_rng(0).uniform(0.2, 0.9, 100)}


@pytest.mark.parametrize("gain", GAINS)
def test_a_region_that_the_saved_tissue_lacked_gets_no_domain(three_bands, gain):
    sections = bands([0, 1, 2], 8, GAINS[gain]), bands([0, 0, 1, 2, 3], 9, GAINS[gain])
    result = project_networks(atlas_of(*sections), three_bands)
    (sound, domain), region = result["place_domain"].values.T, sections[1][2]
    assert np.mean(sound >= 0) > 0.99
    assert np.mean(domain[region == 3] < 0) > 0.9
    usual = np.array([np.median(sound[sections[0][2] == each]) for each in range(3)])
    assert len(set(usual)) == 3
    assert np.mean(domain[region < 3] == usual[region[region < 3]]) > 0.88
    assert result["leaf_places"].sum() == (result["place_domain"] >= 0).sum()
    assert result["leaf_withheld"].values[:, 1].sum() == pytest.approx(np.sum(domain < 0), abs=10)
    assert "do not have its pattern of genes" in " ".join(network_notes(result))


@pytest.mark.parametrize("gain", GAINS)
def test_known_regions_keep_their_domains_in_any_mix(three_bands, gain):
    mixes = [2], [0, 2], [0, 0, 0, 1], [2, 2, 1, 0]
    result = project_networks(atlas_of(*(bands(mix, 9, GAINS[gain]) for mix in mixes)), three_bands)
    assert result["leaf_withheld"].sum() == 0


def test_an_unseen_region_is_found_in_a_section_that_is_spread_over_tasks(three_bands, monkeypatch):
    counts, position, region = bands([0, 0, 1, 2, 3], 9)
    position[:20] = np.nan
    new = atlas_of((counts, position, region))
    whole = project_networks(new, three_bands)["place_domain"].values
    monkeypatch.setattr(groups, "_RUN_COUNTS", (20_000, 20_000))
    monkeypatch.setattr(groups, "_TILE_PLACES", (500, 500))
    spread = project_networks(new, three_bands)["place_domain"].values
    assert np.mean(spread[region == 3] < 0) > 0.9
    assert np.mean(spread == whole) > 0.995


def test_a_partial_correlation_is_that_of_the_inverse_covariance():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(3, 3)) @ rng.normal(size=(3, 50)), rng.random(50)
    precision = np.linalg.inv(np.cov(values, aweights=weights))
    expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert partial_correlation(values[0], values[1], weights, values[2]) == pytest.approx(expected)


def test_the_networks_of_one_section_keep_their_names(atlas):
    one = find_networks(atlas, slices=1, restarts=1)
    result = project_networks(atlas, one, slices=0)
    assert brainscale.to_anndata(result).uns["networks"].tolist() == one["network"].values.tolist()
    assert agreement(result) > 0.75


def test_networks_of_volumes_are_projected_onto_other_slices():
    brain = brainscale.simulate_atlas(genes=200).compute()
    saved = find_networks(brain, slices=[10, 11, 13, 14], restarts=1)
    result = project_networks(brain, saved, slices=12)
    planted = brain["planted_maps"].values[:, :, 12]
    found = np.array([network_map(result, name)[:, 12] for name in result["brain_network"].values])
    strong = brain["planted_maps"].values[:, :, 10:15].max(axis=1).min(axis=1) > 0.7
    assert strong.sum() >= 2
    assert (unit_rows(planted[strong]) @ unit_rows(found).T).max(axis=1).min() > 0.9
    assert passed(result) >= strong.sum()
    values = np.random.default_rng(0).random(brain["expression"].shape, np.float32)
    noise = project_networks(brain.assign(expression=brain["expression"].copy(data=values)), saved, slices=12)
    assert passed(noise) == 0
    assert noise["error"].min() > 0.9 > 0.6 > result["error"].min()


def test_a_lone_network_is_not_taken_for_the_depth_of_its_own_genes():
    rng = np.random.default_rng(0)
    values = np.repeat(np.column_stack([0.1 + (np.arange(200) < 50), np.ones(200)]), [12, 48], axis=1)
    values = values[..., None] * rng.lognormal(0, 0.1, (200, 60, 2))
    brain = brainscale.grid_atlas(values, range(60), brainscale.Grid((2, 10, 20), (1, 1, 1)))
    saved = find_networks(brain, atoms=2, restarts=1)
    assert saved.sizes["brain_network"] == 1
    assert passed(project_networks(brain, saved)) == 2


def test_mistakes_get_a_message(atlas, saved):
    renamed = atlas_of(stripes([0, 1], **SIZE), symbols=[f"ENSG{gene}" for gene in range(150)])
    mistakes = {
        "only 0% of the saved networks' genes.*It lacks g": lambda: project_networks(renamed, saved),
        "needs a result of `brainscale networks`": lambda: project_networks(atlas, atlas),
        "again with `joint=True`": lambda: project_networks(
            atlas, find_networks(atlas, joint=False, restarts=1)
        ),
        "this atlas holds volumes": lambda: project_networks(brainscale.simulate_atlas(genes=30), saved),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BrainscaleError, match=message):
            mistake()


def test_the_commands_fit_project_and_export(atlas, saved, cli, tmp_path):
    store = tmp_path / "atlas.zarr"
    brainscale.write_atlas(atlas, store)
    assert "4 networks in 2 of 2 sections; 4 pass." in cli(
        "networks", store, "-o", tmp_path / "fit", "--restarts", 2
    )
    assert_allclose(brainscale.open_result(tmp_path / "fit")["atoms"], saved["atoms"], atol=1e-6)
    assert "They explain" in cli(
        "project", store, "--networks", tmp_path / "fit", "-o", tmp_path / "new", "--slices", 1
    )
    assert pd.read_csv(tmp_path / "new" / "slices.csv")["explained"].item() > 0.5
    cli("export", tmp_path / "new", "-o", tmp_path / "new.h5ad")
    data = anndata.read_h5ad(tmp_path / "new.h5ad")
    assert data.obs["network"].notna().values.tolist() == [False] * 600 + [True] * 600
    assert_allclose(data.obsm["network_maps"][600:, 2], network_map(saved, "b2")[:, 1], atol=1e-3)
    output = cli(
        "network-grid", store, "-o", tmp_path / "grid", "--pools", "0,12", "--atom-counts", 4, "--restarts", 1
    )
    assert "--atoms 4. Anatomy" in output
