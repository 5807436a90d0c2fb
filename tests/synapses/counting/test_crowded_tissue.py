"""Where most puncta pair by chance, the count is still right, or else there is none."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial import KDTree

import brainscale
from benchmarks.synapses import planted_truth
from brainscale import BrainscaleError
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.synapses.counting.measures import compared_measures
from brainscale.synapses.counting.pairing import pair, true_synapses
from brainscale.synapses.counting.rivals import crowding_rival
from brainscale.synapses.counting.synapse_types import SynapseType, roles_of
from brainscale.synapses.counting.verdicts import judge
from brainscale.synapses.detection.candidates import PartnerSignals
from tests.synapses.counting.test_count_synapses import compared, count, write_study
from tests.synapses.counting.test_verdicts import headline
from tests.synapses.planting import planted


@pytest.fixture(scope="module")
def crowded():
    return planted((24, 160, 160), 0.9, np.random.default_rng(0), strays=(3, 2))


def reach_of(result):
    return result.attrs["options"]["reach_nm"]


@pytest.mark.parametrize(("strays", "reach_nm"), [((0, 0), 300), ((1, 1), 200), ((3, 2), 150), ((6, 2), 100)])
def test_the_reach_shortens_with_the_crowd_and_the_count_stays(strays, reach_nm):
    volume, truth = planted((24, 200, 200), 0.9, np.random.default_rng(0), strays=strays)
    result = count(volume)
    assert reach_of(result) == reach_nm
    assert result["true_synapses"].item() == pytest.approx(len(truth), rel=0.12)
    assert not result.attrs["notes"]


@pytest.mark.parametrize(
    ("shape", "density", "options"),
    [
        ((500, 500), 1, {}),
        ((600, 600), 0.5, {"strays": (0.5, 0.5), "sigma": (150, 130)}),
        ((16, 200, 200), 0.9, {"voxel_nm": (300, 100, 100), "elongation": 3, "apart_nm": 340}),
        ((24, 300, 300), 1.5, {"apart_nm": 340}),
    ],
)
def test_the_density_includes_the_synapses_that_the_optics_merge_and_no_others(shape, density, options):
    result = count(planted(shape, density, np.random.default_rng(0), **options)[0])
    assert result["density"].item() == pytest.approx(density, rel=0.05)


def test_faint_puncta_that_are_hidden_on_the_flanks_of_bright_ones_are_added_back():
    options = {"strays": (0.5, 0.3), "sigma": (160, 140), "unevenness": 0.45}
    result = count(planted((1500, 1500), 0.8, np.random.default_rng(0), **options)[0])
    assert result["density"].item() == pytest.approx(0.8, rel=0.08)


def test_the_weights_undo_a_thinning_in_which_the_higher_of_two_neighbours_wins():
    """In Matérn's second process, (1 − exp(−n)) / n of the points are left, with n expected in the radius."""
    rng, side, radius = np.random.default_rng(0), 60, 0.4
    at, heights = rng.uniform(0, side, (2 * side**2, 2)), rng.random(2 * side**2)
    tree = KDTree(at, boxsize=side)

    def has_room(places):
        near = tree.query_ball_point(places % side, radius)
        return np.array([(heights[rows] <= own).all() for rows, own in zip(near, heights, strict=True)])

    is_seen = has_room(at)
    room = np.column_stack([has_room(at + rng.uniform(2, 8, 2)) for _ in range(8)])[is_seen]
    zeros = np.zeros(len(room), np.uint8)
    signals = np.full((len(room), 1), 99, np.uint8)
    found = PartnerSignals(
        zeros + 1, zeros, zeros + 2, signals, 0 * signals, zeros + 8, room, np.zeros((len(room), 1, 8)), None
    )
    kind = SynapseType("all", (0,), (1,), (1,), (0,))
    sums = pair(found, kind, roles_of([kind]), np.ones(2)).terms().sum(axis=1)
    within = 2 * np.pi * radius**2
    assert is_seen.mean() == pytest.approx(-np.expm1(-within) / within, rel=0.02)
    assert true_synapses(*sums) == pytest.approx(len(at), rel=0.03)


