"""The shared panel, and `label`, on simulated tissue."""

import numpy as np
import pandas as pd
import pytest

import brainscale
from brainscale import BrainscaleError, find_markers, label_accuracy, label_places, label_table, shared_tables
from brainscale.markers.panel import classifier, shared_panel
from brainscale.markers.panel.accuracy import Classes, FoldResults, conclude
from brainscale.markers.panel.cross_validation import HeldOutCalls, PlaceSample
from brainscale.markers.report import label_chapter
from brainscale.markers.report.shared_panel import shared_findings, shared_notes
from tests.markers import reference
from tests.markers.tissue import PLACES, atlas_of, bands

NEW_COUNTS, NEW_LABELS = bands(1, seed=9, fold=3)


def panel_of(atlas, size=3, **options):
    return find_markers(atlas, shared_panel=size, panel_size=0, **options)


def genes_of(result):
    return shared_tables(result)["shared_panel"].gene.tolist()


def accuracy(atlas, panel):
    return label_accuracy(label_places(atlas, panel)).balanced_accuracy[0]


@pytest.fixture(scope="module")
def panel():
    return panel_of(atlas_of(*bands(fold=3), "xyz"), 6)


def test_the_planted_genes_come_first_and_beat_the_baselines(panel):
    tables = shared_tables(panel)
    genes, curve = tables["shared_panel"], tables["shared_sizes"].set_index("size")
    assert set(genes.gene[:3]) == {"g0", "g1", "g2"}
    assert 2 <= genes.recommended.sum() <= 4
    assert curve.index.tolist() == [1, 2, 3, 4, 5, 6]
    assert curve.accuracy_heldout[3] > 0.95 > 0.8 > curve.loc[3, ["most_expressed", "random"]].max()
    assert (curve.chance == 1 / 3).all()
    assert set(curve.held_out) == {"animals"}
    recall, confusion = tables["shared_recall"], tables["shared_confusion"]
    assert recall.places.tolist() == [PLACES] * 3
    assert recall.recall.mean() == pytest.approx(curve.accuracy_heldout[6])
    np.testing.assert_allclose(confusion.query("region == called").share, recall.recall)


def test_it_says_when_the_most_expressed_genes_beat_the_panel_in_every_fold():
    result = panel_of(atlas_of(*bands(fold=1.6), "xyz"))
    assert "most expressed genes do better" not in " ".join(shared_findings(result))
    result.shared_accuracy[0, 1, -1] = result.shared_fold_accuracy.max() + 0.01
    assert "most expressed genes do better" in " ".join(shared_findings(result))


def test_a_folds_accuracy_is_what_label_gets_from_the_other_animals(monkeypatch):
    monkeypatch.setattr("brainscale.markers.panel.cross_validation.DRIFTS", (0.01,))
    counts, labels = bands(fold=1.6)
    reported = panel_of(atlas_of(counts, labels, "xyz")).shared_fold_accuracy[0, 2]
    trained = panel_of(atlas_of(counts[:2], labels[:2], "xy"))
    assert 0.6 < reported < 0.98
    assert accuracy(atlas_of(counts[2:], labels[2:]), trained) == pytest.approx(reported.item(), abs=0.005)


def test_shuffled_labels_give_no_panel_to_label_with(monkeypatch):
    monkeypatch.setattr(shared_panel, "CANDIDATES", 20)  # So that each fold shortlists its own genes.
    counts, labels = bands(genes=200)
    result = panel_of(atlas_of(counts, np.random.default_rng(0).permuted(labels, axis=1)), 5)
    assert result.shared_accuracy[0, 0, -1] == pytest.approx(1 / 3, abs=0.05)
    assert shared_findings(result)[0].startswith("No shared panel tells the regions apart")
    assert not shared_tables(result)["shared_panel"].recommended.any()
    with pytest.raises(BrainscaleError, match="not shown to beat chance"):
        label_places(atlas_of(counts, labels), result)
    assert set(genes_of(panel_of(atlas_of(counts, labels)))) == {"g0", "g1", "g2"}


