import pytest

from fa_cache.target.budget import cgroup_cores, cgroup_memory, fit
from fa_cache.util.errors import UsageError
from support.projects import write

GB = 2**30


@pytest.mark.parametrize(
    ("cores", "gigabytes", "env", "jobs", "threads"),
    [
        (64, 17, {}, 4, 1),
        (2, 64, {}, 2, 1),
        (8, 1, {}, 1, 1),
        (16, 64, {"NVCC_THREADS": "4"}, 4, 4),
        (16, 64, {"MAX_JOBS": "2"}, 2, 3),
        (2, 4, {"MAX_JOBS": "9", "NVCC_THREADS": "2"}, 9, 2),
    ],
)
def test_jobs_times_threads_fit_unless_overridden(
    monkeypatch, cores, gigabytes, env, jobs, threads
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    budget = fit(cores, gigabytes * GB, archs_per_file=3)
    assert (budget.jobs, budget.threads) == (jobs, threads)


@pytest.mark.parametrize("value", ["0", "-1", "many"])
def test_a_bad_override_is_named(monkeypatch, value):
    monkeypatch.setenv("MAX_JOBS", value)
    with pytest.raises(UsageError, match="MAX_JOBS cannot be"):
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
