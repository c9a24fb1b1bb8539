from dataclasses import replace

import pytest

from envdoctor.model.fix import InstallWithConda, Manual, Rename
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.smoke import SmokeResult
from support.dlls import ARM64, X86, dll
from support.gpu_libraries import fatbin
from support.snapshots import ids, judge
from support.windows_hosts import TENSOR, WindowsHost, c10, runtime

WINGET = "winget install Microsoft.VCRedist.2015+.x64"
OLD = "14.28.29325.2"


@pytest.fixture
def host(tmp_path, monkeypatch):
    return WindowsHost(tmp_path, monkeypatch)


def vision(host, imports, version="0.20.1+cpu"):
    host.add("torchvision", version, files={"torchvision/__init__.py": "", "torchvision/_C.pyd": dll(imports)})


def test_a_sound_torch_needs_no_child(host):
    host.install_torch(shm=dll({"C10.DLL": [TENSOR, "#1"], "nvcuda.dll": ["cuInit"]}, delayed={"absent.dll": ["f"]}))
    vision(host, {"c10.dll": [TENSOR]})
    assert host.faults() == []
    assert host.questions == []
    assert [(copy.name, copy.version) for copy in host.snapshot().loading.libraries] == [
        ("msvcp140.dll", "14.44.35211.0")
    ]


def test_an_absent_runtime_is_one_finding(host):
    host.install_torch(c10=c10({"VCRUNTIME140_1.dll": ["f"]}), shm=c10())
    (host.system / "msvcp140.dll").unlink()
    [found] = host.faults()
    assert found.title == "torch cannot be imported: msvcp140.dll of the Visual C++ runtime cannot be found"
    assert found.evidence == (
        "c10.dll needs msvcp140.dll, which the loader cannot find",
        "c10.dll needs vcruntime140_1.dll, which the loader cannot find",
        f"it looked in {host.site / 'torch' / 'lib'}, {host.prefix}, {host.system}, PATH",
    )
    assert [fix.commands for fix in found.fixes] == [(WINGET,)]


@pytest.mark.parametrize("folder", ["py", "py/Library/bin", "py/Lib/site-packages/torch/lib", "tools"])
def test_the_runtime_is_found_where_torch_looks(host, folder):
    host.install_torch()
    (host.system / "msvcp140.dll").unlink()
    host.write(host.folder / folder / "MSVCP140.DLL", runtime())
    assert host.faults() == []


def test_windows_has_the_last_word_on_a_dll_that_no_folder_has(host):
    host.install_torch(shm=dll({"elsewhere.dll": ["f"]}))
    [found] = host.faults()
    assert found.title == "torch cannot be imported: elsewhere.dll cannot be found"
    assert "add its folder to PATH" in found.fixes[0].summary
    host.answers["elsewhere.dll"] = 0
    assert host.faults() == []


@pytest.mark.parametrize(("error", "expected"), [(0, []), (126, ["library-missing"])])
def test_another_makers_runtime_is_judged_by_whether_it_loads(host, error, expected):
    host.install_torch()
    host.write(host.system / "msvcp140.dll", runtime("14.0.0.0", exports=["other"], linker=(2, 39)))
    host.answers["msvcp140.dll"] = error
    assert [found.id for found in host.faults()] == expected


def test_torch_2_4_0_is_moved_past_libomp140(host):
    host.install_torch("2.4.0+cpu", fbgemm=dll({"libomp140.x86_64.dll": ["omp_get_thread_num"]}))
    [found] = host.faults()
    assert found.evidence[0] == "fbgemm.dll needs libomp140.x86_64.dll, which the loader cannot find"
    assert [fix.commands for fix in found.fixes] == [("python.exe -m pip install torch==2.4.1",)]
    host.write(host.system / "libomp140.x86_64.dll", dll())
    assert host.faults() == []