def test_blocks_are_held_out_with_a_margin_as_wide_as_the_pooling():
    position, fold = np.column_stack([np.zeros(20), np.arange(20.0)]), np.arange(20) // 4
    sample = PlaceSample.of(
        np.ones((20, 1)), position, fold, np.arange(20), np.zeros((20, 1), int), [], 4, (True,)
    )
    assert np.flatnonzero(sample.training_labels(2)[0] < 0).tolist() == [6, 7, 8, 9, 10, 11, 12, 13]
    result = panel_of(atlas_of(*bands(1, scale=2)))
    assert (result.shared_held_out[0], result.classifier_pools.values.tolist()) == ("spatial blocks", [6])


def test_it_says_why_it_has_fewer_genes_and_keeps_the_rules():
    symbols = ["Twice", "Twice", *(f"g{gene}" for gene in range(2, 6))]
    result = panel_of(atlas_of(*bands(genes=6), symbols=symbols), 6, force="g5", exclude="g4")
    genes = genes_of(result)
    assert (genes[0], len(genes), "g4" in genes) == ("g5", 4, False)
    assert result.shared_size.values.tolist() == [1, 2, 3, 4]
    assert shared_notes(result) == [
        "The shared panel has 4 genes, not 6: no other gene is usable and allowed."
    ]


def test_one_panel_serves_two_columns():
    def typed(sections, seed):
        (counts, labels), random = bands(sections, seed=seed), np.random.default_rng(seed)
        kind = random.integers(2, size=labels.shape)
        counts[..., 7] += random.poisson(40 * kind)
        return atlas_of(counts, labels, cell_type=np.array(["glia", "neuron"])[kind.ravel()])

    assert "g7" not in genes_of(panel_of(typed(3, 0)))
    both = panel_of(typed(3, 0), shared_column="cell_type")
    assert "g7" in genes_of(both)
    labelled = label_places(typed(1, 1), both)
    scores = label_accuracy(labelled)
    assert scores.column.tolist() == ["region", "cell_type"]
    assert (scores.balanced_accuracy > 0.9).all()
    assert {"cell_type", "cell_type_probability"} <= set(label_table(labelled))


def test_a_large_tissue_is_sampled_by_class(monkeypatch):
    monkeypatch.setattr(shared_panel, "SAMPLED_PLACES", 330)
    counts, labels = bands()
    labels[:, :30] = 4
    places = shared_tables(panel_of(atlas_of(counts, labels)))["shared_recall"].places
    assert places.tolist() == [103, 103, 104, 90]


def test_volumes_get_a_panel_of_their_finest_regions_whatever_the_staining():
    labels, volumes = reference.toy_volumes(signal=4)
    volumes[2, 5] = np.nan
    strength = 2.0 ** np.arange(-7, 7).reshape(-1, 1, 1, 1)
    atlas, stained = (reference.atlas_of(labels, v) for v in (volumes, volumes * strength))
    result = panel_of(atlas, 8, eigen=False)
    assert genes_of(panel_of(stained, 8, eigen=False)) == genes_of(result)
    assert result.class_name.values.tolist() == ["A", "B", "C", "D"]
    assert shared_notes(result)[0].endswith("separate pairs of sections: D.")
    assert accuracy(atlas, result) > 0.9
    assert panel_of(atlas, regions="P", eigen=False).class_name.values.tolist() == ["P", "(other)"]
    with pytest.raises(BrainscaleError, match="labels only volumes"):
        label_places(atlas_of(NEW_COUNTS, NEW_LABELS), result)


def test_a_sample_of_the_panels_genes_alone_is_labelled_without_its_labels(panel, monkeypatch):
    whole = label_places(atlas_of(NEW_COUNTS, NEW_LABELS), panel)
    assert label_accuracy(whole).balanced_accuracy[0] > 0.95
    columns = panel.shared_members.values[::-1]
    bare = atlas_of(NEW_COUNTS[..., columns], 0 * NEW_LABELS, symbols=[f"G{gene}" for gene in columns])
    monkeypatch.setattr(classifier, "VALUES_AT_ONCE", 1000)
    result = label_places(bare, panel)
    pd.testing.assert_frame_equal(label_table(result), label_table(whole), atol=1e-5)
    assert list(label_table(result))[:4] == ["place", "section", "region", "probability"]
    assert label_accuracy(result).places[0] == 0


