import numpy as np
import pandas as pd
import pytest
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from scipy import ndimage

import brainscale
from brainscale import BrainscaleError, make_volume
from brainscale.synapses.counting.dendrites import dendrite_map
from brainscale.synapses.counting.synapse_types import synapse_types
from brainscale.synapses.images import LENGTH_PARTS
from brainscale.synapses.options.detection import CountOptions
from tests.synapses.counting.test_count_synapses import count, write_study
from tests.synapses.planting import CHANNELS, planted, two_types


def types_of(channels, **options):
    names = np.array(channels.split())
    found = synapse_types(names.tolist(), CountOptions(**options), has_model=False)
    return {
        kind.name: ":".join("+".join(names[list(side)]) for side in (kind.pre, kind.post)) for kind in found
    }


def test_known_proteins_pair_only_within_their_type():
    both = {"excitatory": "VGluT1:PSD95", "inhibitory": "VGAT:Gephyrin"}
    for options in (
        {},
        {"pre": "VGAT,VGluT1", "post": "PSD95,Gephyrin"},
        {"pair": "vglut1:psd-95,VGAT:Gephyrin"},
    ):
        assert types_of("VGluT1 VGAT PSD95 Gephyrin", **options) == both
    assert types_of("VGluT1 VGAT PSD95 Gephyrin", post="PSD95") == {"excitatory": "VGluT1:PSD95"}
    assert types_of("Bassoon Homer1 Gephyrin")["inhibitory"] == "Bassoon:Gephyrin"
    assert types_of("VGluT1 VGluT2 PSD95", pre="VGluT1,VGluT2") == {"excitatory": "VGluT1+VGluT2:PSD95"}
    assert list(types_of("VGluT1 VGluT2 PSD95", pair="VGluT1:PSD95,VGluT2:PSD95")) == [
        "VGluT1:PSD95",
        "VGluT2:PSD95",
    ]
    assert types_of("red green", pre="red", post="green") == {"all": "red:green"}
    assert types_of("VGAT PSD95", pair="VGAT:PSD95") == {"VGAT:PSD95": "VGAT:PSD95"}
    for options, message in [
        ({}, "--pair VGAT:PSD95"),
        ({"pair": "PSD95:VGAT"}, "presynaptic channel first"),
        ({"pair": "VGAT"}, "PRE:POST"),
    ]:
        with pytest.raises(BrainscaleError, match=message):
            types_of("VGAT PSD95", **options)


def test_each_type_and_region_has_its_density_and_a_loss_shows_only_in_its_own(tmp_path):
    rng, control = np.random.default_rng(0), np.array([[0.4, 0.2], [0.15, 0.25]])
    truth = np.array([control, control * [[1, 1], [1, 0.4]]])
    volumes = [two_types(260, densities, rng) for densities in truth for _ in range(4)]
    sheet = write_study(tmp_path, volumes, condition=np.repeat(["WT", "KO"], 4), specimen=range(8))
    result = count(sheet, mask=1 + (np.indices((260, 260))[1] >= 130))
    np.testing.assert_allclose(
        result["split_density"].values.reshape(2, 4, 2, 2).mean(axis=1), truth, rtol=0.15
    )
    tables = brainscale.result_tables(result)
    found = tables["comparison"].query("is_finding")
    assert found[["measure", "type", "region"]].to_numpy().tolist() == [
        ["density", "inhibitory", "2"],
        ["excitatory_to_inhibitory", "all", "2"],
    ]
    np.testing.assert_allclose(found["fold"], [0.4, 2.5], rtol=0.15)
    listed = tables["synapses"].groupby(["file", "type", "region"], observed=True)["probability"]
    assert listed.size().tolist() == tables["images"]["synapses"].tolist()
    true_pairs = tables["images"].eval("synapses * (1 - false_share)")
    np.testing.assert_allclose(listed.sum(), true_pairs, atol=0.1)


@pytest.fixture(scope="module")
def image():
    return planted((100, 120), 0.3, np.random.default_rng(0))[0]


def area(kind, name, left, top, right, bottom):
    return ImagejRoi(roitype=kind, name=name, left=left, top=top, right=right, bottom=bottom)


