import pytest

from envdoctor.fixes.commands import CommandWriter
from envdoctor.model.fix import SetVariable, UnsetVariable
from envdoctor.model.python import Interpreter
from envdoctor.model.runtime import Torch
from envdoctor.model.system import System
from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor_checks.common.system_packages import install_hint
from support.snapshots import judge, snapshot

CUDA = Torch("2.5.1+cu124", "cuda", "12.4")
CPU = Torch("2.13.0+cpu", "cpu")
GCC = Compiler("gcc", "12.2.0")
IDS = ("toolkit-missing", "toolkit-mismatch", "host-compiler")


def findings(torch=CUDA, require=(), facts=None, **tools):
    toolchain = Toolchain(**{"toolkit": Toolkit("12.4"), "cxx_compiler": GCC, "nvcc_compiler": GCC} | tools)
    report = judge(snapshot(torch=torch, toolchain=toolchain, **facts or {}), require)
    return [finding for finding in report.findings if finding.id in IDS]


def outline(*args, **options):
    return [(finding.id, finding.severity) for finding in findings(*args, **options)]


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ({"toolkit": None}, "toolkit-missing"),
        ({"toolkit": Toolkit(None, "/wheel", "/wheel/bin/ptxas")}, "toolkit-missing"),
        ({"toolkit": Toolkit("12.4", "/usr/local", has_headers=False)}, "toolkit-missing"),
        ({"toolkit": Toolkit("11.8", has_headers=False)}, "toolkit-mismatch"),
        ({"cxx_compiler": None}, "host-compiler"),
        ({"nvcc_compiler": Compiler("gcc", "14.1.0")}, "host-compiler"),
        ({"nvcc_compiler": None, "broken_variables": ("CC",)}, "host-compiler"),
        ({"cxx_compiler": Compiler("gcc", "8.5.0"), "oldest_compilers": {"gcc": "9"}}, "host-compiler"),
        ({"cxx_compiler": Compiler("gcc", "9.4.0"), "cxx_standard": 20}, "host-compiler"),
        ({"facts": {"python": Interpreter("3.12.7", has_headers=False)}}, "host-compiler"),
    ],
)
def test_faults_are_info_until_build_is_required(tools, expected):
    assert outline(**tools) == [(expected, "info")]
    assert outline(require=["build"], **tools) == [(expected, "error")]
    assert findings(**tools)[0].fixes


def test_another_minor_version_never_blocks():
    assert outline(require=["build"], toolkit=Toolkit("12.6")) == [("toolkit-mismatch", "info")]


@pytest.mark.parametrize(
    "options",
    [
        {"nvcc_compiler": Compiler("gcc", "13.3.0")},
        {"nvcc_compiler": Compiler("other"), "cxx_compiler": Compiler("other"), "cxx_standard": 20},
        {"nvcc_compiler": Compiler("gcc", "14.1.0"), "toolkit": Toolkit("12.4", newest_compilers={"gcc": "14"})},
        {
            "nvcc_compiler": Compiler("gcc", "14.1.0"),
            "facts": {"variables": {"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}},
        },
        {"torch": CPU, "toolkit": None},
        {"torch": CPU, "toolkit": Toolkit("11.8")},
        {"torch": None, "cxx_compiler": None},
        {"cxx_compiler": None, "facts": {"origin": "pasted"}},
    ],
)
def test_no_fault(options):
    assert findings(require=["build"], **options) == []


def test_a_cpu_torch_needs_the_compiler_for_torch_compile():
    [finding] = findings(CPU, cxx_compiler=None, broken_variables=("CXX",))
    assert (finding.severity, finding.blocks) == ("warning", ("compile", "build"))
    assert finding.fixes[0].steps == (UnsetVariable("CXX"),)


def test_the_fix_takes_the_best_installed_toolkit():
    others = tuple(Toolkit(version, f"/cuda-{version}", has_headers=True) for version in ("12.8", "12.4", "11.8"))
    [finding] = findings(toolkit=Toolkit("13.0"), other_toolkits=others)
    assert finding.fixes[0].steps == (SetVariable("CUDA_HOME", "/cuda-12.4"),)


@pytest.mark.parametrize(
    ("system", "kind", "tool", "expected"),
    [
        (System("linux", family=("ubuntu",)), "venv", "python-headers", "sudo apt-get install -y python3.12-dev"),
        (System("linux", family=("rocky", "rhel"), is_root=True), "venv", "c++-compiler", "dnf install -y gcc-c++"),
        (System("linux", family=("alpine",), is_root=True), "system", "c-compiler", "apk add gcc musl-dev"),
        (System("linux", family=("debian",)), "conda", "c-compiler", "conda install --yes -c conda-forge c-compiler"),
        (System("macos"), "conda", "c++-compiler", "xcode-select --install"),
    ],
)
def test_install_hints(system, kind, tool, expected):
    facts = snapshot(system=system, python=Interpreter("3.12.7", kind=kind))
    assert CommandWriter.of(facts).write(install_hint(facts, tool).steps)[-1] == expected


def test_an_unknown_system_gets_words_and_no_guessed_command():
    assert install_hint(snapshot(), "c-compiler").steps == ()
