"""Real Triton and ptxas wheels, through the real command."""

import os
import subprocess

import pytest

from support.cli import check_quickly, run_envdoctor
from support.real_environments import private_environment, real_ptxas, real_triton, triton_pins

COMPILER = "triton/backends/nvidia/compiler.py"
FORMULA = "        return 80 + minor\n"
POSTED_PATCH = "        return 85 if minor >= 5 else 80 + minor\n"


def check(environment, *args, **options):
    return run_envdoctor("check", "--python", environment.python, "--format", "json", *args, **options)


def using(release):
    return {"TRITON_PTXAS_PATH": real_ptxas(release)}


def commands(finding):
    return [" && ".join(fix["commands"]) for fix in finding["fixes"]]


def test_the_flagship_is_read_from_the_files():
    result = check_quickly(real_triton("3.1.0"), "--target-gpu", "sm_89", env=using("12.6"))
    finding = result.finding("triton-ptx-version")
    assert (result.returncode, result.ids("error"), finding["basis"]) == (1, ["triton-ptx-version"], "inspected")
    assert finding["evidence"] == [
        "Triton 3.1.0 asks for PTX 8.6, but ptxas 12.6 accepts at most 8.5",
        f"that ptxas comes from TRITON_PTXAS_PATH={real_ptxas('12.6')}",
    ]
    assert commands(finding)[0] == "unset TRITON_PTXAS_PATH"


def test_the_flagship_is_confirmed_by_a_kernel():
    result = check(real_triton("3.1.0"), "--target-gpu", "sm_89", env=using("12.6"))
    finding = result.finding("triton-ptx-version")
    assert (result.ids("error"), finding["basis"]) == (["triton-ptx-version"], "observed")
    assert "Unsupported .version 8.6; current version is '8.5'" in finding["evidence"][-1]


def test_a_toolkit_on_path_is_only_a_latent_fault():
    path = f"{real_ptxas('12.6').parent}:{os.environ['PATH']}"
    result = check_quickly(real_triton("3.1.0"), "--target-gpu", "sm_80", env={"PATH": path})
    assert result.ids("error") == []
    assert result.finding("triton-ptx-version")["severity"] == "info"


@pytest.mark.parametrize(
    ("version", "value", "errors"),
    [("3.1.0", "/nonexistent/ptxas", []), ("3.1.0", "/", []), ("3.5.1", "/", ["triton-ptxas-arch"])],
)
def test_a_variable_that_names_no_program(version, value, errors):
    result = check_quickly(real_triton(version), "--target-gpu", "sm_80", env={"TRITON_PTXAS_PATH": value})
    assert result.ids("error") == errors


def test_a_hand_patched_triton_is_judged_by_its_patch(tmp_path):
    environment = private_environment(tmp_path, *triton_pins("3.1.0"))
    environment.edit(COMPILER, FORMULA, POSTED_PATCH)
    assert check_quickly(environment, "--target-gpu", "sm_80", env=using("12.6")).ids("error") == []
    with_cuda_13 = check_quickly(environment, "--target-gpu", "sm_80", env=using("13.0"))
    assert "no PTX version for ptxas 13.0" in with_cuda_13.finding("triton-ptx-version")["evidence"][0]


def test_unfamiliar_code_is_neither_run_nor_blamed(tmp_path):
    environment, marker = private_environment(tmp_path, *triton_pins("3.1.0")), tmp_path / "ran"
    environment.edit(COMPILER, FORMULA, f"        open({str(marker)!r}, 'w')\n{FORMULA}")
    result = check_quickly(environment, "--target-gpu", "sm_80", env=using("12.6"))
    assert result.ids("error") == []
    assert "triton-ptx-version" in [entry["check"] for entry in result.json["not_checked"]]
    assert not marker.exists()


