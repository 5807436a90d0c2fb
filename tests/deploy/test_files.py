"""Kubernetes and Docker do not run here, so their files are checked against schemas and the project."""

import shlex
import subprocess
import tomllib
from importlib.metadata import distribution

import pytest
import yaml

from brainscale import __version__
from brainscale.cli import main
from tests.cluster.services import ROOT

pytestmark = pytest.mark.deploy

CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


@pytest.fixture
def objects():
    return {
        item["kind"]: item for item in yaml.safe_load_all((ROOT / "deploy/kubernetes/study.yaml").read_text())
    }


def pods(job):
    cluster = job["spec"]["cluster"]["spec"]
    return {
        "job": job["spec"]["job"]["spec"],
        **{role: cluster[role]["spec"] for role in ("worker", "scheduler")},
    }


def strict(schema):
    """Kubernetes would drop an unknown field without a word."""
    if isinstance(schema, dict):
        closed = (
            {"additionalProperties": False}
            if schema.get("type") == "object" and "properties" in schema
            else {}
        )
        return closed | {name: strict(part) for name, part in schema.items()}
    return schema


def test_the_job_follows_the_operators_schema(objects):
    import jsonschema

    (version,) = yaml.safe_load(distribution("dask-kubernetes").locate_file(CRD).read_text())["spec"][
        "versions"
    ]
    schema, spec = (
        strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"]),
        objects["DaskJob"]["spec"],
    )
    assert objects["DaskJob"]["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.Draft4Validator(schema).validate(spec)
    spec["cluster"]["spec"]["worker"]["replica"] = 2
    assert not jsonschema.Draft4Validator(schema).is_valid(spec)


def test_the_policy_and_the_pods_follow_kubernetes_schemas(objects):
    import kubernetes_validate

    as_pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}, "spec": spec}
        for role, spec in pods(objects["DaskJob"]).items()
    ]
    for item in (objects["NetworkPolicy"], *as_pods):
        kubernetes_validate.validate(item, "1.33", strict=True)
    objects["NetworkPolicy"]["spec"]["ingres"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(objects["NetworkPolicy"], "1.33", strict=True)


def test_nothing_is_open_beyond_the_job(objects):
    job, policy = objects["DaskJob"], objects["NetworkPolicy"]["spec"]
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert policy["podSelector"]["matchLabels"] == {"dask.org/cluster-name": job["metadata"]["name"]}
    for rule in policy["ingress"]:
        assert rule["from"]
        assert all(selector["matchLabels"] for peer in rule["from"] for selector in peer.values())
    assert "AWS_" not in yaml.dump(job)


def test_the_containers_commands_exist(objects):
    from distributed.cli import dask_scheduler, dask_worker

    commands = {"job": main.commands["run"], "worker": dask_worker.main, "scheduler": dask_scheduler.main}
    for role, pod in pods(objects["DaskJob"]).items():
        (container,) = pod["containers"]
        assert container["image"].endswith(f":{__version__}")
        parsed = commands[role].make_context(role, container["args"][2:]).params
        assert not parsed.get("preload_argv")  # Where Dask puts options that it does not know.
        assert not parsed.get("dashboard")


def test_the_image_copies_what_the_build_needs_and_opens_no_port():
    from dockerfile_parse import DockerfileParser

    with (ROOT / "deploy/container/Dockerfile").open("rb") as file:
        lines = [(line["instruction"], line["value"]) for line in DockerfileParser(fileobj=file).structure]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    copied = {
        name
        for kind, value in lines
        if kind == "COPY" and "--from" not in value
        for name in value.split()[:-1]
    }
    assert copied == {
        "pyproject.toml",
        "LICENSE",
        project["project"]["readme"],
        *wheel["packages"],
        *wheel["force-include"],
    }
    (install,) = (shlex.split(value)[-1] for kind, value in lines if kind == "RUN" and "pip install" in value)
    assert set(install.strip(".[]").split(",")) <= set(project["project"]["optional-dependencies"])
    assert ("USER", "1000") in lines
    assert "EXPOSE" not in dict(lines)


def test_the_shell_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", ROOT / "deploy/slurm/study.sbatch", *(ROOT / ".ci").iterdir()], check=True)
