"""Any region, against any tissue."""

import numpy as np
import pytest

from brainscale import BrainscaleError, Ontology, find_markers, places_atlas, simulate_atlas
from brainscale.atlas import Tissue
from brainscale.design.folds.places import possible_partitions
from brainscale.markers import kinds
from brainscale.markers.report.tables import locally_left_out_table
from tests.markers.reference import Plain, atlas_of, toy_volumes

LABELS, VOLUMES = toy_volumes()
COLUMN = np.indices(LABELS.shape)[2]
BOX = np.zeros(LABELS.shape, dtype=bool)
BOX[1:9, 3:, 5:] = True


@pytest.mark.parametrize(
    ("options", "region", "tissue"),
    [
        ({"regions": "a+D"}, np.isin(LABELS, [2, 5]), LABELS > 0),
        ({"masks": {"box": BOX}}, BOX, LABELS > 0),
        ({"regions": "P", "hemisphere": "right"}, LABELS == 3, (LABELS > 0) & (COLUMN >= 4)),
        ({"regions": "P", "hemisphere": "left", "midline": 0.5}, LABELS == 2, (LABELS > 0) & (COLUMN < 3)),
        ({"regions": "A", "against": "B+D"}, LABELS == 2, np.isin(LABELS, [2, 3, 5])),
        ({"regions": "A", "against": "P"}, LABELS == 2, np.isin(LABELS, [2, 3])),
    ],
)
def test_a_region_and_its_tissue(options, region, tissue):
    ours = find_markers(atlas_of(LABELS, VOLUMES), panel_size=0, **options).isel(region=0)
    plain = Plain(VOLUMES, region, tissue)
    assert (ours.voxels, ours.tissue_voxels) == (plain.inside.sum(), tissue.sum())
    np.testing.assert_allclose(ours.fitting, plain.fitting(plain.E))
    np.testing.assert_allclose(ours.average_reference, plain.localization(plain.E.mean(axis=1)))
    np.testing.assert_allclose(
        ours.eigen_score_heldout, plain.localization(plain.held_out(plain.eigen)), 1e-6
    )
    np.testing.assert_allclose(ours.lasso_score_heldout, plain.fitting(plain.held_out(plain.lasso)), 1e-6)


def test_within_is_measured_through_the_tissue():
    # A hairpin: the far arm is 0.4 mm away across the gap, and much further through the bend.
    labels = np.zeros((12, 6, 8), dtype=int)
    labels[:, :, 2] = labels[:, :, 4] = labels[11, :, 3] = 4
    labels[:2, :, 2] = 2
    result = find_markers(atlas_of(labels, VOLUMES), regions="A", within=0.6, panel_size=0)
    near = np.zeros(labels.shape, dtype=bool)
    near[:5, :, 2] = True
    plain = Plain(VOLUMES, labels == 2, near)
    assert result.tissue_voxels == near.sum()
    np.testing.assert_allclose(result.localization[0], plain.localization(plain.E))


def test_genes_are_filtered_in_each_regions_own_tissue():
    volumes = VOLUMES.copy()
    volumes[0, :, :3, :5] = 0
    volumes[0, 0, 0, 0] = 1
    result = find_markers(atlas_of(LABELS, volumes), regions="A,B", within=0.2)
    assert result.localization.sel(gene="g0").isnull().values.tolist() == [True, False]
    assert result.panel_weights.sel(gene="g0", region="A") == 0
    assert locally_left_out_table(result).values.tolist() == [["A", "g0", "non-zero in fewer than 10 voxels"]]


def test_a_planted_local_marker_is_missed_globally_and_found_within():
    atlas = simulate_atlas(genes=300).compute()
    local = atlas.planted_region[atlas.planted_role == "local marker"].to_series()
    options = {"regions": list(local), "eigen": False, "validate": False, "panel_size": 0}
    whole, near = find_markers(atlas, **options), find_markers(atlas, within=0.4, **options)
    # The third has lost a section, which is much of its margin.
    measured = {g: r for g, r in local.items() if not near.gene_status.sel(gene=g, region=r)}
    assert len(measured) == 2
    for gene, region in measured.items():
        overall, nearby = (result.fitting.sel(region=region) for result in (whole, near))
        assert overall.idxmax() != gene
        assert nearby.idxmax() == gene
        assert overall.sel(gene=gene) < 0.25 < 0.9 < nearby.sel(gene=gene)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": "EMPTY"}, "EMPTY is empty"),
        ({"regions": "EMTY"}, "Did you mean EMPTY"),
        ({"regions": "P", "against": "A"}, "A lies wholly inside P"),
        ({"masks": {"m": LABELS == 0}}, "covers no labelled voxel"),
        ({"masks": {"m": BOX[1:]}}, r"\(11, 6, 8\) does not fit"),
        ({"within": 0.1}, "No other tissue lies within 0.1 mm"),
        ({"within": 400}, "in millimetres, and 400 is more than the whole tissue"),
        ({"regions": "A", "against": "B,D"}, r"For a union, write B\+D"),
        ({"midline": 0.7}, "choose the left or right hemisphere"),
        ({"hemisphere": "left", "midline": 700}, "outside the atlas.* 0 and 1.4 mm"),
        ({"genes": ["g1"], "exclude": "g1"}, "Every usable gene is excluded"),
        ({"second_atlas": "sagittal.zarr"}, "does not exist"),
        ({"genes": ["gg1"]}, "0 of the 1 listed genes.*Did you mean g1"),
    ],
)
def test_mistakes_get_their_cause(options, message):
    with pytest.raises(BrainscaleError, match=message):
        find_markers(atlas_of(LABELS, VOLUMES), **options)


