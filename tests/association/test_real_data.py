"""Calibration and power on real genes. benchmarks/association/calibration.py has many more maps."""

import numpy as np
import pytest

import brainscale
from benchmarks.association import parcels
from benchmarks.association.borders import (
    allen_regions,
    anatomical_groups,
    by_group,
    by_slice,
    noisy_regions,
    olfactory_bulb,
    with_rare_labels,
    with_some_borders,
    with_unrelated_regions,
)
from benchmarks.association.calibration import planted, rates, without_regions
from benchmarks.association.random_maps import FIELDS, RandomMaps


@pytest.fixture(scope="module")
def volumes(real_data):
    folder = real_data / "agea229"
    regions = {"annotation": folder / "standard.nii.gz", "ontology": folder / "standard.csv"}
    return brainscale.read_atlas(folder / "genes", **regions).isel(gene=slice(None, None, 3)).compute()


@pytest.fixture(scope="module")
def cortex(real_data):
    return brainscale.read_atlas(real_data / "spatial" / "dlpfc_visium.h5ad", label_column="region").compute()


@pytest.fixture(scope="module")
def spots(cortex):
    return cortex.isel(gene=slice(None, None, 40))


@pytest.mark.parametrize("name", ["volumes", "spots"])
def test_under_one_test_in_twenty_passes_against_random_maps(name, request):
    atlas = request.getfixturevalue(name)
    maker = RandomMaps(atlas)
    kinds = [kind for kind in maker.kinds if kind in FIELDS or "Gaussian" in kind]
    fields = {name: values for kind in kinds for name, values in maker.draw(kind, 3).items()}
    # p is far too large for fields without fine detail, so only the other maps show that it can be small.
    for maps, least in (
        (fields, 0),
        (maker.draw("smooth, 2", 8), 0.002),
        (maker.draw("by region", 64), 0.002),
    ):
        result = brainscale.associate(atlas, maps, model_size=0)
        p = result["gene_p"].values
        p = p[np.isfinite(p)]
        assert least <= np.mean(p < 0.05) < 0.07
        assert np.mean(p < 0.001) < 0.003


def assert_calibrated(result):
    under_5_percent, under_1_in_1000, with_finding = rates(result["gene_p"].values, result["gene_q"].values)
    assert under_5_percent < 7
    assert under_1_in_1000 < 0.3
    assert with_finding < 8


def test_a_table_that_differs_between_major_divisions_has_no_findings(real_data):
    """With no tree in the null, over a third of such random maps had one."""
    atlas = allen_regions().isel(gene=slice(None, None, 6)).compute()
    result = brainscale.associate(atlas, by_group(atlas, anatomical_groups(atlas), 0.5, 8), model_size=0)
    assert np.mean(result["gene_p"] < 0.05) < 0.05
    assert not (result["gene_q"] < 0.05).any()


def test_divisions_that_the_annotation_does_not_name_seldom_give_a_finding(volumes):
    maps = by_group(volumes, anatomical_groups(allen_regions()), 0.1, 48)
    assert_calibrated(brainscale.associate(volumes, maps, model_size=0))


def test_layers_seldom_give_a_finding_where_the_atlas_has_no_regions(spots):
    maps = RandomMaps(spots).draw("by region, blurred, with noise", 16)
    assert_calibrated(brainscale.associate(without_regions(spots), maps, model_size=0))


@pytest.mark.parametrize("few_and_small", [True, False])
def test_layers_seldom_give_a_finding_where_the_regions_ignore_them(spots, few_and_small):
    """Taken for an annotation of the anatomy, those regions let about half of such maps have one."""
    maps = RandomMaps(spots).draw("by region, blurred", 16)
    atlas = with_unrelated_regions(spots, few_and_small)
    assert_calibrated(brainscale.associate(atlas, maps, model_size=0))


def test_layers_seldom_give_a_finding_where_the_regions_have_only_some_of_their_borders(cortex):
    """Unless the genes' own domains count as regions, most such maps have one."""
    maps = RandomMaps(cortex).draw("by region, blurred", 16)
    assert_calibrated(brainscale.associate(with_some_borders(cortex), maps, model_size=0))


def test_layers_seldom_give_a_finding_in_a_section_whose_layers_are_a_spot_thick(real_data):
    bulb = olfactory_bulb().isel(gene=slice(None, None, 4))
    assert_calibrated(brainscale.associate(without_regions(bulb), noisy_regions(bulb, 24), model_size=0))


def test_a_network_that_only_shares_a_border_with_the_map_is_seldom_a_finding(spots):
    bare = without_regions(spots)
    networks = brainscale.find_networks(bare, restarts=1)
    maps = noisy_regions(spots, 16)
    result = brainscale.associate(bare, maps, networks=networks, failed_networks=True, model_size=0)
    assert np.mean(result["network_p"] < 0.05) < 0.07


def test_levels_by_slice_and_blurs_across_a_regions_rim_seldom_give_a_finding(volumes):
    blurred = RandomMaps(volumes).draw("by region, blurred, with noise", 16).values()
    for maps in (by_slice(volumes, 16), list(blurred)):
        assert_calibrated(brainscale.associate(volumes, maps, regions=["CTX"], model_size=0))


