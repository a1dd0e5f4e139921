"""A real Dask cluster on loopback."""

import json
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import contextmanager, suppress

import psutil

from support.processes import kill_with_children

Cluster = namedtuple("Cluster", "address add_worker scheduler")


def _address_of(scheduler, file):
    while True:
        assert scheduler.poll() is None, "the scheduler has stopped"
        with suppress(OSError, ValueError):
            return json.loads(file.read_text())["address"]
        time.sleep(0.05)


@contextmanager
def running_cluster(machines):
    """Starts a real scheduler, and gives a function that adds a worker process to it."""
    started = []

    def dask(machine, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        started.append(
            psutil.Popen(command, env=machine.env, cwd=machine.root, stderr=subprocess.DEVNULL)
        )
        return started[-1]

    def add_worker(name, memory="5GB", threads=1, **env):
        options = ["--nthreads", str(threads), "--memory-limit", memory, "--no-nanny"]
        return dask(machines(name, **env), "worker", address, *options)

    host = machines("scheduler")
    scheduler = dask(host, "scheduler", "--port", "0", "--scheduler-file", "dask.json")
    try:
        address = _address_of(scheduler, host.root / "dask.json")
        yield Cluster(address, add_worker, scheduler)
    finally:
        for process in started:
            if process.poll() is None:
                kill_with_children(process)