def test_coarse_pixels_are_refused_by_default_and_the_images_are_named(tmp_path):
    rng = np.random.default_rng(0)
    volumes = [planted((60, 60), 0.4, rng, voxel_nm=(nm, nm))[0] for nm in (190, 210)]
    with pytest.raises(BrainscaleError, match=r"pixels of \S*1\.tif are 210 nm wide"):
        count(write_study(tmp_path, volumes))
    assert count(volumes[0])["true_synapses"].item() > 0


def test_puncta_as_sharp_as_coarse_pixels_are_not_taken_for_noise():
    options = {"strays": (0.4, 0.3), "sigma": (160, 140), "voxel_nm": (230, 230)}
    result = count(planted((300, 300), 0.4, np.random.default_rng(0), **options)[0], coarse_pixels=True)
    assert result["density"].item() == pytest.approx(0.4, rel=0.08)


def test_dense_tissue_in_coarse_pixels_is_called_uncountable_but_a_culture_is_counted(real_data):
    tissue, culture = (
        planted_truth.count({"one": images[:3]}, nm, coarse_pixels=True)
        for images, nm in planted_truth.coarse_images().values()
    )
    assert "cannot be counted" in headline(tissue)
    assert "pixels under 200 nm" in tissue.attrs["notes"][0]
    assert not culture["is_hidden"].any()


@pytest.mark.parametrize(("name", "spread"), [("invivo", 15), ("excitatory", 45)])
def test_real_images_that_noise_would_cost_half_their_count_have_none(real_data, name, spread):
    (images, nm), rng = planted_truth.real_images()[name], np.random.default_rng(0)
    assert planted_truth.count({"one": images[:3]}, nm)["density"].min() > 0
    result = planted_truth.count({"one": [planted_truth.noisy(one, spread, rng) for one in images[:3]]}, nm)
    assert result["density"].isnull().all()
    assert "cannot be counted" in headline(result)


def test_the_threshold_that_is_named_for_noisy_images_gives_the_true_fold(tmp_path):
    rng, options = np.random.default_rng(0), {"gain": 0.05, "background": 20, "unevenness": 0.5}
    volumes = [planted((400, 400), each, rng, sigma=(140, 120), **options)[0] for each in [0.2, 0.1] * 4]
    sheet = write_study(tmp_path, volumes, condition=["WT", "KO"] * 4, animal=range(8))
    refused = count(sheet)
    assert (compared(refused).verdict, refused["density"].count()) == ("noise", 0)
    brainscale.save_result(refused, tmp_path / "refused")
    tenths = max(map(int, re.findall(r"--threshold (\d+)", " ".join(refused.attrs["notes"]))))
    assert compared(count(sheet, threshold=tenths)).fold == pytest.approx(0.5, abs=0.08)


def test_an_image_in_which_most_puncta_merge_has_no_count(tmp_path):
    rng = np.random.default_rng(0)
    volumes = [planted((400, 400), each, rng, strays=(0.5, each), sigma=(160, 140))[0] for each in (1.7, 0.7)]
    result = count(write_study(tmp_path, volumes))
    np.testing.assert_allclose(result["density"], [np.nan, 0.7], rtol=0.1)
    assert "0.tif cannot be counted" in headline(result)


def test_synapses_that_keep_their_distance_are_counted():
    volume, truth = brainscale.simulate_volume()
    result = count(volume, pre="Synapsin", post="PSD95")
    assert result["true_synapses"].item() == pytest.approx((truth["label"] == "excitatory").sum(), rel=0.2)


def test_a_crowd_without_synapses_has_none():
    volume = planted((24, 256, 256), 0, np.random.default_rng(0), strays=(4, 3))[0]
    result = count(volume)
    chance = result["chance"].item() / result["post"].item()
    assert abs(result["true_synapses"].item()) < 3 * np.sqrt(result["post"].item() * chance / (1 - chance))


