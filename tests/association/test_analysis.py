import anndata
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brainscale
from brainscale import BrainscaleError, associate, association_table, store
from brainscale.association import batches, graph
from brainscale.simulate.maps import smooth_field
from tests.association.conftest import GRID
from tests.report import browser

MAP, COVARIATE = (GRID.flatten(smooth_field(GRID.shape, (1, 1, 1), np.random.default_rng(s))) for s in (1, 2))


def partial(x, y, z=None):
    known = np.isfinite(x + y)
    design = np.column_stack([np.ones(known.sum()), *([] if z is None else [z[known]])])
    left = [v[known] - design @ np.linalg.lstsq(design, v[known], rcond=None)[0] for v in (x, y)]
    return np.corrcoef(*left)[0, 1]


def genes_of(atlas):
    return atlas["expression"].values.transpose(1, 0, 2).astype(float)


@pytest.mark.parametrize("covariate", [None, COVARIATE])
def test_r_is_the_partial_correlation_where_both_were_measured(box, covariate):
    atlas, left = box.copy(deep=True), np.where(box["position"].values[..., 2] < 1.1, MAP, np.nan)
    values = atlas["expression"].values
    values[:, 0, 3], values[:, 1], values[np.arange(120) % 12 >= 6, 2] = np.nan, 7, np.nan
    result = associate(atlas, {"whole": MAP, "left": 1e4 - 50 * left}, covariates=covariate, model_size=0)
    assert result["gene_status"].values[:, :4].tolist() == [[0, 1, 2, 0], [0, 1, 0, 0]]
    for index, own in enumerate((MAP, -left)):
        used = result["gene_status"].values[index] == 0
        expected = [partial(gene, own, covariate) for gene in genes_of(atlas)[used]]
        np.testing.assert_allclose(result["gene_r"].values[index, used], expected, atol=1e-4)
        q = stats.false_discovery_control(result["gene_p"].values[index, used])
        np.testing.assert_allclose(result["gene_q"].values[index, used], q)
    assert len(association_table(result)) == 21


def test_spearman_within_regions_and_a_hemisphere(box):
    result = associate(box, np.exp(3 * MAP), correlation="spearman", regions="Front,NA", hemisphere="right")
    chosen = np.isin(box["region_id"], [11, 12, 13, 14, 18]) & (box["position"].values[..., 2] > 1.1)
    expected = [stats.spearmanr(gene[chosen], MAP[chosen]).statistic for gene in genes_of(box)]
    np.testing.assert_allclose(result["gene_r"][0], expected, atol=1e-5)


def test_a_maps_figures_do_not_depend_on_the_others_or_on_chunks(box, monkeypatch, tmp_path):
    by_region = pd.Series([1, 5, 2, 8, 3, 3, 9], [f"R{number}" for number in range(7)])
    maps = {"a": COVARIATE, "b": by_region, "c": MAP, "d": -MAP}
    monkeypatch.setattr(batches, "MAPS_PER_BATCH", 2)
    together = associate(box.chunk(gene=5), maps, checkpoints=tmp_path)
    assert together["null"].values.tolist() == ["by place", "by region", "by place", "by place"]
    for name in "bc":
        alone = associate(box, {name: maps[name]})
        for figure in ("gene_r", "gene_p", "gene_model_heldout", "gene_model_chance"):
            np.testing.assert_allclose(together[figure].sel(map=[name]), alone[figure], atol=1e-4)
    monkeypatch.setattr(graph, "_unit_maps", lambda *_: pytest.fail("A finished batch ran again."))
    assert associate(box.chunk(gene=5), maps, checkpoints=tmp_path).identical(together)
    with pytest.raises(pytest.fail.Exception):
        associate(box.chunk(gene=5), maps | {"c": MAP**3}, checkpoints=tmp_path)