def test_fijis_areas_are_regions_and_may_overlap(image, tmp_path):
    triangle = ImagejRoi.frompoints([[0, 0], [100, 0], [0, 80]], name="CA1")
    rois = [triangle, area(ROI_TYPE.RECT, "CA3", 40, 10, 110, 90), area(ROI_TYPE.OVAL, "DG", 0, 50, 40, 100)]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    result = count(image, mask=tmp_path / "RoiSet.zip", block=(1, 64, 64))
    assert result["region"].values.tolist() == ["CA1", "CA3", "DG"]
    np.testing.assert_allclose(result["split_tissue"][0], [40, 56, np.pi * 5], rtol=0.01)
    box = np.zeros((100, 120), bool)
    box[10:90, 40:110] = True
    rois[1].tofile(tmp_path / "one.roi")
    for mask in (box, tmp_path / "one.roi"):
        alone = count(image, mask=mask, thresholds=result)
        assert alone["region"].values.tolist() == ["all"]
        assert alone["synapses"].item() == result["split_synapses"].sel(region="CA3").item()
    assert "CA1; CA3" in set(brainscale.result_tables(result)["synapses"]["region"])


def test_masks_that_name_no_regions_are_refused_or_taken_whole(image, tmp_path):
    y, x = np.indices((100, 120))
    for mask, message in [(x / 120, "fractions"), (x + 120 * y, "different values"), (y, "99 regions")]:
        with pytest.raises(BrainscaleError, match=message):
            count(image, mask=mask)
        assert count(image, mask=mask, one_region=True)["tissue"].item() == pytest.approx(
            (mask > 0).sum() / 100
        )
    with pytest.raises(BrainscaleError, match="has no regions"):
        brainscale.detect_synapses(image, mask=1 + (x > 50))

    for name, labels in {"ones": x < 50, "full": 255 * (x < 50), "two": 1 + (x > 50)}.items():
        np.save(tmp_path / f"{name}.npy", labels.astype(np.uint8))
    sheet = write_study(tmp_path, [image, image], mask=[tmp_path / "ones.npy", tmp_path / "full.npy"])
    assert count(sheet)["region"].values.tolist() == ["all"]
    with pytest.raises(BrainscaleError, match="has no mask that does"):
        count(pd.DataFrame({"file": sheet["file"], "mask": [tmp_path / "two.npy", ""]}))


def length_within(codes, angle):
    """The micrometres of that dendrite's axis that lie where synapses are counted."""
    axis = np.rint(200 + np.arange(-300, 300)[:, None] * [np.sin(angle), np.cos(angle)]).astype(int)
    return np.count_nonzero(codes[*axis[((axis >= 0) & (axis < 400)).all(axis=1)].T]) / 10


def neuron(angle, rng, gain=1.0):
    """MAP2 in a cell body of 5 µm radius, with a dendrite of 1 µm width that runs through the image."""
    y, x = np.indices((400, 400)) - 200
    across = y * np.cos(angle) - x * np.sin(angle)
    stain = np.maximum(300 * (np.hypot(y, x) < 50), 100 * (np.abs(across) < 5))
    return rng.poisson(gain * (10 + ndimage.gaussian_filter(stain * 1.0, 1.2))).astype(np.uint16)


@pytest.mark.parametrize(("angle", "gain"), [(0, 1), (0.4, 0.3), (0.8, 5)])
def test_dendrites_are_measured_without_their_cell_body(angle, gain):
    codes = dendrite_map(neuron(angle, np.random.default_rng(0), gain).astype(float), (100, 100))
    assert (codes.clip(1) - 1).sum() / LENGTH_PARTS / 10 == pytest.approx(
        length_within(codes, angle), rel=0.1
    )
    assert length_within(codes, angle) > 25
    assert not codes[155:245, 195:205].any()
    assert not dendrite_map(np.random.default_rng(0).poisson(10, (200, 200)).astype(float), (100, 100)).any()


def test_synapses_are_counted_per_length_of_dendrite():
    rng = np.random.default_rng(0)
    volume, centres = planted((400, 400), 0.5, rng)
    data = np.concatenate([volume.values, neuron(0.3, rng)[None, None]])
    result = count(
        make_volume(data, [*CHANNELS, "MAP2"], (100, 100)), dendrite_channel="map2", block=(1, 256, 256)
    )
    row = brainscale.result_tables(result)["images"].iloc[0]
    codes = dendrite_map(data[2, 0].astype(float), (100, 100))
    length, is_along = length_within(codes, 0.3), codes[*np.rint(centres).astype(int).T] > 0
    assert row["dendrite_um"] == pytest.approx(length, rel=0.1)
    assert row["per_um_dendrite"] == pytest.approx(is_along.sum() / length, rel=0.2)
