"""Domains of simulated sections: finding them, choosing and naming them, and using them as regions."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import brainscale
from brainscale import BrainscaleError, annotate, choose_domains, find_networks
from brainscale.markers.report.shared_panel import shared_findings
from brainscale.networks import step
from brainscale.networks.mixture import graph
from brainscale.networks.options import NetworksStep
from brainscale.networks.report.domain_blocks import domain_findings
from brainscale.networks.report.notes import network_notes
from brainscale.networks.twins import near_twins
from brainscale.steps import runner_of
from tests.networks.planted import atlas_of, stripes, thinned

pytestmark = pytest.mark.usefixtures("here")

SMALL = {"places": 600, "genes": 150, "raised": 0.7}


def rand_index(result):
    obs = brainscale.to_anndata(result).obs.dropna(subset=["region", "domain"])
    return adjusted_rand_score(obs["region"], obs["domain"])


def labels_of(atlas):
    return brainscale.to_anndata(atlas).obs["region"].astype(object)


@pytest.fixture(scope="module")
def study():
    sections = [stripes(range(4), seed=seed, **SMALL) for seed in range(2)]
    # As on two Visium slides, the places' names repeat.
    return atlas_of(*sections, place_names=np.array([[f"spot{row}"] * 2 for row in range(600)]))


@pytest.fixture(scope="module")
def networks(study):
    return find_networks(study, restarts=2)


def test_domains_are_the_regions_and_their_leading_genes_are_those_planted(study, networks):
    assert rand_index(networks) > 0.95
    tables = brainscale.result_tables(networks)
    obs, counts = brainscale.to_anndata(networks).obs, brainscale.to_anndata(study).X.toarray()
    assert tables["domains"]["places"].tolist() == obs["domain"].value_counts(sort=False).tolist()
    for domain, region in zip(
        tables["domains"]["domain"], tables["domains"]["region"].astype(int), strict=True
    ):
        genes = tables["domain_genes"].query("domain == @domain").head(10)
        assert set(genes["gene"]) == {f"g{gene}" for gene in range(10 * region - 10, 10 * region)}
        columns = genes["gene"].str[1:].astype(int)
        assert genes["counts"].tolist() == counts[obs["domain"] == domain][:, columns].sum(axis=0).tolist()


@pytest.mark.parametrize("raised", [0.4, 1.5])
def test_ten_equal_regions_stay_ten_however_deep_the_data(raised):
    result = find_networks(atlas_of(stripes(range(10), places=3000, raised=raised)), restarts=1)
    assert result.sizes["domain"] == 10
    assert rand_index(result) > 0.95


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_few_regions_stay_as_many_though_their_markers_have_few_of_the_counts(count):
    section = stripes(range(count), places=600, genes=400, background=2.5, raised=0.7)
    result = find_networks(atlas_of(section), restarts=2)
    assert result.sizes["domain"] == count
    assert rand_index(result) > 0.95


def uneven(regions, seed=0):
    """Stripes, across which a few rare genes wax and wane smoothly, each in a direction of its own."""
    counts, position, region = stripes(regions, places=900, genes=150, background=10, raised=4, seed=seed)
    rng = np.random.default_rng(seed)
    waves = np.sin(position @ np.array([[0, 5, 5], [7, 5, -5]]) + rng.uniform(0, 6, 3)).repeat(5, axis=1)
    return atlas_of((sparse.hstack([counts, rng.poisson(0.5 * np.exp(waves))], "csr"), position, region))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("count", [1, 2])
def test_faint_smooth_patterns_are_networks_and_leaves_but_no_domains(count, seed):
    result = find_networks(uneven(range(count), seed), restarts=2)
    assert result.sizes["domain"] == count < np.sum(result["verdict"] == "pass")
    assert rand_index(result) > 0.95
    assert choose_domains(result, domains=count + 1).sizes["domain"] == count + 1


def test_one_domain_is_reported_and_says_what_it_cannot_serve_for(tmp_path):
    atlas = uneven([0])
    result = find_networks(atlas, restarts=2)
    assert "1 domain, as recommended, since no border is clear enough" in domain_findings(result)[0]
    brainscale.save_result(result, tmp_path / "networks")
    assert pd.read_csv(tmp_path / "networks" / "domains.csv")["places"].tolist() == [900]
    assert brainscale.to_anndata(result).obs["domain"].value_counts().tolist() == [900]
    brainscale.save_result(brainscale.find_markers(annotate(atlas, result)), tmp_path / "markers")
    assert "Nothing to compare the region with" in (tmp_path / "markers" / "report.html").read_text("utf-8")
    finer = choose_domains(result, domains=3)
    with pytest.raises(BrainscaleError, match=r"too few domains .* Give `networks` a number with"):
        brainscale.match_labels(result, finer)
    brainscale.match_labels(finer, finer)  # The remedy works.


def test_a_layer_thinner_than_the_pool_keeps_its_width():
    section = stripes([0] * 12 + [1] + [2] * 12, places=3000, genes=150, raised=0.8)
    result = find_networks(atlas_of(section), pool=60, atoms=3, restarts=1)
    obs, in_layer = brainscale.to_anndata(result).obs, section[2] == 1
    domain, network = (obs[name] == obs[name][in_layer].mode()[0] for name in ("domain", "network"))
    assert np.sum(domain != in_layer) < 0.05 * in_layer.sum() < np.sum(network != in_layer) / 4


@pytest.mark.parametrize("pool", [None, 0])
def test_noise_has_one_domain(pool):
    noise = atlas_of(stripes([0], places=500, genes=400, raised=0))
    assert find_networks(noise, pool=pool, restarts=2).sizes["domain"] == 1


def test_shuffled_positions_give_one_domain_and_ignoring_them_gives_the_cell_types():
    counts, position, cell_type = stripes(range(3), places=900, genes=150, raised=2)
    atlas = atlas_of((counts, np.random.default_rng(1).permutation(position), cell_type))
    assert find_networks(atlas, restarts=2).sizes["domain"] == 1
    types = find_networks(atlas, pool=0, restarts=2)
    assert types.sizes["domain"] == 3 < types.sizes["leaf"]
    assert rand_index(types) > 0.99


def test_places_with_too_few_counts_get_no_domain_unless_asked():
    counts, position, region = stripes([0, 1], background=1, **SMALL)
    counts = thinned(counts, np.where(np.arange(600) < 20, 0.02, 1)[:, None])
    atlas, depth = atlas_of((counts, position, region)), counts.sum(axis=1)
    result = find_networks(atlas, restarts=1)
    assert (result["place_domain"].values[:, 0] < 0).tolist() == (depth < 10).tolist()
    assert f"No domain for {np.sum((depth > 0) & (depth < 10))} spots" in " ".join(network_notes(result))
    everywhere = find_networks(atlas, restarts=1, min_counts=0)
    assert (everywhere["place_domain"].values[:, 0] < 0).tolist() == (depth == 0).tolist()


def test_levels_are_nested_and_equal_those_of_a_new_fit(study, networks):
    coarser = choose_domains(networks, domains=1)
    for count in (2, 3, 4):
        level = choose_domains(networks, domains=count)
        parents = pd.Series(coarser["place_domain"].values.ravel()).groupby(
            level["place_domain"].values.ravel()
        )
        assert parents.nunique().tolist() == [1] * count
        listed = brainscale.result_tables(level)["domain_tree"].query("first_level <= @count <= last_level")
        assert set(listed["branch"]) == set(level["domain"].values)
        coarser = level
    xr.testing.assert_identical(
        find_networks(study, restarts=2, domains=3), choose_domains(networks, domains=3)
    )


def test_more_domains_than_networks_need_a_fit_that_leaves_the_networks_alone(study, networks):
    with pytest.raises(BrainscaleError, match="4 domains at its finest"):
        choose_domains(networks, domains=5)
    finer = find_networks(study, restarts=2, domains=5)
    assert finer.sizes["domain"] == 5
    xr.testing.assert_equal(finer["atoms"], networks["atoms"])


def test_names_merge_domains_and_may_reach_below_the_level(study, networks):
    merged = choose_domains(networks, domain_names={"d1": "outer", "d4": "outer", "d2": "<b>"})
    assert merged["domain"].values.tolist() == ["outer", "<b>", "d3"]
    assert (merged["place_domain"] == 0).equals(networks["place_domain"].isin([0, 3]))
    table = brainscale.result_tables(merged)["domains"]
    assert table[["name", "branches"]].values.tolist() == [["outer", "d1; d4"], ["<b>", "d2"], ["", "d3"]]
    xr.testing.assert_equal(choose_domains(networks, domain_names=table), merged)
    split = choose_domains(networks, domains=1, domain_names={"d2": "thin"})
    assert split["domain"].values.tolist() == ["rest of d1-4", "thin"]
    projected = brainscale.project_networks(study, merged)
    xr.testing.assert_equal(projected["place_domain"], merged["place_domain"])
    assert projected["domain"].values.tolist() == ["outer", "<b>", "d3"]


@pytest.mark.parametrize(
    "text",
    [
        "domain,name\nd1,CA1\nd2,\n",
        "\ufeffDomain;Name\r\nD1;CA1\r\nD2;\r\n",
        "Name\tDomain\tnotes\n CA1 \t d1\tsure\n",
        "domain,name\nd1,CA1\nd1,CA1\n",
    ],
)
def test_a_table_of_names_is_read_as_it_was_typed(networks, tmp_path, text):
    (tmp_path / "names.csv").write_text(text, "utf-8")
    named = choose_domains(networks, domain_names=tmp_path / "names.csv")
    assert named["domain"].values.tolist() == ["CA1", "d2", "d3", "d4"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("d9", "CA1")], "lists 'd9', which this tree does not have"),
        ([("d1", "CA1"), ("d1", "CA3")], "names d1 both"),
        ([("d1", "CA1"), ("d2", "ca1")], "spell them alike"),
        ([("d1", "NA")], "read as no label"),
        ([("d1", "d3")], "is the name of another branch"),
    ],
)
def test_mistaken_names_get_a_message(networks, rows, message):
    with pytest.raises(BrainscaleError, match=message):
        choose_domains(networks, domain_names=pd.DataFrame(rows, columns=["domain", "name"]))


def test_sections_that_are_fitted_apart_have_a_tree_each(study, tmp_path):
    apart = find_networks(study, joint=False, restarts=1, domains=2)
    assert [np.unique(section).tolist() for section in apart["place_domain"].values.T] == [[0, 1], [2, 3]]
    assert "fit with --joint" in " ".join(network_notes(apart))
    brainscale.save_result(apart, tmp_path / "apart")


def test_the_command_changes_level_and_names_without_fitting_again(cli, study, tmp_path, monkeypatch):
    brainscale.write_atlas(study, tmp_path / "atlas.zarr")
    output, fits = tmp_path / "out", []
    monkeypatch.setattr(step, "find_networks", lambda *a, **k: fits.append(1) or find_networks(*a, **k))

    def run(*more):
        cli("networks", tmp_path / "atlas.zarr", "-o", output, "--restarts", 1, "--overwrite", *more)
        return pd.read_csv(output / "domains.csv")

    assert len(run()) == 4
    run("--domains", 2).assign(name=["left", "right"]).to_csv(output / "domains.csv", index=False)
    assert run("--domain-names", output / "domains.csv")["domain"].tolist() == ["left", "right"]
    assert len(fits) == 1
    run("--domains", 2, "--seed", 1)
    assert len(fits) == 2
    assert len(run("--domains", 5, "--seed", 1)) == 5
    run("--domains", 3, "--seed", 1)
    assert len(fits) == 4


def test_names_alone_keep_the_chosen_level(networks):
    halves = choose_domains(networks, domains=2)
    first, second = halves["domain"].values
    named = choose_domains(halves, domain_names={first: "outer"})
    assert named["domain"].values.tolist() == ["outer", second]
    assert named.attrs["options"]["domains"] == 2
    assert choose_domains(named).sizes["domain"] == 4


def test_names_never_go_to_the_leaves_of_another_fit(study, tmp_path, monkeypatch):
    brainscale.write_atlas(study, tmp_path / "atlas.zarr")
    typed, filled, fits = tmp_path / "typed.csv", tmp_path / "filled.csv", []
    monkeypatch.setattr(step, "find_networks", lambda *a, **k: fits.append(1) or find_networks(*a, **k))

    def run(output, **options):
        paths = {"atlas": str(tmp_path / "atlas.zarr"), "output": str(tmp_path / output)}
        runner_of(NetworksStep(**paths, restarts=1, overwrite=True, **options)).run()
        return pd.read_csv(tmp_path / output / "domains.csv")

    run("fine", domains=6).assign(name=["CA1", *[""] * 5]).to_csv(filled, index=False)
    typed.write_text("domain,name\nd1,CA1\n")
    with pytest.raises(BrainscaleError, match="Give --domains 6 again"):
        run("fine", domain_names=str(typed))
    assert run("fine", domains=6, domain_names=str(filled))["domain"].tolist()[:2] == ["CA1", "d2"]
    assert len(fits) == 1
    with pytest.raises(BrainscaleError, match="belongs to another fit"):
        run("other", domain_names=str(filled))


def test_restarts_and_settings_of_a_joint_fit_are_tasks(study, monkeypatch):
    running, seen, restart = [], [], graph.restart
    monkeypatch.setattr(graph, "restart", lambda *given: seen.append(running[-1]) or restart(*given))
    with Callback(pretask=lambda key, *_: running.append(key)), dask.config.set(scheduler="synchronous"):
        brainscale.search_network_settings(study, pools=[12], atom_counts=[2, 4], restarts=3)
    assert len(set(seen)) == 6


def test_networks_with_the_same_genes_are_marked_as_twins(networks):
    assert not near_twins(networks, brain_wide=True).any()
    weights = networks["brain_weights"].copy()
    weights[3] = 0.5 * weights[1] + 0.1 * weights[3]
    twinned = networks.assign(brain_weights=weights)
    assert brainscale.brain_network_table(twinned)["twin"].tolist() == ["", "b3", "", "b1"]
    assert "almost the same genes: b1 and b3." in " ".join(network_notes(twinned))


def test_a_result_its_folder_and_its_export_annotate_alike(study, networks, tmp_path):
    brainscale.save_result(networks, tmp_path / "networks")
    obs = brainscale.to_anndata(networks).obs
    shuffled = obs.sample(frac=1, random_state=0)
    for annotated in (
        annotate(study, networks),
        annotate(study, tmp_path / "networks"),
        annotate(study, shuffled, label_column="domain"),
        annotate(study, shuffled["domain"]),
        annotate(study, shuffled[["domain"]]),
    ):
        assert labels_of(annotated).tolist() == obs["domain"].tolist()
    assert labels_of(annotate(study.sel(slice=[1]), networks)).tolist() == obs["domain"][600:].tolist()


def test_an_export_annotates_a_selection_of_its_atlas(study, networks):
    domain = brainscale.to_anndata(networks).obs["domain"]
    expected = np.array(domain.tolist()).reshape(2, -1)
    assert labels_of(annotate(study.isel(slice=[1, 0]), domain)).tolist() == expected[::-1].ravel().tolist()
    unnamed = brainscale.to_anndata(networks.drop_vars("place_name")).obs["domain"]
    cropped = study.drop_vars("place_name").isel(voxel=slice(100, None))
    assert labels_of(annotate(cropped, unnamed)).tolist() == expected[:, 100:].ravel().tolist()


def test_slides_with_the_same_barcodes_and_grid_do_not_take_each_others_domains(study, networks):
    fitted = networks.assign(slice_name=("section", np.array(["a", "b"], object)))
    same, other = (
        study.assign(slice_name=("slice", np.array(list(names), object))) for names in ("ab", "ba")
    )
    obs = brainscale.to_anndata(fitted).obs
    assert labels_of(annotate(same, obs, label_column="domain")).equals(labels_of(annotate(same, fitted)))
    with pytest.raises(BrainscaleError, match="other places than this atlas has"):
        annotate(other, fitted)
    with pytest.raises(BrainscaleError, match="0_spot0 in section 'a', and this atlas has it in 'b'"):
        annotate(other, obs, label_column="domain")
    renamed = annotate(other, obs.drop(columns="section"), label_column="domain")
    assert labels_of(renamed).tolist() == obs["domain"].tolist()


def test_domains_of_other_places_or_of_another_method_are_refused(study, networks):
    with pytest.raises(BrainscaleError, match="other places than this atlas has"):
        annotate(study.assign(position=study["position"] + 1), networks)
    with pytest.raises(BrainscaleError, match="paper's method"):
        annotate(study, find_networks(study, method="paper", slices=0, atoms=2, restarts=1))
    with pytest.raises(BrainscaleError, match="this is 'atlas'"):
        annotate(study, study)


def test_markers_of_domains_are_not_shown_as_held_out(cli, study, networks, tmp_path):
    brainscale.write_atlas(study, tmp_path / "atlas.zarr")
    brainscale.save_result(networks, tmp_path / "networks")
    said = cli(
        "markers", tmp_path / "atlas.zarr", "--annotation", tmp_path / "networks", "-o", tmp_path / "out"
    )
    assert " ".join(said.split()).count("made from these same counts") == 1
    assert "held-out" not in said
    regions = pd.read_csv(tmp_path / "out" / "regions.csv")
    assert regions["best_gene"].notna().all()
    assert regions.filter(like="heldout").isna().all(axis=None)

    # The mark stays with a stored atlas, and goes with its regions or its genes.
    brainscale.write_atlas(annotate(study, networks), tmp_path / "annotated.zarr")
    annotated = brainscale.open_atlas(tmp_path / "annotated.zarr")
    assert annotated.attrs["regions_from_counts"]
    assert "regions_from_counts" not in annotate(annotated, labels_of(study)).attrs
    even, odd = (study.isel(gene=slice(first, None, 2)) for first in (0, 1))
    independent = brainscale.find_markers(annotate(odd, find_networks(even, restarts=1)))
    assert independent["best_contrast_heldout"].notnull().all()


def test_a_shared_panel_of_domains_is_not_shown_as_held_out(study, networks, tmp_path):
    markers = brainscale.find_markers(annotate(study, networks), panel_size=2, shared_panel=4)
    brainscale.save_result(markers, tmp_path / "markers")
    page = (tmp_path / "markers" / "report.html").read_text("utf-8")
    assert "that helped to draw the domains" in page
    for claim in ("on held-out", "here, held out", "that beats chance is"):
        assert claim not in page
    assert brainscale.shared_tables(markers)["shared_panel"]["held_out"].str.startswith("nothing").all()
    independent = markers.assign_attrs(regions_from_counts=False)
    assert "on held-out" in shared_findings(independent)[0]


def test_differences_and_associations_take_domains(cli, tmp_path):
    study = brainscale.simulate_sections(places="spots", study=4, animals=6, sections=1, genes=60, networks=0)
    brainscale.write_atlas(study, tmp_path / "atlas.zarr")
    cli("networks", tmp_path / "atlas.zarr", "-o", tmp_path / "networks", "--restarts", 1, "--domains", 4)
    table = pd.read_csv(tmp_path / "networks" / "domains.csv")
    domains = table["domain"]
    inputs = (tmp_path / "atlas.zarr", "--annotation", tmp_path / "networks")
    cli("differences", *inputs, "-o", tmp_path / "differences")
    # The planted change may give its layer a domain that only knockouts have, which is joined to another.
    tested = pd.read_csv(tmp_path / "differences" / "genes.csv")["region"].unique()
    assert set("+".join(tested).split("+")) == {"all", *domains}
    pd.DataFrame({"region": domains, "value": [1, 5, 2, 9]}).to_csv(tmp_path / "map.csv", index=False)
    said = cli("associate", *inputs, "--map", tmp_path / "map.csv", "-o", tmp_path / "association")
    assert "made from these same counts" in " ".join(said.split())