def test_models_of_many_maps_are_shared_out_and_keep_their_order(box, monkeypatch):
    genes = box["gene"].values[:3]
    monkeypatch.setattr("brainscale.association.graph.MAPS_PER_TASK", 1)
    monkeypatch.setattr("brainscale.association.graph.capacity", lambda: (2, 2))
    result = associate(box, {gene: box["expression"].sel(gene=gene).values for gene in genes}, model_size=1)
    assert result["gene_model_column"].values.ravel().tolist() == [0, 1, 2]


def test_without_a_valid_null_there_is_a_reason_and_no_p(box, tmp_path):
    few = np.full(MAP.shape, np.nan)
    few[:20, 0] = MAP[:20, 0]
    three = pd.Series([1, 2, 4], ["Front", "R5", "R6"])
    result = associate(box, [np.ones(MAP.shape), few, three, COVARIATE], covariates=COVARIATE)
    reasons = ("is constant", "only 20 places", "only 3 regions", "covariates explain all")
    assert all(reason in text for reason, text in zip(reasons, result["problem"].values, strict=True))
    assert np.isnan(result["gene_p"]).all()
    assert np.isfinite(result["gene_r"].values).any(axis=1).tolist() == [False, True, True, False]
    brainscale.save_result(result, tmp_path / "grid")

    rows = brainscale.places_atlas(np.random.default_rng(0).random((50, 4, 1)), list("ABCD"))
    brainscale.save_result(associate(rows, np.arange(50.0), gene_sets={"s": list("ABC")}), tmp_path / "rows")
    assert pd.read_csv(tmp_path / "rows" / "genes.csv")[["p", "q"]].isna().all(axis=None)
    assert "no positions" in (tmp_path / "rows" / "report.html").read_text()


def test_a_map_of_whole_sections_is_tested_over_the_sections():
    random = np.random.default_rng(0)
    values = random.random((40, 5, 6)) + random.random((5, 6))
    position = np.broadcast_to(np.insert(random.random((40, 1, 2)), 0, np.nan, axis=2), (40, 6, 3))
    treated = np.array([0, 1, 1, 0, 0, 1])
    result = associate(
        brainscale.places_atlas(values, list("ABCDE"), position=position), np.repeat(treated, 40)
    )
    means = values.mean(axis=0)
    by_section = stats.ttest_ind(means[:, treated == 1], means[:, treated == 0], axis=1).pvalue
    assert (result["null"].item(), result["null_regions"].item()) == ("by region", 6)
    assert (result["gene_p"][0] > by_section).all()
    np.testing.assert_allclose(result["gene_p"][0], by_section, atol=0.25)


def test_a_trace_of_noise_a_unit_or_a_volume_for_a_table_changes_no_p(box):
    random = np.random.default_rng(0)
    table = pd.Series(random.standard_normal(8), box["structure_acronym"].values[:8])
    others = GRID.flatten(random.standard_normal((2, 2, 3)).repeat(4, 0).repeat(5, 1).repeat(4, 2))
    maps = [table.to_numpy()[box["region_id"].values - 11], others, MAP, np.maximum(MAP, 0), MAP > 0]
    plain = associate(box, maps, model_size=0)["gene_p"].values
    noisy = [7 * (one + 1e-5 * random.standard_normal(MAP.shape)) + 3 for one in maps]
    np.testing.assert_allclose(associate(box, noisy, model_size=0)["gene_p"], plain, rtol=0.01)
    np.testing.assert_allclose(associate(box, table, model_size=0)["gene_p"][0], plain[0], rtol=1e-3)


