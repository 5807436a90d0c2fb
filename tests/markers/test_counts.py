"""Markers of spots and cells: the scores, what is held out, and what is offered."""

from itertools import combinations

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.optimize import nnls

import brainscale
from brainscale import BrainscaleError, find_markers, gene_table, panel_table, region_table
from brainscale.atlas.expression import interface
from brainscale.markers.expression import result_log_counts
from brainscale.markers.report.scores import membership
from brainscale.markers.report.tables import lasso_table, left_out_table
from brainscale.markers.scoring import count_moments
from brainscale.markers.weighted import count_shortlists, lasso_and_panel_fits
from tests.markers import reference
from tests.markers.tissue import PLACES, atlas_of, bands, log_normalized

COUNTS, LABELS = bands()
QUICK = {"panel_size": 0}


def best_panel(logs, inside, genes, size):
    """Weights for the unit-norm, centred indicator."""
    centred, target = logs - logs.mean(axis=0), (inside - inside.mean()) / inside.std() / len(inside) ** 0.5
    subsets = map(list, combinations(genes, min(size, len(genes))))
    chosen = min(subsets, key=lambda subset: nnls(centred[:, subset], target)[1])
    weights = np.zeros(logs.shape[1])
    weights[chosen] = nnls(centred[:, chosen], target)[0]
    return weights


def test_scores_and_panels_equal_their_definitions():
    counts = COUNTS.copy()
    counts[..., 5:9] += (
        np.random.default_rng(0).poisson([3, 4, 5, 6], (3, PLACES, 4)) * (LABELS == 1)[..., None]
    )
    atlas = atlas_of(counts, LABELS, "xyz")
    result = find_markers(atlas, panel_size=3)
    logs, inside, animal = log_normalized(counts), LABELS.ravel() == 1, np.arange(3).repeat(PLACES)
    ours, amounts = result.sel(region="A"), np.expm1(logs)
    np.testing.assert_allclose(ours.contrast, np.corrcoef(inside, logs.T)[0, 1:], atol=1e-6)
    np.testing.assert_allclose(ours.fold_change, amounts[inside].mean(0) / amounts[~inside].mean(0), 1e-5)
    np.testing.assert_allclose(ours.detected_outside, (logs[~inside] > 0).mean(axis=0), 1e-6)
    np.testing.assert_allclose(ours.localization, (logs[inside] ** 2).sum(0) / (logs**2).sum(0), 1e-5)
    assert ours.average_reference == pytest.approx(
        (logs[inside].sum(1) ** 2).sum() / (logs.sum(1) ** 2).sum()
    )
    planted = [0, 5, 6, 7, 8]
    assert np.flatnonzero(ours.is_enriched).tolist() == planted
    raw = counts.reshape(-1, 20)
    is_brightest = raw[inside].mean(axis=0) > raw[LABELS.ravel() == 3].mean(axis=0)
    assert np.flatnonzero(ours.is_marker).tolist() == [gene for gene in planted if is_brightest[gene]]
    assert (ours.holds_in[planted] == ours.tested_in).all()

    weights = best_panel(logs, inside, planted, 3)
    np.testing.assert_allclose(ours.panel_weights, weights, atol=1e-7)
    assert ours.panel_score == pytest.approx(np.corrcoef(logs @ weights, inside)[0, 1])
    signal = np.zeros(len(logs))
    for held in (animal == each for each in range(3)):
        predicted = logs[held] @ best_panel(logs[~held], inside[~held], planted, 3)
        signal[held] = predicted - predicted.mean()
    assert ours.panel_score_heldout == pytest.approx(np.corrcoef(signal, inside)[0, 1])
    maps = brainscale.marker_maps(atlas, result, "panel", ["A"])
    np.testing.assert_allclose(maps.values[0].T.ravel(), logs @ weights, atol=1e-6)
    assert (membership(result, 0) == 1 + inside).all()


