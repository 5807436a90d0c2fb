import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from brainscale import BrainscaleError, Ontology, annotate, open_atlas, read_atlas, to_anndata, write_atlas
from brainscale.atlas import Expression
from brainscale.atlas.expression import sparse_rows, tiles

KINDS = {"dense": np.array, "csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}
COUNTS = np.random.default_rng(0).poisson(0.8, (23, 7))


def cells(kind="csr"):
    """Three sections of unequal size, their rows shuffled together."""
    random = np.random.default_rng(1)
    obs = pd.DataFrame(
        {
            "library_id": random.permutation(["s10"] * 12 + ["s2"] * 8 + ["s1"] * 3),
            "Layer": pd.Categorical([None, *random.choice(["upper", "deep"], 22)]),
        },
        index=[f"c{row}" for row in range(23)],
    )
    var = pd.DataFrame(index=[f"G{column}" for column in range(7)])
    return anndata.AnnData(KINDS[kind](COUNTS), obs, var, obsm={"spatial": random.random((23, 2))})


def save(data, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path)
    return path


def by_source_row(atlas, name):
    """A variable's values, in the order of the rows c0, c1..."""
    present = atlas.present.values
    order = np.argsort([int(place[1:]) for place in atlas.place_name.values[present]])
    return atlas[name].transpose("voxel", "slice", ...).values[present][order]


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_storage_gives_the_source_back_whatever_the_blocks(tmp_path, monkeypatch, kind, suffix):
    monkeypatch.setattr(tiles, "_MOST_VOXELS", 7)
    monkeypatch.setattr(tiles, "_CHUNK_VALUES", 20)
    monkeypatch.setattr("brainscale.readers.anndata.file._LEAST_ENTRIES_PER_PASS", 50)
    monkeypatch.setattr("brainscale.readers.anndata.file.free_bytes", lambda: 0)
    monkeypatch.setattr("brainscale.readers.anndata.file._MOST_SKIPPED", 10)
    monkeypatch.setattr("brainscale.readers.anndata.file._VALUES_PER_TOTAL", 224)
    monkeypatch.setattr("brainscale.readers.anndata.file._ENTRIES_AT_ONCE", 28)
    data = cells(kind)
    file = save(data, tmp_path / f"cells{suffix}")
    atlas = read_atlas(file, label_column="layer").compute()
    assert list(atlas.slice_name.values) == ["s1", "s2", "s10"]
    assert list(atlas.present.sum("voxel").values) == [3, 8, 12]
    assert (atlas.layout, atlas.unit) == ("spots", "counts")
    assert_array_equal(by_source_row(atlas, "expression"), COUNTS)
    assert atlas.expression.where(~atlas.present).isnull().all()
    assert_array_equal(by_source_row(atlas, "position")[:, :0:-1], data.obsm["spatial"])
    acronyms = np.array(["", *Ontology.of(atlas).acronyms])
    assert list(acronyms[by_source_row(atlas, "region_id")]) == list(
        data.obs["Layer"].astype(object).fillna("")
    )

    (tmp_path / "genes.txt").write_text("G1\nG5\nG6\n")
    scaled = read_atlas(file, normalize="depth", genes=tmp_path / "genes.txt")
    expected = 1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True)
    assert_allclose(by_source_row(scaled, "expression"), expected[:, [1, 5, 6]], rtol=1e-6)


@pytest.mark.parametrize("kind", ["csr", "csc", "in memory"])
def test_sparse_counts_reach_the_store_and_the_analyses_with_no_dense_step(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tiles, "_chunk", None)
    monkeypatch.setattr(sparse_rows, "_compress", None)
    data, expected = cells("csr" if kind == "in memory" else kind), np.where(COUNTS == 2, 0, COUNTS)
    data.X.data[data.X.data == 2] = 0  # Stored zeros are no counts.
    atlas = read_atlas(data if kind == "in memory" else save(data, tmp_path / "a.h5ad"), normalize="log")
    write_atlas(atlas, tmp_path / "a.zarr")
    write_atlas(open_atlas(tmp_path / "a.zarr"), tmp_path / "a.zarr", overwrite=True)
    for route in (atlas, open_atlas(tmp_path / "a.zarr")):
        assert_array_equal(
            Expression.of(route).counts().summary.detected.sum(axis=0), (expected > 0).sum(axis=0)
        )
        exported = to_anndata(route)[data.obs_names].X.toarray()
        assert_allclose(exported, np.log1p(1e4 * expected / expected.sum(axis=1)[:, None].clip(1)), rtol=1e-6)


def test_only_columns_that_markers_could_use_are_offered_as_labels(tmp_path):
    data = cells()
    data.obs = data.obs.assign(tissue="cortex", mouse=data.obs["library_id"], Genotype=data.obs["library_id"])
    data.obs["sex_inferred"] = np.where(data.obs["mouse"] == "s2", "F", "M")
    notes = read_atlas(save(data, tmp_path / "a.h5ad")).notes
    assert any(note.endswith("add --label-column: Layer.") for note in notes)