def test_torch_without_the_intel_wheels_that_it_requires(host):
    host.install_torch("2.3.0+cpu", shm=dll({"mkl_intel_thread.1.dll": ["f"], "libiomp5md.dll": ["#1"]}))
    [found] = host.faults()
    assert found.fixes[0].summary == "install what torch requires"


@pytest.mark.parametrize("error", [1114, 998, "crash"])
def test_an_older_runtime_counts_when_windows_fails_to_start_the_dll(host, error):
    host.install_torch(c10=c10(linker=(14, 42)))
    host.write(host.system / "msvcp140.dll", runtime(OLD))
    host.answers["c10.dll"] = error
    [found] = host.faults()
    assert (found.id, found.fixes[0].commands) == ("visual-cpp-too-old", (WINGET,))
    assert found.title.endswith(f"the Visual C++ runtime is too old (msvcp140.dll {OLD})")


@pytest.mark.parametrize("error", [0, 1455])
def test_an_older_runtime_that_is_not_the_trouble(host, error):
    host.install_torch(c10=c10(linker=(14, 42)))
    host.write(host.system / "msvcp140.dll", runtime("14.40.33810.0"))
    host.answers["c10.dll"] = error
    assert host.faults() == []


def test_an_old_copy_beside_python_is_moved_aside(host):
    host.install_torch()
    old = str(host.write(host.prefix / "msvcp140.dll", runtime(OLD, exports=["other"])))
    aside = Rename(old, f"{old}.old")
    [found] = host.faults()
    assert (found.id, found.fixes[0].steps) == ("visual-cpp-too-old", (aside,))
    (host.system / "msvcp140.dll").unlink()
    assert host.faults()[0].fixes[0].steps == (Manual(WINGET), aside)


def test_condas_old_copy_is_updated_by_conda(host):
    host.install_torch()
    host.conda_package("vs2015_runtime-14.28-0", {"msvcp140.dll": runtime(OLD, exports=["other"])})
    assert host.faults()[0].fixes[0].steps == (InstallWithConda(("vc14_runtime=14.44",), None, reinstall=True),)


def test_a_copy_for_another_processor_is_passed_over(host):
    host.install_torch()
    host.write(host.prefix / "msvcp140.dll", runtime(OLD, machine=X86))
    assert host.faults() == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"x" * 99, "is not a DLL"), (dll(machine=ARM64), "is built for arm64")],
    ids=["damaged", "foreign"],
)
def test_an_unusable_dll_of_torch(host, data, reason):
    host.install_torch(shm=data)
    host.answers["shm.dll"] = 193
    [found] = host.faults()
    assert found.title == f"torch cannot be imported: shm.dll {reason}"
    assert found.fixes[0].summary.startswith("reinstall torch")


@pytest.mark.parametrize("kept", [None, 0, 200], ids=["deleted", "emptied", "cut"])
def test_a_lost_dll_that_torch_needs_is_one_finding(host, kept):
    host.install_torch(fbgemm=dll({"asmjit.dll": ["f"]}), asmjit=dll(exports=["f"]))
    host.answers["asmjit.dll"] = 126
    (host.site / "torch/lib/asmjit.dll").unlink()
    if kept is not None:
        host.write(host.site / "torch/lib/asmjit.dll", dll(exports=["f"])[:kept])
    assert [(found.id, found.severity) for found in host.faults()] == [("install-damaged", "error")]


def test_a_dll_left_over_from_another_torch(host):
    host.install_torch()
    stray = str(host.write(host.site / "torch" / "lib" / "c10_cuda.dll", dll({"c10.dll": ["?gone@c10@@YAXXZ"]})))
    [found] = host.faults()
    assert found.title == "torch cannot be imported: c10_cuda.dll is left over from another install"
    assert found.fixes[0].steps == (Rename(stray, f"{stray}.old"),)


