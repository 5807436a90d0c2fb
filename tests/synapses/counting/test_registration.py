"""A channel that is out of register is moved back, and images that no one shift mends are refused."""

import re
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import brainscale
from benchmarks.synapses import planted_truth
from benchmarks.synapses.planted_truth import destroyed, leaking, shifted, warped
from brainscale import BrainscaleError
from brainscale.report.chapter import Subject
from brainscale.synapses.report.count_chapter import counts_chapter
from tests.synapses.counting.test_count_synapses import compared, count, write_study
from tests.synapses.counting.test_verdicts import headline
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


def test_an_image_with_a_shift_of_its_own_is_moved_back_and_named(tmp_path):
    sheet = write_study(tmp_path, [tissue(pixels=pixels) for pixels in (0, 0, 6, 0)])
    result = count(sheet, checkpoints=tmp_path / "saved")
    np.testing.assert_array_equal(result["moved"].sel(channel="Synapsin", axis="x"), [0, 0, 600, 0])
    np.testing.assert_allclose(result["density"], result["density"][0], rtol=0.03)
    assert re.search(r"out of register in \S*2\.tif, .* up to 600 nm", result.attrs["notes"][0])
    xr.testing.assert_equal(result, count(sheet, checkpoints=tmp_path / "saved"))
    assert count(sheet, align=False)["density"][2] < 0.5 * result["density"][2]


def test_an_image_whose_parts_have_other_shifts_is_refused_by_name(tmp_path):
    volumes = [tissue((600, 600)) for _ in range(3)]
    volumes[2].values[..., 300:] = shifted(volumes[2].values, 6)[..., 300:]
    sheet = write_study(tmp_path, volumes)
    with pytest.raises(BrainscaleError, match=r"out of register in \S*2\.tif, by up to 600 nm"):
        count(sheet)
    assert count(sheet, align=False).sizes["image"] == 3


def test_one_stack_is_moved_back_along_z(tmp_path):
    volumes = [tissue((24, 200, 200), pixels, density=0.8) for pixels in (0, 0, 0, (5, 0, 0))]
    moved = count(write_study(tmp_path, volumes))["moved"].sel(channel="Synapsin").values
    np.testing.assert_allclose(moved[3] - moved[0], [350, 0, 0], atol=70)


