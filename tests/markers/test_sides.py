"""Tables with a row for each side of each region."""

import numpy as np
import pandas as pd
import pytest

import brainscale as bs
from brainscale.markers.scoring.kernels.runners_up import Family, compare_with_rivals

REGIONS = [f"area{letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]


def table_of(regions=REGIONS, genes=60):
    """Regions that differ a little in every gene, a row of neither side, and a marker of areaC."""
    random = np.random.default_rng(0)
    level = random.uniform(4, 6, (len(regions), genes))
    values = np.vstack([level, level, level[:1]]) + random.normal(0, 0.2, (2 * len(regions) + 1, genes))
    names = [f"{side}_{region}" for side in "LR" for region in regions] + ["stem"]
    table = pd.DataFrame(values, pd.Index(names, name="region"), [f"g{gene}" for gene in range(genes)])
    table.loc[["L_areaC", "R_areaC"], "g7"] += 6
    return table


@pytest.fixture
def read(tmp_path):
    def atlas_of(table, **options):
        table.to_csv(tmp_path / "table.csv")
        return bs.read_atlas(tmp_path / "table.csv", **options)

    return atlas_of


def markers_of(atlas, **options):
    result = bs.find_markers(atlas, panel_size=0, eigen=False, **options)
    region, gene = np.nonzero(result["is_marker"].values)
    return list(zip(result["region"].values[region], result["gene"].values[gene], strict=True)), result


@pytest.mark.parametrize("form", ["names", "column", "counts"])
def test_a_gene_that_leads_on_both_sides_is_a_marker(read, form):
    table = table_of()
    if form == "column":
        table.insert(0, "hemisphere", [name[0] if "_" in name else "both" for name in table.index])
        table.index = pd.Index([name.split("_")[-1] for name in table.index], name="region")
    elif form == "counts":
        table = (100 * table).round().astype(int)
    found, result = markers_of(read(table, label_column="region"))
    assert found == [("areaC", "g7")]
    regions = bs.region_table(result).set_index("region")
    assert sorted(regions.index) == [*REGIONS, "stem"]
    assert regions.loc["areaC", ["held_out", "holds_in", "tested_in"]].tolist() == ["sides", 2, 2]
    assert "no second side" in regions.loc["stem", "note"]


@pytest.mark.parametrize("rows", [["L_areaE"], ["L_areaE", "R_areaF"], ["L_areaE", "R_areaE", "stem"]])
def test_a_gene_that_is_high_on_one_side_or_in_a_row_of_neither_marks_nothing(read, rows):
    table = table_of()
    table.loc[rows, "g9"] += 20
    assert markers_of(read(table))[0] == [("areaC", "g7")]


def test_the_lead_is_in_standard_errors_of_the_difference_between_the_sides():
    values = np.random.default_rng(1).uniform(1, 2, (6, 2, 1))
    values[0] += 3
    ones, sets = np.ones_like(values), np.arange(6)
    moments = np.stack([ones, values, values**2, ones, values])
    leads = compare_with_rivals(moments, [Family(sets, sets, sets)], 6, are_sides=True)
    mean, noise = values.mean(axis=1)[:, 0], values.var(axis=1, ddof=1)[:, 0]
    rival = 1 + mean[1:].argmax()
    variance = max(noise.mean(), noise[[0, rival]].mean())
    assert leads.z[0, 0] == pytest.approx((mean[0] - mean[rival]) / np.sqrt(variance), rel=1e-5)


@pytest.mark.parametrize("copy", [np.copy, lambda row: row.round(2), lambda row: 1.05 * row])
def test_a_side_that_is_a_copy_checks_nothing(read, copy):
    table = table_of()
    table.iloc[len(REGIONS) : -1] = copy(table.iloc[: len(REGIONS)].to_numpy())
    found, result = markers_of(read(table))
    assert found == []
    assert "a copy of the other" in result.attrs["notes"][0]


def test_a_region_whose_side_was_filled_from_the_other_is_not_tested_but_is_a_rival(read):
    table = table_of()
    table.loc[["L_areaD", "R_areaD"], "g8"] += 6
    table.loc["L_areaE", ["g8", "g9"]] += 6
    table.loc["R_areaE"] = table.loc["L_areaE"]
    found, result = markers_of(read(table))
    assert found == [("areaC", "g7")]
    assert "a copy of the other, or nearly so: areaE." in result.attrs["notes"][-1]
    assert "no second side" in result["note"].sel(region="areaE").item()


def test_folds_of_declared_logarithms_are_called_so(read):
    atlas = read(table_of())
    for unit, is_noted in {"log2 intensity": True, "intensity": False}.items():
        notes = markers_of(atlas.assign_attrs(unit=unit))[1].attrs["notes"]
        assert ("ratios of logarithms" in " ".join(notes)) == is_noted


@pytest.mark.parametrize("peak", [40, 4000])
def test_among_unrelated_sides_only_the_clearest_peaks_can_be_a_marker(read, peak):
    table = table_of(genes=500)
    table[:] = np.random.default_rng(2).lognormal(0, 1, table.shape)
    table.loc[["L_areaA", "R_areaB"], "g0"] = 400
    table.loc[["L_areaC", "R_areaC"], "g7"] = peak
    found, result = markers_of(read(table))
    assert (("areaC", "g7") in found) == bool(found) == (peak > 400)
    assert ("no more alike than any two" in result.attrs["notes"][0]) == (peak < 400)


def test_a_table_of_few_regions_says_why_it_has_no_marker(read):
    found, result = markers_of(read(table_of(REGIONS[:5])))
    assert found == []
    assert "With only 5 rows on a side, no marker can be told from chance." in result.attrs["notes"]


@pytest.mark.parametrize(
    ("options", "regions"),
    [
        ({"regions": "areaC,areaD+areaE"}, ["areaC", "areaD+areaE"]),
        ({"regions": "areaC", "hold_out": "sides"}, ["areaC"]),
        ({"regions": "L_areaC+R_areaC,stem"}, ["L_areaC+R_areaC", "stem"]),
        ({"regions": "stem", "against": "+".join(f"L_{region}" for region in REGIONS)}, ["stem"]),
        ({"hemisphere": "left"}, [f"L_{region}" for region in REGIONS]),
    ],
)
def test_single_rows_can_still_be_named(read, options, regions):
    assert markers_of(read(table_of()), **options)[1]["region"].values.tolist() == regions


def test_one_side_alone_is_scored_but_not_tested(read):
    found, result = markers_of(read(table_of()), hemisphere="left")
    assert found == []
    assert result["contrast"].sel(region="L_areaC").idxmax() == "g7"
    assert "the region has one row" in result["note"].values[0]


def test_the_sides_take_their_place_in_an_ontology(read, tmp_path):
    rows = ["id,acronym,parent_id", "1,L_lobe,", "2,R_lobe,"]
    rows += [f"{10 + at},{name},{'LR'.index(name[0]) + 1}" for at, name in enumerate(table_of().index[:-1])]
    (tmp_path / "tree.csv").write_text("\n".join(rows))
    found, result = markers_of(read(table_of(), ontology=tmp_path / "tree.csv"))
    tree = bs.Ontology.of(result)
    assert ("areaC", "g7") in found
    assert [tree.acronym(region) for region in tree.descendants(tree.find("lobe"))] == ["lobe", *REGIONS]


def test_the_command_and_a_pipeline_know_the_joined_regions(cli, tmp_path):
    table_of().to_csv(tmp_path / "table.csv")
    (tmp_path / "study.toml").write_text(
        'steps.atlas = { command = "import", source = "table.csv" }\n'
        'steps.markers = { atlas = "@atlas", regions = ["areaC", "areaD"] }'
    )
    output = cli("run", tmp_path / "study.toml", "-o", tmp_path / "out")
    assert "held-out sides" in output
    regions = pd.read_csv(tmp_path / "out" / "markers" / "regions.csv")
    assert regions["best_gene"].fillna("").tolist() == ["g7", ""]


def test_in_allens_table_known_and_planted_markers_are_found_and_shuffled_rows_have_none(real_data, read):
    table = pd.read_csv(real_data / "wide" / "region_by_gene_60x3958.csv.gz", index_col=0)
    planted = table.copy()
    planted.loc[["left Piriform cortex", "right Piriform cortex"], "0610007P14Rik"] += 1
    found, _ = markers_of(read(planted))
    known = {("Cerebellar cortex", "Gabra6"), ("Thalamus", "Lef1"), ("Piriform cortex", "0610007P14Rik")}
    assert known <= set(found)

    is_right = table.index.str.startswith("right")
    table.loc[is_right] = np.roll(table[is_right].to_numpy(), 5, axis=0)
    found, result = markers_of(read(table))
    assert found == []
    assert not result["panel_marks"].any()
