"""Genes, sets and shares, in simulated atlases with planted changes."""

import numpy as np
import pandas as pd
import pytest

import brainscale
from brainscale import BrainscaleError
from brainscale.differences.pseudobulk import graph


def tables_of(atlas, **options):
    return brainscale.result_tables(brainscale.find_differences(atlas, **options))


def found(table, *columns):
    return set(table.query("q < 0.05")[list(columns)].astype(str).itertuples(index=False, name=None))


def cells(seed=0, genes=40, sizes=lambda animal, region: 40, change=lambda rates, animal, region: rates):
    """Counts and columns of eight animals with regions A, B and C. The odd ones are knockouts."""
    rng, counts, columns = np.random.default_rng(seed), [], []
    profiles = rng.lognormal(0.5, 0.7, (3, genes))
    for animal in range(8):
        factors = rng.lognormal(0, 0.1, genes) * rng.lognormal(0, 0.3)
        for region, profile in zip("ABC", profiles, strict=True):
            counts.append(
                rng.poisson(change(profile * factors, animal, region), (sizes(animal, region), genes))
            )
            columns += [(f"m{animal}", "KO" if animal % 2 else "WT", region)] * len(counts[-1])
    return np.vstack(counts).astype(np.float32), pd.DataFrame(
        columns, columns=["animal", "condition", "region"]
    )


def atlas_of(counts, columns, **more):
    atlas = brainscale.places_atlas(
        counts[:, :, None], [f"G{n}" for n in range(counts.shape[1])], columns=columns, **more
    )
    return brainscale.with_regions(atlas, "region")


def raised(genes, regions, fold=4):
    def change(rates, animal, region):
        rates[genes] *= fold if animal % 2 and region in regions else 1
        return rates

    return change


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("differences") / "study.zarr"
    options = {"study": 4, "animals": 8, "sections": 1, "genes": 60, "networks": 2, "places": "cells"}
    brainscale.write_atlas(brainscale.simulate_sections(**options), path)
    return path


def test_the_command_finds_what_the_simulator_planted(study, cli, tmp_path):
    assert "8 animals" in cli("differences", study, "--by", "cell_type", "--gene-sets", study, "-o", tmp_path)
    atlas = brainscale.open_atlas(study)
    planted = atlas["gene"].values[atlas["planted_role"].values == "changed"]
    genes, shares, sets = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("genes", "shares", "sets"))
    assert list(genes) == [
        "region",
        "group",
        "gene",
        "condition",
        "reference",
        "fold",
        "low",
        "high",
        "p",
        "q",
    ]
    assert list(shares) == list(genes.drop(columns="gene"))
    assert {("L5", "L5 neuron", gene) for gene in planted} <= found(genes, "region", "group", "gene")
    assert genes.query("q < 0.05")["gene"].isin(planted).mean() > 0.9
    assert shares.loc[0, ["region", "group"]].tolist() == ["STR", "microglia"]
    assert sets.loc[0, "gene_set"] == "Simulated changes in the knockouts"
    np.testing.assert_allclose(genes["p"], tables_of(study, by="cell_type")["genes"]["p"])


def test_a_second_run_reads_no_counts_again(study, tmp_path, monkeypatch):
    first = brainscale.find_differences(study, checkpoints=tmp_path)
    assert len(list(tmp_path.rglob("section-*.npz"))) == 8
    monkeypatch.setattr(graph, "_compact", lambda part: pytest.fail("A section was summed again."))
    assert brainscale.find_differences(study, checkpoints=tmp_path)["p"].equals(first["p"])


def test_networks_are_tested_as_wholes(study):
    networks = brainscale.find_networks(study, restarts=1)
    sets = tables_of(study, networks=networks)["sets"]
    assert set(sets["collection"]) == {"networks"}
    assert (sets["low"] < 1).mean() > 0.8


def test_a_change_is_particular_only_where_it_is():
    both = lambda *given: raised([1], "ABC")(raised([0], "A", 8)(*given), *given[1:])  # noqa: E731
    tables = tables_of(atlas_of(*cells(change=both)))
    assert found(tables["genes"], "gene", "region") == {("G0", "A"), ("G0", "all")} | {
        ("G1", r) for r in [*"ABC", "all"]
    }
    assert found(tables["particular"], "gene", "region") == {("G0", "A")}


def test_a_small_panel_is_normalized_by_the_genes_that_do_not_change():
    studies = (atlas_of(*cells(seed, genes=30, change=raised(range(7), "ABC"))) for seed in range(8))
    genes = pd.concat(tables_of(study)["genes"] for study in studies)
    is_raised = genes["gene"].isin([f"G{n}" for n in range(7)])
    assert genes.loc[is_raised, "fold"].median() == pytest.approx(4, rel=0.04)
    assert genes.loc[~is_raised, "fold"].median() == pytest.approx(1, rel=0.03)


