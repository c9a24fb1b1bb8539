import json

import pytest

from envdoctor.matrix.archs import how_it_runs
from envdoctor.model.fix import UnsetVariable
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.runtime import GpuCode, KernelGroup, Torch
from envdoctor.probes.host import Host
from envdoctor_checks.torch.probe import compiled_archs
from support.frameworks import SUFFIX, commands, cuda_environment, findings, kinds, run
from support.gpu_libraries import bundle, fatbin, gpu_library
from support.snapshots import faults, snapshot

NO_CODE = [("error", "gpu-arch-unsupported")]
LOADS = "import ctypes\nlibrary = ctypes.CDLL(__path__[0] + '/libkernels.so')\n"


def add(env, libraries, *units, init=LOADS, name="libkernels.so", **options):
    files = {"acme/__init__.py": init, f"acme/{name}": libraries.make(*units, **options)}
    return env.add("acme", "1.0", files=files)


def test_a_home_made_library_passes_for_its_gpu_and_fails_for_another(env, libraries):
    add(env, libraries, fatbin("sm_90"))
    assert run(env, "check", "--require", "device", gpu="H100").returncode == 0
    done = run(env, "check", "--require", "device", "--format", "json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert [each["title"] for each in report["findings"] if each["severity"] == "error"] == [
        "acme has no kernels for A100 (sm_80)"
    ]
    assert "distributed  should work" in run(env, "check").stdout


def test_an_extension_is_rebuilt_with_the_targets_list(env, libraries):
    info = add(env, libraries, fatbin("sm_90"), init="from . import _C\n", name=f"_C{SUFFIX}", needs=["libc10_cuda.so"])
    (finding,) = findings(env, "acme")
    assert commands(finding).startswith("env TORCH_CUDA_ARCH_LIST=8.0 ")
    (info / "direct_url.json").write_text('{"url": "file:///src/acme", "dir_info": {}}')
    (finding,) = findings(env, "acme")
    assert 'TORCH_CUDA_ARCH_LIST="8.0"' in finding["fixes"][0]["summary"]
    assert commands(finding) == ""
    # torch has none for this one either, and its replacement comes first.
    assert findings(env, "acme", gpu="B200") == []


@pytest.mark.parametrize(("driver", "expected"), [("550", [("error", "driver-ptx-too-new")]), ("570", [])])
def test_the_driver_must_know_the_version_of_its_ptx(env, libraries, driver, expected):
    add(env, libraries, fatbin("sm_70 compute_70", ptx="8.7"))
    assert kinds(findings(env, "acme", driver=driver)) == expected


def test_the_driver_must_run_its_cuda(env, libraries):
    add(env, libraries, fatbin("sm_80 compute_80", ptx="9.0"))
    assert kinds(findings(env, "acme", driver="550")) == [("error", "driver-too-old")]


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ([fatbin("sm_80"), fatbin("sm_70")], [("warning", "gpu-arch-unsupported")]),
        ([fatbin("sm_80"), fatbin("sm_90a"), fatbin("sm_90a")], []),
        ([fatbin("sm_80"), fatbin("sm_80"), fatbin("sm_90")], []),
        ([fatbin("sm_80", size=900), fatbin("sm_90")], NO_CODE),
    ],
    ids=["forgotten", "specialised", "newer", "empty"],
)
def test_where_only_some_kernels_lack_the_gpu(env, libraries, units, expected):
    add(env, libraries, *units)
    assert kinds(findings(env, "acme")) == expected


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        ("def answer():\n    return 42\n", []),
        ("", NO_CODE),
        ("import ctypes, glob\nfor path in glob.glob(__path__[0] + '/*.so'):\n    ctypes.CDLL(path)\n", NO_CODE),
        (
            "import ctypes\ntry:\n    ctypes.CDLL('libkernels.so')\nexcept OSError:\n    pass\n",
            [("warning", "gpu-arch-unsupported")],
        ),
    ],
    ids=["never-loaded", "only-a-library", "loads-all", "optional"],
)
def test_only_what_is_loaded_and_needed_is_an_error(env, libraries, init, expected):
    add(env, libraries, fatbin("sm_90"), init=init)
    assert kinds(findings(env, "acme")) == expected


def test_libraries_for_one_gpu_each_are_alternatives(env, libraries):
    files = {f"acme/sm{sm}/_ops.abi3.so": libraries.make(fatbin(f"sm_{sm}")) for sm in (80, 90)}
    env.add("acme", "1.0", files=files)
    assert findings(env, "acme", gpu="H100") == []
    assert kinds(findings(env, "acme", gpu="T4")) == NO_CODE


