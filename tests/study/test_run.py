import json
import shutil

import numpy as np
import pytest

import brainscale
from brainscale import store
from brainscale.atlas_steps.steps import importing
from brainscale.readers.sources import open_source
from brainscale.registry import steps as registered
from tests.cluster.services import ROOT

STUDY = """
[steps.atlas]
command = "simulate"
genes = 20

[steps.similar]
atlas = "@atlas"
gene = "Sim0001"

[steps.enrich]
queries = "list.txt"
universe = "@atlas"
gene_sets = "sets.gmt"
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "list.txt").write_text("Sim0001\nSim0002\n")
    (tmp_path / "sets.gmt").write_text("set\t\tSim0001\tSim0002\tSim0003\n")
    (tmp_path / "study.toml").write_text('output = "out"\n' + STUDY)
    return tmp_path / "study.toml"


def actions(*arguments, **keywords):
    return brainscale.plan_pipeline(*arguments, **keywords)["action"].tolist()


def written(study):
    records = {path.parent.name: path.stat().st_mtime_ns for path in study.parent.glob("out/*/*.json")}
    assert len(records) == 3
    return records


def test_only_what_changed_runs_again_and_only_with_overwrite(cli, study):
    assert actions(study) == ["run"] * 3
    cli("run", study)
    first = written(study)
    assert cli("run", study, "--overwrite").count("up to date") == 3

    study.with_name("list.txt").write_text("Sim0001\nSim0003\n")
    message = cli("run", study, "--set", "similar.gene=Sim0002", fails=True)
    assert "[steps.similar]" in message
    assert "gene was 'Sim0001'" in message
    assert "its input 'queries' has changed" in message
    assert "This needs --overwrite" in cli("run", study, "--dry-run")
    assert written(study) == first

    cli("run", study, "--overwrite")
    assert [name for name, time in written(study).items() if time != first[name]] == ["enrich"]
    assert actions(study) == ["skip"] * 3
    assert actions(study, settings={"atlas.seed": 1}) == ["replace"] * 3

    cli("run", study, "--overwrite", "--set", "atlas.seed=1")
    assert all(time != first[name] for name, time in written(study).items())
    assert store.read_record(study.with_name("out"))["options"]["steps"]["atlas"]["seed"] == 1


def test_a_result_that_lost_a_file_or_is_to_be_redone_is_not_skipped(cli, study):
    cli("run", study)
    first = written(study)
    (study.parent / "out" / "enrich" / "enrichment.csv").unlink()
    assert "has lost enrichment.csv" in cli("run", study, fails=True)
    cli("run", study, "--overwrite", "--redo", "similar")
    assert {name for name, time in written(study).items() if time != first[name]} == {"enrich", "similar"}


@pytest.mark.parametrize("name", ["report.html", "atlas.zarr/notes.txt"])
def test_a_users_file_in_the_way_stops_the_run_before_any_work(cli, study, name):
    store.write_whole(store.locate(study.parent / "out" / name), b"mine")
    assert "Nothing was changed" in cli("run", study, "--overwrite", fails=True)
    assert list(store.files_under(store.locate(study.parent / "out"))) == [name]


def test_a_step_that_fails_is_named_and_earlier_steps_are_kept(cli, study):
    study.with_name("sets.gmt").write_text("set\t\tOther1\tOther2\n")
    assert "Step 'enrich' failed." in cli("run", study, fails=True)
    assert actions(study) == ["skip", "skip", "run"]
    assert not (study.parent / "out" / "report.html").exists()


def test_the_demo_is_labelled_finds_what_was_planted_and_runs_twice(cli, local_demo, tmp_path):
    local_demo = shutil.copytree(local_demo, tmp_path / "demo")  # Other tests are reading it.
    output = cli("demo", "-o", local_demo)
    steps = json.loads((local_demo / "provenance.json").read_text())["options"]["steps"]
    assert output.count("up to date") == len(steps)
    assert "simulated" in output.splitlines()[0]
    assert "simulated" in (local_demo / "report.html").read_text().lower()
    for step in steps.values():
        assert (
            store.read_record(step["output"])["kind"]
            == {s.command: s.kind for s in registered()}[step["command"]]
        )
    atlas, markers = (
        brainscale.open_atlas(local_demo / "atlas.zarr"),
        brainscale.open_result(local_demo / "markers"),
    )
    best = markers["fitting"].sel(region="TH").idxmax("gene").compute().item()
    assert atlas["planted_region"].sel(gene=best) == "TH"


def test_the_papers_pipelines_are_planned_at_full_size_with_no_download(tmp_path):
    (tmp_path / "sets.gmt").write_text("set\t\tGad1\tGad2\n")
    markers = brainscale.plan_pipeline(ROOT / "pipelines" / "markers.toml", tmp_path / "out").set_index(
        "step"
    )
    assert markers.loc["sagittal", "data"] == "159,326 places × 21,716 genes"
    assert markers.loc["markers", "worker_gb"] * 1e9 > 8 * 8 * 3259**2
    settings = {"enrichment.gene_sets": tmp_path / "sets.gmt"}
    assert actions(ROOT / "pipelines" / "networks.toml", tmp_path / "out", settings=settings) == ["run"] * 4


def test_the_marker_papers_regions_are_in_allens_ontology(real_data, tmp_path):
    folder = real_data / "allen_api"
    settings = {
        "coronal.annotation": folder / "P56_Mouse_gridAnnotation.zip",
        "coronal.ontology": next(path for path in folder.glob("*.json") if "Gad1" not in path.name),
    }
    pipeline = ROOT / "pipelines" / "markers.toml"
    assert actions(pipeline, tmp_path, settings=settings) == ["run"] * 3
    with pytest.raises(brainscale.BrainscaleError, match="no region 'COR'"):
        actions(pipeline, tmp_path, settings=settings | {"markers.regions": "COR"})


def test_the_synapse_papers_pipeline_runs(cli, tmp_path):
    cubes = brainscale.simulate_cubes(count=24)
    names = {"channels": cubes["channel"].values.astype(str), "voxel_nm_zyx": cubes.attrs["voxel_nm"]}
    np.savez(tmp_path / "cubes.npz", cubes=cubes["cubes"].values, **names)
    (tmp_path / "labels.csv").write_text("\n".join(["label", *cubes["label"].values]))
    given = [f"cubes.cubes={tmp_path}/cubes.npz", f"cubes.labels={tmp_path}/labels.csv"]
    given += [
        "evaluation.model=paper,gda-side",
        "evaluation.learning_curve=false",
        "evaluation.proteins=false",
    ]
    command = (
        "run",
        ROOT / "pipelines" / "synapses.toml",
        "-o",
        tmp_path / "out",
        *(f"--set={g}" for g in given),
    )
    assert cli(*command, "--dry-run").count("24 cubes") == 3
    cli(*command)
    assert brainscale.open_result(tmp_path / "out" / "evaluation")["model"].values.tolist() == [
        "paper",
        "gda-side",
    ]
    assert (tmp_path / "out" / "classifier" / "model.npz").exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_source_is_parsed_once_unless_it_changed_after_the_plan(tmp_path, monkeypatch, is_edited):
    table, parsed = tmp_path / "spots.csv", []
    table.write_text("spot,region,Gad1,Mbp\na,CTX,5,0\nb,WM,0,9\n")
    (tmp_path / "study.toml").write_text('steps.atlas = { command = "import", source = "spots.csv" }')
    monkeypatch.setattr(importing, "open_source", lambda *given: parsed.append(1) or open_source(*given))

    def edit(findings):
        if is_edited and "[1/1]" in findings.headline:
            table.write_text("spot,region,Gad1,Mbp\na,CTX,50,0\nb,WM,0,9\n")

    outputs = brainscale.run_pipeline(tmp_path / "study.toml", tmp_path / "out", show=edit)
    assert len(parsed) == 1 + is_edited
    assert brainscale.open_atlas(outputs["atlas"])["expression"].max() == (50 if is_edited else 9)
