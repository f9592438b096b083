"""A command in the background, with an eye on the processes and sockets that it makes."""

import contextlib
import ipaddress
import json
import os
import subprocess
import tempfile
import time

import psutil

from tests.sweeping import command_line

PATIENCE = 400


def folds_in(workspace):
    """Each finished fold's report, by its path."""
    paths = workspace.glob("tasks/*/sweeps/*/trials/*/fold-*/fold.json")
    return {path: json.loads(path.read_text()) for path in paths}


class Watched:
    """Notes the command's processes, and the addresses of their sockets."""

    def __init__(self, name, *arguments, **options):
        self._start(command_line(name, *arguments), **options)

    def _start(self, line, **options):
        self.file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = psutil.Popen(line, stdout=self.file, stderr=subprocess.STDOUT, **options)
        self.descendants, self.addresses = set(), set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [self.process, *self.left_behind()]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.file.close()

    def until(self, condition):
        give_up = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None or condition(), self.output
            assert time.monotonic() < give_up, self.output
            self._look()
            time.sleep(0.4)

    def finish(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def until_nothing_is_left(self):
        give_up = time.monotonic() + 15
        while self.left_behind():
            assert time.monotonic() < give_up, self.left_behind()
            time.sleep(0.1)

    @property
    def output(self):
        # Without moving the position, which the command shares.
        return os.pread(self.file.fileno(), 2**24, 0).decode()

    def left_behind(self):
        alive = []
        for process in self.descendants:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def beyond_loopback(self):
        parsed = (ipaddress.ip_address(address.removeprefix("::ffff:")) for address in self.addresses)
        return [address for address in parsed if not address.is_loopback]

    def _look(self):
        with contextlib.suppress(psutil.Error):
            self.descendants.update(self.process.children(recursive=True))
        own = {self.process.pid, *(process.pid for process in self.descendants)}
        for connection in psutil.net_connections("inet"):
            if connection.pid in own:
                self.addresses.update(end.ip for end in (connection.laddr, connection.raddr) if end)


class CloselyWatched(Watched):
    """Also notes the processes' titles and priorities, and who opens a database. It takes much of a core."""

    def __init__(self, name, *arguments, **options):
        self.titles, self.worker_niceness, self.database_users = set(), set(), set()
        super().__init__(name, *arguments, **options)

    def _look(self):
        super()._look()
        for process in (self.process, *self.descendants):
            with contextlib.suppress(psutil.Error):
                self.titles.add(title := " ".join(process.cmdline()[:1]))
                if "RayTrainWorker" in title:
                    self.worker_niceness.add(process.nice())
                if any(file.path.endswith(".db") for file in process.open_files()):
                    self.database_users.add(process.pid)