def test_of_several_builds_the_one_that_will_load_is_judged(tmp_path, libraries):
    env = cuda_environment(tmp_path, libraries, "2.9.1+cu128", ("sm_90", "sm_120"))
    builds = {"cuda124": fatbin("sm_90"), "cuda128": fatbin("sm_90 sm_120"), "rocm64": bundle("gfx942")}
    files = {f"bitsandbytes/libbitsandbytes_{name}.so": libraries.make(code) for name, code in builds.items()}
    env.add("bitsandbytes", "0.45.5", ["torch"], files)
    assert findings(env, "bitsandbytes", gpu="RTX 5090") == []
    (finding,) = findings(env, "bitsandbytes", gpu="RTX 5090", variables={"BNB_CUDA_VERSION": "124"})
    assert (finding["severity"], commands(finding)) == ("error", "unset BNB_CUDA_VERSION")


def test_code_that_cannot_be_read_is_named_and_not_judged(env, libraries):
    add(env, libraries, fatbin("sm_90"), b"\x50\xed\x55\xba" + b"\xff" * 60)
    done = run(env, "check", "--verbose")
    assert done.returncode == 0
    assert "a library of acme has GPU code" in done.stdout


def test_the_table_has_a_mark_for_each_gpu(env, libraries):
    add(env, libraries, fatbin("sm_80 compute_80"))
    more = ("--target-gpu", "T4", "--target-gpu", "H100")
    lines = [" ".join(line.split()) for line in run(env, "check", "--verbose", *more).stdout.splitlines()]
    at = lines.index("GPU code:")
    assert lines[at + 1 : at + 4] == [
        "Package CUDA sm_75 sm_90 sm_80 Architectures",
        "torch 2.5.1+cu124 12.4 ✓ ✓ ✓ 50 60 70 75 80 86 90",
        "acme 1.0 12.4 ✗ ~ ✓ 80 PTX 80",
    ]


def test_a_report_hides_a_private_package(env, libraries):
    files = {"zorblax/libkernels.so": libraries.make(fatbin("sm_90"))}
    env.add("zorblax-kernels", "1.0", files=files)
    report = run(env, "report").stdout
    assert "GPU code" in report
    assert "has no kernels for A100" in report
    assert "zorblax" not in report


@pytest.mark.parametrize(("archs", "errors"), [("gfx90a", 1), ("gfx90a gfx942", 0), ("gfx9-4-generic", 0)])
def test_amds_targets_are_judged_too(archs, errors):
    facts = snapshot(
        torch=Torch("2.9.1+rocm6.4", "rocm", hip="6.4.0", archs=("gfx90a", "gfx942")),
        target=Target((Gpu("MI300X", "amd", "gfx942"),)),
        gpu_code=(GpuCode("acme", "1.0", "rocm", (KernelGroup(tuple(archs.split())),), follows_torch=True),),
    )
    found = [(each.id, each.subjects) for each in faults(facts) if each.severity == "error"]
    assert found == [("rocm-gfx-unsupported", ("acme",))] * errors


@pytest.mark.parametrize("name", ["cupy-rocm-5-0", "cupy"])
def test_a_framework_built_for_amd_is_advised_as_any_package_is(name):
    facts = snapshot(
        torch=Torch("2.9.1+rocm6.4", "rocm", hip="6.4.0", archs=("gfx942",)),
        target=Target((Gpu("MI300X", "amd", "gfx942"),)),
        gpu_code=(GpuCode(name, "13.3.0", "rocm", (KernelGroup(("gfx90a",)),)),),
    )
    (finding,) = (each for each in faults(facts) if each.severity == "error")
    assert [fix.summary for fix in finding.fixes] == [f"install a build of {name} for gfx942, or compile it for that"]


def test_a_package_named_after_torch_keeps_the_fix_that_names_it():
    facts = snapshot(
        torch=None,
        variables={"CUDA_FORCE_PTX_JIT": "1"},
        target=Target((Gpu("A100", arch="sm_80"),)),
        gpu_code=(GpuCode("torch-scatter", "2.1.2", groups=(KernelGroup(("sm_80",)),)),),
    )
    (finding,) = (each for each in faults(facts) if each.id == "gpu-arch-unsupported")
    assert (UnsetVariable("CUDA_FORCE_PTX_JIT"),) in [fix.steps for fix in finding.fixes]


def test_a_generic_target_runs_only_on_its_family():
    assert how_it_runs(["gfx11-generic"], "gfx1151") == "cubin"
    assert how_it_runs(["gfx11-generic"], "gfx1200") is None


def test_a_torch_that_lists_no_architectures_is_read_from_its_code(tmp_path):
    common = fatbin("sm_70 sm_80 compute_80")
    gpu_library(tmp_path / "lib/libtorch_cuda.so", common, common, fatbin("sm_80 sm_90a"))
    assert compiled_archs(Host({}), str(tmp_path), "cuda") == ("sm_70", "sm_80", "compute_80")
