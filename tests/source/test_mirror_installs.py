"""What pip or uv installs for us comes from the mirror, whichever of them was told of it."""

import sys
import venv

import pytest

from fa_cache.util import installer
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output
from fa_cache.wheels import pytorch
from support.mirrors import WHEEL, require_login, served

URL = "http://me:hunter2@<host>/simple"
FOR_UV = {"uv.toml": f'index-url = "{URL}"'}
FOR_PIP = {"PIP_INDEX_URL": URL}


def install(python=sys.executable):
    """Installs pkg, and says which tool did."""
    command = installer.install_command(python)
    output([*command, "--target", "site", "pkg"], installer.install_environment(python))
    assert "hunter2" not in " ".join(command)
    return "pip" if "-m" in command else "uv"


@pytest.mark.parametrize(
    ("settings", "absent", "tool"),
    [(FOR_UV, "", "uv"), (FOR_UV, "find_uv", "pip"), (FOR_PIP, "has_module", "uv")],
)
def test_either_tool_uses_the_mirror(mirrors, monkeypatch, settings, absent, tool):
    mirrors.configure(settings)
    require_login(mirrors.mirror, "me:hunter2")
    if absent:
        monkeypatch.setattr(installer, absent, lambda *_: None)
    assert install() == tool and served(mirrors, WHEEL) == ["mirror"]


def test_an_environment_with_no_pip_gets_ours_if_only_pip_has_a_mirror(mirrors, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = str(tmp_path / "env/bin/python")
    mirrors.configure({"PIP_CONFIG_FILE": "", "env/pip.conf": f"[global]\nindex-url = {URL}"})
    assert installer.install_command(python)[:5] == [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
    ]


def test_uv_asks_no_index_if_pip_may_not(mirrors, monkeypatch):
    monkeypatch.setattr(installer, "has_module", lambda *_: False)
    mirrors.configure({"PIP_NO_INDEX": "1"})
    with pytest.raises(FaCacheError, match="index lookups were disabled"):
        install()
    mirrors.configure({"PIP_FIND_LINKS": "<mirror>/flat/"})
    assert install() == "uv" and served(mirrors, WHEEL) == ["mirror"]


def test_a_python_that_cannot_read_toml_leaves_it_to_uv(mirrors, monkeypatch):
    mirrors.configure(FOR_UV)
    for name in ("tomllib", "tomli"):
        monkeypatch.setitem(sys.modules, name, None)
    assert install() == "uv" and served(mirrors, WHEEL) == ["mirror"]


def test_pytorch_comes_from_its_own_index_before_one_of_uvs(mirrors, tmp_path):
    page = '<a href="/torch-1.0-py3-none-any.whl">torch</a>'
    mirrors.configure({f"{name}/simple/torch/index.html": page for name in ("mirror", "other")})
    mirrors.configure({"uv.toml": '[[index]]\nurl = "<other>/simple"'})
    with pytest.raises(FaCacheError, match="404"):
        pytorch.make_environment(
            tmp_path / "e", sys.executable, "1.0", mirrors.fill("<mirror>/simple")
        )
    assert served(mirrors, "any.whl") == ["mirror"]
