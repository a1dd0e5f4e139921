"""A source that is typed as pip, uv or CMake take it."""

import shutil
from pathlib import Path

import pytest

from fa_cache.config.load import load_settings
from fa_cache.farm.matrix import read_matrix
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.shared.sources import RELEASES
from fa_cache.source.git import beside_remote, git_source, pinned_to
from fa_cache.source.revision import Revision
from fa_cache.util import files
from fa_cache.util.errors import DamagedError, FaCacheError, UsageError
from support.projects import Parent, commit, git, tiny_call, write

REPOSITORY, SDIST = "git+https://host/fa.git", "https://host/flash_attn-2.8.3.tar.gz"
HASH = "#sha256=" + "ab" * 32
SPELLINGS = {
    "2.8.3": [
        *("flash-attn==2.8.3", "Flash_Attn == 2.8.3", "==2.8.3", "flash.attn (==v2.8.3)"),
        *("flash-attn[dev]===2.8.3", "flash-attn>=2.7,==2.8.3.0", "flash-attn==2.8.3  # why"),
        *("flash_attn==2.8.3+cu130torch2.14", "2.8.3+cu12torch2.8cxx11abiTRUE"),
        "flash-attn==2.8.3 ; sys_platform == 'linux'",
        'flash-attn==2.8.3;python_version>"3"',
    ],
    "2.8.0.post2": ["flash-attn==2.8-post2"],
    "v2.8.3": [],
    f"{REPOSITORY}@v1": [
        *(f"flash-attn @ {REPOSITORY}@v1", f"flash_attn[a,b]@{REPOSITORY}@v1 ; os_name=='posix'"),
        *(f"-e {REPOSITORY}@v1#egg=flash_attn", f"--editable={REPOSITORY}@v1#egg=flash-attn[a]"),
        *(f"{REPOSITORY}@v1#egg=flash_attn-2.8.3&subdirectory=.", "https://host/fa.git@v1"),
    ],
    f"{REPOSITORY}@fix#12": [],
    "git+git@host:a/fa.git": ["git@host:a/fa.git"],
    "git+git@host:/srv/fa.git": ["git@host:/srv/fa.git"],
    "git+ssh://git@host/fa": ["ssh://git@host/fa"],
    SDIST: [f"flash-attn @ {SDIST}", f"{SDIST}#egg=flash-attn"],
    f"{SDIST}?a=b;c{HASH}": [f"{SDIST}?a=b;c#egg=flash-attn&sha256={'AB' * 32}"],
    f"file:///a.tar.gz{HASH}": [f"flash_attn @ file:/a.tar.gz{HASH}"],
    "/my fork": ["file:///my%20fork", "flash-attn @ file://localhost/my%20fork", "-e /my fork[a]"],
}


def source(typed, folder=Path("/")):
    return load_settings({"source": typed}, folder=folder).source


@pytest.mark.parametrize("plain", SPELLINGS)
def test_each_spelling_gives_the_plain_form(plain):
    every = [plain, *SPELLINGS[plain]]
    assert {typed: source(typed) for typed in every} == dict.fromkeys(every, plain)


@pytest.mark.parametrize("name", ["flash-attn==2.8.3", "fa[1]", "a #1", "a@..", "-e x", "a.whl"])
def test_a_folder_that_exists_is_no_requirement(tmp_path, name):
    (tmp_path / name).mkdir()
    assert source(name, tmp_path) == str(tmp_path / name)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        *((each, "a range") for each in (">=2.7", "flash-attn~=2.7", "flash-attn==2.8.*")),
        *((each, "no release fits") for each in ("==2.8.3,<2", "==2.8.3.1", "==1!2.8")),
        *((each, "name one release") for each in ("===x", "flash-attn", "flash_attn")),
        ("flash-attn==2.8.3 --hash=sha256:ab", "none of pip's options"),
        ("xformers==0.0.30", "give it to `fa-cache install` with no --source"),
        (f"other @ {REPOSITORY}", "name a fork by its URL"),
        (f"{REPOSITORY}#egg=other", "not flash-attn"),
        ("flash-attn-3==3.0.0", "has no sdists: set package to it"),
        (f"{SDIST}#subdirectory=third_party/fa/hopper", "write #subdirectory=hopper"),
        (f"{REPOSITORY}#egg=x&subdirectory=flash_attn/cute", "FlashAttention-4"),
        (f"{REPOSITORY}#subdirectory=csrc/layer_norm", "with no --source"),
        *((f"{SDIST}#{each}=ab", "all 64 digits") for each in ("md5", "sha256")),
        ("flash_attn @ file:///tmp/flash_attn-2.8.3-py3-none-any.whl", "as `prebuilt`"),
        *((each, "as git.URL@ref") for each in ("https://host/fa", "hg+https://host/a.tar.gz")),
    ],
)
def test_what_names_no_one_source_gets_its_fix(typed, said):
    with pytest.raises(UsageError, match=f"--source cannot be .*\n.*{said}"):
        source(typed)


