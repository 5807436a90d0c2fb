import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from brainscale import BrainscaleError, read_volume
from brainscale.design.options import DesignOptions
from brainscale.synapses.options.reading import ImageOptions
from brainscale.synapses.readers.studies import read_study
from tests.synapses.planting import planted, save

PIXELS = {"voxel_nm": (100, 100)}
SEPARATE = ["ACM_1", "ACM_2", "control_1", "control_2"]


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for name in SEPARATE:
        save(planted((64, 64), 0.5, rng)[0], tmp_path / f"{name}.ome.tif")
    return tmp_path


def read(folder, text, **columns):
    (folder / "sheet.csv").write_text(text, encoding="utf-8")
    return read_study(folder / "sheet.csv", ImageOptions(), DesignOptions(**columns))


def test_separate_images_are_never_stacked_on_a_guess(folder, tmp_path_factory):
    assert read_study(folder, ImageOptions()).sheet["file"].tolist() == [
        f"{name}.ome.tif" for name in SEPARATE
    ]
    with pytest.raises(BrainscaleError, match="look like separate images"):
        read_volume(folder, voxel_nm=(70, 100, 100))
    rng = np.random.default_rng(0)
    for names in (
        SEPARATE,
        ["ACM", "control"],
        ["PSD95_ACM_1", "PSD95_ACM_2", "PSD95_control_1", "PSD95_control_2"],
        ["Synapsin_1", "Synapsin_2", "PSD95_1", "PSD95_2"],
    ):
        planes = tmp_path_factory.mktemp("planes")
        for name in names:
            tifffile.imwrite(planes / f"{name}.tif", planted((200, 200), 0.5, rng)[0].values[0, 0])
        with pytest.raises(BrainscaleError, match=r"look like separate images|do not give a channel"):
            read_volume(planes, voxel_nm=(70, 100, 100))
    assert read_volume(planes, voxel_nm=(70, 100, 100), axes="CZYX").shape == (2, 2, 200, 200)


def test_files_that_make_one_image_are_one_image(tmp_path):
    stack = planted((4, 64, 64), 3, np.random.default_rng(0))[0]
    forms = {
        "sections": {f"stack_z{z}.tif": stack.values[:, z] for z in range(4)},
        "planes": {
            f"{name}_{z + 1}.tif": stack.values[c, z]
            for c, name in enumerate(["Bassoon", "Homer1"])
            for z in range(4)
        },
        "channels": {"Bassoon.tif": stack.values[0, 0], "Homer1.tif": stack.values[1, 0]},
    }
    for form, files in forms.items():
        (tmp_path / form).mkdir()
        for name, data in files.items():
            tifffile.imwrite(tmp_path / form / name, data, imagej=True)
        (image,) = read_study(
            tmp_path / form, ImageOptions(channels="Bassoon,Homer1", voxel_nm=(70, 100, 100))
        ).images
        np.testing.assert_array_equal(image.volume, stack[:, : 1 if form == "channels" else 4].values)


def test_a_sheet_is_read_as_people_type_it(folder):
    (folder / "masks").mkdir()
    Image.fromarray(np.indices((64, 64))[0] < 10).save(folder / "masks" / "top.png")
    study = read(
        folder,
        "\ufeffSynapse study;;;;\nImage;Genotype;Mouse "
        f"ID;Mask;note\nACM_1.ome.tif;+/-;007;masks\\top.png;NA\n\n{folder}/ACM_2.ome.tif; None "
        f";8;NA;=1+1\n./control_1.ome.tif;none;9;;\n",
    )
    assert study.sheet["condition"].tolist() == ["+/-", "None", "None"]
    assert study.sheet["specimen"].tolist() == ["007", "8", "9"]
    assert study.sheet["note"].tolist() == ["NA", "=1+1", ""]
    assert [image.mask is None for image in study.images] == [False, True, True]
    assert (study.images[0].mask > 0).sum() == 640
    two = "file,genotype,treatment\nACM_1.ome.tif,KO,drug\n"
    assert read(folder, two, condition_column="Treatment").sheet["condition"].tolist() == ["drug"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,condition\nACM_1.ome.tif,a\n", "no column named 'file'"),
        ("file\nACM_1.ome.tif\nACM_3.ome.tif\n", "line 3: the file 'ACM_3.ome.tif' does not exist"),
        ("file\nACM_1.ome.tif\n./ACM_1.ome.tif\n", "lines 2 and 3 both list"),
        ("file,condition\nACM_1.ome.tif,a\nACM_2.ome.tif,\n", "line 3: the condition is blank"),
        ("file,animal\nACM_1.ome.tif,NA\nACM_2.ome.tif,1\n", "line 2: the animal is blank.*'animal'"),
        ("file,mouse\nACM_1.ome.tif,a1\nACM_2.ome.tif,A1\n", "both 'a1' and 'A1'"),
        ("file,genotype,treatment\nACM_1.ome.tif,KO,drug\n", "--condition-column"),
    ],
)
def test_a_sheets_mistakes_are_named(folder, text, message):
    with pytest.raises(BrainscaleError, match=message):
        read(folder, text)


