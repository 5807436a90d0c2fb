import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from brainscale import BrainscaleError, open_atlas, read_atlas
from brainscale.atlas import place_column, specimens
from tests.readers.instruments import folders
from tests.readers.tissue import (
    AREAS,
    BARCODES,
    COUNTS,
    GENES,
    XY,
    counts_table,
    labels_of,
    notes_of,
    of_places,
    tissue,
    values_of,
    xy_of,
)

SHEET = "sample,path,mouse,condition\nb,../data/b/outs,007,treated\na,..\\data\\a,7,control\n"


@pytest.fixture
def sheet(tmp_path):
    """Two Visium slides with the same barcodes; `a` has twice the counts. Gives what writes their sheet."""
    folders.write_visium(tmp_path / "data/a/outs", counts=2 * COUNTS)
    folders.write_visium(tmp_path / "data/b/outs")
    (tmp_path / "sheets").mkdir()

    def write(text=SHEET):
        (path := tmp_path / "sheets/samples.csv").write_text(text)
        return path

    return write


def test_samples_become_sections_with_their_animals_and_conditions(sheet):
    atlas = read_atlas(sheet())
    assert list(atlas.slice_name.values) == ["b", "a"]
    assert_array_equal(values_of(atlas), np.vstack([COUNTS[:-2], 2 * COUNTS[:-2]]))
    assert list(of_places(atlas, "place_name")) == [f"{s}_{code}" for s in "ba" for code in BARCODES[:-2]]
    assert list(specimens(atlas)) == ["007"] * 22 + ["7"] * 22
    assert list(place_column(atlas, "condition")) == ["treated"] * 22 + ["control"] * 22
    assert atlas.attrs["position_unit"] == "mm"
    assert_allclose(xy_of(atlas), np.tile(folders.SPOT_PIXELS[:-2] * folders.PIXEL_MM, (2, 1)), rtol=1e-3)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["WT", "wt"], ["WT", "WT"]), (["Cre+", "Cre-"],) * 2, (["'+/+", "none"], ["+/+", "none"])],
)
def test_conditions_follow_the_rule_for_all_sheets(sheet, cells, expected):
    atlas = read_atlas(sheet("path,animal,treatment\n../data/a,,{}\n../data/b,,{}".format(*cells)))
    assert list(place_column(atlas, "treatment")) == [expected[0]] * 22 + [expected[1]] * 22


def test_paths_alone_name_the_samples(sheet):
    paths = "\n".join(f"../data/{name}/outs/filtered_feature_bc_matrix.h5" for name in "ab")
    assert list(read_atlas(sheet(f"Folder\n{paths}")).slice_name.values) == ["a", "b"]


def test_genes_are_matched_by_id_and_are_missing_where_not_measured(sheet, tmp_path):
    ids = folders.features()["id"]
    described = folders.features(["Pcx", "Novel", "Penk"], [ids[5], "ENSMUSG9", ids[1]])
    folders.write_visium(tmp_path / "sheets/c", counts=1 + COUNTS[:, [5, 0, 1]], described=described)
    path = sheet("path\n../data/b\nc")
    atlas = read_atlas(path)
    expected = np.full((44, 7), np.nan)
    expected[:22, :6], expected[22:, [5, 6, 1]] = COUNTS[:-2], 1 + COUNTS[:-2, [5, 0, 1]]
    assert list(atlas.symbol.values) == [*GENES, "Novel"]
    assert_array_equal(values_of(atlas), expected)
    assert "2 of the 7 genes are in every sample" in notes_of(atlas)
    depth = values_of(read_atlas(path, normalize="depth"))[:, [1, 5]].sum(axis=1)
    assert_allclose(depth, 1e4 * (expected[:, [1, 5]].sum(axis=1) > 0), rtol=1e-6)
    (genes := tmp_path / "genes.txt").write_text("Novel")
    assert_array_equal(values_of(read_atlas(path, genes=genes)), expected[:, 6:])


def test_kinds_of_source_mix_and_keep_their_own_sections_and_scales(sheet, tmp_path):
    folders.write_merscope(tmp_path / "sheets/m")
    tissue(section=np.repeat([1, 2], 12), animal="own")[:, ::-1].copy().write_h5ad(tmp_path / "sheets/t.h5ad")
    atlas = read_atlas(sheet("path,mouse,mm_per_unit\nm,1,\nt.h5ad,2,0.002"))
    assert list(atlas.slice_name.values) == ["m", "t, 1", "t, 2"]
    assert_array_equal(values_of(atlas), np.tile(COUNTS, (2, 1)))
    assert_allclose(xy_of(atlas), np.vstack([XY / 1000, XY / 500]))
    assert list(specimens(atlas)) == ["1"] * 24 + ["2"] * 24
    assert place_column(atlas, "volume").isna().sum() == 24
    with pytest.raises(BrainscaleError, match=r"m has positions in real units, but t has .* 'mm_per_unit'"):
        read_atlas(sheet("path\nm\nt.h5ad"))