@pytest.mark.parametrize("pixels", [(0, 0, 20), (0, -45, 30)])
def test_a_far_shift_stays_in_but_is_named_with_a_remedy_that_works(pixels, tmp_path):
    mask = np.pad(np.ones((300, 300), np.uint8), 50)  # Both channels were imaged here, even once moved.
    sound, result = count(tissue(), mask=mask), count(volume := tissue(pixels=pixels), mask=mask)
    nm = 100 * np.linalg.norm(pixels)
    assert abs(result["density"].item()) < 0.1 * sound["density"].item()
    assert f"moved by {nm / 1000:.1f} µm" in headline(result)
    brainscale.save_result(result, tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/images.csv")["offset_nm_Synapsin"].item() == pytest.approx(nm, abs=50)
    chapter = counts_chapter(Subject("", result))
    assert "--max-shift-nm" in chapter.findings[0]
    (images,) = (block for block in chapter.blocks if block.title == "Images")
    assert "Channels apart, nm" in [column["name"] for column in images.columns]
    mended = count(
        volume, mask=mask, max_shift_nm=float(re.search(r"--max-shift-nm (\d+)", headline(result))[1])
    )
    assert mended["density"].item() == pytest.approx(sound["density"].item(), rel=0.03)
    assert headline(mended).startswith("Counted")


def test_a_total_loss_that_a_far_shift_would_give_is_a_finding_only_on_that_condition(tmp_path):
    rng = np.random.default_rng(0)
    images = [planted((300, 300), 0.4, rng, strays=(0.5, 0.3))[0].values[:, 0] for _ in range(8)]
    groups = {"WT": images[:4], "KO": [shifted(one, 25) for one in images[4:]]}
    text = headline(planted_truth.count(groups, 100))
    assert text.startswith("In all the images of “KO”, Synapsin matches")
    assert "a finding only if the channels are in register" in text
    assert compared(planted_truth.count(groups, 100, max_shift_nm=3000)).verdict == "chance"


def test_a_flipped_channel_is_said_to_have_no_pairs_and_sound_ones_are_not():
    sound = tissue()
    flipped = count(sound.copy(data=np.stack([sound.values[0, ..., ::-1], sound.values[1]])))
    assert headline(flipped).startswith(
        "In this image, Synapsin and PSD95 have hardly any pairs beyond chance"
    )
    assert flipped["offset"].isnull().all()
    assert headline(count(sound)).startswith("Counted")


def test_one_flipped_image_is_named_but_small_sound_ones_are_not(real_data):
    images, nm = planted_truth.real_images()["invivo"]
    flipped = np.stack([images[0][0, ::-1], images[0][1]])
    assert re.match(r"In \S*3\.tif, Synapsin", headline(planted_truth.count({"one": [*images, flipped]}, nm)))
    small = [part for rows in np.split(images[0], 8, 1) for part in np.split(rows, 8, 2)][::3]
    assert headline(planted_truth.count({"one": small}, nm)).startswith("Counted")


@pytest.mark.parametrize(
    ("warp", "word"), [({"degrees": 2}, "turned"), ({"magnification": 1.04}, "magnified")]
)
def test_a_turned_or_magnified_channel_is_refused(warp, word):
    with pytest.raises(BrainscaleError, match=f"One is {word} against the other"):
        planted_truth.count({"one": [warped(tissue().values[:, 0], **warp)]}, 100)


@pytest.mark.parametrize("pixels", [0.5, 1, (-1, 0)])
def test_a_small_shift_in_one_condition_of_real_tissue_is_no_finding(real_data, pixels):
    images, nm = planted_truth.real_images()["invivo"]
    animals = planted_truth.animals_of(images)
    result = planted_truth.paired(animals, [shifted(one, pixels) for one in animals], nm)
    assert compared(result).fold == pytest.approx(1, abs=0.06)
    assert not result["comparison_is_finding"].any()


def test_a_shift_that_is_left_in_one_condition_gets_the_verdict_of_alignment(real_data):
    images, nm = planted_truth.real_images()["invivo"]
    animals = planted_truth.animals_of(images)
    groups = {"control": animals, "shifted": [shifted(one, 1) for one in animals]}
    assert compared(planted_truth.count(groups, nm, is_paired=True, align=False)).verdict == "alignment"


@pytest.mark.parametrize(("share", "pixels"), [(0.3, 3), (0.15, 4), (0.3, 1), (0.3, 0.5), (0.3, (0.5, 0.5))])
def test_a_leak_that_is_shifted_with_its_channel_in_one_condition_is_no_finding(real_data, share, pixels):
    images, nm = planted_truth.real_images()["excitatory"]
    altered = [shifted(leaking(one, share, 1), pixels) for one in images[:8]]
    result = planted_truth.paired(images[:8], altered, nm)
    assert compared(result).verdict == "bleed-through"
    assert not result["comparison_is_finding"].any()


def test_the_note_names_the_images_that_were_moved_and_not_those_that_lay_in_register(tmp_path):
    # Most of the images are shifted, so the first is moved with the study and then back again.
    result = count(write_study(tmp_path, [tissue(pixels=pixels) for pixels in (0, 6, 6, 6)]))
    (note,) = (note for note in result.attrs["notes"] if "out of register" in note)
    assert re.findall(r"(\d)\.tif", note) == ["1", "2", "3"]
    assert "up to 600 nm" in note
    assert not result.attrs["aligned"]


def tiled_study(side, alter, **options):
    """Count real tissue in tiles too small to show their own shifts, with every other animal altered."""
    images, nm = planted_truth.real_images()["invivo"]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for animal, image in enumerate(planted_truth.animals_of(images)):
            whole = alter(image) if animal % 2 else image
            for y, x in product(range(0, image.shape[1], side), repeat=2):
                rows.append((Path(folder, f"{len(rows)}.tif"), ("WT", "KO")[animal % 2], animal))
                tifffile.imwrite(rows[-1][0], whole[:, y : y + side, x : x + side], metadata={"axes": "CYX"})
        sheet = pd.DataFrame(rows, columns=["file", "condition", "animal"])
        options |= {"channels": "Synapsin,PSD95", "voxel_nm": (nm, nm), "pictures": 0, "gallery": 0}
        return brainscale.count_synapses(sheet, **options)


@pytest.mark.parametrize("side", [256, 128])
def test_small_images_are_moved_by_the_shift_that_their_condition_shows(real_data, side):
    sound, result = (tiled_study(side, partial(shifted, pixels=pixels)) for pixels in (0, 3))
    assert not sound["moved"].any()
    assert compared(result).fold == pytest.approx(compared(sound).fold, rel=0.1)
    assert not result["comparison_is_finding"].any()


def test_a_half_loss_in_small_shifted_images_stays_a_finding(real_data):
    result = tiled_study(256, lambda one: shifted(destroyed(one, 0.5, 141.3), 3))
    assert compared(result).verdict == "finding"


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
