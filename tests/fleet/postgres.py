"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.tools import free_port, require_program, wait_until

PASSWORD = "s3cret-pw"


class Postgres:
    def __init__(self, *settings):
        self.port, self.settings, self._numbers = free_port(), settings, count()
        # Not under the tests' own directory, which PostgreSQL's user may not enter.
        self.home = Path(tempfile.mkdtemp(prefix="postgres-"))
        # Popen's own `user` would fork, and gRPC's fork handlers can crash or hang the child.
        self._as_user = ["setpriv", "--reuid", "nobody"] if os.geteuid() == 0 else []
        self.process = None

    def __enter__(self):
        (self.home / "password").write_text(PASSWORD)
        if self._as_user:
            shutil.chown(self.home, "nobody")
        options = [
            "-U",
            "owner",
            "-E",
            "UTF8",
            "--locale=C",
            "-A",
            "scram-sha-256",
            "--pwfile",
            self.home / "password",
            "--no-sync",
        ]
        command = [*self._as_user, require_program("initdb"), *options, self.home / "data"]
        subprocess.run(command, cwd=self.home, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.home)

    def start(self):
        settings = ("listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", *self.settings)
        command = [require_program("postgres"), "-D", self.home / "data", *(f"--{each}" for each in settings)]
        self.process = None

        def is_up():
            if (
                self.process is None or self.process.poll() is not None
            ):  # It refuses while a killed one's workers linger.
                self.process = subprocess.Popen([*self._as_user, *command], cwd=self.home, stderr=subprocess.DEVNULL)
            with suppress(psycopg.OperationalError):
                return self.sql("postgres", "SELECT 1")

        wait_until(is_up, "PostgreSQL")

    def kill(self):
        """With its workers, each of which is a session of its own."""
        self.process.send_signal(signal.SIGSTOP)
        workers = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        for pid in (*map(int, workers), self.process.pid):
            os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def url(self, database, role="owner"):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, database, statement, *parameters, role="owner"):
        with psycopg.connect(self.url(database, role), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        name = f"fleet_{next(self._numbers)}"
        self.sql("postgres", f"CREATE DATABASE {name}")
        return Fleet(self, name)


class Fleet:
    def __init__(self, postgres, name):
        self.postgres, self.name, self.url = postgres, name, postgres.url(name)

    def sql(self, statement, *parameters, role="owner"):
        return self.postgres.sql(self.name, statement, *parameters, role=role)

    def role(self, name):
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        return self.postgres.url(self.name, name)

    def of(self, node):
        return "--fleet", self.url, "--node", node