@pytest.mark.parametrize("depth", [1, 8])
def test_a_crop_of_one_region_is_labelled_at_another_depth_too(panel, depth):
    counts = (
        np.random.default_rng(0).poisson(depth * bands(1, seed=9, fold=3)[0]) if depth != 1 else NEW_COUNTS
    )
    crop = atlas_of(counts.astype(np.float32), NEW_LABELS).isel(voxel=slice(0, PLACES // 3))
    result = label_places(crop, panel)
    called = label_table(result).region.dropna()
    assert len(called) > 0.7 * PLACES / 3
    assert (called == "A").mean() > 0.95
    assert any("Rescaled" in note for note in label_chapter.notes(result)) == (depth != 1)


def test_unlike_tissue_is_marked_and_a_sample_of_nothing_else_is_refused(panel):
    counts, labels = bands(2, seed=9, fold=3)
    counts[1, :, :3] *= np.array([30, 1, 30], np.float32)
    counts[0, :36, 1] += 300
    counts[0, -36:], labels[0, :36] = 0, 4
    result = label_places(atlas_of(counts, labels), panel)
    table = label_table(result)
    assert table.region.isna().equals(table.note != "")
    assert table.probability.isna().equals(table.note != "")
    assert set(table.note[:36]) == {"unlike the training tissue"}
    assert set(table.note[84:132]) == {""}
    assert set(table.note[PLACES - 12 : PLACES]) == {"none of the panel's genes is found here"}
    assert set(table.note[PLACES:]) == {"in a section unlike the training tissue"}
    assert "labels N, so they are not scored. Of their 36 spots, 0 were" in label_chapter.notes(result)[-1]
    with pytest.raises(BrainscaleError, match="unlike the training tissue"):
        label_places(atlas_of(counts[1:], labels[1:]), panel)


def test_a_donor_with_its_own_levels_and_mix_is_labelled_and_its_factors_are_found(panel):
    factor = np.random.default_rng(3).uniform(0.2, 0.9, 20)
    factor[:3] = 0.9, 0.2, 0.5
    counts, labels = bands(1, seed=9, fold=3, scale=2)
    thinned = np.random.default_rng(0).binomial(counts.astype(int), factor).astype(np.float32)
    result = label_places(atlas_of(thinned, labels).isel(voxel=slice(0, 3 * PLACES + 24)), panel)
    assert label_accuracy(result).balanced_accuracy[0] > 0.9
    np.testing.assert_allclose(result.gene_factor[0], factor[panel.shared_members], rtol=0.2)
    right = (result.called == result.given).mean().item()
    assert result.probability.mean() == pytest.approx(right, abs=0.05)


def test_the_training_tissue_is_recognized_section_by_section(panel):
    counts, labels = bands(fold=3)
    whole = label_places(atlas_of(counts, labels), panel)
    assert "This is the tissue that trained the panel" in label_chapter.summary(whole)[0]
    assert "The choice was only among the" in label_chapter.summary(whole)[0]
    mixed = label_places(atlas_of(np.concatenate([NEW_COUNTS, counts[2:]]), labels[:2]), panel)
    assert mixed.is_training.values.tolist() == [False, True]
    assert "Section s1 of this sample trained the panel" in label_chapter.summary(mixed)[0]


def test_cell_types_are_given_where_the_regions_are_unfamiliar():
    def typed(sections, seed, is_new):
        (counts, labels), random = bands(sections, seed=seed, scale=2), np.random.default_rng(seed)
        kind = random.integers(2, size=labels.shape)
        if is_new:  # Each type keeps to one side: every cell is familiar, but hardly any neighbourhood is.
            kind[:] = np.arange(labels.shape[1]) % 24 >= 12
        counts[..., 7] += random.poisson(200 * kind)
        counts[..., 8] += random.poisson(200 * (1 - kind))
        return atlas_of(counts, labels, cell_type=np.array(["a", "b"])[kind.ravel()])

    both = panel_of(typed(2, 0, False), 5, shared_column="cell_type", force="g7,g8")
    assert both.classifier_is_pooled.values.tolist() == [True, False]
    assert "accuracy_heldout_cell_type" in shared_tables(both)["shared_panel"]
    result = label_places(typed(1, 1, True), both)
    table = label_table(result)
    assert table.region.isna().mean() > 0.5
    assert table.note[table.region.isna()].str.contains("unlike").all()
    assert label_accuracy(result).balanced_accuracy[1] > 0.95


def test_accuracy_lies_within_its_folds_however_unevenly_they_hold_the_classes():
    # Each class is called right in the fold that has most of it, and wrong in the other.
    tried, hits = np.array([[90, 10], [10, 90]]), np.array([[90, 0], [0, 90]])
    outcome = HeldOutCalls(np.zeros((1, 2, 2), int), None, None)
    folds = FoldResults(
        [hits[:, None, None]] * 3, [tried], [outcome] * 2, [np.zeros(1)] * 2, np.ones(1, int), np.arange(3)
    )
    found, _ = conclude(Classes(["region"], ["A", "B"], np.zeros(2, int)), folds, np.zeros(1), 0)
    assert found["shared_accuracy"][0, 0, 0] == pytest.approx(0.9)
    np.testing.assert_allclose(found["shared_fold_accuracy"], [[0.9, 0.9]])


def test_probes_go_to_accuracy_markers_and_variation_within_the_budget():
    counts, labels = bands(genes=80, fold=8)
    random = np.random.default_rng(1)
    counts[..., 10:22] += random.poisson(25 * (labels == 1)[..., None], (3, PLACES, 12))
    counts[..., 30:36] += random.poisson(12 * (random.random(labels.shape) < 0.2)[..., None], (3, PLACES, 6))
    counts[..., 40:43] *= 100
    atlas = atlas_of(counts, labels, "xyz")
    table = shared_tables(panel_of(atlas, 16))["shared_panel"].set_index("gene")
    assert table.reason.drop_duplicates().tolist() == ["accuracy", "marker", "variation"]
    assert set(table.query("reason == 'marker'").marker_of) == {"A"}
    assert table.query("reason == 'variation'").index[0] in [f"g{gene}" for gene in range(30, 36)]
    assert not table.index.isin(["g40", "g41", "g42"]).any()
    levels = counts.mean(axis=(0, 1))[[int(gene[1:]) for gene in table.index]]
    np.testing.assert_allclose(table.share_of_counts, levels / levels.sum(), rtol=1e-5)
    tight = panel_of(atlas, 16, shared_budget=70)
    assert tight.shared_level.sum() <= 70 < levels.sum()
    with pytest.raises(BrainscaleError, match="over `shared_budget`"):
        panel_of(atlas, 16, shared_budget=70, force="g40")


def changed(gene, value):
    counts, labels = bands(2, seed=9, fold=3)
    counts[1, :, gene] = value
    return atlas_of(counts, labels)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: changed(5, 1).drop_sel(gene=["g1"]), "lacks 1 of the panel's 6 genes: g1"),
        (lambda: changed(1, np.nan), "g1 of the panel went unmeasured"),
        (lambda: changed(1, 0), "Section s1 has no count of g1"),
        (lambda: atlas_of(NEW_COUNTS - 1.5, NEW_LABELS).assign_attrs(unit="unknown"), "trained on counts"),
        (lambda: changed(5, 1).assign_attrs(layout="table"), "no positions"),
    ],
)
def test_what_cannot_be_labelled_is_refused(panel, make, message):
    with pytest.raises(BrainscaleError, match=message):
        label_places(make(), panel)


