"""A user's machine: its own cache folder and environment, on which real commands run."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests" / "fixtures"
_AT_START = dict(os.environ)  # before a test hides the user's mirrors and proxies


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def text(self):
        """Both streams, with CMake's line wrapping undone."""
        return " ".join((self.out + self.err).split())

    @property
    def json(self):
        return json.loads(self.out)


def run(*command, env=None, cwd=None, expect=0):
    """`expect=None` accepts any status, and `expect=False` any failure. Never a traceback."""
    done = subprocess.run(
        list(map(str, command)),
        env=env,
        cwd=cwd,
        capture_output=True,
        errors="replace",
        timeout=1800,
    )
    ran = Ran(done.returncode, done.stdout, done.stderr)
    assert "Traceback" not in ran.err, ran.err
    if expect is not None:
        as_expected = ran.status != 0 if expect is False else ran.status == expect
        assert as_expected, f"{command} exited with {ran.status}\n{ran.out}\n{ran.err}"
    return ran


@cache
def _provide(name):
    run("bash", "-c", 'source tests/set-up.sh; provide "$0"', name, env=_AT_START, cwd=REPOSITORY)


def part(name):
    """A program or a path that set-up.sh installs on first use. A missing one fails the test."""
    if "FA_TEST_TOOLS" in _AT_START:
        _provide(name)
    found = os.environ.get(name) if name.isupper() else shutil.which(name)
    assert found, f"{name} is missing: use tests/run, and mark a test with what it needs"
    return found


def from_conda_forge(folder, *packages):
    """Makes a conda environment in `folder`."""
    script = Path(__file__).with_name("conda_forge.py")
    run(sys.executable, script, *packages, folder, env=_AT_START)


class Machine:
    def __init__(self, root, **env):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.cache, self.temporary = self.root / "cache", self.root / "tmp"
        self.temporary.mkdir(exist_ok=True)
        self.env = {
            **os.environ,
            "FA_CACHE_DIR": str(self.cache),
            "TMPDIR": str(self.temporary),
            "TINY_BUILDS": str(self.temporary / "builds.log"),  # the one place where it may write
        }
        self.prefix = []  # what each command is run under
        self.set(**env)

    def set(self, **env):
        self.env |= {name: str(value) for name, value in env.items()}
        return self

    def without_compiler(self):
        return self.set(CUDACXX=self.root / "no-nvcc-here")

    def without_any_compiler(self):
        return self.without_compiler().set(CXX="/nowhere", FA_CACHE_DOWNLOAD_TOOLKIT="false")

    def unprivileged(self):
        """From now on, a file's mode counts, even if the tests run as root."""
        powers = "-dac_override,-dac_read_search,-fowner"
        self.prefix = ["setpriv", f"--bounding-set={powers}"] * (os.geteuid() == 0)
        return self

    def after(self, script):
        """From now on, each command runs after `script`, which may mount what only it will see."""
        self.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}; "$@"', "-"]
        return self

    @property
    def builds(self):
        """How many times the tiny project was really compiled and linked here."""
        log = self.temporary / "builds.log"
        return len(log.read_text().split()) if log.exists() else 0

    def run(self, *command, expect=0):
        return run(*self.prefix, *command, env=self.env, cwd=self.root, expect=expect)

    def cli(self, *arguments, expect=0):
        return self.run(sys.executable, "-m", "fa_cache", *arguments, expect=expect)

    def pip(self):
        """pip, aimed at a new environment `venv`, which is quicker to make with none of its own."""
        self.run(sys.executable, "-m", "venv", "--without-pip", "venv")
        return [sys.executable, "-m", "pip", "--python", self.root / "venv/bin/python"]

    def environment_with_torch(self):
        """The Python and the packages of a new `venv`, which has PyTorch and no pip or fa-cache."""
        python = Path(part("FA_TEST_TORCH_PYTHON"))
        self.run(python, "-m", "venv", "--without-pip", "venv")
        (packages,) = self.root.glob("venv/lib/python*/site-packages")
        (theirs,) = python.parents[1].glob("lib/python*/site-packages")
        (packages / "torch.pth").write_text(str(theirs))
        return self.root / "venv/bin/python", packages

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "fa_cache", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(command, env=self.env, cwd=self.root, text=True, **options)
