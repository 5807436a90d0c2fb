import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

import brainscale
from brainscale import BrainscaleError, make_volume
from brainscale.design.comparison import compare
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.store import Checkpoints, locate
from brainscale.synapses.counting.measures import sheet_of
from brainscale.synapses.detection import detector
from brainscale.synapses.variables import prefixed_table
from tests.synapses.planting import CHANNELS, VOXEL, f1, matches, planted, save


def count(images, model=None, **options):
    return brainscale.count_synapses(images, model, **{"pictures": 0, "gallery": 0} | options)


def design_of(sheet):
    return StudyDesign.of(sheet, DesignOptions(), "the sheet")


def compared(result, measure="density"):
    return prefixed_table(result, "comparison_").set_index("measure").loc[measure]


def write_study(folder, volumes, **columns):
    files = [save(volume, folder / f"{number}.tif") for number, volume in enumerate(volumes)]
    return pd.DataFrame({"file": files, **columns})


@pytest.fixture(scope="module")
def counts(study):
    return count(study)


@pytest.fixture(scope="module")
def synbot(real_data):
    return count(
        real_data / "synapses" / "synbot" / "sheet.csv", voxel_nm=(100, 100), independent_images=True
    )


def test_a_real_studys_effect_is_kept(synbot, real_data):
    authors = pd.read_csv(real_data / "synapses" / "synbot" / "counts.csv", index_col="file")
    own = synbot["synapses"].to_series()
    means = own.groupby(authors["condition"]).mean()
    assert 1.5 < means["ACM"] / means["control"] < 2.2
    assert own.corr(authors["manual_coloc"], method="spearman") >= 0.85
    row = compared(synbot)
    assert (row.condition, row.reference, row.unit) == ("ACM", "control", "image")
    assert 1 < row.low < 1.51 < 1.78 < row.high  # The interval holds both of the authors' ratios.
    assert row.fold == pytest.approx(1.51, abs=0.1)
    assert row.is_finding
    # Half of it is zero, and none is padding.
    np.testing.assert_allclose(synbot["tissue"], 88.6**2, rtol=1e-9)


def test_permuted_conditions_differ_one_time_in_twenty(synbot):
    sheet, rng = sheet_of(synbot), np.random.default_rng(0)
    density = {"density": (synbot["density"].values, synbot["inner_tissue"].values)}
    shuffled = (sheet.assign(condition=rng.permutation(sheet["condition"].to_numpy())) for _ in range(300))
    assert 0.025 < np.mean([compare(design_of(own), density)["p"].item() < 0.05 for own in shuffled]) < 0.075


def test_the_same_defaults_serve_other_real_preparations(real_data):
    tissue, nearer = (count(real_data / "synapses/synbot/invivo", reach_nm=nm) for nm in (300, None))
    assert nearer.attrs["options"]["reach_nm"] < 300
    assert nearer["true_synapses"].sum() == pytest.approx(tissue["true_synapses"].sum().item(), rel=0.2)
    assert tissue.attrs["voxel_nm"] == [0, 141.3, 141.3]
    assert (
        (tissue["pair_density"] > 0.3) & (tissue["pair_density"] < 1) & (tissue["true_synapses"] > 0)
    ).all()
    sections = count(real_data / "synapses" / "sections", voxel_nm=VOXEL, align=False)
    assert (sections.attrs["pre"], sections.attrs["post"]) == (["SYNAPSIN"], ["PSD95"])
    assert 0.6 < sections["pair_density"].item() < 1.5  # Cortex has about one to the cubic micrometre.


def test_synapses_traced_in_electron_micrographs_are_found_and_need_both_sides(collman):
    volume, truth = collman
    assert f1(count(volume)["position"].values, truth, volume.attrs["voxel_nm"]) >= 0.8
    lost, tissue = volume.copy(), volume[1].values > 0
    for stand_in in (np.random.default_rng(0).poisson(14, tissue.shape) * tissue, 0):
        lost[1] = stand_in
        result = count(lost)
        assert result["synapses"].item() <= 1
        assert result["post"].item() > 120
    assert "nothing in synapsin stands out" in " ".join(result.attrs["notes"])


