"""A channel that is out of register is moved back, and images that no one shift mends are refused."""

import numpy as np
import pytest
import xarray as xr

import brainscale
from benchmarks.synapses import planted_truth
from benchmarks.synapses.planted_truth import shifted
from brainscale import BrainscaleError
from tests.synapses.counting.test_count_synapses import count, write_study
from tests.synapses.planting import VOXEL, planted


def tissue(shape=(400, 400), pixels=0, density=0.4):
    volume = planted(shape, density, np.random.default_rng(0), strays=(0.5, 0.3))[0]
    return volume.copy(data=shifted(volume.values, pixels))


@pytest.mark.parametrize(("shape", "pixels"), [((400, 400), (0, 3, -4)), ((24, 200, 200), (5, 0, 4))])
def test_a_shift_is_measured_and_the_count_is_as_without_it(shape, pixels):
    # A moved channel was not imaged near the faces, so both are counted in the part that they share.
    mask = np.pad(np.ones(np.subtract(shape, 10), np.uint8), 5)
    sound, result = count(tissue(shape), mask=mask), count(volume := tissue(shape, pixels), mask=mask)
    assert result.attrs["aligned"] == [["Synapsin", *np.multiply(pixels, VOXEL)]]
    assert result["density"].item() == pytest.approx(sound["density"].item(), rel=0.05)
    assert count(volume, align=False)["density"].item() < 0.6 * sound["density"].item()
    assert "--no-align" in result.attrs["notes"][0]
    assert not sound.attrs["aligned"]


def test_puncta_without_partners_are_not_moved_to_meet_by_chance():
    assert not count(tissue(density=0)).attrs["aligned"]


def test_aligned_counts_do_not_depend_on_blocks_and_the_report_gives_the_shift(tmp_path):
    volume = tissue((200, 200), (3, -4))
    whole = count(volume, pictures=1)
    xr.testing.assert_allclose(whole, count(volume, pictures=1, block=(1, 90, 70)))
    brainscale.save_result(whole, tmp_path / "out")
    assert "moved by 300 nm along y and 400 nm along x" in (tmp_path / "out/report.html").read_text()


def test_an_image_with_a_shift_of_its_own_is_refused_by_name(tmp_path):
    sheet = write_study(tmp_path, [tissue(pixels=pixels) for pixels in (0, 0, 6, 0)])
    with pytest.raises(BrainscaleError, match=r"out of register in \S*2\.tif, by up to 600 nm"):
        count(sheet)
    assert count(sheet, align=False).sizes["image"] == 4


def test_real_sections_that_each_have_another_shift_are_refused(real_data):
    with pytest.raises(BrainscaleError, match="out of register"):
        count(real_data / "synapses" / "sections", voxel_nm=VOXEL)


def test_real_tissue_keeps_its_count_through_a_shift(real_data):
    images, nm = planted_truth.real_images()["invivo"]
    sound, result = (planted_truth.count({"one": [shifted(images[0], n)]}, nm) for n in (0, 2))
    assert not sound.attrs["aligned"]
    assert result["density"].item() == pytest.approx(sound["density"].item(), rel=0.03)


def test_real_tissue_that_is_off_by_a_part_of_a_pixel_is_not_refused(real_data):
    images, nm = planted_truth.real_images()["invivo"]
    assert planted_truth.count({"one": [shifted(one, 50 / nm) for one in images]}, nm)["density"].min() > 0
