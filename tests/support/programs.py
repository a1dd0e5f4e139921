"""Runs caller.py on a machine whose GPU is mock_driver.cpp."""

import json
import re
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.machine import run

HERE = Path(__file__).parent


class Result(NamedTuple):
    status: int
    error: str
    launched: list  # mangled names

    @property
    def kernels(self):
        """What was launched, without `flash_`, `_kernel` and the template's arguments."""
        return [re.sub(r".*?flash_(\w+?)_kernelI.*", r"\1", name) for name in self.launched]


def build_driver(folder, compiler="g++"):
    run(compiler, "-shared", "-fPIC", HERE / "mock_driver.cpp", "-o", folder / "libcuda.so.1")


class Program:
    def __init__(self, machine, library, driver, arch=80):
        self._errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*machine.prefix, sys.executable, HERE / "caller.py", library],
            env=machine.env | {"LD_LIBRARY_PATH": str(driver), "MOCK_ARCH": str(arch)},
            cwd=machine.root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def start(self, function="forward", **fields):
        """Makes a call on a new thread. `function` is forward, split or backward."""
        print(json.dumps({"function": function, **fields}), file=self.process.stdin, flush=True)

    @property
    def has_a_result(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def result(self):
        """That of the next call to return."""
        launched = []
        while (line := self.process.stdout.readline()).startswith("launched"):
            launched.append(line.split()[1])
        assert line, self.said
        return Result(**json.loads(line), launched=launched)

    def call(self, function="forward", **fields):
        self.start(function, **fields)
        return self.result()

    @property
    def said(self):
        self._errors.seek(0)
        return self._errors.read()

    def close(self):
        self.process.communicate()
        assert "Traceback" not in self.said
        self._errors.close()
