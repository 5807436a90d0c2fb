import pickle

import numpy as np
import pytest
import tifffile

from brainscale import BrainscaleError, read_volume

NAMES = {"channels": ["a", "b", "c"], "voxel_nm": (70, 100, 100), "axes": "ZCYX"}
LAYOUTS = [
    {},
    {"byteorder": ">", "rowsperstrip": 7},
    {"compression": "zlib", "predictor": True, "rowsperstrip": 16},
    {"compression": "lzw", "tile": (16, 32), "byteorder": ">"},
    {"compression": "packbits", "photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 9},
    {"compression": "zstd", "tile": (2, 16, 16), "volumetric": True},
    {"ome": True, "bigtiff": True, "compression": "zlib"},
]


def saved(path, dtype=np.uint16, seed=0, **layout):
    image = np.random.default_rng(seed).integers(0, 200, (2, 3, 45, 50)).astype(dtype)
    tifffile.imwrite(path, image, **{"photometric": "minisblack"} | layout)
    return image.swapaxes(0, 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_small_file_is_read_without_parsing_it_again(tmp_path, monkeypatch, layout, dtype):
    image = saved(path := tmp_path / "a.tif", dtype, **layout)
    volume = read_volume(path, **NAMES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(volume)), image)
    np.testing.assert_array_equal(volume[:, 1:, 20:, :33], image[:, 1:, 20:, :33])
    monkeypatch.delattr(tifffile, "TiffFile")
    np.testing.assert_array_equal(volume, image)


def test_a_file_that_was_saved_again_is_read_as_it_is_now(tmp_path):
    saved(path := tmp_path / "a.tif")
    volume = read_volume(path, **NAMES)
    image = saved(path, seed=1, description="This moves the pixels.")
    np.testing.assert_array_equal(volume, image)


@pytest.mark.parametrize("layout", LAYOUTS[2:])
def test_a_file_that_ends_within_its_pixels_is_an_error(tmp_path, layout):
    saved(path := tmp_path / "a.tif", **layout)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[-1].dataoffsets[-1] + tiff.pages[-1].databytecounts[-1] // 3
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(BrainscaleError, match=r"a\.tif is truncated or damaged"):
        read_volume(path, **NAMES).load()
