from dataclasses import replace

import pytest

from envdoctor import Finding, Fix, check
from envdoctor.diagnosis import Doctor
from envdoctor.engine.discovery import Registry
from envdoctor.model.fix import Install, Patch, SetVariable, Uninstall, UnsetVariable
from envdoctor.model.gpu import Target
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.pytorch import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.triton import Triton
from envdoctor.targets import parse_target
from support.cli import run_envdoctor
from support.environments import CU124_ARCHS, CU130_ARCHS, fake_environment
from support.snapshots import doctor

PYTHON = Interpreter("3.12.7", "/env/bin/python", kind="venv", prefix="/env", modules={"pip": "/env/pip"})
PIP = "/env/bin/python -m pip"
INDEX = "--index-url https://download.pytorch.org/whl"


def dist(name, version, *requires, installer="pip"):
    return Distribution(name, version, installer=installer, requires=tuple(Requirement(*r.split()) for r in requires))


def stack(torch, *others, gpus=(), driver=None, python=PYTHON, system=None, needs=(), installer="pip"):
    version, _, variant = torch.partition("+")
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant.startswith("cu") else None
    archs = () if not cuda else CU130_ARCHS if cuda >= "13" else CU124_ARCHS
    triton = next(
        (Triton(each.version) for each in others if each.name == "triton"),
        Triton("3.1.0") if version == "2.5.1" else Snapshot().triton,
    )
    return Snapshot(
        origin="pasted",
        python=python,
        system=system or System("linux", "x86_64", glibc="2.35"),
        packages=Packages((dist("torch", version, *needs, installer=installer), *others)),
        torch=Torch(torch, "cuda" if cuda else "cpu", cuda, archs=archs),
        triton=triton,
        target=parse_target(doctor().matrix, gpus, driver) or Target(),
    )


def plans(snapshot, rules=None):
    judge = Doctor(Registry(tuple(rules)), doctor().matrix) if rules else doctor()
    return judge.advisor(judge.judge(snapshot)).plans()


def advises(*fixes, name="fault", severity="error"):
    """A fault that is there until the packages change."""
    finding = Finding(name, severity, "inspected", "title", fixes=fixes)
    return check(name, what="", why="", fix="")(lambda context: [finding] * context.snapshot.packages.complete)


def test_a_companion_moves_before_torch_does():
    best = plans(stack("2.5.1+cu124", dist("torchvision", "0.21.0", "torch ==2.6.0")))[0]
    assert best.commands == (f"{PIP} install torchvision==0.20.1",)
    assert best.basis == "documented"


def test_a_companion_comes_from_the_index_of_torchs_variant():
    best = plans(stack("2.5.1+cu118", dist("torchvision", "0.21.0", "torch ==2.6.0")))[0]
    assert best.commands == (f"{PIP} install torchvision==0.20.1+cu118 {INDEX}/cu118",)


def test_one_move_of_torch_serves_every_finding():
    others = dist("torchvision", "0.19.1", "torch ==2.4.1"), dist("triton", "3.2.0")
    snapshot = stack("2.5.1+cu124", *others, gpus=["RTX 5090"], needs=["triton ==3.1.0"])
    best = plans(snapshot)[0]
    assert best.commands == (f"{PIP} install torch==2.7.1+cu128 torchvision==0.22.1+cu128 {INDEX}/cu128",)
    assert best.left == ()
    errors = [finding for finding in doctor().report(snapshot).findings if finding.severity == "error"]
    assert len(errors) > 1
    assert {finding.fixes[0].commands for finding in errors} == {best.commands}


def test_a_v100_is_never_offered_cuda_13_and_the_old_wheels_go_first():
    nccl = dist("nvidia-nccl-cu13", "2.30.7")
    best = plans(stack("2.14.1+cu130", nccl, gpus=["V100"], driver="580", needs=["nvidia-nccl-cu13 ==2.30.7"]))[0]
    assert best.commands == (f"{PIP} uninstall -y nvidia-nccl-cu13", f"{PIP} install torch==2.14.1+cu126 {INDEX}/cu126")


def test_an_installed_cpu_build_is_not_left_to_satisfy_the_pin():
    best = plans(stack("2.5.1+cpu", gpus=["A100"], driver="550"))[0]
    assert best.commands == (f"{PIP} install --force-reinstall --no-deps torch==2.5.1", f"{PIP} install torch==2.5.1")


def test_another_packages_pin_on_torch_is_kept():
    best = plans(stack("2.5.1+cu124", dist("app", "1", "torch >=2.9"), gpus=["RTX 5090"], driver="570"))[0]
    assert best.commands == (f"{PIP} install torch==2.9.1",)


def test_colliding_constraints_are_named():
    [best] = plans(stack("2.5.1+cu124", dist("app", "1", "torch ==2.5.1"), gpus=["RTX 5090"], driver="570"))
    advice = " ".join(fix.summary for fix in best.left[0].fixes)
    assert best.steps == ()
    assert "app 1 asks for" in advice
    assert "has no code for RTX 5090" in advice


