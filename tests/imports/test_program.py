"""`--import` and `--source`."""

import json
import tracemalloc

import pytest

from envdoctor.model.imports import Program
from envdoctor.probes.host import Host
from envdoctor.probes.imports.program import ProgramImports
from support.imports import imported, left_out, problems


@pytest.fixture
def packages(packages):
    packages.add(
        "hub", "def download(): pass", files={"hub/old.py": "import yaml", "hub/gpu.py": "assert 0, 'no CUDA'"}
    )
    return packages


@pytest.mark.parametrize(
    ("module", "code", "found"),
    [
        ("hub", 0, []),
        ("json.decoder", 0, []),
        ("hub.old", 1, [("error", "package-missing", {"hub", "pyyaml"})]),
        ("hub.gone", 1, [("error", "package-mismatch", {"hub"})]),
        ("cv2", 1, [("error", "package-missing", {"opencv-python"})]),
        ("hub.gpu", 3, []),
    ],
)
def test_a_named_module_must_import(packages, module, code, found):
    result = packages.check("--import", module)
    assert (result.returncode, problems(result)) == (code, found)


@pytest.mark.parametrize(
    "arguments", [("--import", "os; exit()"), ("--import", "a-b"), ("--source", "gone.py"), ("--source", ".")]
)
def test_bad_arguments_are_refused(packages, arguments):
    result = packages.check(*arguments)
    assert (result.returncode, arguments[1] in result.stderr) == (2, True)


def test_only_a_flag_imports_from_the_working_folder(packages):
    packages.write("mine.py", "import hub")
    assert "mine" in imported(packages.check("--import", "mine"))
    packages.write("pyproject.toml", "[tool.envdoctor]\nimport = ['mine']")
    assert problems(packages.check()) == [("error", "package-missing", set())]


def test_source_is_read_and_only_sure_imports_count(packages):
    source = """
        import contextlib, sys, typing
        import hub, helpers
        from pkg.inner import thing
        open("ran", "w")
        try:
            import apex
        except (OSError, ImportError):
            pass
        with contextlib.suppress(ImportError):
            import ujson
        if typing.TYPE_CHECKING:
            import pandas
        if sys.platform == "win32":
            import winreg
        def log():
            import wandb
    """
    packages.write("main.py", source)
    packages.write("helpers.py", "open('ran', 'w')")
    packages.write("pkg/inner.py", "from . import other")
    packages.write("pkg/other.py", "from hub import download")
    packages.write("unused.py", "import yaml")
    result = packages.check("--source", "main.py")
    assert (result.returncode, problems(result)) == (0, [])
    assert not (packages.project / "ran").exists()
    packages.write("pkg/other.py", "\nfrom hub import download, gone")
    finding = packages.check("--source", "main.py").finding("package-mismatch")
    assert (finding["title"], finding["packages"]) == ("the program will fail at `from hub import gone`", ["hub"])
    assert finding["evidence"][1].startswith("pkg/other.py:2: ImportError")


@pytest.mark.parametrize(
    "source",
    [
        "if __name__ == '__main__':\n    import yaml",
        "try:\n    import yaml\nexcept ImportError:\n    raise SystemExit('install it')",
        "try:\n    import yaml\nexcept KeyError:\n    pass",
        "class Model:\n    import yaml",
    ],
)
def test_an_import_that_only_looks_guarded_counts_even_with_quick(packages, source):
    packages.write("main.py", source)
    assert problems(packages.check("--quick", "--source", "main.py")) == [("error", "package-missing", {"pyyaml"})]


def test_a_folder_with_a_notebook_and_modules_of_its_own(packages):
    packages.write("src/mine/__init__.py", "")
    packages.write("tools/shared.py", "")
    packages.write("scripts/train.py", "import mine, shared")
    packages.write("wandb/run.log", "")
    packages.write("a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": ["!ls\n", "import wandb"]}]}))
    packages.write("pyproject.toml", "[tool.envdoctor]\nsource = ['.']")
    result = packages.check()
    assert problems(result) == [("error", "package-missing", {"wandb"})]
    assert result.finding("package-missing")["evidence"][1].startswith("a.ipynb, cell 1:2: ")


def test_the_programs_own_module_shadows_only_when_it_lacks_what_is_asked(packages):
    packages.write("hub/__init__.py", "")
    packages.write("hub/coco.py", "")
    packages.write("means_it.py", "from hub import coco")
    packages.write("main.py", "from hub import download")
    assert packages.check("--source", "means_it.py").returncode == 0
    assert problems(packages.check("--source", "main.py")) == [("error", "package-shadowed", {"hub"})]


def test_a_script_named_after_the_package_that_it_imports(packages):
    packages.write("hub.py", "from hub import download")
    assert problems(packages.check("--source", "hub.py")) == [("error", "package-shadowed", {"hub"})]


def test_source_that_cannot_be_read_never_passes(packages):
    packages.write("main.py", "def (")
    result = packages.check("--source", "main.py")
    assert (result.returncode, "main.py: not valid" in left_out(result)["source"]) == (3, True)


def test_the_trees_of_a_folder_are_not_held_together(tmp_path):
    def peak(count):
        for number in range(count):
            (tmp_path / f"{number}.py").write_text("from . import a\nx = [" + "1," * 5000 + "]")
        tracemalloc.start()
        try:
            ProgramImports(Host({}), providers=None).add(Program((), (str(tmp_path),), ()))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1) * 2 > peak(10)
