import os
import subprocess
import sys
from pathlib import Path

from tests.tools import ROOT, require, require_program

GO_LIBRARIES = Path("/usr/share/gocode")


def test_the_go_example_runs_on_stubs_made_from_our_protos(server, tmp_path):
    go, _, _ = map(require_program, ("go", "protoc-gen-go", "protoc-gen-go-grpc"))
    require((GO_LIBRARIES / "src/google.golang.org/grpc").exists(), "golang-google-grpc-dev")
    require((GO_LIBRARIES / "src/google.golang.org/protobuf").exists(), "golang-github-golang-protobuf-1-5-dev")
    (tmp_path / "src").mkdir()
    protos = [path.relative_to(ROOT / "protos") for path in (ROOT / "protos/dra_store/v1").glob("*.proto")]
    outputs = [f"--{plugin}_out={tmp_path}/src" for plugin in ("go", "go-grpc")]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I", ".", *outputs, *protos], cwd=ROOT / "protos", check=True
    )
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{GO_LIBRARIES}", "CGO_ENABLED": "0"}

    done = subprocess.run(
        [go, "run", ROOT / "docs/examples/driver.go", server.socket],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )

    assert (done.stdout, done.stderr) == ("tearing down partition 3 of gpu-0\n", "")
    assert [each["type"] for each in server.events("--claim", "ml/training")] == [
        "prepare_began",
        "prepare_succeeded",
        "unprepare_began",
        "unprepare_succeeded",
    ]
