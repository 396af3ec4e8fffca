import shutil
import subprocess
import sys

import pytest

from tests.tools import CAPTURES, ROOT, require


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(source, tmp_path):
    """Its dependencies come from this environment, so that nothing is downloaded."""
    if source == "wheel":  # By way of the source distribution.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        [requirement] = tmp_path.glob("*.whl")
    else:
        require((ROOT / ".git").exists() and shutil.which("git"), "a git checkout")
        requirement = f"git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        requirement,
    )
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}

    assert run(sys.executable, "-c", "import dra_store; print(dra_store.__file__)", **outside).startswith(str(site))
    for command in (("import", CAPTURES / "v1.34/03-two-drivers"), ("report", "page.html"), ("verify",)):
        assert run(site / "bin/dra-store", *command, "--data", "data", **outside)
    assert (site / "dra_store/schema/fleet/0001_create.sql").is_file()
