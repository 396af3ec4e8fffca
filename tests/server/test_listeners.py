import shutil
import stat
import subprocess

import grpc
import pytest

from dra_store.client import PrivateData, SyncClient
from dra_store.errors import ReadOnlyError
from dra_store.kubelet_api import pod_resources_pb2, pod_resources_pb2_grpc
from dra_store.v1 import reads_pb2, reads_pb2_grpc
from tests.script import GPU, ref
from tests.tools import DRA_STORE, answer, dra_store, free_port, require_program


def serve(*options):
    done = subprocess.run(
        [DRA_STORE, "serve", *map(str, options)], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_second_server_is_refused_and_the_first_goes_on(server, tmp_path):
    assert "another dra-store is writing" in serve("--data", server.data)
    assert "another server listens" in serve("--data", tmp_path / "other", "--socket", server.socket)
    assert stat.S_IMODE(server.socket.stat().st_mode) == 0o600
    assert server.ask("status")["running"]


def test_bad_options_get_a_message(tmp_path):
    data = ("--data", tmp_path / "data")
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "kubeconfig").write_text("token: [secret")

    assert "too long for a socket" in serve(*data, "--socket", tmp_path / ("x" * 120))
    assert "is not a socket" in serve(*data, "--socket", tmp_path / "precious")
    assert "mutual TLS" in serve(*data, "--listen", "127.0.0.1:1")
    assert "at least 8Mi" in serve(*data, "--retention-size", "1Mi")
    assert "not a size" in serve(*data, "--retention-size", "512MB")
    assert "secret" not in serve(*data, "--node", "n", "--kubeconfig", tmp_path / "kubeconfig")
    assert "bypass the proxy" in serve(
        *data, "--kubelet-dir", tmp_path, "--proxy-registry", tmp_path / "plugins_registry/x"
    )
    assert (tmp_path / "precious").read_text() == "kept"


def test_the_read_only_socket_takes_no_writes_and_withholds_private_data(stopped_server, tmp_path):
    socket = tmp_path / "a b%20#?.sock"
    server = stopped_server.start("--read-only-socket", socket)
    with server.client() as client:
        client.adopt(GPU)
        client.prepare(ref("a"), GPU, private_data=PrivateData("v1", b"the secret"))

    with SyncClient(socket) as reader:
        assert reader.driver_claims(GPU)[0].preparation.private_data == PrivateData("v1", withheld=True)
        with pytest.raises(ReadOnlyError):
            reader.unprepare(ref("a"), GPU)
    assert "read-only" in dra_store("compact", "--socket", socket).stderr
    assert answer("backup", tmp_path / "copy.db", "--socket", socket)["private_data_withheld"]
    assert b"the secret" not in (tmp_path / "copy.db").read_bytes()


def test_tcp_admits_only_clients_with_a_certificate(stopped_server, tmp_path):
    for name in ("own", "stranger"):
        files = ("-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.crt")
        subject = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
        subprocess.run(
            [require_program("openssl"), "req", "-x509", *key, *subject, *files], check=True, capture_output=True
        )
    address, own = f"127.0.0.1:{free_port()}", tmp_path / "own.crt"
    server = stopped_server.start(
        "--listen", address, "--tls-cert", own, "--tls-key", tmp_path / "own.key", "--tls-client-ca", own
    )

    def status(name=None):
        pair = [(tmp_path / f"{name}.{kind}").read_bytes() for kind in ("key", "crt") if name]
        with grpc.secure_channel(address, grpc.ssl_channel_credentials(own.read_bytes(), *pair)) as channel:
            return reads_pb2_grpc.ReadServiceStub(channel).GetStatus(reads_pb2.GetStatusRequest(), timeout=20)

    log_id = server.ask("status")["log_id"]
    assert status("own").header.log_id == log_id
    for name in (None, "stranger"):
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            status(name)


def test_sigterm_ends_watches_and_leaves_a_log_that_says_it_stopped(server, tmp_path):
    watch = server.reads().Watch(reads_pb2.WatchRequest())
    next(watch)

    server.stop()

    with pytest.raises(grpc.RpcError, match="shutting down"):
        next(watch)
    assert not server.socket.exists()
    assert not answer("status", "--data", server.data)["running"]
    assert "no store listens" in dra_store("claims", "--socket", server.socket).stderr
    assert answer("verify", "--data", shutil.copytree(server.data, tmp_path / "copy"))["problems"] == []


def test_pod_resources_fails_rather_than_answer_without_pod_names(server):
    lister = pod_resources_pb2_grpc.PodResourcesListerStub(server.channel())

    with pytest.raises(grpc.RpcError, match="does not know the pods' names"):
        lister.List(pod_resources_pb2.ListPodResourcesRequest())