def test_depth_makes_no_marker_unless_the_papers_scores_are_asked_for():
    atlas = atlas_of(*bands(fold=1))
    assert (region_table(find_markers(atlas)).best_gene == "").all()
    paper, raw = find_markers(atlas, measure="fitting", regions="C"), atlas.expression.values
    inside = atlas.region_id.values == 3
    expected = np.einsum("vgs,vs->g", raw, inside, dtype=float) / np.linalg.norm(
        raw.astype(float), axis=(0, 2)
    )
    np.testing.assert_allclose(paper.fitting[0], expected / inside.sum() ** 0.5)
    assert paper.eigen_score.notnull().all()


def test_normalized_copies_give_much_the_same_result():
    counts, _ = bands(genes=40)
    expected = find_markers(atlas_of(counts, LABELS))
    logs = np.log1p(1e4 * counts / counts.sum(axis=2, keepdims=True))
    result = find_markers(atlas_of(logs, LABELS).assign_attrs(unit="unknown"))
    assert list(region_table(result).best_gene) == ["g0", "g1", "g2"]
    np.testing.assert_allclose(result.contrast, expected.contrast, atol=0.02)


def test_other_values_at_spots_and_volumes_on_request_go_by_contrast_as_they_are():
    values = COUNTS * np.random.default_rng(0).random(COUNTS.shape, np.float32)
    result = find_markers(atlas_of(values, LABELS).assign_attrs(unit="intensity"), regions="A", panel_size=1)
    expected = np.corrcoef(LABELS.ravel() == 1, values.reshape(-1, 20).T)[0, 1:]
    np.testing.assert_allclose(result.contrast[0], expected, atol=1e-6)
    assert result.panel_score == pytest.approx(expected.max())
    volume = find_markers(reference.atlas_of(*reference.toy_volumes()), measure="contrast", regions="A")
    assert volume.panel_curve[0, 0] == pytest.approx(volume.contrast.max().item())


@pytest.mark.parametrize(
    ("sections", "animals", "hold_out", "scheme", "units"),
    [
        (4, "xxyy", None, "animals", 2),
        (7, "tuvwxyz", None, "animals", 7),
        (2, "xx", None, "sections", 2),
        (3, None, None, "sections", 3),
        (3, ["x", "y", None], None, "sections", 3),
        (1, None, None, "spatial blocks", 5),
        (4, "xxyy", "sections", "sections", 4),
        (2, "xy", "blocks", "spatial blocks", 10),
        (4, "wxyz", "BATCH", "groups by batch", 2),
    ],
)
def test_what_is_held_out(sections, animals, hold_out, scheme, units):
    batch = np.arange(sections).repeat(PLACES) % 2
    atlas = atlas_of(*bands(sections), animals, batch=batch)
    row = region_table(find_markers(atlas, regions="B", hold_out=hold_out, **QUICK)).iloc[0]
    assert (row.best_gene, row.held_out, row.holds_in, row.tested_in) == ("g1", scheme, units, units)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_out": "mose"}, "Did you mean mouse"),
        ({"hold_out": "same"}, "have 1 by 'same'"),
        ({"hold_out": "partly"}, "216 have none"),
        ({"hold_out": "mouse", "validate": False}, "does nothing"),
        ({"shared_column": "mouse"}, "is for a shared panel"),
        ({"shared_panel": 2, "shared_column": "same"}, "'same' has 1"),
        ({"exclude": "g*"}, "Every usable gene is excluded"),
    ],
)
def test_mistakes_get_their_cause(options, message):
    atlas = atlas_of(COUNTS, LABELS, "xyz", same=["a"] * 648, partly=np.repeat(["a", "b", None], PLACES))
    with pytest.raises(BrainscaleError, match=message):
        find_markers(atlas, **options)


def test_a_small_region_in_one_animal_is_marked_by_its_rare_gene_and_says_how_it_was_tried():
    counts, labels = COUNTS.copy(), LABELS.copy()
    nucleus = (np.arange(3)[:, None] * 12 + np.arange(3)).ravel()
    labels[1, nucleus], counts[..., 10] = 4, 0
    counts[1, nucleus, 10] = [3, 5, 4, 7, 2, 4, 6, 3, 5]
    atlas = atlas_of(counts, labels, "xyz")
    table = region_table(find_markers(atlas)).set_index("region")
    assert table.held_out.tolist() == ["animals"] * 3 + ["spatial blocks"]
    assert table.loc["N", ["best_gene", "best_localized_gene"]].tolist() == ["g10"] * 2
    assert table.panel["N"].startswith("g10")
    strict = region_table(find_markers(atlas, hold_out="mouse", regions="N")).iloc[0]
    assert (strict.best_gene, strict.panel) == ("", "")
    assert "too small to split into animals" in strict.note


