import pytest

from support.amd_hosts import COMPILED, machine, rocm_ids
from support.pci_hosts import commands

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def test_a_supported_gpu_is_healthy_beside_another_system_rocm(tmp_path):
    host = machine(tmp_path, "gfx90a")
    host.write("opt/rocm/.info/version", "7.1.0-20\n")
    result = host.check()
    assert (result.returncode, rocm_ids(result)) == (0, {})
    assert [gpu["arch"] for gpu in result.json["summary"]["gpus"]] == ["gfx90a"]
    assert "no-accelerator" not in result.ids()
    assert "rocm-version-mismatch" in host.check("--require", "build").ids("error")


@pytest.mark.parametrize(
    ("target", "torch", "blas", "advice"),
    [
        ("gfx1201", "2.5.1+rocm6.2", COMPILED, "torch==2.7.1+rocm6.3"),
        ("gfx1031", "2.5.1+rocm6.2", COMPILED, f"export {OVERRIDE}=10.3.0"),
        ("gfx900", "2.11.0+rocm7.2", COMPILED[2:], "torch==2.9.1+rocm6.3"),
        ("gfx1010", "2.5.1+rocm6.2", COMPILED, "PYTORCH_ROCM_ARCH="),
    ],
)
def test_a_target_without_kernels(tmp_path, target, torch, blas, advice):
    result = machine(tmp_path, target, torch=torch, blas=blas).check()
    assert rocm_ids(result) == {"rocm-gfx-unsupported": "error"}
    assert advice in str(result.finding("rocm-gfx-unsupported")["fixes"])


@pytest.mark.parametrize(
    ("targets", "severity", "place"), [(("gfx90a", "gfx1201"), "warning", 0), (("gfx1201", "gfx90a"), "error", -1)]
)
def test_hiding_a_gpu_without_kernels_comes_first_unless_work_goes_to_it(tmp_path, targets, severity, place):
    finding = machine(tmp_path, *targets, torch="2.5.1+rocm6.2").check().finding("rocm-gfx-unsupported")
    assert finding["severity"] == severity
    assert finding["fixes"][place]["commands"] == [f"export ROCR_VISIBLE_DEVICES={targets.index('gfx90a')}"]


def test_under_a_target_this_machine_does_not_count(tmp_path):
    host = machine(tmp_path, "gfx1010")
    assert rocm_ids(host.check("--target-gpu", "MI300X")) == {}
    assert rocm_ids(host.check("--target-gpu", "RX 9070")) == {"rocm-gfx-unsupported": "error"}


@pytest.mark.parametrize(
    ("target", "variables", "severity", "command"),
    [
        ("gfx1031", {OVERRIDE: "10.3.0"}, None, None),
        ("gfx1031", {OVERRIDE: "11.0.0", f"{OVERRIDE}_1": "10.3.0"}, None, None),
        ("gfx1031", {OVERRIDE: "gfx1030"}, "error", f"export {OVERRIDE}=10.3.0"),
        ("gfx90a", {OVERRIDE: "10.3.0"}, "error", f"unset {OVERRIDE}"),
        ("gfx1100", {OVERRIDE: "11.0.2"}, "error", f"unset {OVERRIDE}"),
        ("gfx1103", {OVERRIDE: "11.0.0"}, "warning", "torch==2.13.0+rocm7"),
    ],
)
def test_the_override(tmp_path, target, variables, severity, command):
    result = machine(tmp_path, target).check(**variables)
    assert rocm_ids(result) == ({"rocm-gfx-override": severity} if severity else {})
    assert not command or command in commands(result.finding("rocm-gfx-override"))


def test_rocm_from_pip_needs_the_device_package_and_one_release(tmp_path):
    host = machine(tmp_path, "gfx1100", torch="2.14.0+rocm7.14", blas=(), requires=["rocm[libraries]==7.14.*"])
    for name in ("rocm", "rocm-sdk-libraries", "rocm-sdk-device-gfx942"):
        host.environment.add(name, "7.14.0")
    assert "rocm-sdk-device-gfx1100==7.14.0" in commands(host.check().finding("rocm-gfx-unsupported"))
    host.environment.add("rocm-sdk-device-gfx1100", "7.14.0")
    assert rocm_ids(host.check()) == {}
    host.environment.add("rocm-sdk-core", "10.0.0")
    result = host.check()
    assert rocm_ids(result) == {"rocm-version-mismatch": "error"}
    assert "rocm-sdk-core==7.14.0" in commands(result.finding("rocm-version-mismatch"))


@pytest.mark.parametrize(("torch", "id"), [("2.5.1+cu124", "torch-wrong-vendor"), ("2.5.1+cpu", "torch-cpu-build")])
def test_another_build_is_wrong_for_a_card_but_not_for_a_processors_graphics(tmp_path, torch, id):
    result = machine(tmp_path / "card", "gfx1036", "gfx1031", torch=torch).check()
    assert rocm_ids(result) == {id: "error"}
    assert "torch==2.5.1+rocm6.2" in commands(result.finding(id))
    assert f"export {OVERRIDE}=10.3.0" in commands(result.finding(id))
    laptop = machine(tmp_path / "laptop", "gfx1036", torch=torch).check()
    assert (rocm_ids(laptop), "no-accelerator" in laptop.ids("info")) == ({}, True)


@pytest.mark.parametrize(
    ("target", "status", "advice"),
    [("gfx900", 0, "torch==2.9.1+rocm6.3"), ("gfx1031", 0, f"{OVERRIDE}=10.3.0"), ("gfx1010", 1, "PYTORCH_ROCM_ARCH=")],
)
def test_recommend_for_the_local_gpu(tmp_path, target, status, advice):
    result = machine(tmp_path, "gfx1036", target, torch="").run("recommend")
    assert (result.returncode, advice in result.stdout) == (status, True)


@pytest.mark.parametrize(
    ("torch", "pin"), [("2.6.0+rocm6.2.4", "pytorch-triton-rocm==3.2.0"), ("2.10.0+rocm7.1", " triton-rocm==3.6.0")]
)
def test_a_missing_triton_comes_from_torchs_index_under_its_name_there(tmp_path, torch, pin):
    spelled = commands(machine(tmp_path, "gfx1100", torch=torch).check().finding("triton-missing"))
    assert pin in spelled
    assert spelled.endswith(f"/whl/{torch.partition('+')[2]}")


def test_torch_names_a_device_package_for_the_target_and_one_for_its_family(tmp_path):
    version, names = "2.14.0+rocm7.14.0", ["amd-torch-device-gfx1100", "amd-torch-device-gfx11"]
    requires = [f'{name}=={version}; extra == "device-gfx1100"' for name in names]
    host = machine(tmp_path, "gfx1100", torch=version, requires=requires)
    host.environment.add("rocm-sdk-libraries", "7.14.0")
    for name, severity in zip(names, ("error", "warning"), strict=True):
        result = host.check()
        assert rocm_ids(result) == {"rocm-gfx-unsupported": severity}
        assert name in commands(result.finding("rocm-gfx-unsupported"))
        host.environment.add(name, version)
    assert rocm_ids(host.check()) == {}