def test_the_estimate_is_right_where_true_synapses_have_more_chance_than_lone_puncta():
    true, lone, at_true, at_lone = 3000, 1000, 0.6, 0.2
    pairs, chance = true + at_lone * lone, at_true * true + at_lone * lone
    estimate = true_synapses(*np.array([true + lone, pairs, chance, at_true * true + at_lone**2 * lone]))
    assert estimate == pytest.approx(true, rel=0.07)
    assert (pairs - chance) / (1 - chance / (true + lone)) == pytest.approx(0.8 * true)


def test_given_thresholds_keep_their_reach(crowded, tmp_path):
    first, sparse = count(crowded[0]), planted((8, 100, 100), 0.3, np.random.default_rng(1))[0]
    brainscale.save_result(first, tmp_path / "first")
    assert reach_of(count(sparse, thresholds=tmp_path / "first")) == reach_of(first) < reach_of(count(sparse))
    assert reach_of(count(sparse, thresholds=first, reach_nm=250)) == 250
    (tmp_path / "own.csv").write_text("channel,threshold,reach_nm\nSynapsin,9,100\nPSD95,9,200\n")
    with pytest.raises(BrainscaleError, match="one reach_nm"):
        count(sparse, thresholds=tmp_path / "own.csv")


def test_an_image_too_crowded_for_the_reach_has_no_count_and_the_remedy_gives_one(crowded, tmp_path):
    sheet = write_study(tmp_path, [crowded[0], planted((12, 100, 100), 0.5, np.random.default_rng(1))[0]])
    result = count(sheet, reach_nm=400, pictures=2)
    for name in ("true_synapses", "density", "false_share"):
        assert result[name].isnull().values.tolist() == [True, False]
    assert np.isnan(result["probability"][result["source"] == 0]).all()
    assert "0.tif cannot be counted" in headline(result)
    assert "true synapses from" not in headline(result)
    brainscale.save_report(tmp_path / "report.html", result)
    assert "a shorter --reach-nm" in headline(result)
    assert count(sheet, reach_nm=150)["true_synapses"][0] == pytest.approx(len(crowded[1]), rel=0.15)


def test_a_crowd_in_a_few_images_shortens_the_reach_until_they_can_be_counted(tmp_path):
    rng = np.random.default_rng(0)
    volumes = [planted((12, 100, 100), 0.9, rng, strays=(pre, 0))[0] for pre in [0] * 6 + [5] * 2]
    sheet = write_study(tmp_path, volumes)
    assert count(sheet, reach_nm=300)["density"][6:].isnull().all()
    density = count(sheet)["density"].values
    assert density[6:].mean() == pytest.approx(density[:6].mean(), rel=0.25)


@pytest.mark.parametrize(("pairs", "verdict"), [(2, "crowding"), (0.55, "finding")])
def test_a_loss_is_no_finding_if_the_blank_images_could_undo_it(pairs, verdict):
    sheet = pd.DataFrame({"condition": np.repeat(["WT", "KO"], 6), "animal": range(12)})
    design = StudyDesign.of(sheet, DesignOptions(), "the sheet")
    density = (np.repeat([1, 0.5, np.nan], [6, 3, 3]) * np.tile([0.8, 1, 1.2], 4))[:, None, None]
    ones, tissue = np.ones_like(density), np.ones((12, 1))
    split = dict.fromkeys(("synapses", "size", "pre_size", "intensity", "pre_intensity"), ones)
    split |= {
        "density": density,
        "true_synapses": density,
        "pair_density": pairs * ones,
        "false_share": 1 - density,
    }
    split |= {"tissue": tissue, "inner_tissue": tissue}
    result = xr.Dataset(
        {f"split_{name}": (("image", "type", "region")[: v.ndim], v) for name, v in split.items()},
        {"type": ["all"], "region": ["all"]},
    )
    measures = compared_measures(split, result, None)
    rivals = {"crowding": crowding_rival(ones, split, result, None)}
    row = judge(design, measures, measures, rivals, {}, set(), are_images_independent=False).iloc[0]
    assert (row.p < 0.01, row.verdict) == (True, verdict)
