import dask
import nibabel
import numpy as np
import pytest
import xarray as xr

import brainscale
from brainscale import BrainscaleError, Grid, Ontology, simulate_atlas


@pytest.fixture(scope="module")
def atlas():
    return simulate_atlas(genes=200).compute()


def inside(atlas, acronym):
    ontology = Ontology.of(atlas)
    return np.isin(atlas["region_id"], ontology.descendants(ontology.find(acronym)))


def planted(atlas, role):
    return atlas.isel(gene=atlas["planted_role"].values == role)


def fit(values, region):
    measured = np.isfinite(values)
    return (
        values[region & measured].sum()
        / np.linalg.norm(values[measured])
        / np.sqrt((region & measured).sum())
    )


def test_values_depend_on_the_seed_and_not_on_the_chunks():
    whole = simulate_atlas(genes=30).compute()
    xr.testing.assert_identical(simulate_atlas(genes=30, genes_per_chunk=7).compute(), whole)
    assert not whole["expression"].equals(simulate_atlas(genes=30, seed=1)["expression"])


def test_building_computes_nothing():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert simulate_atlas(genes=4345)["expression"].chunks is not None


def test_the_brain_is_mirrored_upright_and_nested(atlas):
    volume = Grid.of(atlas).volume(atlas["region_id"].values)
    assert (volume == volume[:, :, ::-1]).all()
    centre = {
        name: atlas["position"].values[inside(atlas, name)].mean(axis=0)
        for name in ("CTX", "HY", "OLF", "CB")
    }
    assert centre["CTX"][1] < centre["HY"][1]
    assert centre["OLF"][0] < centre["CB"][0]
    assert 0 < 10 * inside(atlas, "LG").sum() < inside(atlas, "TH").sum()


def test_single_markers_fit_their_regions(atlas):
    markers = planted(atlas, "marker")
    assert markers.sizes["gene"] >= 10
    for index, region in enumerate(markers["planted_region"].values):
        assert fit(markers["expression"].values[:, index], inside(atlas, region)) > 0.85


def test_a_combination_fits_where_no_single_gene_does(atlas):
    parts = planted(atlas, "combination")
    assert parts.sizes["gene"] == 6
    for region in set(parts["planted_region"].values):
        genes = parts["expression"].values[:, parts["planted_region"].values == region]
        assert (
            fit((genes / np.nanmax(genes, axis=(0, 2), keepdims=True)).sum(axis=1), inside(atlas, region))
            > 0.85
        )
        assert max(fit(genes[:, index], inside(atlas, region)) for index in range(3)) < 0.65


def test_a_local_marker_fits_only_in_its_neighbourhood(atlas):
    local, position = planted(atlas, "local marker"), atlas["position"].values
    assert local.sizes["gene"] == 3
    for index in range(3):
        gene = local.isel(gene=index)
        region, decoy = (inside(atlas, gene[name].item()) for name in ("planted_region", "planted_decoy"))
        near = np.linalg.norm(position[:, :, None] - position[region], axis=-1).min(axis=-1) <= 1.5
        values = gene["expression"].values
        assert fit(values, region) < 0.5 < fit(values, decoy)
        assert fit(values[near], region[near]) > 0.9


def test_gaps_and_artefacts_are_there_unless_turned_off(atlas):
    tissue = atlas["region_id"] > 0
    lost = atlas["expression"].isnull().where(tissue).mean("voxel")
    assert (lost == 1).any()
    assert ((lost > 0) & (lost < 0.2)).any()
    assert 0.4 < planted(atlas, "half measured")["expression"].isnull().where(tissue).mean() < 0.6

    clean = simulate_atlas(genes=20, gaps=0, noise=0, artefacts=0)["expression"].compute()
    gain = (simulate_atlas(genes=20, gaps=0, noise=0)["expression"] / clean.where(tissue)).compute()
    assert clean.notnull().all()
    assert gain.std("voxel").max() < 1e-5
    assert 0.08 < np.log(gain.mean("voxel")).std() < 0.2


def test_the_command_simulates_on_a_given_annotation(cli, tmp_path):
    volume = np.zeros((6, 10, 12), np.int32)
    volume[:, :5], volume[:, 5:] = 312782578, 312782582
    grid = Grid(volume.shape, (0.5, 0.2, 0.2))
    nibabel.save(nibabel.Nifti1Image(volume, grid.affine), tmp_path / "regions.nii.gz")
    (tmp_path / "regions.csv").write_text("id,acronym,name\n312782578,UP,Upper\n312782582,LOW,Lower\n")
    files = ["--annotation", tmp_path / "regions.nii.gz", "--ontology", tmp_path / "regions.csv"]
    output = cli(
        "simulate", "-o", tmp_path / "a.zarr", "--genes", 40, *files, "--write-gene-sets", tmp_path / "s.gmt"
    )
    stored = brainscale.open_atlas(tmp_path / "a.zarr")
    assert "This data is simulated" in output
    assert stored.attrs["simulated"] is True
    assert set(stored["planted_region"].values) == {"", "UP", "LOW"}
    expected = simulate_atlas(volume, Ontology.of(stored), Grid.of(stored), genes=40)
    np.testing.assert_array_equal(stored["expression"], expected["expression"])
    assert brainscale.read_gmt(tmp_path / "s.gmt") == brainscale.simulated_gene_sets(expected)


def test_the_command_keeps_an_existing_gene_set_file(cli, tmp_path):
    (tmp_path / "mine.gmt").write_text("mine")
    assert "--overwrite" in cli(
        "simulate", "-o", tmp_path / "a", "--write-gene-sets", tmp_path / "mine.gmt", fails=True
    )
    assert (tmp_path / "mine.gmt").read_text() == "mine"


def test_a_tiny_annotation_is_refused():
    with pytest.raises(BrainscaleError, match="labels 8 voxels"):
        simulate_atlas(np.ones((2, 2, 2), int))
