"""A Python package that builds in a second or two, and environments to install it in."""

import sys

from support.projects import commit
from support.pytorch import pretend_torch

SETUP = """\
import os, setuptools, torch
macros = [("ANSWER", os.getenv("SMALL_ANSWER", "42")), ("TORCH", f'"{torch.__version__}"')]
options = dict(name="small", version="1.0", long_description=open("README.md").read())
# more
module = setuptools.Extension("small_c", ["small.c"], define_macros=macros)
setuptools.setup(packages=["small"], ext_modules=[module], **options)
"""
_MODULE = """\
#include <Python.h>
#include "small.h"
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "small_c"};
PyMODINIT_FUNC PyInit_small_c(void) {
  PyObject* made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "answer", ANSWER + OFFSET);
  PyModule_AddStringConstant(made, "torch", TORCH);
  return made;
}
"""
FILES = {
    "README.md": "Has an answer.\n",
    "setup.py": SETUP,
    "small.c": _MODULE,
    "small.h": "#define OFFSET 0\n",
    # A backend only copies this, so neither its variable nor its import is the build's.
    "small/__init__.py": "import os\nfrom small_c import *\nif os.getenv('RANK'): import absent",
    "tests/test_small.py": "",
}


def small_package(folder, more="", **files):
    """A repository with the package `small`. `more` is code for the middle of its setup.py."""
    commit(folder, {**FILES, "setup.py": SETUP.replace("# more", more), **files})
    return folder


def environment(machine, torch="2.11.0", tools=None):
    """Makes `venv` the machine's environment, with a pretended PyTorch. Gives its packages.

    With `tools`, a folder of packages, it has those too.
    """
    machine.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (packages,) = machine.root.glob("venv/lib/python*/site-packages")
    pretend_torch(packages, torch)
    if tools:
        (packages / "tools.pth").write_text(str(tools))
    machine.set(VIRTUAL_ENV=machine.root / "venv", FA_CACHE_ARCHS="80")
    return packages


def small_says(machine, name="answer"):
    code = f"import small; print(small.{name})"
    return machine.run(machine.root / "venv/bin/python", "-I", "-c", code).out.strip()