def test_a_larger_region_changes_its_size_and_no_gene():
    tables = tables_of(
        atlas_of(*cells(sizes=lambda animal, region: 200 if animal % 2 and region == "A" else 40))
    )
    assert not found(tables["genes"], "gene")
    assert found(tables["shares"], "region") == {("A",)}


def test_depth_that_follows_the_condition_is_no_finding():
    for seed in range(3):
        shallow = cells(seed, 300, change=lambda rates, animal, region: rates / (30 if animal % 2 else 3))
        sets = {f"set {n}": [f"G{gene}" for gene in range(n, 300, 3)] for n in range(3)}
        tables = tables_of(atlas_of(*shallow), gene_sets=sets)
        assert (tables["genes"]["p"] < 0.05).mean() < 0.08
        assert not found(tables["genes"], "gene") | found(tables["sets"], "gene_set")


def test_an_animal_with_few_cells_makes_no_finding():
    counts, columns = cells(sizes=lambda animal, region: 3 if (animal, region) == (1, "C") else 40)
    counts[(columns["animal"] == "m1") & (columns["region"] == "C"), :5] = 500
    tables = tables_of(atlas_of(counts, columns))
    assert not found(tables["genes"], "gene")
    assert tables["tested"].query("topic == 'gene' and region == 'C'")["animals_left_out"].item() == "m1"


def test_one_extreme_cell_makes_no_finding():
    counts, columns = cells(sizes=lambda animal, region: 12)
    counts[:, 0] = 0
    counts[np.flatnonzero(columns["animal"] == "m1")[0], 0] = 300
    assert tables_of(atlas_of(counts, columns))["genes"].query("gene == 'G0'")["p"].min() > 0.05


def test_the_order_of_places_and_a_reversible_normalization_change_nothing():
    counts, columns = cells(change=raised([0], "A"))
    order = np.random.default_rng(0).permutation(len(counts))
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    atlases = atlas_of(counts, columns), atlas_of(counts[order], columns.iloc[order]), atlas_of(logs, columns)
    first, *others = (
        tables_of(atlas)["genes"]
        .astype({"region": str, "gene": str})
        .set_index(["region", "gene"])["p"]
        .sort_index()
        for atlas in atlases
    )
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-4)


def test_values_that_are_not_counts_and_bulk_samples_are_compared_too():
    counts, columns = cells(
        sizes=lambda animal, region: 1, change=lambda *given: 300 * raised([0], "A")(*given)
    )
    assert ("G0", "A") in found(tables_of(atlas_of(counts, columns))["genes"], "gene", "region")
    amounts = counts * np.random.default_rng(0).uniform(0.009, 0.011, counts.shape)
    result = brainscale.find_differences(atlas_of(amounts, columns))
    logs = np.log(amounts[columns["region"] == "A"])
    logs = logs[:, 0] - logs[:, 1:].mean(axis=1)
    fold = brainscale.result_tables(result)["genes"].query("gene == 'G0' and region == 'A'")["fold"].item()
    assert result.attrs["values"] == "amounts"
    assert fold == pytest.approx(np.exp(logs[1::2].mean() - logs[::2].mean()), rel=0.02)


@pytest.mark.parametrize("attrs", [{"unit": "log2 TPM"}, {"unit": "TPM", "normalization": "log"}])
def test_logarithms_that_cannot_be_undone_are_refused(attrs):
    counts, columns = cells(sizes=lambda animal, region: 1)
    amounts = (counts + 1) * np.random.default_rng(0).uniform(0.9, 1.1, counts.shape)
    with pytest.raises(brainscale.BrainscaleError, match="from before the logarithm"):
        brainscale.find_differences(atlas_of(np.log1p(amounts), columns).assign_attrs(attrs))
    assert brainscale.find_differences(atlas_of(amounts, columns).assign_attrs(unit="analog")).sizes["test"]


def test_a_gene_that_one_animal_lacks_is_not_taken_for_zero():
    counts, columns = cells()
    counts[columns["condition"] == "KO", 3] = np.nan
    assert "G3" not in set(tables_of(atlas_of(counts, columns, unit="counts"))["genes"]["gene"])


def test_paired_counts_gain_from_the_pairing():
    rng = np.random.default_rng(0)
    rates = np.repeat(rng.lognormal(1, 0.6, (5, 40)), 100, axis=0)
    columns = pd.DataFrame(
        {"animal": np.repeat(range(5), 100), "condition": ["before", "after"] * 250, "region": "A"}
    )
    rates[1::2, 0] *= 1.5
    genes = tables_of(atlas_of(rng.poisson(rates).astype(np.float32), columns))["genes"]
    assert found(genes, "gene") == {("G0",)}
    assert genes.loc[0, "low"] < 1.5 < genes.loc[0, "high"]