def test_a_companion_is_named_by_its_symbols_whatever_its_version_says(host):
    host.install_torch()
    vision(host, {"c10.dll": [TENSOR, "?newer@c10@@YAXXZ", "#9"]})
    [found] = host.faults()
    assert (found.id, found.basis) == ("torch-companion-mismatch", "inspected")
    assert (
        found.evidence[0] == "torchvision/_C.pyd needs ?newer@c10@@YAXXZ and 1 more, which this torch does not provide"
    )
    assert "torchvision==0.20.1" in found.fixes[0].commands[0]


def test_a_cuda_companion_beside_a_cpu_torch(host):
    host.install_torch()
    vision(host, {"c10.dll": [TENSOR], "c10_cuda.dll": ["f"], "cudart64_12.dll": ["g"]}, "0.20.1+cu124")
    [found] = host.faults()
    assert found.title == "torchvision 0.20.1+cu124 will not load: it is built for CUDA 12.4"


def test_a_package_may_bring_its_dlls_in_a_folder_of_its_own(host):
    host.install_torch()
    module = dll({"c10.dll": [TENSOR], "zlib-1a2b.dll": ["inflate"]})
    host.add("acme", "1.0", ["torch"], {"acme/_C.cp311-win_amd64.pyd": module, "acme.libs/zlib-1a2b.dll": dll()})
    assert host.faults() == []


@pytest.mark.parametrize(("arch", "expected"), [("sm_89", []), ("sm_70", ["gpu-arch-unsupported"])])
def test_the_gpu_code_in_a_packages_dll_is_judged(host, arch, expected):
    host.install_torch("2.5.1+cu124", c10_cuda=dll(exports=["f"]))
    module = dll({"c10.dll": [TENSOR], "c10_cuda.dll": ["f"]}, sections={".nv_fatb": fatbin("sm_80 sm_90")})
    host.add("acme", "1.0", ["torch"], {"acme/__init__.py": "from . import _C", "acme/_C.cp311-win_amd64.pyd": module})
    facts = replace(host.snapshot(), target=Target((Gpu("GPU", "nvidia", arch),), "566.36"))
    assert [found.id for found in judge(facts).findings if "acme" in found.subjects] == expected


def test_onnxruntime_without_torch_lacks_the_runtime_too(host):
    host.add("onnxruntime", "1.20.1", files={"onnxruntime/capi/onnxruntime_pybind11_state.pyd": c10()})
    (host.system / "msvcp140.dll").unlink()
    titles = [found.title for found in host.faults()]
    assert "onnxruntime will fail to load: msvcp140.dll of the Visual C++ runtime cannot be found" in titles


@pytest.fixture
def with_mkl(host):
    host.install_torch(libiomp5md=dll())
    host.conda_package("intel-openmp-2023.1.0-0", {"Library/bin/libiomp5md.dll": dll()})
    host.conda_package("blas-1.0-mkl", {})
    return host


def test_two_openmp_runtimes_are_a_risk_until_they_are_tried(with_mkl):
    with_mkl.add("numpy", "1.26.4", installer="conda")
    [found] = with_mkl.faults()
    assert (found.id, found.severity) == ("openmp-duplicate", "warning")
    assert found.fixes[0].commands[0].endswith("-m pip install --force-reinstall --no-deps numpy==1.26.4")
    facts = with_mkl.snapshot()
    passed, failed = (SmokeResult("openmp", "numpy", "import", outcome) for outcome in ("passed", "failed"))
    assert "openmp-duplicate" not in ids(judge(replace(facts, smoke=(passed,))))
    assert ids(judge(replace(facts, smoke=(failed,))), "error") == ["openmp-duplicate"]


@pytest.mark.parametrize(
    ("installer", "variables"),
    [("pip", {}), ("conda", {"KMP_DUPLICATE_LIB_OK": "TRUE"}), ("conda", {"MKL_THREADING_LAYER": "SEQUENTIAL"})],
)
def test_a_second_openmp_that_does_no_harm(with_mkl, installer, variables):
    with_mkl.add("numpy", "1.26.4", installer=installer)
    with_mkl.variables |= variables
    assert with_mkl.faults() == []