def test_maps_by_parcels_that_the_atlas_lacks_seldom_pass_whether_or_not_those_are_named(box, tmp_path):
    random = np.random.default_rng(0)
    labels = (
        random.permutation(np.arange(120) % 6 + 1).reshape(4, 5, 6).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    )
    nibabel.save(nibabel.Nifti1Image(labels.astype(np.int16), GRID.affine), tmp_path / "parcels.nii")

    def by_parcel(count):
        return [
            GRID.flatten(random.standard_normal(7)[labels] + random.standard_normal(GRID.shape) / 3)
            for _ in range(count)
        ]

    atlas, maps = (
        brainscale.grid_atlas(np.stack(by_parcel(30), 1), list(map(str, range(30))), GRID),
        by_parcel(8),
    )
    unnamed, named = (
        associate(atlas, maps, parcels=parcels, model_size=0) for parcels in (None, tmp_path / "parcels.nii")
    )
    assert np.mean(np.abs(named["gene_r"]) > 0.2) > 0.3
    assert max(np.mean(result["gene_p"] < 0.05) for result in (unnamed, named)) < 0.07


def test_with_no_regions_a_shared_border_is_no_finding_but_a_close_likeness_is():
    random, layer = np.random.default_rng(0), np.indices(GRID.shape).sum(axis=0) // 3 % 4

    def by_layer(count):
        shape = count, *GRID.shape
        volumes = random.standard_normal((count, 4))[:, layer] + random.standard_normal(shape) / 3
        return [GRID.flatten(volume) for volume in volumes]

    genes = by_layer(30)
    atlas = brainscale.grid_atlas(np.stack(genes, 1), list(map(str, range(30))), GRID)
    result = associate(atlas, [genes[0] + MAP / 10, *by_layer(16)], model_size=0)
    assert result["gene_q"][0, 0] < 0.01
    assert np.mean(result["gene_p"][1:] < 0.05) < 0.07


def test_a_covariate_takes_away_what_it_explains(box):
    atlas = box.copy(deep=True)
    atlas["expression"].values[:, 0] += 2 * COVARIATE
    atlas["expression"].values[:, 1] += MAP
    plain, adjusted = (
        associate(atlas, MAP + 2 * COVARIATE, covariates=covariate, model_size=0)["gene_q"].values[0, :2]
        for covariate in (None, COVARIATE)
    )
    assert max(plain[0], adjusted[1]) < 1e-4
    assert adjusted[0] > 0.05


def test_a_set_that_is_like_all_genes_is_no_finding(box, tmp_path):
    values = box["expression"].values + np.repeat([3, 1, 1], 4)[:, None] * MAP[:, None]
    # Genes that step at the regions' borders, as real ones do, get the null by place.
    values += (
        np.random.default_rng(0).standard_normal((8, 12))[box["region_id"].values - 11].swapaxes(1, 2) / 2
    )
    atlas = box.assign(expression=box["expression"].copy(data=values))
    sets = {"best": ["Gene0", "Gene1", "Gene2", "Gene3"], "typical": ["Gene0", "Gene5", "Gene9"]}
    store.write_gmt(sets, "none", store.locate(tmp_path / "sets.gmt"))
    result = associate(atlas, MAP, gene_sets=tmp_path / "sets.gmt", model_size=0)
    table = association_table(result, "gene_sets").set_index("gene_set")
    assert table["p_maps"].max() < 1e-6
    assert table["q"]["best"] < 0.05 < table["p"]["typical"]


def test_counts_are_scaled_and_logged_and_empty_spots_left_out():
    random = np.random.default_rng(0)
    counts, values = random.poisson(random.uniform(1, 9, (80, 1, 2)), (80, 10, 2)), random.random((80, 2))
    counts[0, :, 0] = 0
    atlas = brainscale.places_atlas(
        counts, list("ABCDEFGHIJ"), position=random.random((80, 2, 3)), unit="counts"
    )
    depth = counts.sum(axis=1)
    logged = [
        np.log1p(gene[depth > 0] * np.median(depth[depth > 0]) / depth[depth > 0]) for gene in genes_of(atlas)
    ]
    expected = [np.corrcoef(gene, values[depth > 0])[0, 1] for gene in logged]
    np.testing.assert_allclose(associate(atlas, values)["gene_r"][0], expected, atol=1e-5)


