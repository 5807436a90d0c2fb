import itertools
import json
import os
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from brainscale import BrainscaleError, store
from brainscale.errors import redact
from brainscale.store import commit, lease


@pytest.fixture(params=["", "memory://"])
def out(request, tmp_path):
    return store.locate(f"{request.param}{tmp_path}/out")


def run(out, value, overwrite=False, before_end=lambda work: None, inputs=None):
    def write(work):
        store.write_dataset(xr.Dataset({"x": ("n", np.full(3, value))}), work.staged / "r.zarr", "test")
        store.write_whole(work.staged / "tables" / f"{value}.csv", b"table")
        before_end(work)

    store.produce(
        out, "test", write, recipe=store.Recipe({"value": value}, inputs or {}), overwrite=overwrite
    )


def stored(out):
    return store.open_result(out).x.values.tolist()


def fail(work):
    raise OSError("disk full")


def test_other_files_survive_a_run_and_its_replacement(out):
    for name in ("notes.txt", "tables/mine.csv"):
        store.write_whole(out / name, b"mine")
    run(out, 1)
    with pytest.raises(BrainscaleError, match="--overwrite"):
        run(out, 2)
    run(out, 2, overwrite=True)
    assert stored(out) == [2, 2, 2]
    others = {name for name in store.files_under(out) if not name.startswith("r.zarr")}
    assert others == {"notes.txt", "tables/mine.csv", "tables/2.csv", "provenance.json"}


@pytest.mark.parametrize("name", ["tables/1.csv", "provenance.json", "r.zarr/notes.txt", "tables"])
def test_a_users_file_with_a_results_name_is_never_replaced(out, name):
    store.write_whole(out / name, b"mine")
    with pytest.raises(BrainscaleError, match="Nothing was changed"):
        run(out, 1, overwrite=True)
    assert (out / name).read_bytes() == b"mine"


def test_a_store_refuses_a_folder_with_other_files(out):
    store.write_whole(out / "notes.txt", b"mine")
    with pytest.raises(BrainscaleError, match="other files"):
        store.produce(out, "atlas", fail, is_store=True, overwrite=True)
    assert list(store.files_under(out)) == ["notes.txt"]


def test_the_input_is_refused_as_output(out):
    run(out, 1)
    for target, source in ((out, out), (out / "r.zarr" / "inner", out / "r.zarr")):
        with pytest.raises(BrainscaleError, match="input"):
            run(target, 2, overwrite=True, inputs={"source": [source]})
    assert stored(out) == [1, 1, 1]


def test_the_earlier_result_survives_a_failed_run(out):
    run(out, 1)
    with pytest.raises(OSError, match="disk full"):
        run(out, 2, overwrite=True, before_end=fail)
    assert stored(out) == [1, 1, 1]


def test_units_resume_only_for_the_same_options_and_input(out):
    source, calls = out.parent / "input.txt", []

    def unit_then_fail(work):
        work.checkpoints.task("a/b", lambda: calls.append(1) or {"n": 3}).compute(scheduler="sync")
        fail(work)

    for value, content, expected in ((1, b"a", 1), (1, b"a", 1), (2, b"a", 2), (2, b"b", 3)):
        store.write_whole(source, content)
        with pytest.raises(OSError, match="disk full"):
            run(out, value, before_end=unit_then_fail, inputs={"source": [source]})
        assert len(calls) == expected


def test_a_commit_cut_at_any_point_never_looks_whole_and_is_finished(out, monkeypatch):
    moves = [(commit, "_rename")] if store.is_local(out) else [(type(out.fs), "copy"), (type(out.fs), "rm")]
    for cut in itertools.count():
        target, calls = out / str(cut), itertools.count()
        run(target, 1)

        def cutting(original, cut=cut, calls=calls, target=target):
            def call(*args, **kwargs):
                if (target / ".brainscale" / "commit.json").exists() and next(calls) >= cut:
                    raise OSError("cut")
                return original(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for owner, name in moves:
                patch.setattr(owner, name, cutting(getattr(owner, name)))
            try:
                run(target, 2, overwrite=True)
                break
            except OSError:
                pass
        if (target / "provenance.json").exists():
            value = store.read_record(target)["options"]["value"]
            assert stored(target) == [value] * 3
            assert (target / "tables" / f"{value}.csv").exists()
        for file in list(store.files_under(target / ".brainscale" / "leases")):
            (target / ".brainscale" / "leases" / file).unlink()
        run(target, 2, overwrite=True, before_end=fail)
        assert stored(target) == [2, 2, 2]
        assert list(store.files_under(target / "tables")) == ["2.csv"]
    assert cut > 5


def test_a_second_run_on_the_same_output_is_refused(out):
    def second_run(work):
        with pytest.raises(BrainscaleError, match="Another run"):
            run(out, 2, overwrite=True)

    run(out, 1, before_end=second_run)
    assert stored(out) == [1, 1, 1]


def test_the_hold_of_another_machine_lapses(out):
    file = out / ".brainscale" / "leases" / "1.json"
    holder = {"host": "elsewhere", "pid": os.getpid(), "renewed": time.time()}
    store.write_whole(file, json.dumps(holder).encode())
    with pytest.raises(BrainscaleError, match="Another run"):
        run(out, 1)
    store.write_whole(file, json.dumps(holder | {"renewed": time.time() - lease.EXPIRY_SECONDS}).encode())
    run(out, 1)
    assert stored(out) == [1, 1, 1]


def test_half_a_chunk_is_not_written(out):
    store.write_template(xr.Dataset({"x": ("n", np.zeros(10))}).chunk(4), out, "test")
    store.write_block(out, "x", (8,), np.ones(2))
    with pytest.raises(ValueError, match="whole chunks"):
        store.write_block(out, "x", (0,), np.ones(2))


def test_csv_text_is_never_a_formula(out):
    store.write_csv(pd.DataFrame({"gene": ["=SUM(A1)", "NA"], "weight": [-1.5, 2.0]}), out / "t.csv")
    assert (out / "t.csv").read_text() == "gene,weight\n'=SUM(A1),-1.5\nNA,2.0\n"


def test_file_names_are_safe_and_distinct():
    assert store.file_names(["../x", "CM", "cm", "SSp2/3"]) == ["_x", "CM", "cm_2", "SSp2_3"]


def test_secrets_leave_urls():
    text = "s3://key:se/cret@bucket/a and https://host/a.csv?token=secret failed"
    assert redact(text) == "s3://bucket/a and https://host/a.csv failed"