def test_a_midline_that_the_annotation_does_not_show_is_asked_for():
    with pytest.raises(BrainscaleError, match="`midline`"):
        find_markers(atlas_of(np.where(COLUMN < 5, 2, 4), VOLUMES), hemisphere="left")


def test_the_sliver_that_one_hemispheres_labels_spill_over_is_no_hemisphere():
    labels = np.where(COLUMN < 4, LABELS, 0)
    labels[:, 0, 4] = 2
    with pytest.raises(BrainscaleError, match="only 12 of its 300 voxels are on the right"):
        find_markers(atlas_of(labels, VOLUMES), hemisphere="right")


def test_a_region_with_nothing_to_compare_with_says_so():
    options = {"eigen": False, "validate": False, "panel_size": 0}
    result = find_markers(atlas_of(LABELS, VOLUMES), regions="P+C+D,A", **options)
    assert ["Nothing to compare" in note for note in result.note.values] == [True, False]


def test_an_atlas_that_lacks_names_or_dimensions_gets_the_remedy():
    atlas = atlas_of(LABELS, VOLUMES, ontology=None)
    with pytest.raises(BrainscaleError, match="give their `ontology`"):
        find_markers(atlas, regions="A")
    for changed in (atlas.sel(slice=3), atlas.transpose("slice", ...)):
        with pytest.raises(BrainscaleError, match="select with lists"):
            find_markers(changed)


def test_names_with_commas_and_large_ids_stay_distinct():
    ids = np.array([0, 0, 312782578, 312782582, 4, 5])
    ontology = Ontology([312782578, 312782582, 4], ["CUL4, 5", "NA", "CUL4"])
    atlas = atlas_of(ids[LABELS], VOLUMES, ontology=ontology)
    result = find_markers(atlas, regions="CUL4, 5,NA,5,CUL4", panel_size=0, validate=False)
    assert list(result.region.values) == ["CUL4, 5", "NA", "5", "CUL4"]
    assert result.voxels.values.tolist() == [(label == LABELS).sum() for label in (2, 3, 5, 4)]


def spots(unit="mm"):
    rows, columns = (axis.ravel() for axis in np.indices((20, 20)))
    position = np.stack([np.full(400, np.nan), rows * 0.1, columns * 0.1], axis=1)[:, None]
    region_id = np.where(rows < 8, 2, 4)[:, None]
    expression = (
        np.random.default_rng(0).random((400, 6, 1)) + (region_id == 2)[..., None] * np.eye(6)[2, :, None]
    )
    return places_atlas(
        expression, list("abcdef"), region_id=region_id, position=position, position_unit=unit
    )


def test_one_section_of_spots_is_held_out_in_blocks():
    atlas = spots()
    (split,) = possible_partitions(atlas, Tissue.of(atlas), None)
    fold, scheme = split.fold, split.name
    blocks = fold.reshape(5, 4, 5, 4)
    assert scheme == "spatial blocks"
    assert (blocks == blocks[:, :1, :, :1]).all()
    assert np.bincount(fold).tolist() == [80] * 5
    result = find_markers(atlas, regions="2", within=0.2, measure="fitting")
    assert result.tissue_voxels == 200
    assert result.fitting[0].idxmax() == "c"
    assert result.panel_score_heldout > 0.9
    with pytest.raises(BrainscaleError, match="millimetres"):
        find_markers(spots("unknown"), within=0.2)
    with pytest.raises(BrainscaleError, match="`label_column`"):
        find_markers(places_atlas(atlas.expression.values, list("abcdef")))


def test_the_terminal_counts_a_gene_once_and_puts_markers_first_in_a_long_table(monkeypatch):
    values = np.random.default_rng(0).uniform(1, 2, (3, *LABELS.shape))
    values[0, LABELS == 4] += 20
    result = find_markers(atlas_of(LABELS, values, ["x", "y", "y"]), panel_size=0)
    headline, in_order = kinds.MARKERS.summary(result)
    assert "among 2 genes in 3 experiments" in headline
    assert in_order["best_gene"].iloc[0] == "-"
    monkeypatch.setattr(kinds, "TERMINAL_ROWS", 2)
    assert kinds.MARKERS.summary(result)[1]["region"].iloc[0] == "C"
