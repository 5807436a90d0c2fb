import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.cluster.services import ROOT

# Every process of the demo loads this. It ends one that tries to reach anything but loopback.
NO_NETWORK = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            print("Tried to reach", arguments[1], file=sys.stderr, flush=True)
            os._exit(3)

sys.addaudithook(watch)
"""


def test_the_wheel_runs_the_demo_outside_the_checkout_with_no_network(tmp_path, monkeypatch):
    """The new environment borrows this one's libraries, so that nothing is downloaded."""
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It could put the checkout before the wheel.
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    shipped = zipfile.ZipFile(wheel).namelist()
    assert {f"brainscale/pipelines/{file.name}" for file in (ROOT / "pipelines").iterdir()} <= set(shipped)

    venv.create(environment := tmp_path / "venv", symlinks=os.name != "nt")
    places = sysconfig.get_paths("venv", {"base": environment, "platbase": environment})
    python, libraries = f"{places['scripts']}/python", environment / places["purelib"]
    install = ("--python", python, "install", "--quiet", "--no-deps", "--no-index", wheel)
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
    (libraries / "no_network.py").write_text(NO_NETWORK)
    (libraries / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport no_network\n")

    (work := tmp_path / "work").mkdir()

    def run(*command):
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert run(python, "-c", "import brainscale; print(brainscale.__file__)").startswith(str(libraries))
    assert "simulated" in run(f"{places['scripts']}/brainscale", "demo")
    assert [path.name for path in work.iterdir()] == ["brainscale-demo"]
    assert "<html" in (work / "brainscale-demo" / "report.html").read_text()
