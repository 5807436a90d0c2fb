import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brainscale
from brainscale.report.charts import round_length
from brainscale.report.pictures import SHADES, Pictures
from brainscale.report.planes import edges, slice_sheet, whole_sheet


def empty_atlas(shape, voxel_mm=(0.3, 0.2, 0.1)):
    expression = np.zeros((shape[1] * shape[2], 1, shape[0]))
    return brainscale.grid_atlas(expression, ["a"], brainscale.Grid(shape, voxel_mm))


def painted(volume, side=256):
    """The three planes of a volume, without their blank margins."""
    atlas = empty_atlas(volume.shape)
    voxel, section = np.nonzero(atlas["present"].values)
    sheet = whole_sheet(atlas, voxel, section, side)
    (picture,) = sheet.project(brainscale.Grid.of(atlas).flatten(volume)[voxel, section][None])
    return sheet, [plane.paint(picture)[1:-1, 1:-1] for plane in sheet.planes]


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(0, 99))
def test_projections_are_the_values_of_greatest_magnitude(shape, seed):
    random = np.random.default_rng(seed)
    volume = random.normal(size=shape).astype(np.float32)
    volume[random.random(shape) < 0.3] = np.nan

    def along(axis):
        strongest = np.nan_to_num(abs(volume), nan=-1).argmax(axis=axis, keepdims=True)
        return np.take_along_axis(volume, strongest, axis).squeeze(axis)

    coronal, sagittal, horizontal = painted(volume)[1]
    np.testing.assert_array_equal(coronal, along(0))
    np.testing.assert_array_equal(sagittal, along(2).T)
    np.testing.assert_array_equal(horizontal, along(1).T[::-1])


def test_the_brain_is_upright_unmirrored_and_to_scale():
    volume = np.zeros((4, 5, 6))
    volume[0, 0, 0] = 1  # front, top, left
    sheet, planes = painted(volume)
    # Seen from above with the front at the left, the left side is at the bottom.
    assert [np.argwhere(plane).tolist() for plane in planes] == [[[0, 0]], [[0, 0]], [[5, 0]]]
    assert [plane.pixel for plane in sheet.planes] == [(0.2, 0.1), (0.2, 0.3), (0.1, 0.3)]


def test_a_fine_grid_is_pooled_without_losing_its_peaks():
    volume = np.random.default_rng(0).random((4, 8, 12)).astype(np.float32)
    sheet, (coronal, _, _) = painted(volume, side=4)
    np.testing.assert_array_equal(coronal, volume.max(axis=0).reshape(4, 2, 4, 3).max(axis=(1, 3)))
    assert sheet.planes[0].pixel == pytest.approx((0.4, 0.3))


def test_slices_share_one_frame():
    tissue = np.zeros((30, 2), bool)
    tissue[:, 0], tissue[14, 1] = True, True
    wide, narrow = (slice_sheet(empty_atlas((2, 5, 6)), tissue, index).planes[0].cells for index in (0, 1))
    assert wide.shape == narrow.shape
    assert np.argwhere(narrow >= 0).tolist() == [[3, 3]]


def test_spots_lie_where_they_were_measured(spots):
    voxel, section = np.nonzero(spots["present"].values)
    sheet = whole_sheet(spots, voxel, section)
    assert [plane.title for plane in sheet.planes] == ["Section <u>one", "Section two"]
    assert sheet.size == 160
    down, across = sheet.project(spots["position"].values[voxel, section, 1:].T)
    plane = sheet.planes[1]
    row, column = np.nonzero(plane.cells >= 0)
    for pixels, coordinate in ((row, down), (column, across)):
        assert np.ptp(pixels * plane.pixel[0] - plane.paint(coordinate)[row, column]) < 0.35


@pytest.mark.parametrize("points", [[[3, 4]], [[1, 1], [1, 1]], [[0, 0], [0, 5], [np.nan, np.nan]]])
def test_few_coincident_or_unplaced_spots_are_drawn(points):
    position = np.pad(np.array(points, float), ((0, 0), (1, 0)))[:, None]
    atlas = brainscale.places_atlas(np.ones((len(points), 1, 1)), ["a"], position=position)
    sheet = whole_sheet(atlas, np.arange(len(points)), np.zeros(len(points), int))
    assert set(np.unique(sheet.planes[0].cells)) == {-1, *range(sheet.size)}
    assert (sheet.project(np.ones((1, len(points)))) == 1).all()


def test_a_table_becomes_bars_grouped_by_region(rows):
    sheet = whole_sheet(rows, np.arange(80), np.zeros(80, int))
    regions = sheet.sample(rows["region_id"].values[:, 0])
    assert regions.tolist() == sorted(regions)
    (numbers,) = sheet.project(np.arange(80.0)[None])
    assert sheet.bars == [f"<row> ${number:.0f}$" for number in numbers]


def test_shades_keep_values_to_half_a_step():
    values = np.array([[0, 1, 2.5, np.nan], [-3, 0, 2, 1], [0, 0, 0, 0], [np.nan] * 4])
    pictures = Pictures.of(values)
    assert pictures.limits.tolist() == [[0, 2.5], [-3, 3], [0, 1], [0, 1]]
    low, high = pictures.limits.T[..., None]
    step = (high - low) / (SHADES - 1)
    np.testing.assert_array_equal(pictures.shades == 0, np.isnan(values))
    assert np.nanmax(abs(low + step * (pictures.shades - 1.0) - values) / step) <= 0.5001


def test_outlines_and_scale_bars():
    sides = {tuple(map(tuple, side)) for side in edges(np.array([[0, 1]])).tolist()}
    assert sides == {((1, 0), (1, 1)), ((2, 0), (2, 1)), ((1, 0), (2, 0)), ((1, 1), (2, 1))}
    assert [round_length(length) for length in (0.3, 1, 4.9, 5, 730)] == pytest.approx([0.2, 1, 2, 5, 500])


def test_gaps_between_loose_cells_are_closed_but_not_a_ventricle_or_a_lost_spot():
    def is_drawn(points):
        position = np.pad(points, ((0, 0), (1, 0)))[:, None]
        atlas = brainscale.places_atlas(np.ones((len(points), 1, 1)), ["a"], position=position)
        return whole_sheet(atlas, np.arange(len(points)), np.zeros(len(points), int)).planes[0].cells >= 0

    cells = np.random.default_rng(0).random((3000, 2))
    drawn = is_drawn(cells[np.linalg.norm(cells - 0.5, axis=1) > 0.15])
    assert drawn[20:100, 20:300].all()
    assert not drawn[140:180, 140:180].any()
    lattice = np.indices((11, 11), float).reshape(2, -1).T
    assert not is_drawn(np.delete(lattice, 60, axis=0))[160, 160]