def test_a_sets_score_and_map_are_means_in_which_a_gene_counts_once(box):
    atlas = box.assign(symbol=("gene", np.array(["Gene0", *box["symbol"].values[:-1]], object)))
    sets = {"a": ["GENE0", "gene1", "Gene2", "Absent"], "too small": ["Gene3"]}
    result, weights = associate(atlas, MAP, gene_sets=sets), np.array([0.5, 0.5, 1, 1]) / 3
    (row,) = association_table(result, "gene_sets").itertuples()
    assert (row.gene_set, row.genes) == ("a", 3)
    assert row.score == pytest.approx(result["gene_r"].values[0, :4] @ weights, abs=1e-6)
    expected = np.tensordot(weights, stats.zscore(genes_of(box)[:4], axis=(1, 2)), 1)
    np.testing.assert_allclose(result["set_map"][0], expected, atol=1e-4)
    levels = sorted((expected[box["region_id"] == region].mean() for region in range(11, 19)), reverse=True)
    np.testing.assert_allclose(brainscale.set_region_table(result)["level"], levels, atol=1e-4)


def test_a_model_finds_the_genes_that_make_the_map_and_none_in_a_random_one(box):
    genes = stats.zscore(genes_of(box), axis=(1, 2))
    result = associate(box, [2 * genes[4] - genes[9] + 0.3 * MAP, MAP], model_size=3)
    assert result["gene_model_column"].values[0, :2].tolist() == [4, 9]
    weights = result["gene_model_weight"].values[0]
    assert weights[0] / weights[1] == pytest.approx(-2, abs=0.15)
    assert (result["gene_model_heldout"] > result["gene_model_chance"]).values[:, -1].tolist() == [
        True,
        False,
    ]


def test_the_background_of_an_atlas_with_no_annotation_is_left_out(box):
    values = box["expression"].values * (np.arange(8) > 2)
    result = associate(brainscale.grid_atlas(values, box["symbol"].values, GRID), MAP, model_size=0)
    assert result["map_places"].item() == 5 * 120


@pytest.fixture(scope="module")
def planted(simulated, networks):
    sets = brainscale.simulated_gene_sets(simulated)
    return associate(simulated, brainscale.simulated_maps(simulated), networks=networks, gene_sets=sets)


def test_a_planted_network_is_found_from_its_noisy_map(simulated, networks, planted):
    tables = {
        of: association_table(planted, of).set_index("map") for of in ("genes", "networks", "gene_sets")
    }
    for number in (0, 1):
        gene, network, gene_set = (table.loc[f"Noisy network {number}"].iloc[0] for table in tables.values())
        truth = simulated["planted_weights"][number]
        assert truth.sel(gene=gene["gene"]) > 0
        assert (truth.sel(gene=network["top_genes"].split(", ")) > 0).all()
        assert gene_set["gene_set"] == f"Simulated network {number}"
        assert max(gene["q"], network["q"], gene_set["q"]) < 0.05
    assert all((table.loc["Random smooth map", "q"] > 0.05).all() for table in tables.values())
    beats_chance = planted["gene_model_heldout"] > planted["gene_model_chance"]
    assert beats_chance.values[:, [0, -1]].T.tolist() == [[True, True, False]] * 2
    # Four networks make all the domains of this atlas, so one of them also predicts many random maps well.
    heldout, chance = (planted[f"network_model_{name}"].values[:, 0] for name in ("heldout", "chance"))
    assert heldout[0] > chance[0]
    assert heldout[1] > 0.75 > chance[2] > heldout[2]
    own = np.where(
        np.arange(simulated.sizes["slice"]) == 14, brainscale.network_map(networks, "s14n0"), np.nan
    )
    assert planted["network_r"].sel(network="s14n0")[0] == pytest.approx(
        partial(own, planted["map_values"].values[0]), abs=1e-4
    )


