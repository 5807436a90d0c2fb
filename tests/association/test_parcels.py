"""Atlases by parcel: imported from centroids or from a volume, and used in every analysis."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import spatial, stats

import brainscale
from brainscale import BrainscaleError, associate, read_atlas
from brainscale.association.maps.sources import MapReader
from brainscale.atlas.hemispheres import sides_of_rows
from brainscale.report.planes import whole_sheet
from tests.report import browser

RANDOM = np.random.default_rng(0)
HALF = RANDOM.uniform((8, -80, -40), (65, 70, 60), (30, 3)).round()
MNI = np.vstack([HALF * (-1, 1, 1), HALF])
NAMES = [f"{side}_area{number}" for side in "LR" for number in range(30)]
ROOT = np.linalg.cholesky(np.exp(-spatial.distance_matrix(HALF, HALF) / 40))


def symmetric(count, seed):
    random = np.random.default_rng(seed)
    return np.tile(ROOT @ random.standard_normal((30, count)), (2, 1)) + 0.3 * random.standard_normal(
        (60, count)
    )


GENES = pd.DataFrame(10 + symmetric(60, 1), pd.Index(NAMES, name="region"), [f"G{n}" for n in range(60)])


def imported(folder, genes=GENES, points=MNI, columns=None, **options):
    genes.to_csv(folder / "genes.csv")
    pd.DataFrame(points, genes.index, list("xyz")).assign(**columns or {}).to_csv(folder / "centroids.csv")
    return read_atlas(folder / "genes.csv", positions=folder / "centroids.csv", **options).compute()


@pytest.fixture(scope="module")
def parcels(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("parcels"))


def test_sides_come_from_the_names_a_column_or_the_midline(parcels, tmp_path):
    np.testing.assert_allclose(parcels["position"].values[:, 0], MNI[:, [1, 2, 0]] * (-1, -1, 1))
    plain = GENES.set_axis(pd.Index([f"area{n}" for n in range(60)], name="region"))
    by_column = imported(tmp_path, plain, columns={"hemi": ["lh"] * 30 + ["rh"] * 30})
    for atlas in (parcels, by_column, imported(tmp_path, plain, MNI + 100)):
        assert sides_of_rows(atlas)[:, 0].tolist() == ["left"] * 30 + ["right"] * 30


@pytest.mark.parametrize("genes", [GENES, GENES.rename(lambda name: name.replace("_", "x"))])
def test_centroids_on_other_axes_are_refused_until_those_are_named(parcels, tmp_path, genes):
    allen = MNI[:, [1, 2, 0]] * (-1, -1, 1)
    with pytest.raises(BrainscaleError, match="x does not run to the right"):
        imported(tmp_path, genes, allen)
    np.testing.assert_allclose(imported(tmp_path, genes, allen, axes="PIR")["position"], parcels["position"])


def test_a_parcellation_volume_gives_the_centroids_and_sides(tmp_path):
    labels = np.zeros((10, 6, 6), np.int16)
    labels[:3, :2], labels[1:4, 3:, :2], labels[7:, :2], labels[6:9, 3:, :2] = 1, 2, 3, 4
    affine = np.diag([2.0, 2, 2, 1])
    affine[0, 3] = -9
    nibabel.save(nibabel.Nifti1Image(labels, affine), tmp_path / "parcels.nii")
    # As abagen writes them: rows by id, and one name for both sides.
    (tmp_path / "info.csv").write_text("id,label,structure\n1,a,cortex\n2,b,cortex\n3,a,cortex\n4,b,cortex")
    (tmp_path / "genes.csv").write_text("label,Gad1,Mbp\n4,0.5,1\n1,0.1,3\n2,0.2,1\n3,0.3,2")
    atlas = read_atlas(
        tmp_path / "genes.csv", annotation=tmp_path / "parcels.nii", ontology=tmp_path / "info.csv"
    )
    centroids = np.array([2 * np.argwhere(labels == n).mean(axis=0) for n in (4, 1, 2, 3)])
    found, expected = atlas["position"].values[:, 0], centroids[:, [1, 2, 0]] * (-1, -1, 1)
    np.testing.assert_allclose(found - found[0], expected - expected[0])
    assert sides_of_rows(atlas)[:, 0].tolist() == ["right", "left", "left", "right"]
    result = associate(atlas, pd.Series([1, 2, 3, 4], ["L_a", "L_b", "R_a", "R_b"]), model_size=0)
    assert result["map_values"].values.ravel().tolist() == [4, 1, 2, 3]
    (tmp_path / "genes.csv").write_text("region,Gad1,Mbp\nCA1,0.5,1\nCA3,0.1,3")
    with pytest.raises(BrainscaleError, match="no voxels for most rows"):
        read_atlas(tmp_path / "genes.csv", annotation=tmp_path / "parcels.nii")


def test_each_parcel_counts_once_and_one_hemisphere_works_alone(parcels, tmp_path):
    values = pd.Series(GENES["G0"].to_numpy() + symmetric(1, 2)[:, 0] / 2, NAMES)
    whole = associate(parcels, values.rename(lambda name: f"ctx-{name[0].lower()}h-{name[2:]}"))
    np.testing.assert_allclose(whole["gene_r"][0], GENES.corrwith(values), atol=1e-5)
    assert (whole["null"].item(), whole["null_regions"].item()) == ("by region", 60)
    assert whole["gene_q"][0, 0] < 0.01
    left = associate(parcels, values, hemisphere="left")
    alone = associate(imported(tmp_path, GENES[:30], MNI[:30]), values[:30].rename(lambda name: name[2:]))
    np.testing.assert_allclose(left["gene_r"][0], GENES[:30].corrwith(values[:30]), atol=1e-5)
    np.testing.assert_allclose(np.log(alone["gene_p"][0, 0]), np.log(left["gene_p"][0, 0]), rtol=0.1)


def test_symmetric_random_maps_seldom_pass(parcels):
    maps = symmetric(100, 3)
    assert np.mean(stats.pearsonr(maps[:, :, None], GENES.to_numpy()[:, None], axis=0).pvalue < 0.05) > 0.2
    assert 0.01 < np.mean(associate(parcels, list(maps.T), model_size=0)["gene_p"] < 0.05) < 0.06


def test_maps_by_class_seldom_pass_whether_or_not_a_table_names_the_classes(tmp_path):
    random, classes = np.random.default_rng(4), np.arange(60) % 30 % 6

    def by_class(count):
        return random.standard_normal((6, count))[classes] + 0.3 * random.standard_normal((60, count))

    atlas, maps = imported(tmp_path, GENES + 2 * by_class(60)), list(by_class(30).T)
    pd.DataFrame({"region": NAMES, "class": np.array(list("ABCDEF"))[classes]}).to_csv(
        tmp_path / "classes.csv", index=False
    )
    unnamed, named = (
        np.mean(associate(atlas, maps, parcels=parcels, model_size=0)["gene_p"] < 0.05)
        for parcels in (None, tmp_path / "classes.csv")
    )
    usual = stats.pearsonr(np.transpose(maps)[..., None], atlas["expression"].values[:, None, :, 0], axis=0)
    assert np.mean(usual.pvalue < 0.05) > 0.4
    assert named < unnamed < 0.06


def test_without_positions_the_first_line_says_that_nothing_was_tested(cli, tmp_path):
    GENES.to_csv(tmp_path / "genes.csv")
    GENES[["G0", "G1"]].to_csv(tmp_path / "maps.csv")
    cli("import", tmp_path / "genes.csv", "-o", tmp_path / "a.zarr")
    words = ["--map", tmp_path / "maps.csv", "--hemisphere", "left", "-o", tmp_path / "out"]
    assert cli("associate", tmp_path / "a.zarr", *words).startswith("Nothing was tested")
    assert pd.read_csv(tmp_path / "out" / "maps.csv")["places"].tolist() == [30, 30]


def test_parcels_are_drawn_where_they_lie(parcels):
    sheet = whole_sheet(parcels, np.arange(60), np.zeros(60, int))
    left, right, above = (plane.cells for plane in sheet.planes)
    assert (set(left.ravel()), set(right.ravel())) == ({-1, *range(30)}, {-1, *range(30, 60)})
    centres = np.array([np.argwhere(above == parcel).mean(axis=0) for parcel in range(60)])
    assert stats.pearsonr(centres, MNI[:, [1, 0]] * (-1, 1), axis=0).statistic.min() > 0.99


@pytest.mark.parametrize(
    ("columns", "refusal"),
    [
        ("lobe,region", None),
        ("id,region,hemisphere,lobe", None),
        ("region,lobe,remarks", "could be in lobe, remarks"),
        ("region,blank", "no other column groups them"),
    ],
)
def test_the_groups_of_parcels_are_found_among_other_columns(tmp_path, columns, refusal):
    atlas, is_front = imported(tmp_path, GENES), MNI[:, 1] > 0
    table = pd.DataFrame({"region": atlas["place_name"].values[:, 0], "id": range(1, len(MNI) + 1)}).assign(
        lobe=np.where(is_front, "front", "back"), hemisphere="L", remarks="checked", blank=""
    )
    table[columns.split(",")].to_csv(file := tmp_path / "lobes.csv", index=False)
    if refusal:
        with pytest.raises(brainscale.BrainscaleError, match=refusal):
            MapReader(atlas).read_parcels(file)
    else:
        assert MapReader(atlas).read_parcels(file)[:, 0].tolist() == (1 + is_front).tolist()


def test_markers_networks_and_compare_take_parcels(tmp_path):
    genes = GENES.assign(G0=1 + 9.0 * (MNI[:, 1] > 0))
    genes.iloc[3, 5] = np.nan
    atlas = imported(tmp_path, genes, columns={"lobe": np.where(MNI[:, 1] > 0, "front", "back")})
    markers = brainscale.find_markers(brainscale.with_regions(atlas, "lobe"), hemisphere="left")
    networks = brainscale.find_networks(atlas, atoms=3, restarts=1)
    brainscale.save_result(markers, tmp_path / "markers", atlas=atlas)
    brainscale.save_result(networks, tmp_path / "networks")
    top = pd.read_csv(tmp_path / "markers" / "top_genes.csv")
    assert top[top["region"] == "front"]["gene"].iloc[0] == "G0"
    table = brainscale.comparison_table(brainscale.compare_networks(networks, networks, failed_networks=True))
    assert (table["network"] == table["best_match"]).all()
    tested = associate(atlas, GENES["G1"], networks=networks, failed_networks=True)
    assert np.isfinite(tested["network_p"]).all()


@pytest.mark.skipif(not browser.executable(), reason="Chromium is not installed.")
def test_the_page_has_a_point_for_each_parcel(parcels, tmp_path):
    brainscale.save_report(tmp_path / "report.html", associate(parcels, GENES["G0"].rename("tau")))
    with browser.launched() as chromium:
        seen = browser.visit(chromium, tmp_path / "report.html", "#c0")
        chart = seen.page.locator("figure.chart").first
        assert chart.locator("h4").inner_text() == "G0, r = 1.00"
        assert (
            "".join(path.get_attribute("d") for path in chart.locator("svg[role=img] path").all()).count("M")
            == 60
        )
        assert "used at 60 parcels" in seen.page.locator("article.drawn").inner_text()
        assert seen.problems == []
