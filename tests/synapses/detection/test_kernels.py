import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from brainscale.synapses.detection.kernels import puncta
from brainscale.synapses.detection.kernels.levels import bright_height, noise_reach
from brainscale.synapses.detection.kernels.neighbourhoods import half_ring, steps_within
from brainscale.synapses.detection.kernels.smoothing import Smoother, gaussian_weights
from brainscale.synapses.detection.kernels.tissue import imaged_voxels, inner_voxels, scattered_voxels

SHAPES = st.tuples(st.integers(1, 6), st.integers(1, 60), st.integers(1, 20))
RING = half_ring(np.array([0, 6.0, 6.0]))
quick = settings(max_examples=25, deadline=None, derandomize=True)


def blurred(image, sigma, **options):
    return ndimage.gaussian_filter(
        image.astype(float), sigma, radius=np.ceil(np.multiply(3, sigma)).astype(int).tolist(), **options
    )


@quick
@given(st.integers(0, 1000), SHAPES, st.tuples(*[st.floats(0.4, 2)] * 3))
def test_smoothing_equals_scipys_and_leaves_out_what_was_not_imaged(seed, shape, sigma):
    rng, weights = np.random.default_rng(seed), list(map(gaussian_weights, sigma))
    image, imaged = rng.integers(0, 4000, shape, np.uint16), rng.random(shape) < (0.8, 0.995)[seed % 2]
    flat, deep = Smoother(weights, shape, None)(image)
    np.testing.assert_allclose(flat, blurred(image, (0, *sigma[1:])), rtol=1e-4)
    np.testing.assert_allclose(deep, blurred(image, sigma), rtol=1e-4)
    with_gaps = Smoother(weights, shape, imaged)(image)[1]
    expected = blurred(image * imaged, sigma)[imaged] / blurred(imaged, sigma)[imaged]
    np.testing.assert_allclose(with_gaps[imaged], expected, rtol=1e-3)
    assert (with_gaps[~imaged] == -np.inf).all()
    voxels, inside = np.argwhere(np.ones(shape)).copy(), blurred(np.ones(shape), sigma, mode="constant")
    for gaps, expected in ((None, inside), (imaged, inside * blurred(imaged, sigma))):
        shares = puncta.imaged_shares(Smoother(weights, shape, gaps).coverage, voxels)
        np.testing.assert_allclose(shares, expected.ravel(), rtol=1e-3)


@quick
@given(st.integers(0, 1000), st.tuples(st.integers(1, 6), st.integers(14, 30), st.integers(14, 30)))
def test_maxima_equal_scipys(seed, shape):
    image = np.random.default_rng(seed).random(shape, np.float32)
    expected = np.argwhere(image == ndimage.maximum_filter(image, 3, mode="nearest"))
    expected = expected[puncta.heights_at(image, np.ascontiguousarray(expected), RING) > 0.5]
    np.testing.assert_array_equal(
        puncta.find_puncta(image, 0.5, 0.0, RING, np.ones(3, np.int64))[0], expected
    )


def test_a_punctum_is_measured_from_its_own_background_and_a_cell_body_is_none():
    y, x = np.indices((60, 90))
    image = 20 + 200 * (np.hypot(y - 30, x - 70) < 25) + np.random.default_rng(0).random(y.shape)
    for centre in (20.3, 70.3):
        image += 50 * np.exp(-((y - 30) ** 2 + (x - centre) ** 2) / (2 * 1.8**2))
    image, reach = ndimage.gaussian_filter(image, 0.3)[None].astype(np.float32), np.array([0, 5, 5])
    at, heights = puncta.find_puncta(image, 10.0, 0.0, RING, reach)
    assert at.tolist() == [[0, 30, 20], [0, 30, 70]]
    np.testing.assert_allclose(heights, 50, rtol=0.04)
    sizes, steps = puncta.outline(image, at, heights, reach)
    np.testing.assert_allclose(sizes, np.pi * 2 * np.log(2) * 1.8**2, atol=2)
    np.testing.assert_allclose(steps, [[0, 0, 0.3]] * 2, atol=0.06)


@pytest.mark.parametrize(("valley", "count"), [(90, 1), (70, 2)])
def test_two_maxima_are_one_punctum_unless_a_dip_parts_them(valley, count):
    image = np.zeros((1, 20, 20), np.float32)
    image[0, 10, 8:13] = 100, valley, valley, valley, 110
    assert len(puncta.find_puncta(image, 10.0, 0.0, RING, np.array([0, 5, 5]))[0]) == count


def test_padding_is_told_from_dark_tissue():
    rng = np.random.default_rng(0)
    y, x = np.indices((150, 200))
    assert imaged_voxels(rng.poisson(0.5, (2, 1, 150, 200))) is None
    tissue = (y >= 2) & (x + 0.2 * y < 170) & ~((y > 90) & (x < 60))
    imaged = imaged_voxels((1 + rng.poisson(3, (2, 1, 150, 200))) * tissue)[0]
    np.testing.assert_array_equal(imaged, tissue)
    # Where the background is zero, a gap between puncta is tissue.
    sparse = (rng.random((1, 1, 150, 200)) < 0.002) * (x < 120)
    assert 0.55 < imaged_voxels(sparse).mean() <= 0.6


