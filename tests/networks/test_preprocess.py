import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brainscale.networks.geometry import Plane
from brainscale.networks.preprocess import GENE_STATUS, VOXEL_STATUS, fill_gaps, prepare_slice


def filled_by_hand(image, tissue):
    image, mean = image.copy(), np.nanmean(image[tissue])
    while True:
        before = np.where(tissue, image, np.nan)
        for row, column in np.argwhere(np.isnan(image) & tissue):
            around = before[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
            if np.isfinite(around).any():
                image[row, column] = np.nanmean(around)
        if np.array_equal(np.isnan(before[tissue]), np.isnan(image[tissue])):
            return np.nan_to_num(image[tissue], nan=mean)


@given(st.integers(0, 10**6), st.floats(0.2, 1), st.floats(0, 0.9))
def test_filling_equals_a_plain_loop_on_any_tissue(seed, tissue_share, missing_share):
    rng = np.random.default_rng(seed)
    tissue, images = rng.random((7, 9)) < tissue_share, rng.random((7, 9, 3), np.float32)
    images[rng.random(images.shape) < missing_share] = np.nan
    tissue[3, 3], images[3, 3] = True, 0.5
    values = np.nan_to_num(images[tissue])
    fill_gaps(values, np.isnan(images[tissue]), Plane(columns=9).neighbours(np.flatnonzero(tissue)))
    for gene in range(3):
        assert values[:, gene] == pytest.approx(filled_by_hand(images[..., gene], tissue), abs=1e-5)


def test_an_island_with_nothing_measured_takes_the_mean_and_is_counted():
    tissue = np.zeros((5, 10), bool)
    tissue[:, :6] = tissue[:2, 9] = True  # the island touches the next row's start only in memory
    values = np.random.default_rng(0).random((50, 10))
    values[[9, 19, 22], 0] = np.nan
    prepared = prepare_slice(values, tissue.ravel(), Plane(columns=10), 0, 0)
    assert (prepared.filled, prepared.isolated) == (1, 2)
    restored = dict(zip(np.flatnonzero(tissue), prepared.signals[0] * prepared.norms[0], strict=True))
    assert restored[9] == pytest.approx(np.nanmean(values[tissue.ravel(), 0]))


def test_each_filter_gives_its_reason_and_exactly_a_fifth_missing_stays():
    values = np.random.default_rng(0).uniform(1, 9, (21, 15))
    values[:5, 0] = values[:4, 1] = np.nan
    values[:, 2], values[:, 3], values[:, 4] = 0.1, 0, 5 + values[:, 4] / 100
    values[3:, 5] = 0
    values[10, 6:9] = values[11, 6:8] = np.nan
    before = values.copy()
    prepared = prepare_slice(values, np.arange(21) < 20, Plane(columns=7), 0.5, 0.2)
    assert [GENE_STATUS[code] for code in prepared.gene_status[:7]] == [
        "missing in over 20% of voxels",
        "kept",
        *["low variance"] * 3,
        "rarely detected",
        "kept",
    ]
    reasons = {voxel: VOXEL_STATUS[code] for voxel, code in enumerate(prepared.voxel_status) if code}
    assert reasons == {10: "missing in over 20% of genes", 20: "background"}
    assert prepared.signals.shape == (10, 19)
    assert np.linalg.norm(prepared.signals, axis=1) == pytest.approx(1, abs=1e-6)
    np.testing.assert_array_equal(values, before)


def test_a_gene_that_varies_only_in_a_dropped_voxel_is_dropped():
    values = np.random.default_rng(0).random((20, 6))
    values[:, 0] = 0
    values[0] = [7, np.nan, np.nan, 1, 1, 1]
    prepared = prepare_slice(values, np.ones(20, bool), Plane(), 0, 0)
    assert GENE_STATUS[prepared.gene_status[0]] == "low variance"
    assert np.isfinite(prepared.signals).all()


@pytest.mark.parametrize(
    ("shift", "height", "count"), [(0, 1, 8), (0.5, 0.866, 6)], ids=["square", "hexagonal"]
)
def test_spots_get_their_ring_of_neighbours(shift, height, count):
    row, column = np.divmod(np.arange(49), 7)
    points = 55.0 * np.column_stack([row * height, column + shift * (row % 2)])
    points[0] = np.nan
    neighbours = Plane(points=points).neighbours(np.arange(49)).sum(axis=1)
    assert (neighbours[24], neighbours[0]) == (count, 0)
