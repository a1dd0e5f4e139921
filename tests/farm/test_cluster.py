"""`fa-cache build --cluster`, with a real scheduler and plain `dask worker`s."""

import re
import shutil
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from distributed import Client

from fa_cache.farm import shards
from fa_cache.farm.worker import Order
from fa_cache.recipes import package_recipe
from support.pieces import session_in, without_loader
from support.processes import kill_with_children
from support.projects import append, write

HANG = "import psutil; psutil.Process().parent().wait(); os._exit(1)"  # until its worker ends


@pytest.fixture
def flags(cluster, sources):
    request = ["--archs", "80", "--kernels", "demo", "--source", sources("2.8.3")]
    return [*request, "--stores", "store", "--cluster", cluster.address]


def before_each_piece(machine, statement):
    """The variables of a worker whose builds start with this Python statement."""
    text = f"import os, sys\nif '--piece' in sys.orig_argv:\n    {statement}\n"
    return {"PYTHONPATH": write(machine.root / "site", {"sitecustomize.py": text})}


@contextmanager
def building(machine, *flags):
    with machine.start("build", *flags) as build:
        try:
            yield build
        finally:
            build.kill()


def read_until(build, text):
    said = ""
    while text not in said:
        line = build.stdout.readline()
        assert line, said
        said += line
    return said


def test_a_late_worker_takes_what_another_has_no_memory_for_and_what_it_loses(
    machine, demo, cluster, flags, sources, tmp_path
):
    """The first worker hangs. The late one has both pieces in its cache, so nothing compiles."""
    session = session_in(tmp_path / "asking", archs="80", kernels="demo", source=sources("2.8.3"))
    request = package_recipe().request(session)
    pieces = sorted(request.pieces(request.facts()), key=shards.cost, reverse=True)
    one_compile = str(max(piece.memory for piece in pieces))
    hangs = before_each_piece(machine, HANG)
    first = cluster.add_worker("first", memory=one_compile, threads=2, **hangs)
    cache = tmp_path / "full"
    shutil.copytree(demo.builder.cache, cache, ignore=shutil.ignore_patterns("sources"))
    with building(machine.without_compiler(), *flags, "--out", "out") as build:
        said = read_until(build, "building ")
        cluster.add_worker("late", FA_CACHE_DIR=cache)
        said += read_until(build, "built ")
        kill_with_children(first)
        said += build.stdout.read()
        assert build.wait() == 0, said
    (slowest, early), (other, late), again = re.findall(r"building (\S+) on (\S+)", said)
    assert [slowest, other] == [piece.label for piece in pieces] and again == (slowest, late)
    assert early != late and f"the worker {early} was lost" in said
    assert (machine.root / "out/lib/libfa_kernels.so").is_file()


@pytest.mark.slow
def test_losing_the_scheduler_is_an_error(machine, cluster, flags):
    cluster.add_worker("first", **before_each_piece(machine, HANG))
    with building(machine, *flags, "--timeout", "2") as build:
        read_until(build, "building ")
        cluster.scheduler.kill()
        said = build.stdout.read()
        assert build.wait() == 1 and "lost the scheduler" in said and "Traceback" not in said, said


@pytest.mark.slow
def test_a_piece_that_kills_each_new_worker_is_given_up(machine, demo, cluster, flags):
    demo.without_loader(machine.root / "store")
    kills = before_each_piece(machine, "os.kill(os.getppid(), 9); os._exit(1)")
    with building(machine, *flags) as build:
        for name in "abc":
            cluster.add_worker(name, **kills)
            read_until(build, "was lost")
        cluster.add_worker("d", **kills)
        said = build.stdout.read()
        assert build.wait() == 1 and "such as loader: its worker was lost" in said, said
    assert "building" not in said