def test_a_donor_may_lack_a_gene_that_the_panel_does_not_need():
    counts, labels = bands(fold=3)
    counts[..., 19] = np.random.default_rng(0).poisson(30 * (np.arange(PLACES) % 12 < 4), (3, PLACES))
    panel = panel_of(atlas_of(counts, labels, "xyz"), 6, force="g19")
    assert accuracy(changed(19, 0), panel) > 0.95


@pytest.mark.parametrize("share", [0.2, 1])
def test_a_probe_that_shows_only_background_is_left_out_and_a_weak_one_is_not(panel, share):
    (counts, labels), random = bands(2, seed=9, fold=3, scale=2), np.random.default_rng(0)
    counts[0, :, 0] = random.binomial(counts[0, :, 0].astype(int), 0.25)
    counts[1, :, 0] = random.poisson(share * counts[1, :, 0].mean(), counts.shape[1])
    result = label_places(atlas_of(counts, labels), panel)
    left_out = label_chapter.tables(result)["gene_factors"].query("is_left_out")
    assert left_out[["section", "gene"]].to_numpy().tolist() == [["s1", "g0"]]
    assert any(note.endswith("probes: g0 (section s1).") for note in label_chapter.notes(result))
    second = result.isel(place=result.place_slice.values == 1)
    right = (second.called == second.given).mean().item()
    assert right > 0.9
    assert second.probability.mean() == pytest.approx(right, abs=0.05)


