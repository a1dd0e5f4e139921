"""Ten times the source files, the pieces in the local cache, or the manifests in a store."""

from fa_cache.artifact import archive
from fa_cache.artifact.signature import create_key, read_secret_key
from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Manifest, Origin
from fa_cache.source.revision import Revision
from fa_cache.util import files

from .scenes import CONFIGURE, FA_CACHE, PARENT, WITH_CACHE, write
from .timing import race, report, sh

_CALL = "fa_cache_external_project(lib SOURCE_DIR ../source ARCHS 80 LIBRARIES lib/file.so {})"
_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(lib LANGUAGES NONE)
file(GLOB_RECURSE every_tenth d*/*0.h)
foreach(path IN LISTS every_tenth)
  file(MD5 ${path} digest)
endforeach()
install(FILES file.so DESTINATION lib)
"""
_COMMIT = "git init -q; git add .; git -c user.name=a -c user.email=a@example.invalid commit -qm a"
_CONFIGURE = f"{CONFIGURE} {WITH_CACHE} -DFA_CACHE_DIR=$PWD/user"
_BUILD = f"{_CONFIGURE}; cmake --build out"
_ONLY = "-DFA_CACHE_MODE=require"
_EDIT = f"rm -rf out lock; (cd source; date +%N > {{}}; {_COMMIT}; sleep 1; git status)"
_FA = f"FA_CACHE_DIR=user {FA_CACHE}"


def _project(folder, count):
    write(folder / "parent/CMakeLists.txt", PARENT.format(call=_CALL.format("LOCK_FILE ../lock")))
    write(folder / "source/CMakeLists.txt", _PROJECT)
    write(folder / "source/file.so", "")
    write(folder / "source/README.md", "")
    for number in range(count):
        write(folder / f"source/d{number // 100}/f{number}.h", str(number))
    # Git reads a file again for as long as it is no older than the index.
    sh(f"{_COMMIT}; sleep 1; git status", folder / "source")


def _pieces(folder, count):
    """A local cache `filled`, signed. Half its pieces are of one commit, the rest of one each."""
    _project(folder, 0)
    local = LocalCache(folder / "filled")
    write(folder / "public", str(create_key("team", folder / "key")))
    key = read_secret_key(folder / "key")
    for number in range(count):
        write(folder / "tree/file", str(number))
        blob = archive.pack(folder / "tree", folder / "draft")
        local.add_blob(folder / "draft", blob)
        origin = Origin(Revision("git", f"{number * (number % 2):040x}"), None)
        local.add(
            key.sign(Manifest("lib", f"p{number}", origin, {}, (), (), {}, (), blob)), "built"
        )
    sh("find filled -exec touch -d '1 week ago' {} +", folder)
    sh(f"{FA_CACHE} publish --dir filled --to published", folder)


def _make(root, make, counts):
    """A folder for each count, by its name in the table."""
    folders = {f"{count:,}": root / str(count) for count in counts}
    for count, folder in zip(counts, folders.values(), strict=True):
        files.remove(folder)
        make(folder, count)
    return folders


def _compare(folders, what, steps):
    """Each step is its name, what comes before it, and the command that is timed."""
    for name, before, command in steps:
        results = {}
        for count, folder in folders.items():
            results |= race({count: command}, folder, before, rounds=3)
        report(f"{next(iter(folders))} {what}: {name}", results)


def measure(scenes):
    lock = f"{_FA} publish --to store; "
    lock += f"{_FA} lock --request out/fa-cache/lib --stores store --out lock"
    steps = [
        ("a miss, configured and built", "rm -rf out user", _BUILD),
        ("a hit", "rm -rf out", _CONFIGURE),
        ("a build with nothing to do", "true", "cmake --build out"),
        ("a hit by a lock file", f"[ -e lock ] || {{ {lock}; }}; rm -rf out", _CONFIGURE),
        ("a hit after a commit to its README", _EDIT.format("README.md"), f"{_CONFIGURE} {_ONLY}"),
        ("a miss after an edit", _EDIT.format("d0/f0.h"), _BUILD),
    ]
    _compare(_make(scenes.root / "files", _project, (100_000, 10_000)), "source files", steps)

    folders = _make(scenes.root / "pieces", _pieces, (10_000, 1_000))
    cache, store = "rm -rf out user; cp -al filled user", "rm -rf store; cp -al published store"
    steps = [
        ("a miss that evicts them", cache, f"export FA_CACHE_MAX_SIZE=1B; {_BUILD}"),
        ("`publish`", f"{cache}; rm -rf store", f"{_FA} publish --to store"),
        ("`prune`", cache, f"{_FA} prune --keep-commits 1"),
    ]
    _compare(folders, "pieces in the local cache", steps)
    steps = [
        ("`publish` again", f"{cache}; {store}", f"{_FA} publish --to store"),
        ("`verify` with keys", store, f'{_FA} verify store --trusted-keys "$(cat public)"'),
        ("`index`", store, f"{_FA} index store"),
        ("`prune`", store, f"{_FA} prune store --keep-commits 1"),
    ]
    _compare(folders, "manifests in a store", steps)