def test_sections_that_are_each_one_region_are_compared():
    counts, labels = bands(1, scale=3)
    by_band = np.stack([counts[labels == band][:PLACES] for band in (1, 2)])
    result = find_markers(atlas_of(by_band, np.repeat([[1], [2]], PLACES, axis=1)), **QUICK)
    assert region_table(result).best_gene.tolist() == ["g0", "g1"]


def test_no_gene_leads_on_a_handful_of_counts():
    counts, labels = bands(scale=2)
    counts[..., 10] = 0
    counts[:, :4, 10] = 5
    result = find_markers(atlas_of(counts, labels), regions="A", **QUICK)
    assert result.localization.sel(gene="g10") == 1
    assert region_table(result)[["best_gene", "best_localized_gene"]].values.tolist() == [["g0", "g0"]]


def test_patterns_that_each_animal_has_of_its_own_are_not_offered():
    offered = []
    for seed in range(8):
        result = find_markers(atlas_of(*bands(2, 100, seed, fold=1, patches=0.5), "xy"), panel_size=2)
        table = region_table(result)
        unmarked = table[table.best_gene == ""]
        assert (unmarked.panel == "").all()
        assert unmarked.note.str.contains("No marker.* held-out animals").all()
        for listed in (panel_table(result), lasso_table(result), gene_table(result).query("is_marker")):
            assert not listed.region.isin(unmarked.region).any()
        offered += list(table.best_gene != "")
    assert sum(offered) <= 2


def test_a_gene_that_a_section_lacks_does_not_mark_the_others():
    counts, labels = bands(6)
    labels[0], counts[0, :, 10], counts[2, :5, 11] = 3, np.nan, np.nan
    result = find_markers(atlas_of(counts, labels), shared_panel=19, **QUICK)
    logs = log_normalized(np.nan_to_num(counts))[PLACES:, 10]
    assert result.contrast.sel(gene="g10")[0] == pytest.approx(
        np.corrcoef(logs, labels[1:].ravel() == 1)[0, 1], abs=1e-6
    )
    assert left_out_table(result).values.tolist() == [["g11", "not measured at some places of a section"]]
    assert "g10" not in result.gene[result.shared_members]


def test_exclude_takes_patterns():
    symbols = ["mt-Co1", "MT-ND2", "Odd*", *(f"g{gene}" for gene in range(3, 20))]
    result = find_markers(atlas_of(COUNTS, LABELS, symbols=symbols), exclude="mt-*,Rp?*", shared_panel=18)
    assert set(result.gene[result.shared_members].values) == set(symbols[2:])
    assert not panel_table(result).gene.isin(symbols[:2]).any()
    assert region_table(result).best_gene.tolist() == symbols[:3]
    assert "No gene matches Rp?*, so that excludes nothing." in result.attrs["notes"]


def test_local_markers_and_a_gene_list_keep_the_depth_of_all_genes():
    result = find_markers(atlas_of(COUNTS, LABELS), regions="A", against="B", genes=["g0", "g7"], force="g7")
    near = LABELS.ravel() < 3
    expected = np.corrcoef(LABELS.ravel()[near] == 1, log_normalized(COUNTS)[near][:, [0, 7]].T)[0, 1:]
    np.testing.assert_allclose(result.contrast[0], expected, atol=1e-6)
    assert panel_table(result).gene.tolist() == ["g0", "g7"]


