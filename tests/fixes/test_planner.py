from dataclasses import replace

import pytest

from envdoctor import Finding, Fix, check
from envdoctor.diagnosis import Doctor
from envdoctor.engine.discovery import Registry
from envdoctor.model.fix import ChangeTorch, Install, Patch, SetVariable, Uninstall, UnsetVariable
from envdoctor.model.gpu import Target
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.runtime import Torch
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
            "env CONDA_OVERRIDE_CUDA=12.4 mamba install --yes --prefix /env -c conda-forge torchvision=0.20.1",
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
        counting = replace(doctor(), registry=replace(doctor().registry, checks=(counter,)))
        assert len(counting.report(snapshot).findings) >= count
        return len(calls)

    assert judgements(200) <= judgements(30)


CONDA = replace(PYTHON, kind="conda", installers=("mamba",), conda_channel="conda-forge")
MAC = System("macos", "arm64", name="macOS 13.6")


@pytest.mark.parametrize(
    ("torch", "machine", "wanted"),
    [
        ("2.5.1+cpu", {"gpus": ["A100"], "driver": "535"}, "'pytorch=2.5.1=cuda126*' cuda-version=12.6"),
        ("2.10.0+cu130", {"gpus": ["GTX 1080"], "driver": "580"}, "=2.10.0=cuda129*' cuda-version=12.9 'cudnn<9.11'"),
        ("2.7.1+cu126", {"gpus": ["MI300X"]}, f"torch==2.7.1+rocm6.3 {INDEX}/rocm6.3"),
        (
            "2.5.1+cu124",
            {"gpus": ["RTX 5090"], "python": replace(CONDA, conda_channel="pytorch")},
            f"torch==2.7.1+cu128 {INDEX}/cu128",
        ),
    ],
)
def test_conda_is_asked_for_the_build_that_was_chosen_or_gives_way_to_wheels(torch, machine, wanted):
    commands = plans(stack(torch, installer="conda", **{"python": CONDA, **machine}))[0].commands
    assert commands[-1].endswith(wanted)
    if "--index-url" in wanted:
        assert commands[0] == "mamba remove --yes --prefix /env --force pytorch"
    else:
        assert commands[-1].startswith("env CONDA_OVERRIDE_CUDA=12.")


def test_a_mac_is_never_given_condas_cuda_build():
    mac = replace(stack("2.9.1+cpu", installer="conda", python=CONDA, system=MAC), target=None)
    assert plans(mac)[0].commands == ("mamba install --yes --prefix /env -c conda-forge 'pytorch=2.8.0=cpu*'",)


def test_a_damaged_cuda_torch_is_not_replaced_by_a_cpu_build_where_there_is_no_gpu():
    damaged = replace(stack("2.5.1+cu124"), torch=Torch("2.5.1"))
    best = plans(damaged, [advises(Fix("reinstall", (ChangeTorch(reinstall=True),)))])[0]
    assert best.commands[-1] == "python -m pip install torch==2.5.1"


def test_a_move_to_an_old_torch_brings_numpy_1():
    snapshot = stack("2.5.1+cu124", dist("numpy", "2.2.0"))
    best = plans(snapshot, [advises(Fix("go back", (ChangeTorch(within="<2.3"),)))])[0]
    assert best.commands[0] == "python -m pip install torch==2.2.2"
    assert "numpy==1.26.4" in best.commands[1].split()


@pytest.mark.parametrize(("command", "planned"), [("ulimit -n 1024", True), ("sudo sysctl -p", False)])
def test_a_plugins_commands_enter_the_plan_unless_they_need_root(command, planned):
    [best] = plans(stack("2.5.1+cpu"), [advises(Fix("raise the limit", commands=(command,)))])
    assert (best.commands == (command,), not best.left) == (planned, planned)
