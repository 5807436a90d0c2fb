import subprocess
import sys

from click.testing import CliRunner

from brainscale.cli import main
from brainscale.pipeline import steps


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from brainscale.cli import main; main(['run', '--help'], standalone_mode=False); "
        "print(sorted({'numpy', 'pandas', 'dask', 'xarray', 'fsspec'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--cluster FILE" in output
    assert output.splitlines()[-1] == "[]"


def test_even_a_fault_of_the_program_shows_no_secret(tmp_path, monkeypatch):
    secret = "a-key-from-the-environment"

    def fault(step):
        raise KeyError(f"https://me:hunter{1 + 1}@host/file?token=hunter{1 + 1} {secret}")

    monkeypatch.setenv("AWS_SESSION_TOKEN", secret)
    monkeypatch.setattr(steps, "run_step", fault)
    result = CliRunner().invoke(main, ["export", str(tmp_path), "-o", "a.h5ad"])
    assert result.exit_code == 1
    assert "KeyError: 'https://host/file $AWS_SESSION_TOKEN'" in result.output
    assert "hunter2" not in result.output
