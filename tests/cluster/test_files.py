"""`diff` over many saved reports."""

import copy
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.cluster.environments import Environments, report_on_files
from envdoctor.phrases import name_ranges
from envdoctor.render.cluster import cluster_lines, cluster_markdown
from envdoctor.render.lines import plain
from support.cli import check_quickly, run_envdoctor
from support.environments import fake_environment
from support.snapshots import doctor

H100 = {"name": "NVIDIA H100", "arch": "sm_90", "memory": 80 << 30, "memory_free": 79 << 30}
NCCL = {"name": "libnccl.so.2", "path": "/usr/lib/libnccl.so.2", "version": "2.21.5"}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    check_quickly(fake_environment(folder), "-o", folder / "reports/{host}.json")
    report = json.loads((folder / f"reports/{socket.gethostname()}.json").read_text())
    nvidia = {"driver": "560.35.03", "gpus": [H100] * 8, "gpus_source": "nvml", "driver_source": "nvml"}
    report["snapshot"] |= {"nvidia": nvidia, "loading": {"libraries": [NCCL]}, "pci": []}
    return json.loads(json.dumps(report))


@pytest.fixture
def write(healthy, tmp_path):
    def write_nodes(count, change=lambda _snapshot, _number: None):
        for number in range(1, count + 1):
            report = copy.deepcopy(healthy)
            snapshot = report["snapshot"]
            snapshot["system"]["host"] = f"node{number:03}"
            snapshot["resources"] |= {"memory_available": (9 << 30) - number, "shm": 9 << 30, "shm_free": 8 << 30}
            snapshot["nvidia"]["gpus"][0]["memory_free"] -= number
            change(snapshot, number)
            (tmp_path / f"{number}.json").write_text(json.dumps(report))
        return tmp_path

    return write_nodes


def grouped(folder, expected=None):
    return report_on_files(doctor(), [str(folder)], expected)


def test_equal_nodes_are_decoded_once_and_form_one_group(write):
    folder, environments = write(5), Environments()
    snapshots = [environments.snapshot_of(json.loads(path.read_text())["snapshot"]) for path in folder.iterdir()]
    assert len(set(map(id, snapshots))) == 1
    assert "node[001-005]: " in plain(cluster_lines(grouped(folder), 120))


@pytest.mark.parametrize(
    ("change", "fact", "severity"),
    [
        (lambda s: s["nvidia"].update(driver="560.35.05"), "nvidia.driver", "info"),
        (lambda s: s["nvidia"].update(driver="550.54.14"), "nvidia.driver", "warning"),
        (lambda s: s["nvidia"]["gpus"].pop(), "gpus", "error"),
        (lambda s: s["nvidia"]["gpus"][0].update(name="NVIDIA H200"), "gpus", "warning"),
        (lambda s: s["torch"].update(version="2.4.1+cu124"), "torch.version", "error"),
        (lambda s: s["loading"]["libraries"][0].update(version="2.20.5"), "libnccl", "error"),
        (lambda s: s["variables"].update(NCCL_IB_DISABLE="1"), "NCCL_IB_DISABLE", "warning"),
    ],
)
def test_the_odd_node_is_found_and_weighed(write, change, fact, severity):
    report = grouped(write(4, lambda snapshot, number: number == 1 and change(snapshot)))
    assert [group.nodes for group in report.groups] == [("node001",), ("node002", "node003", "node004")]
    (drift,) = (finding for finding in report.findings if finding.id == "cluster-drift")
    assert (drift.severity, fact in drift.evidence[0]) == (severity, True)
    assert "node001" in cluster_markdown(report)


def test_what_a_scheduler_hands_each_node_is_no_drift(write):
    def schedule(snapshot, number):
        own = {"GPU_DEVICE_ORDINAL": str(number), "CUDA_MPS_PIPE_DIRECTORY": f"/run/mps-{number}"}
        snapshot["variables"] |= own | {"PYTHONPATH": f"/scratch/node{number:03}:/local/node{number:03}"}

    assert len(grouped(write(3, schedule)).groups) == 1


def test_a_finding_appears_once_with_its_nodes(write):
    report = grouped(write(4, lambda s, n: n > 2 and s["resources"].update(shm=n << 24, shm_free=n << 24)))
    places = [place for place, finding in enumerate(report.findings) if finding.id == "shm-too-small"]
    assert [report.concerns[place] for place in places] == [("node003", "node004")]
    assert len(report.groups) == 1


def test_nodes_that_all_differ_still_fit_a_screen(write):
    report = grouped(write(40, lambda s, n: s["variables"].update(NCCL_IB_HCA=f"mlx5_{n}")), 64)
    text = plain(cluster_lines(report, 120))
    assert len(report.groups) == 40
    assert "24 of 64 nodes are missing" in text
    assert text.count("\n") < 60


@pytest.mark.parametrize(
    "damage", [b"", b'{"snapshot": {"tor', b'{"schema_version": 1, "snapshot": {"smoke": 3}}', b"\0"]
)
def test_a_corrupt_report_is_named_and_the_rest_are_used(write, damage):
    folder = write(3)
    (folder / "bad.json").write_bytes(damage)
    (folder / ".envdoctor-1.tmp").write_text("{")
    report = grouped(folder)
    assert ([each.name for each in report.unreadable], report.reported) == ([str(folder / "bad.json")], 3)
    assert report.incomplete
    assert "bad.json" in plain(cluster_lines(report, 120))


def test_exit_codes_follow_the_policy(write):
    folder = write(3)
    baseline = [f"--ignore={finding.id}" for finding in grouped(folder).findings]

    def diff(*arguments):
        return run_envdoctor("diff", folder, folder / "1.json", "--format=json", *baseline, *arguments)

    assert diff("--expect=3").returncode == 0
    short = diff("--expect=5")
    assert (short.returncode, short.finding("cluster-node-missing")["title"]) == (1, "2 of 5 nodes are missing")
    (folder / "3.json").write_text("{")
    assert diff("--expect=3", "--ignore=cluster-node-missing").returncode == 3


def test_an_empty_folder_is_bad_input(tmp_path):
    result = run_envdoctor("diff", tmp_path)
    assert (result.returncode, "no readable report" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["n002", "n001", "n003", "n070"], "n[001-003,070]"),
        (["n9", "n10", "login", "n"], "login, n, n[9-10]"),
        (["n099", "n100"], "n[099-100]"),
        (["a1.x", "a2.x", "b7"], "a[1-2].x, b7"),
    ],
)
def test_host_ranges(names, short):
    assert name_ranges(names) == short


@given(st.sets(st.integers(0, 999), min_size=1))
def test_host_ranges_lose_no_node(numbers):
    listed, _, more = name_ranges(f"n{number:03}" for number in numbers).partition(" and ")
    runs = [list(map(int, part.split("-"))) for part in listed.strip("n[]").split(",")]
    named = {number for run in runs for number in range(run[0], run[-1] + 1)}
    assert named <= numbers
    assert len(named) + int(more.removesuffix(" more") or 0) == len(numbers)