def test_runs_blocks_batches_and_workers_change_nothing(tmp_path, monkeypatch, client):
    atlas, options = atlas_of(*bands(genes=30, patches=0.2), "xyz"), {"panel_size": 2, "shared_panel": 4}
    with client.as_current(), pytest.MonkeyPatch.context() as small:
        brainscale.write_atlas(atlas, tmp_path / "a.zarr")
        small.setattr(interface, "_VALUES_PER_RUN", 3000)
        small.setattr(count_moments, "_VALUES_PER_BLOCK", 100)
        small.setattr(count_shortlists, "_MOST_GENES_PER_GRAM", 2)
        result = find_markers(tmp_path / "a.zarr", **options)
    expected = find_markers(atlas, checkpoints=tmp_path / "units", **options)
    names = [name for name, values in expected.items() if values.dtype.kind in "fiub"]
    xr.testing.assert_allclose(result[names], expected[names], atol=1e-6)
    monkeypatch.setattr(lasso_and_panel_fits, "_solve_region", None)
    xr.testing.assert_allclose(
        find_markers(atlas, checkpoints=tmp_path / "units", **options)[names], expected[names]
    )


def test_the_command_writes_what_biologists_look_for_and_exports_it(cli, tmp_path):
    brainscale.write_atlas(atlas_of(COUNTS, LABELS, "xyz"), tmp_path / "a.zarr")
    output = cli("markers", tmp_path / "a.zarr", "-o", tmp_path / "out", "--shared-panel", 3)
    assert "held-out animals" in output
    assert "voxel" not in output
    first = pd.read_csv(tmp_path / "out" / "top_genes.csv").groupby("region").first()
    assert first.gene.tolist() == ["g0", "g1", "g2"]
    assert (first.fold_change > 4).all()
    assert (first.detected_inside > first.detected_outside).all()
    assert first[["holds_in", "tested_in", "held_out"]].drop_duplicates().values.tolist() == [
        [3, 3, "animals"]
    ]
    data = brainscale.to_anndata(tmp_path / "out", tmp_path / "a.zarr")
    assert data.varm["contrast"].argmax(axis=0).tolist() == [0, 1, 2]
    assert data.var_names[data.var["shared_panel"]].tolist() == ["g0", "g1", "g2"]
    data.write_h5ad(tmp_path / "out.h5ad")


def test_three_genes_are_not_scaled_by_their_sum():
    """Scaled so, the flat gene would be three times as high in B, and the others' folds far too small."""
    random, region = np.random.default_rng(0), np.repeat(list("ABC"), 500)
    rates = np.repeat([[30, 5, 2], [2, 5, 2], [2, 5, 20]], 500, axis=0)
    position = np.column_stack([np.arange(1500), 1000 * random.random(1500)])
    data = anndata.AnnData(random.poisson(rates).astype(np.float32), obsm={"spatial": position})
    data.obs["region"], data.var_names = region, ["a", "flat", "c"]
    atlas = brainscale.read_atlas(data, label_column="region")
    result = find_markers(atlas)
    genes = gene_table(result).set_index(["gene", "region"])
    assert genes["fold_change"]["flat"].tolist() == pytest.approx([1, 1, 1], abs=0.07)
    assert not genes["is_enriched"]["flat"].any()
    assert genes["fold_change"]["a", "A"] == pytest.approx(15, rel=0.07)
    assert genes.index[genes["is_marker"]].tolist() == [("a", "A"), ("c", "C")]
    # Maps and pictures must read the counts as the scores did.
    (run,) = result_log_counts(atlas, result, atlas["present"].values).rows(whole_sections=True)
    assert run.matrix.compute().toarray() == pytest.approx(np.log1p(data.X), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_flat_gene_is_no_marker_where_a_bright_one_falls(seed):
    """At equal depth, each of the nine flat genes is twice as high in B. Its raw counts are not."""
    random, region = np.random.default_rng(seed), np.repeat(list("AB"), 1000)
    rates = np.full((2000, 10), 5.0)
    rates[region == "A", 0] = 60
    position = np.column_stack([np.arange(2000), 1000 * random.random(2000)])
    data = anndata.AnnData(random.poisson(rates).astype(np.float32), obsm={"spatial": position})
    data.obs["region"], data.var_names = region, [f"g{gene}" for gene in range(10)]
    genes = gene_table(find_markers(brainscale.read_atlas(data, label_column="region")))
    assert genes.loc[genes["is_enriched"], ["gene", "region", "is_marker"]].values.tolist() == [
        ["g0", "A", True]
    ]
