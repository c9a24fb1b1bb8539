import pytest

from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.runtime import Torch
from envdoctor.model.system import Resources, System
from support.snapshots import judge, snapshot

MIB = 2**20
H100 = Gpu("H100", arch="sm_90")


def findings(size=64, free=64, gpus=0, container="docker", **facts):
    defaults = {
        "system": System("linux", container=container),
        "resources": Resources(shm=size * MIB, shm_free=free * MIB),
        "torch": Torch("2.5.1+cu124", "cuda", "12.4"),
        "nvidia": Nvidia("560.35.03", (H100,) * gpus),
    }
    return [found for found in judge(snapshot(**defaults | facts)).findings if found.id == "shm-too-small"]


def test_dockers_default_is_a_warning_with_dockers_fix():
    [finding] = findings(gpus=1)
    assert (finding.severity, finding.blocks) == ("warning", ())
    assert "--shm-size" in finding.fixes[0].steps[0].command
    assert "emptyDir" in findings(container="kubernetes")[0].fixes[0].summary


def test_it_blocks_distributed_only_where_nccl_needs_it():
    assert findings(gpus=2)[0].blocks == ("distributed",)
    assert findings(gpus=2, variables={"NCCL_SHM_DISABLE": "1"})[0].blocks == ()


def test_a_large_but_full_one_needs_clearing():
    assert "remove" in findings(size=8192, free=3)[0].fixes[0].summary


@pytest.mark.parametrize("facts", [{"size": 1024, "free": 900}, {"target": Target((H100,))}, {"torch": None}])
def test_no_fault(facts):
    assert findings(**facts) == []
