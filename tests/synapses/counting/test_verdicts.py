"""What is a finding: a loss of pairs is, and a change of exposure is not."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import brainscale
from benchmarks.synapses import planted_truth
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.results.kinds import with_kind
from brainscale.synapses.counting.measures import MeasureKey
from brainscale.synapses.counting.rivals import pixel_rival
from brainscale.synapses.counting.verdicts import Rival, judge
from brainscale.synapses.report.count_wording import comparison_sentence, comparison_table
from tests.synapses.counting.test_count_synapses import compared, count, write_study
from tests.synapses.planting import planted


def headline(result):
    return with_kind(result)[1].summary(result)[0]


@pytest.fixture(scope="module")
def tissue(real_data):
    images, nm = planted_truth.real_images()["invivo"]
    return planted_truth.animals_of(images), nm


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_loss_planted_in_dense_tissue_is_measured_and_is_a_finding(tissue, share):
    images, nm = tissue
    lost = [planted_truth.destroyed(image, share, nm) for image in images]
    row = compared(planted_truth.count({"control": images, "lost": lost}, nm))
    assert row.fold == pytest.approx(1 - share, abs=0.1)
    assert row.is_finding


def test_partners_that_other_presynaptic_signal_hides_are_no_finding(tissue):
    images, nm = tissue
    crowded = [np.stack([np.maximum(pre, pre[::-1, ::-1]), post]) for pre, post in images]
    groups = {"control": images, "crowded": crowded}
    assert not planted_truth.count(groups, nm)["comparison_is_finding"].any()
    result = planted_truth.count(groups, nm, reach_nm=300)
    assert compared(result).p < 0.05
    assert (compared(result).verdict, compared(result).is_finding) == ("crowding", False)
    assert "crowding could explain it" in headline(result)


@pytest.mark.parametrize(
    ("fold", "uncovered_fold", "verdict"),
    [(0.8, 0.7, "crowding"), (1.25, 1.4, "crowding"), (0.5, 0.8, "finding"), (0.8, 1.4, "finding")],
)
def test_crowding_explains_only_a_change_of_its_own_direction_and_size(fold, uncovered_fold, verdict):
    sheet = pd.DataFrame({"condition": np.repeat(["WT", "KO"], 4), "animal": range(8)})
    design, spread = StudyDesign.of(sheet, DesignOptions(), "the sheet"), np.tile([0.98, 0.99, 1.01, 1.02], 2)
    density, uncovered = (
        {MeasureKey("density", "all", "all"): (np.repeat([1, change], 4) * spread / 2, np.ones(8))}
        for change in (fold, uncovered_fold)
    )
    table = judge(
        design, density, density, {"crowding": Rival(uncovered)}, {}, set(), are_images_independent=False
    )
    assert table["verdict"].tolist() == [verdict]


def test_a_dimmer_copy_of_real_images_is_no_finding(real_data):
    images, nm = planted_truth.real_images()["excitatory"]
    dim = [planted_truth.as_bytes(0.6 * image) for image in images]
    result = planted_truth.count({"control": images, "dim": dim}, nm)
    assert (compared(result).verdict, compared(result).own_fold) == ("exposure", pytest.approx(1, abs=0.1))
    assert not result["comparison_is_finding"].any()
    assert "exposure could explain it" in headline(result)


@pytest.mark.parametrize(("density", "gain", "verdict"), [(0, 1, "finding"), (0.3, 0.05, "exposure")])
def test_a_group_without_puncta_is_a_finding_unless_it_is_dark(density, gain, verdict, tmp_path):
    rng = np.random.default_rng(0)
    volumes = [planted((120, 120), d, rng, gain=g)[0] for d, g in [(0.3, 1)] * 4 + [(density, gain)] * 4]
    # As floats, they have no bit depth by which the dark ones would be refused.
    volumes = [volume.copy(data=volume.values.astype(np.float32)) for volume in volumes]
    result = count(write_study(tmp_path, volumes, condition=np.repeat(["WT", "KO"], 4), specimen=range(8)))
    assert compared(result).verdict == verdict


def test_a_dark_group_is_no_finding_where_the_background_was_subtracted(tmp_path):
    rng = np.random.default_rng(0)
    volumes = [planted((120, 120), 0.3, rng, background=1)[0] for _ in range(8)]
    gains = np.repeat([16, 1], 4).astype(np.uint16)
    volumes = [v.copy(data=(v.values.clip(2) - 2) * gain) for v, gain in zip(volumes, gains, strict=True)]
    result = count(write_study(tmp_path, volumes, condition=np.repeat(["WT", "KO"], 4), specimen=range(8)))
    assert not result["background"].any()
    assert compared(result).verdict == "exposure"


# Twice the gain doubles the noise floor, and so needs a higher threshold to be counted at all.
@pytest.mark.parametrize(("gain", "threshold"), [(1.5, None), (2, 5)])
def test_a_gain_that_saturates_puncta_is_no_finding(tissue, gain, threshold):
    images, nm = tissue
    brighter = [planted_truth.as_bytes(float(gain) * image) for image in images]
    result = planted_truth.count({"control": images, "brighter": brighter}, nm, threshold=threshold)
    assert (compared(result).own_p < 0.05, compared(result).verdict) == (True, "exposure")
    assert "saturation differs too" in headline(result)


@pytest.mark.parametrize(
    ("alter", "verdict"),
    [
        (lambda image, nm: planted_truth.blurred(image, 140, nm), "focus"),
        (lambda image, _: planted_truth.leaking(image, 0.15, source=0), "bleed-through"),
        (lambda image, _: planted_truth.leaking(image, 0.15, source=1), "bleed-through"),
        (lambda image, _: planted_truth.leaking(image, 0.05, source=1), "bleed-through"),
    ],
)
def test_blur_or_bleed_through_in_one_condition_is_no_finding(tissue, alter, verdict):
    images, nm = tissue
    result = planted_truth.count(
        {"control": images[::2], "flawed": [alter(one, nm) for one in images[1::2]]}, nm
    )
    row = compared(result)
    assert max(row.p, row.own_p) < 0.05
    assert row.verdict == verdict
    assert not result["comparison_is_finding"].any()
    assert f"{verdict} could explain it" in headline(result)


@pytest.fixture(scope="module")
def cultures(real_data):
    images, nm = planted_truth.real_images()["excitatory"]
    return images[:8], nm


def test_more_noise_in_one_condition_is_no_finding(cultures):
    (images, nm), rng = cultures, np.random.default_rng(0)
    quiet, noisy = ([planted_truth.noisy(one, spread, rng) for one in images] for spread in (0, 10))
    result = planted_truth.paired(quiet, noisy, nm)
    assert compared(result).verdict == "uneven noise"
    assert not result["comparison_is_finding"].any()
    assert "uneven noise could explain it" in headline(result)


def test_a_few_images_whose_noise_passes_the_threshold_are_blank(cultures):
    (images, nm), rng = cultures, np.random.default_rng(0)
    quiet, noisy = ([planted_truth.noisy(one, spread, rng) for one in images] for spread in (0, 30))
    result = planted_truth.count({"quiet": quiet * 2, "noisy": noisy[:3]}, nm)
    assert result["density"].isnull().values.tolist() == [False] * 16 + [True] * 3
    assert not result["comparison_is_finding"].any()
    assert headline(result).startswith("The true synapses in all the images of “noisy” cannot be counted")
    assert "merge with a neighbour" not in headline(result)
    tenths = float(re.search(r"--threshold (\d+)", headline(result))[1])
    mended = planted_truth.count({"quiet": quiet * 2, "noisy": noisy[:3]}, nm, threshold=tenths)
    assert mended["density"].notnull().all()


@pytest.mark.parametrize("way", [planted_truth.binned, planted_truth.skipped])
def test_other_pixels_in_one_condition_are_no_finding(cultures, way):
    images, nm = cultures
    result = planted_truth.paired(images, [way(one, 1.9) for one in images], nm, 1.9 * nm)
    assert compared(result).p < 0.05
    assert not result["comparison_is_finding"].any()


@pytest.mark.parametrize(("fold", "verdict"), [(0.85, "pixel size"), (1.2, "pixel size"), (0.5, "finding")])
def test_pixel_size_explains_a_small_difference_either_way_but_not_a_large_one(fold, verdict):
    sheet = pd.DataFrame({"condition": np.repeat(["WT", "KO"], 4), "animal": range(8)})
    design, spread = StudyDesign.of(sheet, DesignOptions(), "the sheet"), np.tile([0.98, 0.99, 1.01, 1.02], 2)
    density = {MeasureKey("density", "all", "all"): (np.repeat([1, fold], 4) * spread, np.ones(8))}
    voxels = np.repeat([[0, 100, 100], [0, 160, 160]], 4, axis=0)
    images = xr.Dataset(
        {"image_voxel_nm": (("image", "axis"), voxels), "inner_tissue": ("image", np.ones(8))}
    )
    rivals = {"pixel size": pixel_rival(list(density), images)}
    table = judge(design, density, density, rivals, {}, set(), are_images_independent=False)
    assert table["verdict"].tolist() == [verdict]


def test_bleed_through_is_measured_as_its_share_whatever_the_gain():
    rng = np.random.default_rng(0)
    image = planted((400, 400), 0.1, rng, strays=(0.2, 0.2))[0].values[:, 0].astype(np.float32)
    leaking = np.stack([image[0], image[1] + 0.1 * image[0]])
    result = planted_truth.count({"one": [image, leaking, 1.5 * image]}, 100)
    (pre, post), leaks = result["bright_punctum"].values, result["bleed_through"].values[:, 1]
    assert leaks[1] - leaks[0] == pytest.approx(0.1 * pre / post, rel=0.1)
    assert leaks[2] == pytest.approx(leaks[0], abs=0.002)
    # A peak lies up to half a pixel from its voxel, which makes it seem a little wider.
    np.testing.assert_allclose(result["punctum_width"], [np.hypot([110, 80], 80)] * 3, rtol=0.1)


@pytest.mark.parametrize("gain", [1, 0.3])
def test_bleed_through_is_measured_although_its_photons_are_not_those_of_its_source(gain):
    rng = np.random.default_rng(0)
    light = gain / 100 * planted((500, 500), 0.3, rng, strays=(0.4, 0.4), gain=100)[0].values[:, 0]
    images = [rng.poisson([light[0] + share * light[1], light[1]]).astype(np.uint16) for share in (0, 0.15)]
    result = planted_truth.count({"one": images}, 100)
    (pre, post), leaks = result["bright_punctum"].values, result["bleed_through"].values[:, 0]
    assert abs(leaks[0]) < 0.025
    assert leaks[1] - leaks[0] == pytest.approx(0.15 * post / pre, rel=0.3)


def test_a_loss_is_not_taken_for_bleed_through_where_every_punctum_had_a_partner():
    rng = np.random.default_rng(0)
    images = [planted((256, 256), 0.3, rng)[0].values[:, 0] for _ in range(8)]
    lost = [planted_truth.destroyed(image, 0.5, 100) for image in images[4:]]
    assert compared(planted_truth.count({"control": images[:4], "lost": lost}, 100)).verdict == "finding"


@pytest.mark.parametrize("pixel_nm", [100, 250])
def test_a_verdict_of_bleed_through_says_if_coarse_pixels_could_be_its_cause(pixel_nm, study):
    result = count(study).assign_attrs(voxel_nm=[0, pixel_nm, pixel_nm])
    row = comparison_table(result).iloc[0].replace("finding", "bleed-through")
    assert ("the change may be real" in comparison_sentence(result, row)) == (pixel_nm == 250)


def test_a_true_loss_is_still_a_finding_beside_a_little_blur():
    rng = np.random.default_rng(0)
    groups = {
        name: [
            planted((200, 200), density, rng, strays=(0.1, 0.1), sigma=sigma)[0].values[:, 0]
            for _ in range(5)
        ]
        for name, density, sigma in [("control", 0.4, (110, 80)), ("lost", 0.2, (118, 90))]
    }
    result = planted_truth.count(groups, 100)
    assert (compared(result).verdict, compared(result, "size").verdict) == ("finding", "focus")


def test_an_empty_mask_is_not_blamed_on_noise():
    result = count(planted((120, 120), 0.3, np.random.default_rng(0))[0], mask=np.zeros((120, 120), int))
    assert "noise" not in " ".join([headline(result), *result.attrs["notes"]])
    assert "A mask must be above zero" in result.attrs["notes"][0]


def test_without_animals_there_is_a_ratio_but_no_p(study):
    sheet = pd.read_csv(study).drop(columns="specimen")
    sheet["file"] = [study.parent / name for name in sheet["file"]]
    unknown, told = count(sheet), count(sheet, independent_images=True)
    assert compared(unknown).fold == compared(told).fold
    assert compared(unknown)[["low", "high", "p", "own_p"]].isna().all()
    assert (compared(unknown).verdict, compared(told).verdict) == ("untested", "finding")
    assert "--independent-images" in unknown.attrs["notes"][0]


def test_many_regions_give_a_false_finding_in_one_study_of_twenty():
    sheet = pd.DataFrame({"condition": np.repeat(["WT", "KO"], 4), "animal": range(8)})
    design, rng = StudyDesign.of(sheet, DesignOptions(), "the sheet"), np.random.default_rng(0)
    findings, unadjusted = 0, 0
    for _ in range(60):
        measures = {
            MeasureKey("density", "all", str(n)): (rng.normal(1, 0.1, 8), np.ones(8)) for n in range(20)
        }
        table = judge(design, measures, measures, {}, {}, set(), are_images_independent=False)
        findings, unadjusted = findings + table["is_finding"].any(), unadjusted + (table["p"] < 0.05).any()
    assert findings <= 6 < 25 < unadjusted


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"condition_column": "age"}, ["With each unit of age, the density of true synapses changes 0.8"]),
        ({"condition_column": "condition", "covariate_column": "sex"}, ["In “KO”", "adjusted for sex"]),
        (
            {"condition_column": "condition,sex"},
            ["the ratio for “KO” against “WT” changes", "ratio of ratios"],
        ),
    ],
)
def test_every_design_is_put_into_words(study, options, words, tmp_path):
    sheet = pd.read_csv(study).assign(specimen=range(12), age=np.repeat([2, 3, 6, 7], 3), sex=list("fm") * 6)
    result = count(sheet.assign(file=[study.parent / name for name in sheet["file"]]), **options)
    brainscale.save_report(tmp_path / "report.html", result)
    page = (tmp_path / "report.html").read_text()
    assert [text for text in words if text not in page] == []
    assert "That is a finding" in headline(result)
