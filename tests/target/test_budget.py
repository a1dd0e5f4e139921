import pytest

from fa_cache.target.budget import cgroup_cores, cgroup_memory, fit
from fa_cache.util.errors import UsageError
from support.projects import write

GB = 2**30


@pytest.fixture(autouse=True)
def no_parallel_level(monkeypatch):
    monkeypatch.delenv("CMAKE_BUILD_PARALLEL_LEVEL", raising=False)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "env", "jobs", "threads"),
    [
        (64, 17, {}, 4, 1),
        (2, 64, {}, 2, 1),
        (8, 1, {}, 1, 1),
        (16, 64, {"NVCC_THREADS": "4"}, 4, 4),
        (16, 64, {"MAX_JOBS": "2"}, 2, 3),
        (2, 4, {"MAX_JOBS": "9", "NVCC_THREADS": "2"}, 9, 2),
        (16, 64, {"NVCC_THREADS": "0"}, 5, 3),
        (2, 64, {"NVCC_THREADS": "0"}, 1, 2),
        (64, 17, {"MAX_JOBS": "0"}, 4, 1),
        (16, 64, {"CMAKE_BUILD_PARALLEL_LEVEL": "2"}, 2, 3),
        (64, 17, {"CMAKE_BUILD_PARALLEL_LEVEL": "64"}, 4, 1),
        (16, 64, {"CMAKE_BUILD_PARALLEL_LEVEL": "8", "NVCC_THREADS": "4"}, 4, 4),
        (16, 64, {"CMAKE_BUILD_PARALLEL_LEVEL": "2", "MAX_JOBS": "16"}, 16, 1),
    ],
)
def test_jobs_times_threads_fit_unless_overridden(
    monkeypatch, cores, gigabytes, env, jobs, threads
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    budget = fit(cores, gigabytes * GB, archs_per_file=3)
    assert (budget.jobs, budget.threads) == (jobs, threads)


@pytest.mark.parametrize("value", ["-1", "many", "2.5"])
def test_junk_is_passed_over_as_by_pytorch_or_refused_as_by_nvcc(monkeypatch, capsys, value):
    monkeypatch.setenv("MAX_JOBS", value)
    assert fit(4, 64 * GB).jobs == fit(4, 64 * GB).jobs == 4
    assert capsys.readouterr().err.count(f"MAX_JOBS={value} is ignored") == 1
    monkeypatch.setenv("NVCC_THREADS", value)
    with pytest.raises(UsageError, match="NVCC_THREADS cannot be"):
        fit(4, 64 * GB)


def test_a_parent_cgroups_limits_count_and_file_cache_is_free(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/memory.max": "max",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000",
        "sys/fs/cgroup/pod/memory.max": str(10 * GB),
        "sys/fs/cgroup/pod/memory.current": str(5 * GB),
        "sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {3 * GB}\n",
    }
    assert (cgroup_cores(write(tmp_path, files)), cgroup_memory(tmp_path)) == (2.5, 8 * GB)


def test_a_version_1_container_has_its_limits_at_the_top(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": str(6 * GB),
        "sys/fs/cgroup/memory/memory.usage_in_bytes": str(GB),
    }
    assert (cgroup_cores(write(tmp_path, files)), cgroup_memory(tmp_path)) == (4, 5 * GB)
