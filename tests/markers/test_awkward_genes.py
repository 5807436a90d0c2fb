"""Gaps, empty and collinear genes, and scores of 1 that mean nothing."""

import numpy as np
import pytest

from brainscale import BrainscaleError, find_markers, marker_maps, region_table, similar_genes, weighted_maps
from brainscale.markers.report.tables import (
    gene_table,
    lasso_table,
    left_out_table,
    locally_left_out_table,
    panel_table,
)
from tests.markers.reference import GRID, Plain, atlas_of, toy_volumes

QUICK = {"regions": "A", "validate": False}


def filled(labels, volumes, gene):
    return GRID.volume(weighted_maps(atlas_of(labels, volumes), {"set": {gene: 1}}).values[0])


def test_empty_rare_and_patchy_genes_are_left_out_and_listed():
    labels, volumes = toy_volumes()
    volumes[0] = 0
    volumes[1] = 0
    volumes[1, :9, 0, 0] = 1
    volumes[2, :, :, 4:] = np.nan  # A sagittal experiment.
    result = find_markers(atlas_of(labels, volumes), **QUICK)
    assert left_out_table(result).values.tolist() == [
        ["g0", "non-zero in fewer than 10 voxels"],
        ["g1", "non-zero in fewer than 10 voxels"],
        ["g2", "missing in over 20% of the tissue"],
    ]
    clean = find_markers(atlas_of(labels, volumes[3:]), **QUICK)
    np.testing.assert_allclose(result.eigen_weights, clean.eigen_weights)
    assert result.average_reference == pytest.approx(clean.average_reference.item())
    assert "g2" in find_markers(atlas_of(labels, volumes), hemisphere="left", midline=0.7, **QUICK).gene
    with pytest.raises(BrainscaleError, match=r"No gene can be used.*`hemisphere`"):
        find_markers(atlas_of(labels, volumes[:3]), **QUICK)


@pytest.mark.parametrize("value", [-0.5, np.inf])
def test_z_scores_are_refused_with_the_cause(value):
    labels, volumes = toy_volumes()
    volumes[4, 2, 2, 2] = value
    with pytest.raises(BrainscaleError, match=r"negative or infinite for g4.*z-scores"):
        find_markers(atlas_of(labels, volumes))


def test_a_lost_section_is_filled_from_its_neighbours():
    labels, volumes = toy_volumes()
    volumes[0, 5] = volumes[1, 10:] = np.nan
    tissue = labels[5] > 0
    np.testing.assert_allclose(
        filled(labels, volumes, "g0")[5][tissue], volumes[0, [4, 6]].mean(0)[tissue], 1e-6
    )
    np.testing.assert_array_equal(filled(labels, volumes, "g1")[11][tissue], volumes[1, 9][tissue])


@pytest.mark.parametrize("measured", [0, 0.6])
def test_filled_gaps_make_no_marker(measured):
    labels, volumes = toy_volumes(2)
    volumes[0, 3:7, 3:, :4] = 1000
    volumes[0, labels == 5] = np.where(np.arange(12) < 12 * measured, 1, np.nan)
    result = find_markers(atlas_of(labels, volumes), regions="D,C", eigen=False, validate=False)
    assert result.measured_fraction.sel(gene="g0").values == pytest.approx([np.ceil(12 * measured) / 12, 1])
    assert locally_left_out_table(result).values.tolist() == [
        ["D", "g0", "mostly not measured in the region"]
    ]
    assert "g0" not in str(region_table(result).iloc[0].tolist())
    for table in (gene_table(result), panel_table(result), lasso_table(result)):
        assert set(table[table.region == "D"].gene) == {"g1"}


def test_contrast_is_taken_over_the_measured_voxels():
    labels, volumes = toy_volumes()
    volumes[0, 5] = np.nan
    known = (labels > 0) & np.isfinite(volumes[0])
    expected = np.corrcoef(volumes[0][known], labels[known] == 2)[0, 1]
    assert find_markers(atlas_of(labels, volumes), **QUICK).contrast[0, 0] == pytest.approx(expected)


def test_a_rare_gene_that_fills_a_small_region_is_its_marker():
    labels, volumes = toy_volumes()
    labels[labels == 5], labels[:9, 5, 0] = 4, 5
    volumes[3] = labels == 5
    row = region_table(find_markers(atlas_of(labels, volumes), regions="D", eigen=False)).iloc[0]
    assert (row.voxels, row.best_gene, row.best_fitting_gene, row.panel) == (9, "g3", "g3", "g3")


def test_an_island_with_no_measured_neighbour_takes_the_mean():
    labels, volumes = toy_volumes()
    labels[10] = 0
    volumes[0, 11] = np.nan
    assert filled(labels, volumes, "g0")[11, 0, 0] == pytest.approx(volumes[0, :10][labels[:10] > 0].mean())


def test_a_gap_does_not_make_a_gene_look_localized_unless_asked():
    labels, volumes = toy_volumes()
    volumes[0] = 1
    volumes[0, :2, 2:] = np.nan
    atlas = atlas_of(labels, volumes)
    result, zeroed = find_markers(atlas, **QUICK), find_markers(atlas, missing="zero", **QUICK)
    assert result.localization[0, 0] == pytest.approx(result.uniform_reference.item())
    plain = Plain(np.nan_to_num(volumes), labels == 2, labels > 0)
    np.testing.assert_allclose(zeroed.localization[0], plain.localization(plain.E))
    signal = GRID.volume(marker_maps(atlas, zeroed, "eigen").values[0])
    np.testing.assert_allclose(signal[labels > 0], plain.E @ zeroed.eigen_weights.values[0], atol=1e-7)