@pytest.mark.parametrize(
    "find", [count, lambda volume: brainscale.detect_synapses(volume, pictures=0, gallery=0)]
)
def test_noise_a_speck_and_padding_leave_the_density_alone(collman, find):
    volume, rng = collman[0].astype(np.uint16).assign_attrs(collman[0].attrs), np.random.default_rng(0)

    def density(data, name="density"):
        return find(make_volume(data, volume["channel"].values, volume.attrs["voxel_nm"]))[name].item()

    clean = density(volume.values)
    for mean in (0.05, 1, 14, 1000):
        seen = "pair_density" if find is count else "density"  # Noise is given no count of true synapses.
        assert density(rng.poisson(mean, volume.shape).astype(np.uint16), seen) < 0.01 * clean
    speck = volume.values.copy()
    speck[:, 8:12, 60:70, 80:90] = 65535
    assert density(speck) == pytest.approx(clean, rel=0.05)
    assert density(np.pad(volume.values, [(0, 0), (0, 0), (0, 0), (0, 175)])) == pytest.approx(
        clean, rel=0.02
    )


@pytest.mark.parametrize("shape", [(300, 300), (8, 240, 240)])
def test_hot_pixels_are_no_puncta(shape):
    rng = np.random.default_rng(0)
    volume = planted(shape, 0.4, rng)[0]
    hot = volume.copy()
    hot.values[..., *rng.integers(shape[-1], size=(2, shape[-1] ** 2 // 1000))] = volume.values.max()
    assert count(hot)["density"].item() == pytest.approx(count(volume)["density"].item(), rel=0.05)


def test_flat_noise_gives_nothing_and_padding_of_dark_images_is_no_tissue(real_data):
    rng = np.random.default_rng(0)
    for noise in (
        rng.poisson(0.05, (2, 500, 500)),
        rng.poisson(3, (2, 500, 500)),
        rng.normal(0, 1, (2, 500, 500)),
    ):
        result = count(make_volume(noise, CHANNELS, (100, 100)))
        assert result["synapses"].item() == 0
        assert result["post"].item() <= 2
    image = brainscale.read_volume(
        real_data / "synapses/synbot/excitatory/control_14.ome.tif", voxel_nm=(100, 100)
    )
    padded = make_volume(
        np.pad(image.values, [(0, 0), (0, 0), (886, 0), (0, 0)]), ["Bassoon", "Homer1"], (100, 100)
    )
    assert count(padded)["density"].item() == pytest.approx(count(image)["density"].item(), rel=0.05)


@pytest.mark.parametrize("sections", [3, 8, 48])
def test_thin_and_thick_stacks_give_the_planted_density(sections, tmp_path):
    rng, side = np.random.default_rng(sections), {3: 560, 8: 300, 48: 140}[sections]
    result = count(write_study(tmp_path, [planted((sections, side, side), 0.6, rng)[0] for _ in range(2)]))
    assert result["density"].mean() == pytest.approx(0.6, rel=0.1)
    if sections < 10:  # What a plain count over the volume would have said.
        assert (result["synapses"] / result["tissue"]).mean() > 0.6 * 1.15


def test_narrow_fields_give_the_planted_density():
    volume, centres = planted((12, 40_000), 0.3, np.random.default_rng(0))
    assert count(volume)["density"].item() == pytest.approx(len(centres) / (1.2 * 4000), rel=0.1)


def test_a_twofold_change_is_recovered_and_covered_with_animals_that_differ(tmp_path):
    rng, animals = np.random.default_rng(0), 120
    means = np.repeat([0.1, 0.2], animals // 2) * np.tile(rng.lognormal(0, 0.25, animals // 2), 2)
    gains = rng.lognormal(0, 0.15, animals)
    volumes = [
        planted((128, 128), mean, rng, strays=(0.03, 0.03), gain=gain)[0]
        for mean, gain in zip(means, gains, strict=True)
        for _ in "ab"
    ]
    result = count(
        write_study(
            tmp_path,
            volumes,
            condition=np.repeat(["WT", "KO"], animals),
            specimen=np.arange(2 * animals) // 2,
        )
    )
    assert compared(result).fold == pytest.approx(2, rel=0.15)

    sheet, hits = sheet_of(result), {"specimen": [], "image": []}
    for _ in range(200):  # Studies of five animals to a condition, drawn from those.
        drawn = np.concatenate(
            [rng.choice(animals // 2, 5, replace=False) + first for first in (0, animals // 2)]
        )
        rows = np.add.outer(2 * drawn, [0, 1]).ravel()
        density = {"density": (result["density"].values[rows], result["inner_tissue"].values[rows])}
        for own in (sheet.iloc[rows], sheet.iloc[rows].drop(columns="specimen")):
            row = compare(design_of(own), density).iloc[0]
            hits[row.unit].append(row.low < 2 < row.high)
    assert 0.92 < np.mean(hits["specimen"]) < 0.985
    assert np.mean(hits["image"]) < 0.9


def test_chance_is_what_turning_a_channel_gives():
    volume, centres = planted((700, 700), 0.15, np.random.default_rng(0), strays=(0.6, 0.15))
    result = count(volume)
    turned = count(
        volume.copy(data=np.stack([volume.values[0, :, ::-1, ::-1], volume.values[1]])), thresholds=result
    )
    assert result["chance"].item() == pytest.approx(turned["synapses"].item(), rel=0.12)
    assert result["pair_density"].item() > 0.15 * 1.15
    assert result["density"].item() == pytest.approx(len(centres) / 70**2, rel=0.12)
    assert abs(turned["true_synapses"].item()) < 0.05 * result["true_synapses"].item()


def test_the_probabilities_add_up_and_tell_true_pairs_from_false():
    volume, centres = planted((700, 700), 0.15, np.random.default_rng(0), strays=(0.6, 0.4))
    result = count(volume)
    probability, is_true = result["probability"].values, np.zeros(result.sizes["synapse"], bool)
    is_true[matches(result["position"].values[:, 1:], centres, (200, 200))[0]] = True
    assert probability.mean() == pytest.approx(1 - result["false_share"].item(), rel=1e-4)
    assert result["true_synapses"].item() == pytest.approx(len(centres), rel=0.06)
    assert result["false_share"].item() == pytest.approx(1 - is_true.mean(), abs=0.08)
    for rows in (probability < 0.4, probability > 0.6):
        assert rows.sum() > 100
        assert is_true[rows].mean() == pytest.approx(probability[rows].mean(), abs=0.12)


def test_counts_and_pictures_do_not_depend_on_the_blocks():
    volume = planted((150, 150), 0.3, np.random.default_rng(0), strays=(0.3, 0.3))[0]
    mask = 1 + (np.indices((150, 150))[0] > 60)
    whole, parts = (count(volume, mask=mask, pictures=1, block=block) for block in (None, (1, 64, 50)))
    xr.testing.assert_allclose(whole, parts)


@pytest.mark.parametrize("blur", [0.5, 1, 2])
def test_noise_that_pixels_share_is_no_synapse(blur):
    rng = np.random.default_rng(0)
    blank = ndimage.gaussian_filter(rng.poisson(50, (2, 300, 300)).astype(float), (0, blur, blur))
    assert count(make_volume(blank, CHANNELS, (100, 100)))["synapses"].item() == 0


def test_smoothing_widens_in_noise_and_hidden_puncta_are_named():
    rng = np.random.default_rng(0)
    volume, centres = planted((300, 300), 0.1, rng, sigma=(170, 170))

    def noisy(spread):
        return volume.copy(data=volume.values + rng.normal(0, spread, volume.shape))

    assert count(volume).attrs["options"]["smoothing_nm"] == 80
    matched, fixed = count(image := noisy(33)), count(image, smoothing_nm=80)
    assert matched.attrs["options"]["smoothing_nm"] >= 150
    scores = [f1(each["position"].values[:, 1:], centres, (100, 100)) for each in (matched, fixed)]
    assert scores[0] > max(0.8, scores[1] + 0.05)
    # A quarter of the synapses are still missed, which is too many. With less noise, they are counted.
    assert matched["is_hidden"].all()
    assert count(noisy(20))["true_synapses"].item() == pytest.approx(len(centres), rel=0.12)
    np.testing.assert_array_equal(count(image, thresholds=matched)["position"], matched["position"])
    assert "cannot be counted" in " ".join(count(noisy(100)).attrs["notes"])


def test_size_and_intensity_are_compared_and_neither_exposure_nor_strays_are_findings(tmp_path):
    rng, conditions = np.random.default_rng(0), np.repeat(["control", "large", "bright", "strays"], 4)
    options = {"large": {"sigma": (110, 130)}, "bright": {"gain": 2}, "strays": {"strays": (1.2, 0.3)}}
    volumes = [
        planted((200, 200), 0.1, rng, **{"strays": (0, 0.3)} | options.get(name, {}))[0]
        for name in conditions
    ]
    result = count(write_study(tmp_path, volumes, condition=conditions), independent_images=True)
    size, intensity = (
        compared(result, name).set_index("condition")["fold"] for name in ("size", "intensity")
    )
    assert size["large"] == pytest.approx((130**2 + 80**2) / (2 * 80**2), rel=0.15)
    assert size["bright"] == pytest.approx(1, rel=0.1)
    assert intensity["bright"] == pytest.approx(2, rel=0.1)
    verdicts = prefixed_table(result, "comparison_").set_index(["condition", "measure"])["verdict"]
    assert verdicts["large", "size"] == "finding"
    assert verdicts["bright", "intensity"] == "exposure"
    assert "finding" not in verdicts["bright"].tolist()
    assert verdicts["strays", "density"] == "chance"


def test_saturation_is_measured_for_12_bit_cameras_too():
    volume = planted((200, 200), 0.3, np.random.default_rng(0), gain=40)[0]
    clipped = volume.clip(max=4095)
    expected = (volume >= 4095).mean(["z", "y", "x"])
    np.testing.assert_allclose(count(clipped.assign_attrs(volume.attrs))["saturated"][0], expected)
    assert expected.all()
    assert not count(volume)["saturated"].any()


def test_thresholds_are_blind_to_the_conditions_and_the_order(study, counts):
    assert counts.attrs["notes"] == []
    assert compared(counts)[["condition", "reference", "unit"]].tolist() == ["KO", "WT", "specimen"]
    assert compared(count(study, reference="ko")).fold == pytest.approx(1 / compared(counts).fold)
    sheet = pd.read_csv(study).assign(file=lambda own: [study.parent / name for name in own["file"]])
    other = count(sheet[::-1].assign(condition=np.arange(12) % 2))
    xr.testing.assert_identical(other["threshold"], counts["threshold"])
    np.testing.assert_array_equal(other["synapses"][::-1], counts["synapses"])
    np.testing.assert_array_equal(count(study.parent)["synapses"], counts["synapses"])


def test_thresholds_can_be_reused_given_or_taken_from_other_images(study, counts, tmp_path):
    one, (pre, post) = study.parent / "m0_a.tif", counts["threshold"].values
    brainscale.save_result(counts, tmp_path / "counts")
    assert (count(one)["threshold"] != counts["threshold"]).all()
    for options in (
        {"thresholds": counts},
        {"thresholds": tmp_path / "counts"},
        {"thresholds": {"psd-95": post, "Synapsin": pre}},
        {"pre_threshold": pre, "post_threshold": post},
        {"thresholds_from": study},
    ):
        again = count(one, **options)
        np.testing.assert_array_equal(again["threshold"], counts["threshold"])
        np.testing.assert_array_equal(again["position"], counts["position"][counts["source"] == 0])
    assert "noise is counted" in " ".join(count(one, post_threshold=0.5).attrs["notes"])
    for options, message in [
        ({"thresholds": {"PSD95": 9}}, "none for Synapsin"),
        ({"thresholds": {"PSD95": -9, "Synapsin": 9}}, "one threshold, of 0 or more"),
        ({"thresholds": counts, "smoothing_nm": 100}, "another smoothing"),
        ({"thresholds": counts, "threshold": 3}, "used as they are"),
    ]:
        with pytest.raises(BrainscaleError, match=message):
            count(one, **options)


def test_negative_controls_raise_the_thresholds_over_unspecific_puncta():
    rng = np.random.default_rng(0)
    real, unspecific, control = (planted((400, 400), 0.1, rng, gain=gain)[0] for gain in (3, 0.9, 0.9))
    mixed = real.copy(data=real.values + unspecific.values)
    assert count(mixed)["density"].item() > 0.13
    cleared = count(mixed, controls=control)
    assert set(cleared["threshold_origin"].values) == {"the negative controls"}
    assert count(control, thresholds=cleared)["synapses"].item() <= 2
    assert 0.075 < cleared["density"].item() < 0.11


def test_a_mask_limits_the_count_and_the_tissue():
    volume = planted((10, 120, 240), 0.6, np.random.default_rng(0))[0]
    whole, mask = count(volume), np.indices((120, 240))[1] < 100
    part = count(volume, mask=mask, thresholds=whole, block=(5, 70, 70))
    assert part["tissue"].item() == pytest.approx(0.7 * 12 * 10)
    assert part["synapses"].item() == pytest.approx((whole["position"][:, 2] < 100).sum(), abs=1)
    empty = count(volume, mask=mask * 0)
    assert empty["synapses"].item() == 0
    assert np.isnan(empty["density"].item())
    assert "A mask must be above zero" in " ".join(empty.attrs["notes"])
    with pytest.raises(BrainscaleError, match="has 120 x 100 voxels, but its image has 10 x 120 x 240"):
        count(volume, mask=mask[:, :100])


@pytest.mark.parametrize(
    ("columns", "unit", "note", "has_p"),
    [
        ({"specimen": list("aaabbb")}, "specimen", "each have only one animal", False),
        ({"specimen": list("abcabc")}, "specimen", "is paired", True),
        ({"batch": list("aaabbb")}, "batch", "no batch holds both", False),
        ({"batch": list("aabccd")}, "batch", "no batch holds both", True),
        ({"batch": list("aabaac")}, "image", "hold only one of them: b, c", True),
    ],
)
def test_the_unit_follows_the_design(study, columns, unit, note, has_p):
    files = [study.parent / f"m{mouse}_a.tif" for mouse in range(6)]
    sheet = pd.DataFrame({"file": files, "condition": np.repeat(["KO", "WT"], 3), **columns})
    result = count(sheet, independent_images=True)
    assert (compared(result).unit, np.isfinite(compared(result).p)) == (unit, has_p)
    assert compared(result).fold > 1.5
    assert note in " ".join(result.attrs["notes"])


def test_a_model_counts_by_class(model):
    volume, truth = brainscale.simulate_volume((24, 96, 96), clutter=1)
    result, plain = count(volume, model), count(volume, pre="Synapsin", post="PSD95,Gephyrin")
    expected = truth["label"].value_counts()
    assert result["class"].values.tolist() == ["excitatory", "inhibitory"]
    np.testing.assert_allclose(result["class_count"][0], expected[result["class"].values], rtol=0.15)
    assert result["class_density"].sum() == pytest.approx(result["density"].item())
    real = truth.query("label != 'non-synapse'")[["z", "y", "x"]]
    assert f1(result["position"].values, real, VOXEL) > max(0.9, f1(plain["position"].values, real, VOXEL))


def test_a_run_resumes_by_image(study, counts, tmp_path, monkeypatch):
    search, done = detector.search, []

    def failing(field, *rest):
        if len(done) == 5:
            done.append("stopped")
            raise OSError("interrupted")
        done.append(field)
        return search(field, *rest)

    monkeypatch.setattr(detector, "search", failing)
    with pytest.raises(OSError, match="interrupted"):
        count(study, checkpoints=Checkpoints(locate(tmp_path)))
    xr.testing.assert_identical(count(study, checkpoints=Checkpoints(locate(tmp_path))), counts)
    assert len(done) == 12 + 1


def test_the_command_writes_the_tables_and_notices_a_changed_image(cli, study, counts, tmp_path):
    sheet, out = shutil.copytree(study.parent, tmp_path / "study") / "sheet.csv", tmp_path / "out"
    assert "Counted" in cli("synapses", "count", sheet, "--pre", "Synapsin", "--post", "PSD95", "-o", out)
    images, synapses, comparison = (
        pd.read_csv(out / f"{name}.csv") for name in ("images", "synapses", "comparison")
    )
    assert (
        " ".join(images.columns[3:12])
        == "type region pre post synapses chance true_synapses false_share per_um2"
    )
    assert " ".join(comparison.columns[:8]) == "measure condition reference fold low high p unit"
    assert comparison["is_finding"].tolist() == [True, False, False, False, False]
    assert " ".join(synapses.columns[:4]) == "file z y x"
    assert {"size_um2_PSD95", "intensity_Synapsin"} < set(synapses)
    assert (
        synapses.groupby("file").size().tolist()
        == images["synapses"].tolist()
        == counts["synapses"].values.tolist()
    )
    assert comparison["fold"][0] == pytest.approx(
        images["per_um2"][:6].mean() / images["per_um2"][6:].mean(), rel=1e-3
    )

    shutil.copy(sheet.parent / "m5_a.tif", sheet.parent / "m0_a.tif")
    cli("synapses", "count", sheet, "--pre", "Synapsin", "--post", "PSD95", "-o", out, "--overwrite")
    changed = pd.read_csv(out / "images.csv")["synapses"]
    assert changed[0] == changed[10]


def test_counting_without_a_model_does_not_wait_for_scikit_learn():
    program = "import sys, brainscale.synapses.steps.counting; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_mistakes_are_named(study):
    volume = brainscale.simulate_volume((4, 40, 40))[0]
    for images, options, message in [
        (volume, {}, "Name the presynaptic channel with `pre`"),
        (study, {"post": "PSD96"}, "Did you mean PSD95"),
        (study, {"reference": "WTT"}, "Did you mean WT"),
        (study.parent, {"reference": "WT"}, "needs a column of conditions"),
    ]:
        with pytest.raises(BrainscaleError, match=message):
            count(images, **options)