def test_a_label_of_a_few_scattered_cells_seldom_gives_a_finding(real_data):
    cells = brainscale.read_atlas(real_data / "spatial" / "v1_starmap_1k.h5ad").compute()
    assert_calibrated(brainscale.associate(*with_rare_labels(cells, 10, 16), model_size=0))


def test_sections_can_be_a_covariate(real_data):
    """The components for the sections' levels then have nothing left to explain."""
    cells = brainscale.read_atlas(real_data / "spatial" / "hypothalamus_merfish.h5ad", label_column="region")
    maps = RandomMaps(cells.compute()).draw("smooth, 2", 8)
    assert_calibrated(brainscale.associate(cells, maps, covariate_column="section", model_size=0))


@pytest.mark.parametrize("genes", [["MBP"], ["MBP", "MOBP", "PLP1"]])
def test_a_few_chosen_genes_are_not_scaled_by_their_own_sum(cortex, genes):
    few = cortex.sel(gene=genes)
    result = brainscale.associate(few, "region=WM", model_size=0)
    is_used = np.isfinite(result["map_values"].values[0])
    logs = np.log1p(few["expression"].sel(gene="MBP").values[is_used])
    expected = np.corrcoef(logs, result["map_values"].values[0][is_used])[0, 1]
    assert result["gene_r"].sel(gene="MBP").item() == pytest.approx(expected, abs=1e-4)
    assert expected > 0.3


def test_a_sparse_gene_under_smooth_noise_is_found_in_spots(spots):
    """Its detail is finer than a patch, so only the test of plain r can find it."""
    maps = planted(spots, 0.3, "smooth, 2", 8)
    q = brainscale.associate(spots, maps, zeros="measured", model_size=0)["gene_q"]
    assert np.mean([q.sel(map=gene, gene=gene) < 0.05 for gene in maps]) > 0.7


def test_the_order_of_the_spots_and_of_the_genes_hardly_changes_p(spots):
    random, values = np.random.default_rng(0), planted(spots, 0.5, "smooth, 2", 50)
    rows, columns = (random.permutation(spots.sizes[name]) for name in ("voxel", "gene"))
    shuffled = spots.isel(voxel=rows, gene=columns), {name: one[rows] for name, one in values.items()}
    before, after = (
        brainscale.associate(*given, zeros="measured", model_size=0)["gene_p"].sortby("gene")
        for given in ((spots, values), shuffled)
    )
    np.testing.assert_allclose(np.log(after), np.log(before), rtol=0.05, atol=0.05)


def test_human_lobes_and_classes_seldom_give_a_finding_or_a_model(real_data):
    atlas, regions = parcels.cortex()
    atlas, maps = atlas.isel(gene=slice(None, None, 100)), parcels.random_maps(regions, 48)
    for kind in ("by lobe, little noise", "by class, little noise", "by class, as a score", "symmetric"):
        result = brainscale.associate(atlas, list(maps[kind]))
        assert_calibrated(result)
        assert np.mean(result["gene_model_heldout"] > result["gene_model_chance"]) < 0.07


def test_published_pairs_of_gene_and_receptor_are_found_on_human_parcels(real_data):
    pairs = parcels.published_pairs(parcels.cortex()[0])
    assert pairs["r"].corr(pairs["cortex-rho"]) > 0.98
    assert (pairs["p"][pairs["cortex-pspin"] < 0.05] < 0.05).sum() >= 7


def test_a_genes_own_map_under_equal_noise_finds_it_first(volumes):
    maker, random, maps = RandomMaps(volumes), np.random.default_rng(0), {}
    for gene in volumes["gene"].values[::7]:
        smooth = maker.smoothed(volumes["expression"].sel(gene=gene).values.T[maker.mask.T])
        maps[gene] = np.full(maker.mask.shape, np.nan)
        maps[gene].T[maker.mask.T] = smooth + smooth.std() * random.standard_normal(len(smooth))
    first = brainscale.association_table(brainscale.associate(volumes, maps, model_size=0)).drop_duplicates(
        "map"
    )
    assert first["gene"].tolist() == list(maps)
    assert first["p"].max() < 1e-6


def test_white_matter_finds_oligodendrocytes_which_lie_in_it(cortex, real_data):
    sets = brainscale.read_gmt(real_data / "gene_sets" / "zeisel2015_mouse.gmt")
    result = brainscale.associate(cortex, "region=WM", gene_sets=sets)
    table = brainscale.association_table(result, "gene_sets")
    assert result["gene_q"].sel(gene="MBP") < 0.01
    assert table["gene_set"][0] == table["gene_set"][table["p"].idxmin()] == "Oligodendrocyte"
    assert table["q"][0] < 0.05
    assert brainscale.association_table(result)["gene"][0] == "MBP"
    assert result["gene_model_heldout"][0, -1] > max(0.8, result["gene_model_chance"][0, -1])
    highest = brainscale.set_region_table(result).query("rank == 1").set_index("gene_set")
    assert highest.loc["Oligodendrocyte", "region"] == "WM"
    assert highest.loc["Oligodendrocyte", "level"] > 10 * highest.loc["Oligodendrocyte", "chance"] > 0