def test_a_matrix_takes_the_same_spellings(tmp_path):
    text = 'cuda = 13.0\narchs = 80\nsource = ["flash-attn == 2.8.3", "2.8.3", "-e fork", "==2.7"]'
    write(tmp_path, {"m.toml": f"{text}\nexclude = [{{source = 'flash_attn==2.7.0'}}]"})
    matrix = read_matrix(tmp_path / "m.toml")
    assert matrix.axes["source"] == ["2.8.3", "fork", "2.7.0"]
    assert matrix.exclusions == [{"source": ["2.7.0"]}]
    with pytest.raises(UsageError, match=r"`source` in .* cannot be '>=2.7'"):
        read_matrix(write(tmp_path, {"m.toml": text.replace("==2.7", ">=2.7")}) / "m.toml")


def test_a_ref_may_be_encoded_or_named_as_in_a_clone(tiny, tmp_path):
    git(tiny, "branch", "fix/a#1")
    first, second = git(tiny, "rev-parse", "HEAD"), commit(tiny)
    for ref, meant in {"fix%2Fa%231": first, "fix/a#1": first, "origin/main": second}.items():
        found = open_source(source(f"git+file://{tiny}@{ref}#egg=flash-attn"), tmp_path / "s")
        assert found.revision == Revision("git", meant)


def test_a_pull_request_is_fetched_from_a_server_that_gives_out_no_commit(tiny, tmp_path, serve):
    git(tiny, "checkout", "--quiet", "--detach")
    git(tiny, "update-ref", "refs/pull/7/head", commit(tiny, {"new": ""}))
    git(tiny, "checkout", "--quiet", "main")
    git(tiny, "update-server-info")
    assert (
        git_source(f"{serve(tiny).url}/.git", "refs/pull/7/head", tmp_path).tree / "new"
    ).exists()


@pytest.mark.parametrize("start", ["https://host/", "git@host:", "ssh://git@host:22/", "/srv/"])
def test_a_relative_repository_is_beside_the_remote(tiny, start):
    with pytest.raises(FaCacheError, match="use a full URL"):
        beside_remote(tiny, "../fork.git")
    git(tiny, "remote", "add", "origin", f"{start}team/app.git")
    assert beside_remote(tiny / "src", "../fork.git") == f"{start}team/fork.git"


def test_cmake_takes_a_relative_repository_and_a_remote_branch(machine, tiny, store):
    parent = Parent(machine, tiny_call("GIT_REPOSITORY ../tiny GIT_TAG origin/main"))
    commit(parent.source)
    git(parent.source, "remote", "add", "origin", tiny.with_name("parent"))
    assert parent.hits(f"-DFA_CACHE_STORES={store}")


def test_an_sdists_url_is_read_each_time_unless_it_states_its_hash(tmp_path, serve):
    def upload(text):
        write(tmp_path, {"fa-1/setup.py": text})
        return files.checksum(Path(shutil.make_archive(tmp_path / "fa", "gztar", tmp_path, "fa-1")))

    server, sources = serve(tmp_path), tmp_path / "s"
    plain = f"{server.url}/fa.tar.gz"
    url = source(plain.replace("//", "//me:secret@") + "?token=secret")
    for text in ("first", "second"):
        sha256, found = upload(text), open_source(url, sources)
        assert (found.tree / "setup.py").read_text() == text
    server.log.clear()
    assert pinned_to(url, found.revision) == f"{plain}#sha256={sha256}"
    assert open_source(pinned_to(url, found.revision), sources).tree == found.tree
    assert not server.log
    for address in (plain, (tmp_path / "fa.tar.gz").as_uri()):
        with pytest.raises(DamagedError, match="check the URL and its #sha256="):
            print(open_source(source(address + HASH), sources).tree)


def test_a_known_releases_url_is_its_commit(tmp_path):
    release = RELEASES["2.8.3"]
    found = open_source(stated := f"{SDIST}#sha256={release.sha256}", tmp_path)
    assert found.revision.commit == release.commit
    assert pinned_to(SDIST, found.revision) == stated


def test_a_ref_with_a_control_character_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not a git ref"):
        open_source(f"git+{tmp_path}@a%00b", tmp_path)