def test_a_piece_is_tried_three_times_on_different_workers_that_fit(machine, demo, cluster, flags):
    """Each build fails with the settings that it was given."""
    demo.without_loader(machine.root / "store")
    told = "os.environ['FA_CACHE_TIMEOUT'], os.environ['FA_CACHE_DOWNLOAD_TOOLKIT']"
    fails = before_each_piece(machine, f"print({told}, file=sys.stderr, flush=True); os._exit(1)")
    for name in ("one", "two"):
        cluster.add_worker(name, **fails)
    cluster.add_worker("unfit", NVCC_APPEND_FLAGS="-DOTHER")
    with Client(cluster.address) as client:
        client.wait_for_workers(3, timeout=120)
    said = machine.cli("build", *flags, "--timeout", "77", "--no-download-toolkit", expect=1).err
    (unfit,) = re.findall(r"not using the worker (\S+): its NVCC_APPEND_FLAGS differs", said)
    tried = re.findall(r"building loader on (\S+)", said)
    assert len(tried) == 3 and tried[0] != tried[1] and unfit not in tried
    assert "1 piece failed on the cluster, such as loader: 77s false" in said


@pytest.mark.parametrize(
    ("worker", "message"),
    [({"memory": "1GB"}, "a compile wants"), ({"CUDACXX": "/nowhere"}, "compiling needs nvcc")],
)
def test_a_worker_that_does_not_fit_gets_no_piece(machine, cluster, flags, worker, message):
    cluster.add_worker("unfit", **worker)
    said = machine.cli("build", *flags, expect=1).text
    assert "no worker of the cluster can build this" in said and message in said


def test_a_worker_with_no_nvcc_downloads_none_if_the_build_forbids_that(machine, cluster, flags):
    hides = "from fa_cache.compile import toolkits\ntoolkits.least_flawed = lambda *_: None\n"
    cluster.add_worker("bare", PYTHONPATH=write(machine.root / "site", {"sitecustomize.py": hides}))
    said = machine.cli("build", *flags, "--no-download-toolkit", expect=1).text
    assert "can build this: compiling needs nvcc, and none was found, and download-toolkit" in said


def test_dasks_log_of_a_failed_task_has_no_setting():
    assert "S3CR3T" not in repr(Order("p", (), None, {}, {"stores": "https://me:S3CR3T@host"}))


def is_compiling(worker):
    with suppress(psutil.NoSuchProcess):
        return any(child.name() == "cc1plus" for child in worker.children(recursive=True))
    return False


@pytest.mark.slow
def test_a_cluster_finishes_although_a_worker_is_killed_mid_piece(
    machine, demo, library_store, minio, sources, cluster
):
    """The missing piece is the loader, which is real and takes seconds."""
    store = f"s3://{minio.bucket()}"
    machine.set(**minio.env).cli(
        "copy", without_loader(library_store, machine.root / "part"), store
    )
    workers = [cluster.add_worker(name, **minio.env) for name in ("one", "two")]
    flags = [
        *demo.flags,
        "--stores",
        store,
        "--source",
        sources("2.8.3"),
        "--cluster",
        cluster.address,
    ]
    with machine.without_compiler().start("build", *flags, "--out", "out") as build:
        # Not sooner: nvcc runs cc1plus when a worker is asked about its toolkit, too.
        next(line for line in build.stdout if "building loader" in line)
        busy = []
        while not busy and build.poll() is None:
            time.sleep(0.1)
            busy = [worker for worker in workers if is_compiling(worker)]
        assert busy, build.communicate()[0]
        kill_with_children(busy[0])
        said = build.stdout.read()
    assert build.returncode == 0 and "was lost" in said, said
    assert (machine.root / "out/lib/libfa_kernels.so").is_file()
    assert "0 faults" in machine.cli("verify", store).out


@pytest.mark.slow
def test_if_the_launcher_fails_on_one_worker_all_build_libraries(machine, sources, cluster):
    fork = shutil.copytree(sources("2.8.3"), machine.root / "fork")
    append(fork / "csrc/flash_attn/src/flash_bwd_launch_template.h", '\n#include "absent.h"\n')
    cluster.add_worker("one", memory="10GB", threads=2)
    flags = ["--archs", "80", "--kernels", "demo", "--source", fork, "--stores", "store"]
    ran = machine.cli("build", *flags, "--cluster", cluster.address, "--out", "out")
    assert "loader did not compile" in ran.err
    assert (machine.root / "out/lib/fa_kernels/fwd-hdim64-fp16-sm80.so").is_file()