def test_labels_come_from_a_table_for_each_sample_or_one_for_all(sheet, tmp_path):
    table = pd.DataFrame({"Barcode": BARCODES, "layer": AREAS})
    table[::-1].to_csv(tmp_path / "sheets/a.csv", index=False)
    atlas = read_atlas(sheet("path,labels\n../data/a,a.csv\n../data/b,"))
    assert labels_of(atlas) == AREAS[:-2] + [""] * 22

    both = pd.concat([table.assign(sample="a"), table.assign(sample="b", layer=AREAS[::-1])])
    whole = both.assign(Barcode=both["sample"] + "_" + both["Barcode"]).drop(columns="sample")
    for each in (both, whole):
        each.to_csv(labels := tmp_path / "all.csv", index=False)
        assert labels_of(read_atlas(sheet(), labels=labels)) == AREAS[::-1][:-2] + AREAS[:-2]
    with pytest.raises(BrainscaleError, match=r"names repeat.*column 'sample'"):
        read_atlas(sheet(), labels=tmp_path / "sheets/a.csv")
    assert labels_of(read_atlas(sheet(), label_column="condition")) == ["treated"] * 22 + ["control"] * 22


def test_where_passes_over_samples_and_then_places(sheet, tmp_path):
    (tmp_path / "data/b/outs/spatial/tissue_positions.csv").write_text("never read")
    atlas = read_atlas(sheet(), where=["condition=control", "array_row<2"])
    assert list(atlas.slice_name.values) == ["a"]
    assert_array_equal(values_of(atlas), 2 * COUNTS[:8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,animal\n../data/a,1\ndata/b,2",
            "line 3: the path 'data/b' does not exist. Paths start from .*sheets",
        ),
        ("path,a,b,c,d,e\nnowhere,1,2,3,4,5", "line 2: the path 'nowhere' does not exist"),
        (
            "file,a,b,c,d,e\nnowhere,1,2,3,4,5\n../data/a,1,2,3,4,5",
            "line 2: the path 'nowhere' does not exist",
        ),
        ("path,animal\nnowhere,1", "line 2: the path 'nowhere' does not exist"),
        ("path,animal\n../data/a,1\n,2", "line 3: the path is blank"),
        ("path,animal\n../data/a,1\n../data/b,", "line 3: the animal is blank.*'animal'"),
        ("path,animal\n../data/a,M1\n../data/b,m1", "both 'M1' and 'm1'"),
        ("path\n../data/a\n../data/a/", "lines 2 and 3 both list"),
        ("path,id\n../data/a,1\n../data/a/outs,2", "one sample twice"),
        ("path,sample\n../data/a,s\n../data/b,s", "a name of its own"),
        ("path\nsamples.csv", "the sheet itself"),
        ("path\n../data", "not one sample"),
        ("path\nupper.csv\nplain.csv", "No gene is in every sample.*SLC17A7"),
        ("path\nplain.csv\nlogs.csv", "plain has values of unit 'counts', but logs"),
        ("path\nplain.csv\n../data/a", "plain has no positions"),
    ],
)
def test_mistakes_in_a_sheet_are_named(sheet, tmp_path, text, message):
    tables = {"plain": counts_table(), "upper": counts_table().rename(columns=str.upper)}
    for name, table in (tables | {"logs": np.log1p(counts_table())}).items():
        table.to_csv(tmp_path / f"sheets/{name}.csv")
    with pytest.raises(BrainscaleError, match=message):
        read_atlas(sheet(text))


def test_a_table_of_genes_with_a_column_named_file_is_no_sheet(tmp_path):
    counts_table().assign(file="scan.tif").to_csv(path := tmp_path / "counts.csv")
    assert_array_equal(values_of(read_atlas(path)), COUNTS)


@pytest.mark.parametrize("source", ["sheets/samples.csv", "data/a/outs/filtered_feature_bc_matrix.h5"])
def test_a_change_to_a_file_that_is_read_with_the_source_outdates_the_import(cli, sheet, tmp_path, source):
    sheet()
    (study := tmp_path / "study.toml").write_text(f'output = "out"\n[steps.import]\nsource = "{source}"\n')
    cli("run", study)
    cli("run", study, "--dry-run")
    table = pd.read_csv(positions := tmp_path / "data/a/outs/spatial/tissue_positions.csv")
    table.assign(in_tissue=(table["array_row"] < 2).astype(int)).to_csv(positions, index=False)
    assert "--overwrite" in cli("run", study, fails=True)
    cli("run", study, "--overwrite")
    assert open_atlas(tmp_path / "out/import.zarr").present.isel(slice=-1).sum() == 8
