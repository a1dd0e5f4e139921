"""A local cache, a home folder or a lock that cannot be used."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import threading

import pytest

from fa_cache.cli.main import main
from fa_cache.local.health import mount_options
from fa_cache.util import files, locks
from support.pieces import DataRequest, session_in
from support.projects import HOST_ONLY, Parent, append, commit, tiny_call, write

RUNS_ITS_OWN_TOOL = """
add_executable(tool src/tool.c)
add_custom_target(run ALL COMMAND tool)
"""
NO_FLOCK = "#include <errno.h>\nint flock(int file, int how) { errno = CODE; return -1; }"


def tmpfs(machine, options, then="true"):
    machine.cache.mkdir()
    return machine.after(f"mount -t tmpfs -o {options} none cache; {then}")


@pytest.mark.namespaces
def test_a_full_cache_is_named_and_a_miss_is_built_and_published(machine, tiny, store):
    tmpfs(machine, "size=4k", "head -c 4096 /dev/zero >cache/filler")
    parent = Parent(machine, f"fa_cache_add_publish_target(TO new)\n{tiny_call(tiny)}")
    assert f"{machine.cache} cannot be used (No space left on device)" in parent.configure().text
    assert "1 sent" in parent.build("--target", "fa_cache_publish").text
    assert (parent.answer(), machine.builds) == (42, 1)
    assert Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny), name="other").hits()


@pytest.mark.namespaces
def test_a_cache_that_fills_up_under_the_compiler_does_not_break_the_build(machine, tiny):
    append(tiny / "src/answer.c", "char large[4000000] = {1};")
    parent = Parent(tmpfs(machine, "size=2m"), tiny_call(tiny))
    assert "warning" not in parent.configure().text
    assert f"{machine.cache} cannot be used (No space left on device)" in parent.build().text
    assert parent.answer() == 42


@pytest.mark.namespaces
def test_another_full_disk_is_not_blamed_on_the_cache(machine, tiny):
    append(tiny / "src/answer.c", "char large[4000000] = {1};")
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    (machine.root / "out").mkdir()
    machine.after("mount -t tmpfs -o size=1m none out")
    said = machine.cli("build", "--request", parent.request, "--out", "out", expect=1).err
    assert "No space left on device" in said and "cannot be used" not in said


@pytest.mark.slow
def test_a_vendored_engine_gets_its_dependencies_beside_a_cache_too_small_for_them(machine, tiny):
    machine.run(sys.executable, "-m", "venv", "venv")
    tmpfs(machine, "size=30m").set(FA_CACHE_PYTHON=machine.root / "venv/bin/python")
    said = Parent(machine, tiny_call(tiny)).configure().text
    assert f"nothing can be installed in {machine.cache}" in said


@pytest.mark.namespaces
def test_a_noexec_cache_builds_in_the_build_folder(machine, tiny):
    append(tiny / "CMakeLists.txt", RUNS_ITS_OWN_TOOL)
    commit(tiny, {"src/tool.c": "int main(void) { return 0; }"})
    parent = Parent(tmpfs(machine, "noexec"), tiny_call(tiny))
    parent.configure()
    assert f"{machine.cache} (it is mounted with noexec)" in parent.build().text
    assert parent.answer() == 42


@pytest.mark.parametrize("name", ["DOM\\user", "a;b", "a[b#$c", "Zoë Ünal (x)"])
def test_a_cache_at_an_odd_path_still_keeps_pieces(machine, tiny, name):
    machine.set(FA_CACHE_DIR=machine.root / name, LC_ALL="C")
    assert Parent(machine, tiny_call(tiny)).make() == 42
    assert Parent(machine, tiny_call(tiny), name="second").hits()


@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK"])
def test_a_cache_with_no_locks_still_keeps_pieces(machine, tiny, code):
    """As on Lustre and on NFS, which the C library is made to answer like."""
    write(machine.root, {"shim.c": NO_FLOCK})
    machine.run("cc", "-shared", "-fPIC", f"-DCODE={code}", "shim.c", "-o", "shim.so")
    parent = Parent(machine.set(LD_PRELOAD=machine.root / "shim.so"), tiny_call(tiny))
    parent.configure()
    assert f"{machine.cache} (its file system has no locks)" in parent.build().text
    assert Parent(machine, tiny_call(tiny), name="second").hits()


def test_the_options_of_the_innermost_mount_are_read(tmp_path):
    mounts = f"/dev/a / ext4 rw 0 0\nmds:/fs {tmp_path}/a\\040b lustre rw,localflock 0 0\n"
    table = write(tmp_path, {"mounts": mounts}) / "mounts"
    assert mount_options(tmp_path / "a b/cache", table) == {"rw", "localflock"}
    assert mount_options(tmp_path / "a bc", table) == {"rw"}


def test_a_read_only_cache_still_hits_and_publishes(machine, tiny):
    parent = Parent(machine.unprivileged(), tiny_call(tiny))
    parent.make()
    machine.run("chmod", "-R", "a-w", "cache")
    assert Parent(machine, tiny_call(tiny), name="second").hits()
    fetched = machine.cli("fetch", "--request", parent.request, "--json").json
    assert fetched["hit"] and files.walk(machine.root / fetched["path"] / "lib") == ["libtiny.so"]
    assert "1 sent" in machine.cli("publish", "--to", "store").out
    assert "0 faults" in machine.cli("verify", "store").out
    assert f"{machine.cache} cannot be written" in machine.cli("doctor").out


@pytest.mark.parametrize("mode", [0o444, 0o000])
def test_a_lock_file_of_another_users_does_not_break_the_build(machine, tiny, mode):
    Parent(machine.unprivileged(), tiny_call(tiny)).make()
    for lock in machine.cache.glob("locks/*"):
        lock.chmod(mode)
    commit(tiny, {"include/tiny.h": (tiny / "include/tiny.h").read_text() + "// edited"})
    parent = Parent(machine, tiny_call(tiny), name="second")
    parent.configure()
    assert (f"{machine.cache}/locks/" in parent.build().text) == (mode == 0)
    assert parent.answer() == 42


def test_a_closed_home_is_named_and_passed_over(machine, tiny):
    (home := machine.root / "closed").mkdir(0)
    del machine.env["FA_CACHE_DIR"]
    machine.unprivileged().set(HOME=home, XDG_CONFIG_HOME=home / "a", XDG_CACHE_HOME=home / "b")
    parent = Parent(machine, f"fa_cache_add_publish_target(TO new)\n{tiny_call(tiny)}")
    said = parent.configure().text
    assert f"without the settings in {home}/a" in said and f"{home}/b/fa-cache cannot be" in said
    assert parent.answer() == 42 and "1 sent" in parent.build("--target", "fa_cache_publish").text


@pytest.mark.namespaces
def test_a_user_with_no_home_and_no_name_gets_a_cache(machine, tiny):
    for name in ("FA_CACHE_DIR", "HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        machine.env.pop(name, None)
    machine.prefix = ["unshare", "--map-user=61002", "--map-group=61002"]
    parent = Parent(machine, tiny_call(tiny))
    assert "there is no home folder" in parent.configure().text
    assert parent.answer() == 42 and Parent(machine, tiny_call(tiny), name="second").hits()


@pytest.mark.namespaces
def test_library_dir_is_this_users_own_wherever_it_had_to_go(machine, demo):
    ask = [sys.executable, "-c", "import fa_cache; print(fa_cache.library_dir())"]
    machine.set(TMPDIR=machine.root).cli("fetch", *demo.flags, "--out", "mine")
    machine.prefix = ["unshare", "--map-user=61002"]
    machine.cli("fetch", *demo.flags, "--out", "theirs")
    assert machine.unprivileged().run(*ask).out == f"{machine.root}/mine/lib\n"
    machine.run("chmod", "-R", "a-w", "cache")
    folder = machine.cli("fetch", *demo.flags).out.strip()
    assert machine.run(*ask).out == f"{folder}/lib\n"


def test_with_nowhere_to_write_the_error_says_what_to_set(machine):
    write(machine.root, {"cache": "", f"fa-cache-{os.geteuid()}": ""})
    said = machine.set(TMPDIR=machine.root).cli("fetch", "--archs", "80", expect=1).err
    assert "nor can the build folder or TMPDIR" in said and "FA_CACHE_DIR" in said


def test_a_groups_cache_stays_the_groups_whatever_the_umask(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    cache.chmod(0o2770)
    before = os.umask(0o077)
    try:
        DataRequest().put_in(session_in(cache))
        with locks.locked(cache / "locks/a"):
            pass
    finally:
        os.umask(before)
    modes = {stat.filemode(path.stat().st_mode) for path in cache.rglob("*")}
    assert modes == {"drwxrws---", "-rw-rw----"}


@pytest.mark.slow
def test_two_users_share_a_cache_and_compile_once(machines, tiny, tmp_path):
    """It needs root. Each user may read everything, as the tests' Python may be in root's home."""
    (cache := tmp_path / "shared").mkdir()
    shutil.chown(cache, 0, 61000)
    cache.chmod(0o2775)
    config = write(tmp_path, {"gitconfig": f"[safe]\ndirectory={tiny}\ndirectory={tiny}/.git\n"})
    users = []
    for uid in (61001, 61002):
        user = machines(str(uid), FA_CACHE_DIR=cache, GIT_CONFIG_GLOBAL=config / "gitconfig")
        shutil.chown(user.root, uid)
        ids, power = [f"--reuid={uid}", "--regid=61000", "--clear-groups"], "=+dac_read_search"
        keep = ["--securebits=+no_setuid_fixup", f"--inh-caps{power}", f"--ambient-caps{power}"]
        user.prefix = ["setpriv", *ids, *keep]
        users.append(user)
    source = f"GIT_REPOSITORY file://{tiny} GIT_TAG main"
    for user, key in [(users[0], "a"), (users[1], "a"), (users[1], "b"), (users[0], "b")]:
        parent = Parent(user, tiny_call(source, f"{HOST_ONLY} KEY {key}"), name=key)
        assert "warning" not in parent.configure().text + parent.build().text
        assert parent.answer() == 42
    assert [user.builds for user in users] == [1, 1]


def test_a_lock_is_waited_for_while_its_holder_works(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 1)
    order = []

    def second():
        with locks.locked(tmp_path / "lock"):
            order.append("second")

    with locks.locked(tmp_path / "lock"):
        (waiter := threading.Thread(target=second)).start()
        waiter.join(2)
        order.append("first")
    waiter.join()
    assert order == ["first", "second"]


def test_a_holder_that_has_stopped_is_not_waited_for(machine, tiny, monkeypatch, capsys):
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    monkeypatch.setattr(locks, "PATIENCE", 0.5)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("tempfile.tempdir", str(machine.root))
    hold = "from fa_cache.util.locks import *\nwith locked(Path(sys.argv[1])): print(); input()"
    machine.cli("build", "--request", parent.request, "--mode", "rebuild")
    (lock,) = machine.cache.glob("locks/tiny-*")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", hold, lock], **pipes) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        status = main(["build", "--request", str(parent.request), "--mode", "rebuild"])
        holder.kill()
    assert status == 0 and f"{lock}: process {holder.pid} on " in capsys.readouterr().err
