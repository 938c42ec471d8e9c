"""Cores are counted within a container's quota."""

import os

import pytest

from multiagentrl.common import processes


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/jobs/7", {"jobs/cpu.max": "20000 100000", "jobs/7/cpu.max": "400000 100000"}, 1),
        ("4:cpu,cpuacct:/docker/unmounted\n3:cpuset:/\n0::/", version_1(300_000), 3),
        ("4:cpu,cpuacct:/", version_1(-1), 8),
        (None, {}, 8),
    ],
)
def test_the_tightest_quota_limits_the_cores(monkeypatch, tmp_path, groups, files, count):
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(processes, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(processes, "_GROUPS", tmp_path)
    assert processes.usable_cores() == count