def like_conda_forges(folder):
    """It searches PATH, and has no ptxas in its own folder."""
    environment = private_environment(folder, *triton_pins("3.1.0"))
    environment.edit(COMPILER, '"bin", binary),\n', '"bin", binary),\n        shutil.which(binary),\n')
    environment.edit(COMPILER, "import subprocess\n", "import shutil\nimport subprocess\n")
    (environment.site / "triton/backends/nvidia/bin/ptxas").unlink()
    environment.edit("triton-3.1.0.dist-info/RECORD", "triton/backends/nvidia/bin/ptxas,", "triton/unrecorded,")
    return environment


def test_a_build_that_searches_path_is_followed_there(tmp_path):
    environment = like_conda_forges(tmp_path)
    result = check_quickly(environment, "--target-gpu", "sm_80", env={"PATH": real_ptxas("12.6").parent})
    assert result.finding("triton-ptx-version")["evidence"][1].startswith("that ptxas comes from PATH")
    result = check_quickly(environment, "--target-gpu", "sm_80", env={"PATH": tmp_path, "ENVDOCTOR_SYSROOT": tmp_path})
    assert "cannot find ptxas" in result.finding("triton-ptxas-arch")["evidence"][0]
    assert "nvidia-cuda-nvcc-cu12==12.4" in commands(result.finding("triton-ptxas-arch"))[0]


@pytest.mark.parametrize(
    ("path", "errors", "warns"),
    [
        ((), [], True),
        (("13.0",), [], True),
        (("12.4",), [], False),
        (("own", "13.0"), [], False),
        (("13.0", "own"), ["triton-ptx-version"], False),
    ],
)
def test_an_environment_that_is_not_activated_is_judged_by_its_own_ptxas(tmp_path, path, errors, warns):
    environment = like_conda_forges(tmp_path)
    own = environment.prefix / "bin/ptxas"
    own.symlink_to(real_ptxas("12.4"))
    folders = [str((own if each == "own" else real_ptxas(each)).parent) for each in path]
    result = check(environment, "--target-gpu", "sm_80", env={"PATH": ":".join([*folders, str(tmp_path)])})
    advice = [commands(each) for each in result.json["findings"] if "activated" in each["title"]]
    assert (result.ids("error"), advice) == (errors, [[f"export TRITON_PTXAS_PATH={own}"]] if warns else [])


def test_the_ptxas_inside_torch_comes_before_tritons(tmp_path):
    environment = private_environment(tmp_path, *triton_pins("3.1.0"))
    environment.add_torch("2.5.1+cu124")
    (environment.site / "torch/bin").mkdir()
    (environment.site / "torch/bin/ptxas").symlink_to(real_ptxas("12.6"))
    finding = check_quickly(environment, "--target-gpu", "sm_80").finding("triton-ptx-version")
    assert "ships with torch" in finding["evidence"][1]
    assert commands(finding)[0].endswith("triton/backends/nvidia/bin/ptxas")


@pytest.mark.slow
def test_an_abort_for_one_gpu_does_not_hide_the_next():
    result = check(real_triton("3.1.0"), "--target-gpu", "sm_120", "--target-gpu", "sm_80", env=using("12.6"))
    assert sorted(result.ids("error")) == ["triton-ptx-version", "triton-ptxas-arch"]
    assert "LLVM ERROR" in result.finding("triton-ptxas-arch")["evidence"][-1]
    assert "triton==3.3.1" in commands(result.finding("triton-ptxas-arch"))[0]
    assert result.finding("triton-ptx-version")["basis"] == "observed"


@pytest.mark.slow
def test_sm_121_needs_the_variable_set():
    triton = real_triton("3.5.1")
    broken = check_quickly(triton, "--target-gpu", "sm_121")
    assert broken.ids("error") == ["triton-ptxas-arch"]
    assert "TRITON_PTXAS_PATH=" in commands(broken.finding("triton-ptxas-arch"))[0]
    assert check(triton, "--target-gpu", "sm_121", env=using("13.0")).ids("error") == []


