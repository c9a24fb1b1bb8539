import pytest

from envdoctor.model.codec import decode, encode
from envdoctor.model.extensions import Extensions
from envdoctor.model.fact import Unknown
from envdoctor.model.gpu import Target
from envdoctor.model.loading import LibraryCopy, LoadFault, Loading
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from support.snapshots import ids, judge, snapshot

NCCL = "nvidia-nccl-cu12"


def asking(name, version, wanted, specifier, **details):
    return Distribution(name, version, requires=(Requirement(wanted, specifier),), **details)


def unmet(*distributions, complete=True, **facts):
    report = judge(snapshot(packages=Packages(distributions, complete), **facts))
    return [finding for finding in report.findings if finding.id == "requirement-unmet"]


@pytest.mark.parametrize(
    ("asker", "installed", "count"),
    [
        (asking("torch", "2.5.1", NCCL, "==2.21.5"), Distribution(NCCL, "2.27.3"), 1),
        (asking("torch", "2.5.1", NCCL, "==2.21.5", installer="conda"), Distribution(NCCL, "2.27.3"), 0),
        (asking("torch", "2.5.1", "triton", "==3.1.0"), Distribution("pytorch-triton", "3.1.0"), 0),
        (asking("librosa", "0.9.0", "numpy", "<2"), Distribution("numpy", "2.1.0"), 0),
        (asking("whisperx", "3.0", "torch", "<2.4"), Distribution("torch", "2.5.1"), 1),
        (asking("whisperx", "3.0", "torch", "==2.5.1"), Distribution("torch", "2.5.1.post303"), 0),
        (asking("whisperx", "3.0", "torch", "==2.5.1+cu124"), Distribution("torch", "2.5.1"), 0),
        (asking("whisperx", "3.0", "torch", "<2.4"), Distribution("torch", "unheard-of"), 0),
    ],
)
def test_which_violations_are_worth_a_warning(asker, installed, count):
    assert [finding.severity for finding in unmet(asker, installed)] == ["warning"] * count


def test_a_partial_list_proves_no_absence():
    torch = asking("torch", "2.5.1", NCCL, "==2.21.5")
    assert len(unmet(torch)) == 1
    assert unmet(torch, complete=False) == []


def test_nvidias_images_are_left_alone():
    version = "2.6.0a0+df5bbc09d1.nv24.11"
    assert unmet(asking("torch", version, NCCL, "==2.21.5"), torch=Torch(version)) == []


def test_the_toolkits_wildcard_becomes_an_exact_pin():
    [finding] = unmet(asking("torch", "2.13.0", "nvidia-cublas", "==13.1.1.3.*"))
    assert finding.fixes[0].commands == ("python -m pip install nvidia-cublas==13.1.1.3",)


def test_an_older_cudnn_is_an_error_for_a_gpu():
    pair = asking("torch", "2.8.0", "nvidia-cudnn-cu12", "==9.10.2.21"), Distribution("nvidia-cudnn-cu12", "9.1.0.70")
    assert [finding.severity for finding in unmet(*pair)] == ["warning"]
    assert [finding.severity for finding in unmet(*pair, target=Target(driver="570.86.10"))] == ["error"]


def test_another_packages_executable_stack_keeps_the_other_tunables():
    library = LibraryCopy("libctranslate2.so", "/site/libctranslate2.so", "4.4.0", ("ctranslate2",))
    fault = LoadFault("executable-stack", "ctranslate2", library.name, winner=library)
    variables = {"GLIBC_TUNABLES": "glibc.malloc.check=1:glibc.rtld.execstack=0"}
    facts = snapshot(loading=Loading(), extensions=Extensions(faults=(fault,)), variables=variables)
    [finding] = judge(decode(Snapshot, encode(facts))).findings
    assert (finding.id, finding.blocks) == ("executable-stack", ("import",))
    assert "glibc.malloc.check=1:glibc.rtld.execstack=2" in finding.fixes[0].commands[0]


@pytest.mark.parametrize(("outcome", "errors"), [("passed", []), ("failed", ["library-missing"])])
def test_what_ran_wins(outcome, errors):
    loading = Loading(faults=(LoadFault("not-found", "torch", "libgomp.so.1"),))
    report = judge(snapshot(loading=loading, smoke=(SmokeResult("import", "torch", "import", outcome, "OSError"),)))
    assert ids(report, "error") == errors


def test_a_system_library_comes_from_the_system():
    loading = Loading(faults=(LoadFault("not-found", "torch", "libgomp.so.1"),))
    [finding] = judge(snapshot(loading=loading, system=System("linux", family=("debian",)))).findings
    assert finding.fixes[0].commands == ("sudo apt-get install -y libgomp1",)


def test_condas_newer_mkl_is_recognised():
    loading = Loading(faults=(LoadFault("symbols", "torch", missing=("iJIT_NotifyEvent",)),))
    [finding] = judge(snapshot(loading=loading, python=Interpreter("3.10.14", kind="conda"))).findings
    assert finding.fixes[0].commands == ("conda install --yes mkl=2024.0",)


def test_other_platforms_are_not_checked_and_not_held_against_anything():
    gaps = judge(snapshot(loading=Unknown("not glibc"))).not_checked
    assert [(gap.reason, gap.undermines) for gap in gaps if gap.check == "library-shadowed"] == [("not glibc", ())]