def test_failed_networks_are_left_out_unless_asked_for(box, simulated, networks):
    verdict = np.where(networks["network"] == "s12n0", "fails", "pass").astype(object)
    judged, small = networks.assign(verdict=("network", verdict)), simulated.isel(gene=slice(5))
    maps = simulated["planted_maps"][0]
    result = associate(small, maps, networks=judged, model_size=0)
    assert "s12n0" not in result["network"]
    assert "failed their own checks: s12n0" in result.attrs["notes"][0]
    assert "s12n0" in associate(small, maps, networks=judged, model_size=0, failed_networks=True)["network"]
    with pytest.raises(BrainscaleError, match="other places than this atlas"):
        associate(box, MAP, networks=networks)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a `map`"),
        ({"maps": MAP * np.nan}, "at only 0 of the 960 places"),
        ({"maps": MAP, "regions": "Frond"}, "Did you mean Front"),
        ({"maps": MAP, "gene_sets": {"a": ["Gene1"]}}, "Widen `min_set_size`"),
    ],
)
def test_mistakes_get_a_remedy(box, options, message):
    with pytest.raises(BrainscaleError, match=message):
        associate(box, **options)


def test_the_command_on_a_cluster_writes_what_python_does(box, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atlas = brainscale.with_columns(box, {"depth": COVARIATE, "tau": MAP**2})
    brainscale.write_atlas(atlas, "atlas.zarr")
    nibabel.save(nibabel.Nifti1Image(GRID.volume(MAP), GRID.affine), "=fos.nii.gz")
    sets = {"<b>a/b": ["Gene0", "Gene1", "Gene2"], "c": ["Gene3", "Gene4", "Gene5"]}
    store.write_gmt(sets, "none", store.locate(tmp_path / "sets.gmt"))
    options = [
        "--map",
        "=fos.nii.gz",
        "--map",
        "tau",
        "--covariate-column",
        "depth",
        "--gene-sets",
        "sets.gmt",
    ]
    assert "of 2 maps have a gene beyond chance" in cli("associate", "atlas.zarr", *options, "-o", "out")
    python = associate(atlas, ["=fos.nii.gz", "tau"], covariates="depth", gene_sets=sets)
    for name, columns in (("genes", "map gene r p q"), ("gene_sets", "map gene_set score p q")):
        table = pd.read_csv(f"out/{name}.csv")
        assert list(table)[:5] == columns.split()
        assert table["map"].unique().tolist() == ["'=fos", "tau"]
        np.testing.assert_allclose(table["p"], association_table(python, name)["p"], atol=1e-4)
    drawn = nibabel.load("out/set_maps/c.nii.gz").get_fdata()
    np.testing.assert_allclose(GRID.flatten(drawn), python["set_map"][python["drawn_set"] == 1][0], atol=1e-4)

    assert "Drew 2 of 2 gene sets" in cli("associate", "atlas.zarr", "--gene-sets", "sets.gmt", "-o", "sets")
    cli("export", "out", "-o", "out.h5ad")
    assert anndata.read_h5ad("out.h5ad").obsm["gene_set_maps"].shape == (960, 2)
    assert "Give a --map" in cli("associate", "atlas.zarr", "-o", "none", fails=True)


@pytest.mark.skipif(not browser.executable(), reason="Chromium is not installed.")
def test_the_page_shows_each_map_with_its_verdicts(planted, networks, tmp_path):
    brainscale.save_report(tmp_path / "report.html", planted, brainscale.compare_networks(networks, networks))
    with browser.launched() as chromium:
        seen = browser.visit(chromium, tmp_path / "report.html", "#c0")
        section = seen.page.locator("article.drawn .blocks section").first
        assert "follows" in section.locator("tbody tr").first.inner_text()
        section.locator("select").select_option("Random smooth map")
        assert "follows" not in section.locator("tbody").first.inner_text()
        assert section.locator(".frame").count() == 4 * 3
        seen.page.evaluate("location.hash = '#c1'")
        seen.page.get_by_text("Which match which").wait_for()
        assert seen.problems == []