def test_images_must_be_alike_but_for_the_order_of_their_channels(folder):
    first, sheet = read_volume(folder / "ACM_1.ome.tif").compute(), "file\nACM_1.ome.tif\nother.tif\n"
    save(first[::-1], folder / "other.tif")
    np.testing.assert_array_equal(read(folder, sheet).images[1].volume, first)
    for other, message in [
        (first.copy(data=first.values.astype(np.uint8)), "no threshold suits both"),
        (planted((3, 64, 64), 1, np.random.default_rng(0))[0], "is a 2-D image and other.tif is a stack"),
        (first.assign_coords(channel=["VGAT", "Gephyrin"]), "Give them the same names"),
    ]:
        save(other, folder / "other.tif")
        with pytest.raises(BrainscaleError, match=message):
            read(folder, sheet)
    assert len(read_study(pd.DataFrame({"file": [folder / "other.tif"]}), ImageOptions()).images) == 1


def test_a_flat_image_needs_no_depth_and_a_stack_does(tmp_path):
    data, metadata = np.ones((3, 2, 8, 8), np.uint8), {"unit": "um"}
    tifffile.imwrite(tmp_path / "flat.tif", data[0], imagej=True, resolution=(8, 8), metadata=metadata)
    tifffile.imwrite(tmp_path / "stack.tif", data, imagej=True, resolution=(8, 8), metadata=metadata)
    assert read_volume(tmp_path / "flat.tif", channels="a,b").attrs["voxel_nm"] == [0, 125, 125]
    # ImageJ leaves out a spacing of 1, but a plain TIFF says nothing of its depth.
    assert read_volume(tmp_path / "stack.tif", channels="a,b").attrs["voxel_nm"] == [1000, 125, 125]
    tifffile.imwrite(tmp_path / "plain.tif", data, resolution=(8, 8), metadata={"axes": "ZCYX"})
    for options, message in [({}, "does not give its voxel size"), (PIXELS, "need a depth too")]:
        with pytest.raises(BrainscaleError, match=message):
            read_volume(tmp_path / "plain.tif", channels="a,b", **options)


def test_png_and_colour_images_keep_their_values(tmp_path):
    rng = np.random.default_rng(0)
    colour, deep = rng.integers(0, 256, (9, 11, 4), np.uint8), rng.integers(0, 2**16, (9, 11), np.uint16)
    Image.fromarray(colour).save(tmp_path / "colour.png")
    tifffile.imwrite(tmp_path / "colour.tif", colour[..., :3])
    for name in ("colour.png", "colour.tif"):
        volume = read_volume(tmp_path / name, **PIXELS)
        np.testing.assert_array_equal(volume.sel(channel="green")[0], colour[..., 1])
        assert len(volume) == 3
    Image.fromarray(deep).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read_volume(tmp_path / "deep.png", channels="PSD95", **PIXELS)[0, 0], deep)
    (tmp_path / "cut.png").write_bytes((tmp_path / "colour.png").read_bytes()[:200])
    with pytest.raises(BrainscaleError, match=r"cut\.png.*damaged"):
        read_volume(tmp_path / "cut.png", **PIXELS).compute()
    (tmp_path / "wide.png").write_bytes(pytest.importorskip("imagecodecs").png_encode(np.dstack([deep] * 3)))
    with pytest.raises(BrainscaleError, match="16 bits in several channels"):
        read_volume(tmp_path / "wide.png", **PIXELS)


@pytest.mark.parametrize("suffix", ["oir", "IMS"])
def test_another_microscopes_own_format_says_how_to_convert(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"0")
    for source in (tmp_path, tmp_path / f"a.{suffix}"):
        with pytest.raises(BrainscaleError, match="Bio-Formats Exporter"):
            read_study(source, ImageOptions())
