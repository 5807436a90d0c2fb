"""Bleed-through that all the images share is measured and removed, and true partners are not taken for it."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import brainscale
from benchmarks.synapses import planted_truth
from brainscale.store import Checkpoints, locate
from brainscale.synapses.detection.kernels.smoothing import gaussian_weights
from brainscale.synapses.detection.kernels.unmixing import patch_products
from tests.synapses.counting.test_count_synapses import compared, count
from tests.synapses.planting import planted


def removed(result):
    return {(source, target): share for source, target, share in result.attrs["unmixed"]}


def leaking(leaks, shape=(400, 400), **options):
    return planted(shape, 0.2, np.random.default_rng(0), strays=(0.3, 0.3), leaks=leaks, **options)[0]


def test_the_products_are_those_of_the_laplacian_and_know_its_noise():
    rng, weights = np.random.default_rng(0), [gaussian_weights(sigma) for sigma in (0, 0.8, 0.8)]
    raw = rng.normal(0, 3, (2, 1, 200, 200))
    raw[1] += 0.5 * raw[0]
    smoothed = ndimage.gaussian_filter(raw, (0, 0, 0.8, 0.8), radius=(0, 0, 3, 3))
    points = np.pad(rng.integers(10, 190, (2000, 2)), ((0, 0), (1, 0)))
    points[-1] = 0, 2, 50
    detail, noise = patch_products(raw, smoothed, points, np.ones(3, int), weights)
    _, y, x = points[0]
    source, target = (ndimage.laplace(each[0])[y - 2 : y + 3, x - 2 : x + 3].ravel() for each in smoothed)
    np.testing.assert_allclose(detail[:, 0], [source @ source, source @ target, target @ target], rtol=1e-4)
    np.testing.assert_allclose(np.nanmean(noise, axis=1), np.nanmean(detail, axis=1), rtol=0.08)
    assert np.isnan(detail[:, -1]).all()


@pytest.mark.parametrize(
    ("leaks", "options"),
    [
        ((0.3, 0), {}),
        ((0, 0.3), {}),
        ((0.25, 0.1), {}),
        ((0.3, 0), {"background": 0.3}),
        ((0.3, 0), {"shape": (24, 300, 300)}),
    ],
)
def test_a_leak_with_photons_of_its_own_is_measured_and_the_count_is_as_without_it(leaks, options):
    sound, volume = count(leaking((0, 0), **options)), leaking(leaks, **options)
    result, left_in = count(volume), count(volume, unmix=False)
    planted_leaks = {("PSD95", "Synapsin"): leaks[0], ("Synapsin", "PSD95"): leaks[1]}
    assert removed(result) == pytest.approx({key: a for key, a in planted_leaks.items() if a}, abs=0.02)
    assert result["density"].item() == pytest.approx(sound["density"].item(), rel=0.05)
    assert left_in["density"].item() > 1.25 * sound["density"].item()
    assert "--no-unmix" in result.attrs["notes"][0]
    assert removed(sound) == removed(left_in) == {}
    assert not sound.attrs["notes"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gain": 0.2},
        {"cleft_nm": 0, "sigma": (110, 110)},
        {"sigma": (200, 180), "strays": (0.7, 0)},
        {"sigma": (160, 140), "voxel_nm": (200, 200)},
    ],
)
def test_nothing_is_removed_where_every_punctum_has_a_partner(options):
    volume = planted((300, 300), 0.8, np.random.default_rng(0), **options)[0]
    assert not removed(count(volume, coarse_pixels=True))


def test_a_leak_in_half_of_the_images_is_not_taken_from_the_others():
    sound, leaked = (leaking((share, 0), (200, 200)).values[:, 0] for share in (0, 0.2))
    noisier = np.random.default_rng(0).poisson(sound + 30).astype(np.uint16)
    assert not removed(planted_truth.count({"one": [noisier, leaked]}, 100))
    assert removed(planted_truth.count({"one": [leaked, leaked]}, 100))


def test_a_sample_with_one_stain_has_no_synapses():
    volume = planted((400, 400), 0, np.random.default_rng(0), strays=(0, 0.3), leaks=(0.3, 0))[0]
    stained = count(leaking((0, 0)))
    assert count(volume, thresholds=stained, unmix=False)["density"].item() > 0.05
    assert abs(count(volume, thresholds=stained)["density"].item()) < 0.005
    alone = count(volume)
    assert removed(alone) == pytest.approx({("PSD95", "Synapsin"): 0.3}, abs=0.02)
    assert alone["is_hidden"].values.tolist() == [True, False]


def test_a_small_leak_in_coarse_pixels_is_named_and_a_large_one_is_removed():
    volumes = (leaking((share, 0), voxel_nm=(200, 200), sigma=(160, 160)) for share in (0.035, 0.15))
    small, large = (count(volume, coarse_pixels=True) for volume in volumes)
    assert not removed(small)
    assert "may include bleed-through" in small.attrs["notes"][0]
    assert removed(large) == pytest.approx({("PSD95", "Synapsin"): 0.15}, abs=0.02)
    assert "may include" not in " ".join(large.attrs["notes"])


def test_unmixed_counts_do_not_depend_on_blocks_or_a_resumed_run_and_the_report_gives_the_leak(tmp_path):
    volume, saved = leaking((0.3, 0), (200, 200)), Checkpoints(locate(tmp_path / "saved"))
    whole = count(volume, pictures=1)
    for _ in range(2):
        xr.testing.assert_allclose(whole, count(volume, pictures=1, block=(1, 90, 70), checkpoints=saved))
    brainscale.save_result(whole, tmp_path / "out")
    share = removed(whole)["PSD95", "Synapsin"]
    assert f"{share:g} times PSD95 was subtracted from Synapsin" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("name", ["invivo", "excitatory"])
def test_a_loss_in_real_images_is_measured_through_a_leak_that_they_share(real_data, name):
    images, nm = planted_truth.real_images()[name]
    groups = {"control": images[:4], "lost": [planted_truth.destroyed(one, 0.5, nm) for one in images[:4]]}
    sound = planted_truth.count(groups, nm)
    leaked = {
        key: [planted_truth.leaking(one, 0.15, source=1) for one in each] for key, each in groups.items()
    }
    result = planted_truth.count(leaked, nm)
    assert not removed(sound)
    assert removed(result) == pytest.approx({("PSD95", "Synapsin"): 0.15}, abs=0.01)
    assert compared(result).fold == pytest.approx(compared(sound).fold, abs=0.03)