@pytest.mark.parametrize("scale", ["unit", "raw"])
def test_collinear_genes_change_no_eigenvector_score(scale):
    labels, volumes = toy_volumes()
    extra = np.concatenate([volumes, volumes[:4], [volumes[4] + 3 * volumes[5]]])
    atlas = atlas_of(labels, extra)
    clean, result = (find_markers(a, regions="A,C", scale=scale) for a in (atlas_of(labels, volumes), atlas))
    for name in ("eigen_score", "eigen_score_heldout"):
        np.testing.assert_allclose(result[name], clean[name], rtol=1e-6)
    np.testing.assert_allclose(result.eigen_weights[:, :4], result.eigen_weights[:, 14:18], rtol=1e-6)
    np.testing.assert_allclose(result.path_score[:, -1], clean.path_score[:, -1], rtol=1e-6)
    # The lasso's optimality conditions hold although its Gram matrix is singular.
    plain, weights = Plain(extra, labels == 2, labels > 0), result.lasso_weights.values[0]
    norm = np.linalg.norm(plain.E, axis=0) if scale == "unit" else 1
    gradient = 2 * plain.E.T @ (plain.chi - plain.E @ weights) / norm / (0.01 * result.lambda_max.values[0])
    assert gradient.max() < 1 + 1e-6
    np.testing.assert_allclose(gradient[weights > 0], 1, atol=1e-6)


def test_more_genes_than_voxels_outside_gives_no_score_of_one():
    labels, volumes = toy_volumes(genes=250)
    atlas = atlas_of(labels, volumes)
    result = find_markers(atlas, regions="A,C,P+C+D", panel_size=2)
    assert result.eigen_score.notnull().values.tolist() == [True, False, False]
    assert "more genes (250) than places outside the region (204)" in result.note.values[1]
    assert "--ridge" in result.note.values[1]
    assert "no tissue lies outside" in result.note.values[2]
    repeated = atlas.assign(symbol=("gene", np.repeat(atlas["symbol"].values[::2], 2)))
    assert "more experiments (250)" in find_markers(repeated, regions="C", panel_size=0).note.item()
    assert result.eigen_weights[1:].isnull().all()
    assert result[["lasso_score_heldout", "panel_score_heldout"]].to_dataarray().notnull().all()
    ridged = find_markers(atlas, regions="C,P+C+D", ridge="auto", panel_size=0)
    assert ridged.eigen_score_heldout[0] < ridged.eigen_score[0] < 0.9999
    assert np.isnan(ridged.eigen_score[1])


def test_the_rank_test_applies_in_each_training_fold():
    ours = find_markers(atlas_of(*toy_volumes(genes=170)), regions="C", panel_size=0).isel(region=0)
    assert ours.eigen_score < 1
    assert np.isnan(ours.eigen_score_heldout)
    assert "in a training fold, there are more genes (170)" in ours.note.item()


def test_a_lower_rank_outside_the_region_gives_no_score_of_one():
    labels, volumes = toy_volumes()
    volumes[1] = np.where(labels == 2, volumes[1], 2 * volumes[0])
    ours = find_markers(atlas_of(labels, volumes), **QUICK).isel(region=0)
    assert np.isnan(ours.eigen_score)
    assert "lower rank outside" in ours.note.item()


def test_a_gene_that_lives_in_one_fold_breaks_nothing():
    labels, volumes = toy_volumes()
    volumes[0, 2:] = 0
    ours = find_markers(atlas_of(labels, volumes), regions="A").isel(region=0)
    assert all(
        0 < ours[f"{kind}_score_heldout"] < ours[f"{kind}_score"] for kind in ("eigen", "lasso", "panel")
    )


def test_the_second_atlas_keeps_the_best_correlated_three_quarters():
    labels, volumes = toy_volumes(genes=9)
    random = np.random.default_rng(1)
    noise = volumes.std(axis=(1, 2, 3), keepdims=True) * np.arange(1, 10).reshape(-1, 1, 1, 1) ** 2 / 10
    sagittal = (volumes + noise * random.random(volumes.shape))[:8].astype(np.float32)
    sagittal[..., 4:] = np.nan
    second = atlas_of(labels, sagittal[::-1], [f"G{gene}" for gene in range(8)][::-1])
    result = find_markers(atlas_of(labels, volumes), second_atlas=second, **QUICK)
    common = (labels > 0) & np.isfinite(sagittal[0])
    expected = np.array([np.corrcoef(volumes[g][common], sagittal[g][common])[0, 1] for g in range(8)])
    best = np.sort(np.argsort(-expected)[:6])
    assert list(result.gene.values) == [f"g{gene}" for gene in best]
    np.testing.assert_allclose(result.correlation, expected[best], rtol=1e-6)
    assert dict(left_out_table(result).values)["g8"] == "not in the second atlas"
    with pytest.raises(BrainscaleError, match=r"another grid: \(10, 6, 8\)"):
        find_markers(atlas_of(labels, volumes), second_atlas=atlas_of(labels[:10], sagittal[:, :10]))


def test_similar_genes_are_ranked_by_cosine():
    labels, volumes = toy_volumes()
    volumes[0] = 0
    result = similar_genes(atlas_of(labels, volumes), "G3")
    unit = volumes[1:, labels > 0] / np.linalg.norm(
        volumes[1:, labels > 0].astype(float), axis=1, keepdims=True
    )
    order = np.argsort(-unit @ unit[2])[1:]
    assert list(result.gene.values) == [f"g{gene + 1}" for gene in order]
    np.testing.assert_allclose(result.cosine, (unit @ unit[2])[order])
    with pytest.raises(BrainscaleError, match="fewer than 10"):
        similar_genes(atlas_of(labels, volumes), "g0")
