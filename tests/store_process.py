"""A store in a process of its own."""

import os
import signal
import subprocess
import time

import grpc

from dra_store.client import SyncClient
from dra_store.v1.reads_pb2_grpc import ReadServiceStub
from dra_store.v1.writes_pb2_grpc import WriteServiceStub
from dra_store.wire.serving import is_listening
from dra_store.wire.sockets import CHANNEL_OPTIONS, address_of
from tests.tools import DRA_STORE, answer


class Server:
    def __init__(self, data, *, home=None, program=(DRA_STORE,)):
        """`home` takes the socket and the store's own log."""
        home = home or data.parent
        self.data, self.program = data, program
        self.socket, self.log_file = home / "store.sock", home / "store.log"
        self.options, self.environment, self.process = (), {}, None
        self._channels = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for channel in self._channels:
            channel.close()
        self.kill()

    def spawn(self, *options, **environment):
        """A restart repeats the options unless it is given others."""
        self.options, self.environment = options or self.options, environment or self.environment
        command = [*self.program, "serve", "--data", self.data, "--socket", self.socket, *self.options]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log, env=os.environ | self.environment)

    def start(self, *options, **environment):
        self.spawn(*options, **environment)
        deadline_s = time.monotonic() + 60
        while not is_listening(self.socket):
            assert self.process.poll() is None, self.log
            assert time.monotonic() < deadline_s, self.log
            time.sleep(0.005)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()

    def channel(self, socket=None):
        self._channels.append(grpc.insecure_channel(address_of(socket or self.socket), CHANNEL_OPTIONS))
        return self._channels[-1]

    def reads(self, socket=None):
        return ReadServiceStub(self.channel(socket))

    def writes(self, socket=None):
        return WriteServiceStub(self.channel(socket))

    def client(self, **options):
        return SyncClient(self.socket, **options)

    def ask(self, *arguments):
        return answer(*arguments, "--socket", self.socket)

    def events(self, *filters):
        return self.ask("log", *filters)["items"]