def test_a_classifier_without_a_gene_is_the_one_that_was_trained_without_it(monkeypatch):
    monkeypatch.setattr("brainscale.markers.panel.cross_validation.DRIFTS", (0.01,))
    atlas = atlas_of(*bands(fold=3), "xyz")
    three, two = panel_of(atlas, 3, force="g0,g1,g2"), panel_of(atlas, 2, force="g0,g2")
    kept = np.array([genes_of(three).index(gene) for gene in genes_of(two)])
    fewer = classifier.PanelClassifier.of(three).columns[0].among(kept)
    np.testing.assert_allclose(fewer.discriminant.weights, two.classifier_weights, atol=1e-3)
    np.testing.assert_allclose(fewer.discriminant.intercept, two.classifier_intercept, atol=1e-3)


def test_the_commands_in_a_pipeline(cli, tmp_path):
    brainscale.write_atlas(atlas_of(*bands(fold=3), "xyz"), tmp_path / "old.zarr")
    brainscale.write_atlas(atlas_of(NEW_COUNTS, NEW_LABELS), tmp_path / "new.zarr")
    steps = '[steps.markers]\natlas = "old.zarr"\n{}\n[steps.label]\natlas = "new.zarr"\npanel = "@markers"\n'
    (tmp_path / "study.toml").write_text(steps.format(""))
    assert "needs a shared panel" in cli("run", tmp_path / "study.toml", "-o", tmp_path / "out", fails=True)
    (tmp_path / "study.toml").write_text(steps.format("shared_panel = 3"))
    cli("run", tmp_path / "study.toml", "-o", tmp_path / "out")
    output = cli(
        "label", tmp_path / "new.zarr", "--panel", tmp_path / "out" / "markers", "-o", tmp_path / "own"
    )
    assert "where chance is 0.333" in output
    table = pd.read_csv(tmp_path / "own" / "labels.csv")
    pd.testing.assert_frame_equal(table, pd.read_csv(tmp_path / "out" / "label" / "labels.csv"))
    assert table[["place", "section"]].iloc[5].tolist() == ["s0p5", "s0"]
    right = (table.region == np.array(["", "A", "B", "C"])[NEW_LABELS[0]]).mean()
    assert pd.read_csv(tmp_path / "own" / "accuracy.csv").balanced_accuracy[0] == pytest.approx(
        right, abs=1e-5
    )
    data = brainscale.to_anndata(tmp_path / "own")
    assert data.obs["label_region"].dropna().to_dict() == table.set_index("place").region.dropna().to_dict()
    data.write_h5ad(tmp_path / "labels.h5ad")
    refusal = cli(
        "label", tmp_path / "new.zarr", "--panel", tmp_path / "own", "-o", tmp_path / "no", fails=True
    )
    assert "--shared-panel" in refusal