def test_layers_raw_symbols_and_ordered_sections(tmp_path):
    data = cells()
    data.var = pd.DataFrame({"feature_name": list("AABCDEF")}, index=[f"ENSMUSG0{n}" for n in range(7)])
    data.obs["library_id"] = pd.Categorical(data.obs["library_id"], ["s2", "s9", "s10", "s1"], ordered=True)
    data.raw = data
    data = data[:, :3].copy()
    data.layers["twice"], data.X = data.X * 2, data.X * 0.3
    file = save(data, tmp_path / "a.h5ad")
    atlas = read_atlas(file)
    assert (list(atlas.gene.values), atlas.unit) == (["A_1", "A_2", "B"], "unknown")
    assert list(atlas.slice_name.values) == ["s2", "s10", "s1"]
    assert "add --label-column: library_id, Layer" in atlas.notes[-1]
    assert_array_equal(by_source_row(read_atlas(file, layer="twice"), "expression"), 2 * COUNTS[:, :3])
    assert_array_equal(by_source_row(read_atlas(file, layer="raw"), "expression"), COUNTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "layr"}, "Did you mean Layer"),
        ({"layer": "counts"}, "no matrix 'counts'.*`layer`: X"),
        ({"positions_key": "umap"}, "It has: spatial"),
        ({"section_column": "Layer"}, "'c0' has no section"),
    ],
)
def test_a_wrong_name_gets_the_right_ones(tmp_path, options, message):
    with pytest.raises(BrainscaleError, match=message):
        read_atlas(save(cells(), tmp_path / "a.h5ad"), **options)


def test_damaged_and_oversized_files_are_refused(tmp_path):
    file = save(cells(), tmp_path / "a.h5ad")
    (tmp_path / "cut.h5ad").write_bytes(file.read_bytes()[:5000])
    with pytest.raises(BrainscaleError, match=r"cut\.h5ad is truncated"):
        read_atlas(tmp_path / "cut.h5ad")
    with h5py.File(file, "r+") as root:
        root["X/indices"][0] = 10**6
    with pytest.raises(BrainscaleError, match="damaged"):
        read_atlas(file).compute(scheduler="sync")  # Another thread would still have the file open.
    with h5py.File(file, "r+") as root:
        root["obs"].create_dataset("huge", (10**10,), "f8", chunks=(1000,))
    with pytest.raises(BrainscaleError, match="limit of 4,096 MiB"):
        read_atlas(file)
    with h5py.File(file, "r+") as root:
        root["X"].attrs["shape"] = (10**9, 7)
    with pytest.raises(BrainscaleError, match="The limits are 50,000,000 places"):
        read_atlas(file)


def test_import_export_and_import_again(tmp_path, cli):
    first, file, second = tmp_path / "a.zarr", tmp_path / "out" / "a.h5ad", tmp_path / "b.zarr"
    source = save(cells("csc"), tmp_path / "cells.h5ad")
    output = cli("import", source, "--label-column", "Layer", "--mm-per-unit", "0.5", "-o", first)
    assert "23 spots in 3 sections" in output
    assert "counts, not normalized" in output
    cli("export", first, "-o", file)
    exported = anndata.read_h5ad(file)[cells().obs_names]
    assert_array_equal(exported.X.toarray(), COUNTS)
    assert_array_equal(exported.obsm["spatial"], 0.5 * cells().obsm["spatial"])
    cli("import", file, "--label-column", "region", "-o", second)
    for name in ("expression", "position", "region_id", "structure_acronym", "place_name", "slice_name"):
        assert open_atlas(second)[name].equals(open_atlas(first)[name])
    assert open_atlas(second).position_unit == "mm"

    before = file.read_bytes()
    assert "--overwrite" in cli("export", first, "-o", file, fails=True)
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])
    assert "atlas store already" in cli("import", first, "-o", tmp_path / "c.zarr", fails=True)


def test_an_export_comes_back_as_what_it_holds(tmp_path):
    source = save(cells(), tmp_path / "cells.h5ad")
    logged = read_atlas(source, normalize="log").assign_attrs(simulated=True, credit="Theirs")
    path = save(to_anndata(logged), tmp_path / "logged.h5ad")
    again = read_atlas(path)
    assert (again.normalization, again.simulated, again.credit) == ("log", True, "Theirs")
    with pytest.raises(BrainscaleError, match="normalized before its export"):
        read_atlas(path, normalize="log")

    changed = to_anndata(read_atlas(source))
    assert read_atlas(save(changed, path)).unit == "counts"
    changed.X = changed.X.log1p()
    assert read_atlas(save(changed, path)).unit == "unknown"


def test_spots_take_no_volume_as_their_annotation(tmp_path):
    with pytest.raises(BrainscaleError, match="is a volume, but this atlas has no grid"):
        annotate(read_atlas(save(cells(), tmp_path / "cells.h5ad")), "labels.nii.gz")