def test_a_set_needs_its_genes_to_agree_and_allows_for_their_correlation():
    sets = {
        name: [f"G{n}" for n in range(first, first + 15)]
        for name, first in {"whole": 0, "lone": 15, "tied": 30}.items()
    }
    tied_p = []
    for seed in range(20):
        swings = np.random.default_rng([1, seed]).lognormal(0, 0.4, 8)

        def change(rates, animal, region, swings=swings):
            rates[30:45] *= swings[animal]
            return raised([15], "ABC", 30)(
                raised(range(15), "ABC", 1.5)(rates, animal, region), animal, region
            )

        table = tables_of(atlas_of(*cells(seed, 150, change=change)), gene_sets=sets, regions="A")[
            "sets"
        ].set_index("gene_set")
        assert table.loc["whole", "q"] < 0.05 < table.loc["lone", "p"]
        tied_p.append(table.loc["tied", "p"])
    assert np.mean(np.array(tied_p) < 0.05) <= 0.15


def test_cells_alone_give_no_p_and_the_advised_remedy_works(study):
    atlas = brainscale.open_atlas(study)
    columns = brainscale.place_columns(atlas)[["condition"]]
    unnamed = brainscale.with_columns(atlas.drop_vars([n for n in atlas if n.startswith("column_")]), columns)
    with pytest.raises(BrainscaleError, match=r"names no animals.*`section`"):
        brainscale.find_differences(unnamed)
    np.testing.assert_allclose(
        tables_of(unnamed, specimen_column="section")["genes"]["p"], tables_of(atlas)["genes"]["p"]
    )
    for either in (atlas, unnamed):
        with pytest.raises(BrainscaleError, match="brainscale differences"):
            brainscale.find_markers(brainscale.with_regions(either, "condition"))
        with pytest.raises(BrainscaleError, match="brainscale differences"):
            brainscale.associate(either, "condition")


def test_a_number_for_each_animal_is_no_map(study):
    atlas = brainscale.open_atlas(study)
    weight = brainscale.place_columns(atlas)["animal"].cat.codes * 1.5
    with pytest.raises(BrainscaleError, match="whole animals"):
        brainscale.associate(brainscale.with_columns(atlas, {"weight": weight}), "weight")


def test_labels_that_subdivide_a_condition_are_no_regions():
    counts, columns = cells()
    atlas = atlas_of(
        counts, columns.assign(both=columns["region"] + columns["condition"]).drop(columns="animal")
    )
    with pytest.raises(BrainscaleError, match="brainscale differences"):
        brainscale.find_markers(brainscale.with_regions(atlas, "both"))
    assert brainscale.find_markers(atlas, panel_size=1).sizes["region"] == 3


def test_a_deleted_gene_leads_among_thousands():
    counts, columns = cells(genes=5000, sizes=lambda animal, region: 12, change=raised([0], "ABC", 0))
    genes = tables_of(atlas_of(counts, columns).isel(voxel=slice(6 * 36)))["genes"]
    assert genes.loc[0, "gene"] == "G0"
    assert genes.loc[0, "q"] < 0.01


@pytest.mark.parametrize("knockouts", [{"A": 40, "B": 40, "C": 0}, {"A": 10, "B": 200, "C": 10}])
def test_conditions_that_differ_in_their_regions_and_depth_still_get_true_folds(knockouts):
    def change(rates, animal, region):
        return raised([0, 1], "ABC")(rates, animal, region) * (0.5 if animal % 2 else 1)

    sizes = lambda animal, region: knockouts[region] if animal % 2 else 40  # noqa: E731
    tables = tables_of(atlas_of(*cells(genes=200, sizes=sizes, change=change)))
    whole = tables["genes"].query("region == 'all'")
    assert found(whole, "gene") == {("G0",), ("G1",)}
    assert ((whole["low"] < 4) & (whole["high"] > 4))[:2].all()
    assert not found(tables["particular"], "gene")


def test_regions_that_are_the_conditions_themselves_give_a_reason_and_no_fold():
    counts, columns = cells()
    tables = tables_of(atlas_of(counts, columns.assign(region=columns["condition"])))
    assert tables["genes"].empty
    assert "confounded with the covariate 'region'" in tables["tested"].loc[0, "why_not"]


def test_fractional_counts_are_normalized_too():
    counts, columns = cells(
        genes=200, change=lambda rates, animal, region: rates * (0.6 if animal % 2 else 1)
    )
    assert not found(
        tables_of(atlas_of(counts * np.random.default_rng(0).uniform(0.9, 1, counts.shape), columns))[
            "genes"
        ],
        "gene",
    )


def test_a_column_named_region_serves_where_the_atlas_has_no_regions():
    counts, columns = cells()
    plain = brainscale.places_atlas(counts[:, :, None], [f"G{n}" for n in range(40)], columns=columns)
    pd.testing.assert_frame_equal(tables_of(plain)["genes"], tables_of(atlas_of(counts, columns))["genes"])