def test_the_driver_is_left_to_the_user_and_said_to_be_the_only_way():
    best = plans(stack("2.13.0+cu130", gpus=["B200"], driver="535"))[0]
    assert [finding.id for finding in best.left] == ["driver-too-old"]
    assert "driver" in best.left[0].fixes[0].summary


def test_torch_is_never_installed_where_there_was_none(tmp_path):
    python = fake_environment(tmp_path, None).python
    result = run_envdoctor("fix", "--python", python, "--require", "import", "--format", "json")
    assert (result.json["commands"], result.returncode) == ([], 1)


def test_a_fix_that_breaks_a_pin_gives_way_to_the_next():
    snapshot = stack("2.5.1+cpu", dist("numpy", "2.2.0"), dist("opencv", "5", "numpy >=2"))
    fixes = Fix("down", (Install(("numpy==1.26.4",)),)), Fix("patch", (Patch("p"),))
    assert plans(snapshot, [advises(*fixes)])[0].steps == (Patch("p"),)


def test_alternatives_are_ranked_by_cost_whatever_order_the_check_gave():
    steps = Patch("p"), Install(("a==1",)), UnsetVariable("A")
    ranked = plans(stack("2.5.1+cpu"), [advises(*(Fix("fix", (step,)) for step in steps))])
    assert [plan.cost for plan in ranked] == ["changes 1 variable", "installs 1 package", "edits 1 installed file"]


def test_a_warning_gets_only_a_safe_fix():
    safe = advises(Fix("pin", (Install(("a==1",)),)), name="safe", severity="warning")
    risky = advises(Fix("patch", (Patch("p"),)), name="risky", severity="warning")
    [best] = plans(stack("2.5.1+cpu"), [safe, risky])
    assert (best.steps, [finding.id for finding in best.left]) == ((Install(("a==1",)),), ["risky"])


def test_removals_come_before_every_reinstall():
    rules = [advises(Fix("", (Uninstall((n,)), Install((f"{n}2==1",), reinstall=True))), name=n) for n in "ab"]
    assert plans(stack("2.5.1+cpu"), rules)[0].steps == (Uninstall(("a", "b")), Install(("a2==1", "b2==1"), None, True))


@pytest.mark.parametrize(
    "step",
    [
        Install(("--index-url=http://x==1",)),
        Install(("a==1; rm -rf ~",)),
        Install(("a==1",), "../x"),
        Uninstall(("-r",)),
        SetVariable("A;b", "c"),
    ],
)
def test_text_from_metadata_never_becomes_a_command(step):
    [best] = plans(stack("2.5.1+cpu"), [advises(Fix("fix", (step,)))])
    assert (best.commands, best.left[0].fixes[0].commands) == ((), ())


@pytest.mark.parametrize(
    ("python", "installer", "start"),
    [
        (replace(PYTHON, installers=("uv",)), "pip", f"{PIP} install"),
        (replace(PYTHON, installers=("uv",)), "uv", "uv pip install --python /env/bin/python"),
        (replace(PYTHON, modules={}), "pip", "/env/bin/python -m ensurepip"),
        (
            replace(PYTHON, kind="conda", installers=("mamba",), conda_channel="conda-forge"),
            "conda",
            "mamba install --yes --prefix /env -c conda-forge torchvision=0.20.1",
        ),
    ],
)
def test_the_installer_that_manages_the_environment_is_used(python, installer, start):
    vision = dist("torchvision", "0.21.0", "torch ==2.6.0", installer=installer)
    assert plans(stack("2.5.1+cu124", vision, python=python, installer=installer))[0].commands[0].startswith(start)


def test_a_uv_project_is_told_what_to_put_in_pyproject(tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cpu", ".venv")
    (tmp_path / "uv.lock").touch()
    arguments = ["fix", "--quick", "--python", environment.python, "--target-gpu", "V100", "--format", "json"]
    fragment = run_envdoctor(*arguments).json["pyproject"]
    assert '"torch==2.13.0"' in fragment
    assert 'torch = { index = "pytorch-cu126" }' in fragment


@pytest.mark.parametrize("demand", ["torch <2", "torch <1.{}", "nvidia-absent{} ==1.0.0"])
def test_the_environment_is_judged_no_more_often_for_many_conflicts_than_for_few(demand):
    def judgements(count):
        calls = []
        counter = check("counter", what="", why="", fix="")(lambda context: calls.append(context) or ())
        askers = [dist(f"nvidia-dali{number}", "1", demand.format(number)) for number in range(count)]
        snapshot = stack("2.5.1+cpu", *askers, needs=[f"{each.name} ==1" for each in askers])
        counting = replace(doctor(), registry=Registry((*doctor().registry.checks, counter)))
        assert len(counting.report(snapshot).findings) >= count
        return len(calls)

    assert judgements(200) <= judgements(30)
