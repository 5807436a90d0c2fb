import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array as da
import numpy as np
import pytest

import brainscale
from brainscale import BrainscaleError, load_model, make_cubes, predict_synapses, read_cubes, save_model
from brainscale.store import Checkpoints, locate
from brainscale.synapses.classification.review import doubted_predictions


def with_images(cubes, data):
    return cubes.assign(cubes=(cubes["cubes"].dims, data))


def accuracy(result, cubes):
    return (result["label"].values == cubes["label"].values).mean()


@pytest.fixture(scope="module")
def expected(model, unseen):
    return predict_synapses(unseen, model)


def test_predictions_are_the_pipelines_whatever_the_chunks(model, unseen, expected):
    assert accuracy(expected, unseen) > 0.92
    np.testing.assert_allclose(
        expected["probability"], model.pipeline.predict_proba(unseen["cubes"].values), atol=1e-6
    )
    chunked = predict_synapses(unseen.chunk(synapse=37, channel=2), model)
    np.testing.assert_allclose(chunked["probability"], expected["probability"], atol=1e-6)
    assert expected["count"].sum() == 200


def test_the_training_cubes_are_known_again_among_others(model, cubes, unseen, expected, tmp_path):
    save_model(model, tmp_path / "model.npz")
    mixed = np.concatenate([unseen["cubes"].values[:170], cubes["cubes"].values[:30]])
    result = predict_synapses(with_images(unseen, mixed), load_model(tmp_path / "model.npz"))
    assert "trained on 30 of these 200 cubes" in " ".join(result.attrs["notes"])
    assert "of these 200 cubes" not in " ".join(expected.attrs["notes"])


def test_channels_match_by_name(model, unseen, expected):
    data = unseen["cubes"].values
    names = ["DAPI", *(name.upper().replace("95", "-95") for name in unseen["channel"].values[::-1])]
    other = make_cubes(np.concatenate([data[:, :1], data[:, ::-1]], axis=1), names, (70, 100, 100))
    np.testing.assert_allclose(
        predict_synapses(other, model)["probability"], expected["probability"], atol=1e-6
    )


def test_a_missing_channel_is_named_and_can_be_done_without(model, unseen):
    without = unseen.drop_sel(channel="Gephyrin")
    with pytest.raises(
        BrainscaleError, match=r"missing the model's channel Gephyrin.*`failed_channels` Gephyrin"
    ):
        predict_synapses(without, model)
    assert accuracy(predict_synapses(without, model, failed_channels="gephyrin"), unseen) > 0.88
    with pytest.raises(BrainscaleError, match="train a model on the channels that are there"):
        predict_synapses(unseen.isel(channel=[0, 3]), model)


def test_a_stain_that_failed_in_some_cubes_is_noticed(model, unseen, expected):
    data, rows = unseen["cubes"].values.copy(), np.flatnonzero(unseen["label"] == "inhibitory")[:20]
    data[rows, 4] = 0
    result = predict_synapses(with_images(unseen, data), model)
    assert result["failed"].sel(channel="GAD")[rows].all()
    assert (result["label"][rows] == "inhibitory").mean() >= 0.8
    assert "GAD failed to stain" in result["review_reason"].values
    assert not expected["failed"].any()


def test_a_cube_of_which_the_model_is_sure_is_not_called_uncertain():
    probability = np.array([[1, 0], [0.6, 0.4], [0.02, 0.98]])
    reasons = doubted_predictions(probability, np.zeros(3), np.zeros((3, 1), bool), ["GAD"], 2)
    assert reasons == {1: "among the least certain", 2: "a spot check: the model is sure"}


def test_empty_tissue_is_not_filled_in_as_a_failed_stain(model, unseen):
    result = predict_synapses(
        with_images(unseen, unseen["cubes"].values * (np.arange(200) > 0).reshape(-1, 1, 1, 1, 1)), model
    )
    assert result["label"][0] == "non-synapse"
    assert not result["failed"][0].any()


def test_a_stain_that_left_only_background_everywhere_is_refused():
    train, new = (brainscale.simulate_cubes(count=60, clutter=0, failures=0, seed=seed) for seed in (0, 1))
    data = new["cubes"].values.copy()
    data[:, 5] = np.random.default_rng(0).poisson(3, data[:, 5].shape)
    with pytest.raises(BrainscaleError, match="`failed_channels` Gephyrin"):
        predict_synapses(with_images(new, data), brainscale.train_synapses(train))


@pytest.mark.parametrize("gains", [[256] * 6, [0.2] * 6, [1, 1, 1, 10, 1, 1]])
def test_another_exposure_is_refused_or_matched(model, unseen, gains):
    other = with_images(unseen, unseen["cubes"].values * np.reshape(gains, (6, 1, 1, 1)))
    with pytest.raises(BrainscaleError, match="`brightness` match"):
        predict_synapses(other, model)
    assert accuracy(predict_synapses(other, model, brightness="match"), unseen) > 0.92


