import pytest

from envdoctor.redaction.snapshots import redact
from support.dlls import dll
from support.messages import findings
from support.snapshots import judge
from support.windows_hosts import WindowsHost, c10

SITE = r"C:\Users\Jo Doe\ComfyUI_windows_portable\python_embeded\Lib\site-packages"
WINGET = "winget install Microsoft.VCRedist.2015+.x64"
CARD = "GPU models and configuration: GPU 0: NVIDIA GeForce RTX 4090\nNvidia driver version: 566.36\n"


def failure(code, file):
    return f'OSError: [WinError {code}] Error loading "{SITE}\\torch\\lib\\{file}" or one of its dependencies.\n'


def report(torch):
    return f"PyTorch version: {torch}\nOS: Microsoft Windows 11 Pro\nPython version: 3.11.9\n"


def test_fbgemm_of_2_4_0_gets_2_4_1():
    [found] = findings(report("2.4.0+cpu") + failure(126, "fbgemm.dll"))
    assert "libomp140.x86_64.dll" in found.title
    assert found.fixes[0].commands == ("python -m pip install torch==2.4.1",)


def test_fbgemm_alone_asks_for_the_version():
    [found] = findings(failure(126, "fbgemm.dll"))
    assert found.fixes[0].summary.startswith("move to torch 2.4.1")
    assert found.evidence[-1].startswith("to decide, check that torch is 2.4.0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (report("2.5.1+cpu") + failure(126, "fbgemm.dll"), "library-missing"),
        ("Microsoft Visual C++ Redistributable is not installed\n" + failure(126, "c10.dll"), "library-missing"),
        (failure(1114, "c10.dll"), "visual-cpp-too-old"),
        (failure(998, "c10.dll"), "visual-cpp-too-old"),
    ],
)
def test_the_runtime_comes_first(text, cause):
    [found] = findings(text)
    assert (found.id, found.fixes[0].commands) == (cause, (WINGET,))


def test_a_missing_ordinal_is_openmps():
    [found] = findings(failure(182, "fbgemm.dll"))
    assert "OpenMP" in found.fixes[0].summary


@pytest.mark.parametrize(
    ("library", "cause"), [("libiomp5md.dll", "openmp-duplicate"), ("libiomp5.dylib", "package-conflict")]
)
def test_two_openmp_runtimes(library, cause):
    [found] = findings(f"OMP: Error #15: Initializing {library}, but found {library} already initialized.")
    assert found.id == cause
    assert "one OpenMP" in found.fixes[0].summary


def test_pypis_cpu_build_is_replaced_from_the_cuda_index():
    [found] = findings(report("2.5.1+cpu") + CARD + "AssertionError: Torch not compiled with CUDA enabled")
    assert found.fixes[0].commands == (
        "python -m pip install torch==2.5.1+cu124 --index-url https://download.pytorch.org/whl/cu124",
    )


def test_triton_is_triton_windows():
    text = report("2.6.0+cu124") + CARD + "RuntimeError: Cannot find a working triton installation."
    [found] = findings(text)
    assert "triton-windows==3.2." in found.fixes[0].commands[0]


def test_a_report_keeps_the_names_of_public_dlls(tmp_path, monkeypatch):
    host = WindowsHost(tmp_path, monkeypatch)
    absent = ("libomp140.x86_64.dll", "VCRUNTIME140_1.dll", "cudnn64_9.dll", "nvToolsExt64_1.dll", "Zorblax.dll")
    host.install_torch("2.4.0+cpu", c10=c10(), fbgemm=dll({name: ["f"] for name in absent}))
    said = str(judge(redact(host.snapshot(), ())[0]).findings).lower()
    assert [name for name in (*absent, "fbgemm.dll", "System32") if name.lower() not in said] == ["Zorblax.dll"]