@settings(quick, max_examples=150)
@given(st.integers(0, 10**6))
def test_padding_is_the_squares_of_zeros_and_the_blank_sides(seed):
    rng = np.random.default_rng(seed)
    lit = rng.random((rng.integers(80, 120), rng.integers(80, 120))) < 0.9
    for sides in rng.choice([1, 2, 3, 4, 32, 33, 34, 40, 200], (rng.integers(1, 3), 2)):
        sides[0] = min(sides[0], 40)
        y, x = (
            rng.choice([0, max(n - side, 0), rng.integers(n)])
            for n, side in zip(lit.shape, sides, strict=True)
        )
        lit[y : y + sides[0], x : x + sides[1]] = False
        lit = lit.T
    padding = np.zeros_like(lit)
    for reach in (((30, 30), (0, 0)), ((0, 0), (30, 30))):  # A square may leave by a side, not by a corner.
        covered = ndimage.grey_opening(np.pad(~lit, reach, constant_values=True), 33, mode="constant")
        padding |= covered[*(slice(out, out + size) for (out, _), size in zip(reach, lit.shape, strict=True))]
    rows, columns = (np.flatnonzero(lit.any(axis=axis)) for axis in (1, 0))
    expected = np.zeros_like(lit)
    expected[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = True
    imaged = imaged_voxels(lit[None, None].astype(np.uint8))
    np.testing.assert_array_equal(np.ones_like(lit) if imaged is None else imaged[0], expected & ~padding)


@quick
@given(st.integers(0, 1000), SHAPES, st.tuples(*[st.integers(0, 3)] * 3))
def test_inner_voxels_are_an_erosion_by_a_cross(seed, shape, guard):
    imaged, cross = np.random.default_rng(seed).random(shape) < 0.97, np.zeros(2 * np.array(guard) + 1, bool)
    cross[:, guard[1], guard[2]] = cross[guard[0], :, guard[2]] = cross[guard[0], guard[1]] = True
    expected = ndimage.binary_erosion(imaged, cross)
    np.testing.assert_array_equal(inner_voxels(imaged, shape, np.array(guard)), expected)


@quick
@given(st.integers(0, 1000))
def test_a_point_is_outdone_by_any_higher_one_within_the_separation(seed):
    rng, separation = np.random.default_rng(seed), np.array([1.0, 2.5, 2.0])
    points, scores = rng.integers(0, (4, 25, 25), (80, 3)), rng.random(80)
    is_near = cdist(points / separation, points / separation) <= 1 + 1e-9
    expected = (is_near & (scores > scores[:, None])).any(axis=1)
    np.testing.assert_array_equal(puncta.suppressed(points, scores, separation), expected)


@quick
@given(st.integers(0, 1000), SHAPES)
def test_the_signal_near_a_point_is_at_the_brightest_voxel_in_reach(seed, shape):
    image, radius = np.random.default_rng(seed).random(shape, np.float32), np.array([1.0, 3, 2])
    points = np.argwhere(image >= 0).copy()
    stays = np.arange(len(points)) % 5 == 0
    places = puncta.signal_near(image, points, stays, RING, steps_within(radius))[0]
    brightest = (image.ravel() * (cdist(points / radius, points / radius) <= 1 + 1e-9)).argmax(axis=1)
    np.testing.assert_array_equal(places, np.where(stays[:, None], points, points[brightest]))


def test_scattered_voxels_do_not_depend_on_the_boxes():
    low, middle, high = (0, 0, 0), (2, 37, 90), (2, 90, 90)
    parts = scattered_voxels(low, middle, 8), scattered_voxels((0, 37, 0), high, 8)
    whole = scattered_voxels(low, high, 8)
    assert sorted(np.concatenate(parts).tolist()) == sorted(whole.tolist())
    assert len(whole) == pytest.approx(2 * 90 * 90 / 64, rel=0.05)
    assert len(set(whole[:, 2] % 8)) == 8


@pytest.mark.parametrize("pixel_nm", [100, 200])
def test_the_noise_floor_is_six_standard_deviations_of_the_smoothed_noise(pixel_nm):
    image = np.random.default_rng(0).normal(100, 4, (9, 128, 128))
    reach = noise_reach(image, blurred(image, (0.8,) * 3), None, [gaussian_weights(0.8)] * 3, pixel_nm)
    assert np.median(reach) == pytest.approx(6 * blurred(image, (0.8,) * 3)[3:-3].std(), rel=0.06)


def test_a_bright_punctum_ignores_faint_specks_outliers_and_density():
    rng = np.random.default_rng(0)
    real = 100 * rng.lognormal(0, 0.3, 2000)
    expected = np.quantile(real, 0.8)
    for heights in (real, real[:500], [*real, *rng.uniform(2, 15, 4000)], [*real, *[60_000] * 20]):
        assert bright_height(np.array(heights), 1) == pytest.approx(expected, rel=0.03)
    assert bright_height(real, 1000) == 0