def test_cubes_of_another_centre_and_voxel_size(model, unseen, expected):
    data, names = unseen["cubes"].values, unseen["channel"].values
    shifted = np.pad(data, [(0, 0), (0, 0), (3, 0), (0, 2), (0, 0)])
    result = predict_synapses(make_cubes(shifted, names, (70, 100, 100)), model)
    assert result.attrs["centre"] == [8, 5, 5]
    np.testing.assert_allclose(result["probability"], expected["probability"], atol=1e-6)
    finer = make_cubes(data.repeat(3, axis=4), names, (70, 100, 100 / 3), centre=(5, 5, 16))
    assert accuracy(predict_synapses(finer, model), unseen) > 0.92
    with pytest.raises(BrainscaleError, match="cut larger cubes"):
        predict_synapses(unseen.isel(x=slice(3, 8)), model)


def test_one_cube_can_be_classified(model, unseen, expected):
    one = predict_synapses(unseen.isel(synapse=[7]), model)
    np.testing.assert_allclose(one["probability"][0], expected["probability"][7], atol=1e-6)


def test_an_interrupted_run_resumes_by_chunk(model, unseen, tmp_path):
    data = np.tile(unseen["cubes"].values, (5, 1, 1, 1, 1))

    def block(block_id=None):
        if is_broken and len(list(tmp_path.iterdir())) == 3:
            raise OSError("gone")
        return data[block_id[0] * 100 :][:100]

    chunks = ((100,) * 10, *((size,) for size in data.shape[1:]))
    lazy = make_cubes(
        da.map_blocks(block, chunks=chunks, meta=data[:0]), unseen["channel"].values, (70, 100, 100)
    )
    is_broken = True
    with pytest.raises(OSError, match="gone"):
        predict_synapses(lazy, model, review=0, checkpoints=Checkpoints(locate(tmp_path)))
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    is_broken = False
    resumed = predict_synapses(lazy, model, review=0, checkpoints=Checkpoints(locate(tmp_path)))
    assert 3 <= len(saved) < 10
    assert all(path.stat().st_mtime_ns == time for path, time in saved.items())
    np.testing.assert_array_equal(resumed["probability"], predict_synapses(lazy, model)["probability"])


@pytest.mark.parametrize("name", ["default", "cleft-2d", "gda-protein", "forward"])
def test_a_saved_model_predicts_the_same(cubes, tmp_path, name):
    few = cubes.isel(synapse=slice(40), channel=[0, 3, 4])
    model = brainscale.train_synapses(few, model=name)
    save_model(model, tmp_path / "model.npz")
    result = predict_synapses(few, load_model(tmp_path / "model.npz"))
    np.testing.assert_allclose(
        result["probability"], model.pipeline.predict_proba(few["cubes"].values), atol=1e-5
    )
    with pytest.raises(BrainscaleError, match="overwrite"):
        save_model(model, tmp_path / "model.npz")


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("damage", ["pickle", "class", "attribute", "index", "version", "truncated"])
def test_a_damaged_model_is_refused_and_nothing_in_it_runs(model, tmp_path, damage):
    path, mark = tmp_path / "model.npz", tmp_path / "mark"
    save_model(model, path)
    arrays = dict(np.load(path))
    text = arrays["description"].tobytes().decode()
    if damage == "pickle":
        arrays["array_0"] = np.array([LeavesAMark(mark)])
    elif damage == "index":
        arrays = {
            name: a + 10**7 if a.dtype == np.uint32 and a.ndim == 2 else a for name, a in arrays.items()
        }
    elif damage == "version":
        text = json.dumps(json.loads(text) | {"format_version": 99})
    else:
        old, new = ("CalibratedForest", "pathlib.Path") if damage == "class" else ("power_", "__class__")
        text = text if damage == "truncated" else text.replace(old, new)
    np.savez(path, **arrays | {"description": np.frombuffer(text.encode(), "u1")})
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(BrainscaleError, match="version 99" if damage == "version" else "damaged"):
        load_model(path)
    assert not mark.exists()


def test_counts_of_uncertain_cubes_and_unfamiliar_images_are_doubted(unseen, model):
    assert "uncertain" not in " ".join(predict_synapses(unseen, model).attrs["notes"])
    blend = unseen["cubes"].values.astype(np.float32)
    blend = sum(np.roll(blend, shift, axis=0) for shift in range(8)) / 4
    result = predict_synapses(unseen.assign(cubes=(unseen["cubes"].dims, blend)), model, brightness="keep")
    assert "summed probabilities give" in " ".join(result.attrs["notes"])
    bright = predict_synapses(unseen.assign(cubes=unseen["cubes"] * 5.0), model, brightness="keep")
    assert "may not suit these images" in " ".join(bright.attrs["notes"])


def test_a_model_and_cubes_can_be_read_from_signed_urls(unseen, model, tmp_path):
    class Ranges(SimpleHTTPRequestHandler):
        def do_GET(self):
            content = (tmp_path / self.path.partition("?")[0][1:]).read_bytes()
            span = re.findall(r"\d+", self.headers.get("Range", "")) if "cubes" in self.path else []
            content = content[int(span[0]) : int(span[1]) + 1] if span else content
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    few = unseen.isel(synapse=slice(20))
    np.savez(tmp_path / "cubes.npz", few["cubes"], channels=list(few["channel"].values))
    save_model(model, tmp_path / "model.npz")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{}}.npz?token=a"
        try:
            assert load_model(url.format("model")).classes == model.classes
            cubes = read_cubes(url.format("cubes"), voxel_nm=few.attrs["voxel_nm"])
            np.testing.assert_array_equal(cubes["cubes"], few["cubes"])
        finally:
            server.shutdown()
