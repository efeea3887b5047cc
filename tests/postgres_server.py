"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "hunter2"


@dataclass(frozen=True)
class Server:
    port: int

    def url(self, database="postgres", user="owner", password=PASSWORD):
        login = user if password is None else f"{user}:{quote(password, safe='')}"
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def cursor(self, database="postgres"):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.url(database), autocommit=True) as open_, open_.cursor() as cursor:
            yield cursor

    def run(self, database, *statements):
        with self.cursor(database) as cursor:
            for statement in statements:
                cursor.executescript(statement)


@contextmanager
def running_server():
    debian = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    if not (initdb := shutil.which("initdb", path=os.pathsep.join([*debian, os.environ["PATH"]]))):
        pytest.skip("PostgreSQL's server is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        as_user = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **as_user)

        Path(folder, "password").write_text(PASSWORD)
        Path(folder, "password").chmod(0o644)
        run(
            "initdb",
            "-U",
            "owner",
            "--pwfile=password",
            "-A",
            "md5",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        settings = f"-F -h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Kolkata -c datestyle=German"
        run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")
        try:
            yield Server(port)
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")