@pytest.mark.parametrize(("driver", "offered"), [("580", True), ("575", False)])
def test_a_toolkit_is_offered_only_if_the_driver_can_load_its_code(tmp_path, driver, offered):
    env = {"PATH": real_ptxas("13.0").parent, "ENVDOCTOR_SYSROOT": tmp_path}
    result = check_quickly(real_triton("3.5.1"), "--target-gpu", "sm_103", "--target-driver", driver, env=env)
    assert (str(real_ptxas("13.0")) in commands(result.finding("triton-ptxas-arch"))[0]) == offered


def test_ptxas_13_has_dropped_volta():
    result = check_quickly(real_triton("3.5.1"), "--target-gpu", "sm_70", env=using("13.0"))
    assert commands(result.finding("triton-ptxas-arch")) == ["unset TRITON_PTXAS_PATH"]


def test_an_absent_setuptools_is_one_error(tmp_path):
    result = check(private_environment(tmp_path, "triton==3.1.0"), "--target-gpu", "sm_80")
    assert result.ids("error") == ["triton-build-tools"]
    assert "No module named 'setuptools'" in result.finding("triton-build-tools")["evidence"][-1]


def test_no_c_compiler_matters_when_compile_is_required(tmp_path):
    arguments = (real_triton("3.5.1"), "--target-gpu", "H100")
    assert "triton-build-tools" in check_quickly(*arguments, env={"PATH": tmp_path}).ids("warning")
    assert "triton-build-tools" in check_quickly(*arguments, "--require", "compile", env={"PATH": tmp_path}).ids(
        "error"
    )


@pytest.mark.gpu
@pytest.mark.heavy
def test_the_kernel_runs_on_a_gpu(tmp_path):
    environment = private_environment(tmp_path, "torch==2.8.0", "numpy", dependencies=True)
    assert "a reduction ran and gave the exact sum" in check(environment).stdout


REFERENCE = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def largest(x):
    tl.store(x, tl.max(tl.load(x + tl.arange(0, 256)), 0))

triton.compile(triton.compiler.ASTSource(largest, {"x": "*fp32"}), target=GPUTarget("cuda", int(sys.argv[1]), 32))
"""
GRID = [
    *((80, ptxas) for ptxas in (None, "12.4", "12.5", "12.6", "12.8", "12.9", "13.0")),
    *((capability, None) for capability in (70, 90, 100, 120, 121)),
    *((70, "13.0"), (120, "12.6"), (121, "12.9")),
]


@pytest.mark.heavy
@pytest.mark.parametrize(("capability", "ptxas"), GRID)
@pytest.mark.parametrize("version", ["3.0.0", "3.1.0", "3.2.0", "3.3.1", "3.4.0", "3.5.1", "3.6.0", "3.8.0", "3.9.0"])
def test_the_static_verdict_equals_a_real_compile(tmp_path, version, capability, ptxas):
    environment, env = real_triton(version), using(ptxas) if ptxas else {}
    (tmp_path / "reference.py").write_text(REFERENCE)
    compiled = subprocess.run(
        [environment.python, tmp_path / "reference.py", str(capability)],
        env={"TRITON_CACHE_DIR": tmp_path, "TMPDIR": tmp_path, **env},
        cwd=tmp_path,
        capture_output=True,
    )
    result = check_quickly(environment, "--target-gpu", f"sm_{capability}", env=env)
    assert len(result.ids("error")) == (compiled.returncode != 0), compiled.stderr[-500:]
    assert not [entry for entry in result.json["not_checked"] if entry["check"].startswith("triton")]


@pytest.mark.heavy
@pytest.mark.parametrize(("ptxas", "errors"), [("12.6", []), ("13.0", ["triton-ptx-version"])])
def test_triton_2_has_the_formula_but_not_the_fault(ptxas, errors):
    assert check_quickly(real_triton("2.3.1"), "--target-gpu", "sm_80", env=using(ptxas)).ids("error") == errors
