import os
import platform

import pytest

from envdoctor.probes.system import probe_resources, probe_system
from support.probing import run_probe, write_files

LINUX = {"sys_platform": "linux", "platform_machine": "x86_64", "glibc": "2.35"}
GIB = 2**30


@pytest.fixture
def on(tmp_path):
    def run(probe, files, env=None, **markers):
        write_files(tmp_path, files)
        return run_probe(probe, {"ENVDOCTOR_SYSROOT": tmp_path, **(env or {})}, markers=LINUX | markers)

    return run


def test_this_machine_is_described_without_any_variable():
    assert run_probe(probe_system, {}).host == platform.node()
    resources = run_probe(probe_resources, {})
    assert 0 < resources.memory_available <= resources.memory
    assert 1 <= resources.cpus <= os.cpu_count()


def test_ubuntu_under_wsl_is_no_container(on):
    files = {
        "etc/os-release": 'PRETTY_NAME="Ubuntu 22.04.4 LTS"\nID=ubuntu\nID_LIKE=debian\n',
        "proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2\n",
        "proc/cpuinfo": "processor\t: 0\ncpu family\t: 25\nmodel name\t: AMD Ryzen 9\n",
        "run/systemd/container": "wsl\n",
    }
    system = on(probe_system, files)
    assert (system.name, system.family, system.cpu) == ("Ubuntu 22.04.4 LTS", ("ubuntu", "debian"), "AMD Ryzen 9")
    assert (system.wsl, system.container, system.glibc, system.musl) == (True, None, "2.35", False)
    assert system.user is None


def test_jetson_and_musl(on):
    files = {"etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1", "lib/ld-musl-aarch64.so.1": ""}
    system = on(probe_system, files, glibc="")
    assert (system.jetson, system.musl, system.glibc) == ("36.4.3", True, None)


@pytest.mark.parametrize(
    ("sys_platform", "machine", "expected"),
    [("win32", "AMD64", "windows-x86_64"), ("darwin", "arm64", "macos-arm64"), ("linux", "arm64", "linux-aarch64")],
)
def test_the_platform_is_the_interpreters(on, sys_platform, machine, expected):
    assert on(probe_system, {}, sys_platform=sys_platform, platform_machine=machine).platform == expected


@pytest.mark.parametrize(
    ("files", "env", "expected"),
    [
        ({".dockerenv": ""}, {}, "docker"),
        ({".dockerenv": ""}, {"KUBERNETES_SERVICE_HOST": "x"}, "kubernetes"),
        ({"run/.containerenv": ""}, {}, "podman"),
        ({}, {"APPTAINER_CONTAINER": "x.sif"}, "apptainer"),
        ({"proc/1/cgroup": "4:memory:/kubepods/pod1\n"}, {}, "kubernetes"),
        ({"proc/self/mountinfo": "9 8 0:5 / / rw - overlay overlay rw,upperdir=/var/lib/docker/a\n"}, {}, "docker"),
        ({"proc/self/mountinfo": "9 8 0:5 / /m rw - overlay overlay rw,upperdir=/var/lib/docker/a\n"}, {}, None),
    ],
)
def test_containers(on, files, env, expected):
    assert on(probe_system, files, env).container == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "max\n", "cpu.max": "max 100000\n"}, (None, None)),
        ("0::/", {"memory.max": "junk", "cpu.max": "5 0"}, (None, None)),
        (
            "0::/job/step",
            {"job/memory.max": str(GIB), "job/step/memory.max": str(4 * GIB), "job/step/cpu.max": "150000 100000"},
            (GIB, 1.5),
        ),
        (
            "4:memory:/docker/abc/inner\n2:cpu,cpuacct:/docker/abc",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/inner/memory.limit_in_bytes": str(2 * GIB),
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
            },
            (2 * GIB, 2),
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (None, None)),
    ],
)
def test_the_tightest_cgroup_limit_counts(on, groups, files, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    resources = on(probe_resources, {"proc/self/cgroup": groups, **tree})
    assert (resources.memory_limit, resources.cpu_limit) == expected
