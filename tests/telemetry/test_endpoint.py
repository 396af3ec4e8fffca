import random
import socket
from contextlib import AsyncExitStack, suppress

import anyio
import pytest

from dra_store.errors import DiskFullError, InvalidInputError, PreconditionError
from dra_store.telemetry.endpoint import MAX_CONNECTIONS, parse_address
from tests.telemetry.harness import observed_store

pytestmark = pytest.mark.anyio


async def test_a_store_that_drains_or_cannot_write_is_alive_but_not_ready(tmp_path):
    serving = True
    async with observed_store(tmp_path, is_ready=lambda: serving) as node:
        assert await node.get("/readyz") == (200, "ok\n")

        serving = False
        assert await node.get("/readyz") == (503, "starting or stopping\n")

        serving, node.store.committer.failure = True, DiskFullError("the disk is full")
        assert await node.get("/readyz") == (503, "cannot write: DISK_FULL\n")
        assert (await node.scrape()).value("dra_store_writable") == 0
        assert await node.get("/healthz") == (200, "ok\n")


async def test_other_paths_and_methods_are_refused(tmp_path):
    async with observed_store(tmp_path) as node:
        assert await node.get("/") == (404, "try /healthz, /readyz, /metrics\n")
        assert (await node.get("/metrics", "POST"))[0] == 405
        assert await node.get("/healthz?verbose", "HEAD") == (200, "")


async def test_idle_connections_do_not_fail_a_probe(tmp_path):
    async with observed_store(tmp_path) as node, AsyncExitStack() as stack:
        idle = [
            await stack.enter_async_context(await anyio.connect_tcp("127.0.0.1", node.port))
            for _ in range(MAX_CONNECTIONS + 5)
        ]
        assert (await node.get("/healthz"))[0] == 200
        with anyio.fail_after(5), pytest.raises(anyio.EndOfStream):
            await idle[0].receive()


async def test_malformed_requests_leave_the_endpoint_serving(tmp_path):
    generator, valid = random.Random(1), b"GET /healthz HTTP/1.1\r\nHost: node\r\n\r\n"
    requests = [b"", b"\x16\x03\x01\x02\x00", b"GET /" + b"a" * 100_000, b"CONNECT /healthz HTTP/1.0\r\n\r\n"]
    for position in range(len(valid)):
        requests += [valid[:position], valid[:position] + generator.randbytes(1) + valid[position + 1 :]]
    answers = set()
    async with observed_store(tmp_path) as node:
        for request in requests:
            async with await anyio.connect_tcp("127.0.0.1", node.port) as stream:
                with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
                    await stream.send(request)
                    await stream.send_eof()
                    answers.add((await stream.receive()).split()[1])
        assert (await node.get("/healthz"))[0] == 200
    assert b"400" in answers
    assert b"500" not in answers


async def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(PreconditionError, match=f"cannot serve HTTP on {address}"):
            async with observed_store(tmp_path, http_address=address):
                pass


@pytest.mark.parametrize(
    ("text", "parsed"),
    [(":9464", (None, 9464)), ("[::1]:80", ("::1", 80)), (" localhost:9464\r", ("localhost", 9464))],
)
def test_addresses(text, parsed):
    assert parse_address(text) == parsed


@pytest.mark.parametrize("text", ["9464", "host:", ":0", ":65536", ":-1", ":٩٤", "http://host:9464", "::1"])
def test_a_wrong_address_is_refused_with_an_example(text):
    with pytest.raises(InvalidInputError, match="such as"):
        parse_address(text)
