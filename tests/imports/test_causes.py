"""Each kind of failed import, made with real packages in a real environment."""

import pytest

from support.cli import run_envdoctor
from support.imports import imported, lazy, left_out, problems

HUB = """
class Client:
    def __init__(self, token=None): pass
def download(repo): pass
def register(name): raise ValueError(f"{name} is registered already")
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("from hub import cached_download", "it needs cached_download from hub, which hub 2.0 lacks"),
        ("import hub\nhub.cached_download", "it needs cached_download from hub, which hub 2.0 lacks"),
        ("import hub.folders", "it needs hub.folders, which hub 2.0 lacks"),
        ("from hub import Client\nClient().login", "it needs Client.login from hub, which hub 2.0 lacks"),
        ("from hub import download as get\nget('a', mirror=1)", "it uses download in a way that hub 2.0 does not"),
        ("import hub\nhub.register('a')", "it uses hub in a way that hub 2.0 does not accept"),
        ("raise ImportError('app needs Hub 1.5 or less')", "it refuses hub 2.0"),
        ("try:\n from hub import a\nexcept ImportError as e:\n raise RuntimeError('oh') from e", "needs a from hub"),
        ("try:\n from hub import a\nexcept ImportError:\n raise SystemExit('oh')", "needs a from hub"),
        ("try:\n import speedups\nexcept ImportError:\n from hub import a", "needs a from hub"),
    ],
)
def test_a_mismatch_names_who_asked_for_what_and_whose_it_is(packages, source, words):
    packages.add("hub", HUB, "2.0")
    packages.add("app", source, requires=["hub"])
    result = packages.check()
    assert (result.returncode, problems(result)) == (1, [("error", "package-mismatch", {"app", "hub"})])
    finding = result.finding("package-mismatch")
    assert (finding["title"], finding["basis"]) == ("app 1.0 cannot be imported", "observed")
    assert words in finding["evidence"][0]
    assert finding["evidence"][1].startswith("app/__init__.py:")


def test_a_violated_requirement_is_named_and_only_where_it_is_the_cause(packages):
    packages.add("hub", HUB, "2.0")
    packages.add("other", version="9")
    packages.add("app", "from hub import gone", requires=["hub<2", "other<2"])
    packages.add("works", "import hub", requires=["hub<1"])
    result = packages.check()
    assert problems(result) == [("error", "requirement-unmet", {"app", "hub"})]
    finding = result.finding("requirement-unmet")
    assert "app 1.0 requires hub<2, but 2.0 is installed" in finding["evidence"]
    assert any(fix["commands"] and fix["commands"][0].endswith(" app==1.0") for fix in finding["fixes"])


@pytest.mark.parametrize(("module", "blamed"), [("yaml", {"pyyaml"}), ("PIL.Image", {"pillow"}), ("nobodys", set())])
def test_an_absent_module_is_named_by_its_distribution_and_never_guessed(packages, module, blamed):
    packages.add("app", f"import {module}")
    assert problems(packages.check()) == [("error", "package-missing", {"app", *blamed})]


def test_a_module_that_a_release_dropped_is_a_mismatch(packages):
    packages.add("setuptools", version="84.0")
    packages.add("app", "import pkg_resources")
    assert problems(packages.check()) == [("error", "package-mismatch", {"app", "setuptools"})]


def test_a_module_absent_from_a_shared_namespace_is_missing(packages):
    packages.add("google-auth", module="google/auth")
    packages.add("app", "import google.protobuf")
    result = packages.check()
    assert problems(result) == [("error", "package-missing", {"app", "protobuf"})]
    assert imported(result) == ["google-auth"]


@pytest.mark.parametrize(
    ("source", "id", "words"),
    [
        ("import ctypes\nctypes.CDLL('libnowhere.so.3')", "library-missing", "libnowhere.so.3"),
        ("raise OSError('PortAudio library not found')", "library-missing", "system library PortAudio"),
        ("from collections import Mapping", "package-mismatch", "Mapping from collections, which Python 3."),
        ("print 'hello'", "package-mismatch", "cannot read"),
        ("import ctypes\nctypes.string_at(0)", "smoke-failed", "Python crashed while it was importing app"),
    ],
)
def test_faults_of_one_package(packages, source, id, words):
    packages.add("app", source)
    packages.add("zebra")
    result = packages.check()
    assert (problems(result), imported(result)) == ([("error", id, {"app"})], ["zebra"])
    assert words in result.finding(id)["evidence"][0]


def test_numpys_abi_is_blamed_on_the_compiled_package(packages):
    packages.add("numpy", version="2.1.0")
    packages.add("thinc", "raise ValueError('numpy.dtype size changed, may indicate binary incompatibility')")
    packages.add("app", "import thinc", requires=["thinc", "numpy"])
    assert problems(packages.check()) == [("error", "numpy-abi", {"app", "thinc", "numpy"})]


# As `PyErr_Print` does in NumPy's `import_array`.
PRINTS = "import sys\nsys.excepthook(AttributeError, AttributeError({!r}), None)\n"


def test_a_module_that_carries_on_without_numpys_interface_is_an_error(packages):
    packages.add("numpy", version="2.1.0")
    packages.add("chem", "import chem.core", files={"chem/core.py": PRINTS.format("_ARRAY_API not found")})
    result = packages.check()
    assert problems(result) == [("error", "numpy-abi", {"chem", "numpy"})]
    assert result.finding("numpy-abi")["title"] == "chem 1.0 imports, but a part of it cannot use this NumPy"


@pytest.mark.parametrize(
    "source",
    [PRINTS.format("_ARRAY_API not found") + "raise ImportError", PRINTS.format("no such setting")],
    ids=["done without", "another error"],
)
def test_an_optional_module_that_only_prints_an_error_is_no_fault(packages, source):
    packages.add("numpy", version="2.1.0")
    packages.add("speedups", source)
    packages.add("frames", "try: import speedups\nexcept ImportError: pass", requires=["speedups", "numpy"])
    assert problems(packages.check()) == []


@pytest.mark.parametrize(
    "harm", [lambda file: file.unlink(), lambda file: file.write_text(""), lambda file: file.write_text("def (")]
)
def test_a_lost_file_is_damage_and_no_mismatch(packages, harm):
    packages.add("hub", files={"hub/files.py": "def download(): pass\n"})
    packages.add("app", "from hub.files import download", requires=["hub"])
    harm(packages.site / "hub/files.py")
    result = packages.check()
    assert problems(result) == [("error", "install-damaged", {"app", "hub"})]
    assert result.finding("install-damaged")["fixes"][0]["commands"][0].endswith("--no-deps hub==1.0")


def test_a_stray_file_on_the_path_is_a_shadow(packages):
    packages.add("hub", HUB)
    packages.add("app", "from hub import download", requires=["hub"])
    packages.write("lib/hub.py", "")
    result = packages.check(env={"PYTHONPATH": packages.project / "lib"})
    assert problems(result) == [("error", "package-shadowed", {"app", "hub"})]
    assert "lib/hub.py comes before the installed hub 1.0" in result.finding("package-shadowed")["evidence"][0]


def test_ten_that_fall_with_one_cause_are_one_finding_beside_an_independent_one(packages):
    packages.add("hub", HUB)
    packages.add("base", "from hub import gone", requires=["hub"])
    users = {f"user{number}" for number in range(10)}
    for name in users:
        packages.add(name, "import base", requires=["base"])
    packages.add("zebra", "import yaml")
    result = packages.check()
    assert problems(result) == [
        ("error", "package-mismatch", {"base", "hub", *users}),
        ("error", "package-missing", {"zebra", "pyyaml"}),
    ]
    assert result.finding("package-mismatch")["title"] == "user0, user1, user2 and 7 more cannot be imported"


def test_what_falls_with_torch_is_part_of_torchs_finding(packages):
    packages.environment.add_torch("2.5.1+cpu", init="from typing_extensions import TypeIs")
    packages.add("typing-extensions", version="4.0")
    packages.add("app", "import torch", requires=["torch"])
    result = packages.check()
    assert problems(result) == [("error", "package-mismatch", {"torch", "typing-extensions", "app"})]
    assert result.json["capabilities"]["device"]["state"] == "broken"


def test_a_lazy_package_is_touched_level_by_level(packages):
    packages.add("hub", HUB)
    files = {"app/inner/__init__.py": lazy(leaf="leaf"), "app/inner/leaf.py": "from hub import gone"}
    packages.add("app", lazy(inner="inner"), requires=["hub"], files=files)
    result = packages.check()
    assert problems(result) == [("error", "package-mismatch", {"app", "hub"})]
    assert result.finding("package-mismatch")["title"] == "app 1.0 imports, but `from app.inner import leaf` fails"


def test_a_package_that_switches_torch_off_is_an_error(packages):
    packages.site.joinpath("torch.py").write_text("")
    packages.add("models", "def is_torch_available(): return False")
    assert ("error", "package-mismatch", {"models", "torch"}) in problems(packages.check())
    assert "package-mismatch" not in packages.check(env={"USE_TORCH": "0"}).ids()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise RuntimeError('No CUDA GPUs are available')", "needs a GPU"),
        ("import ctypes\nctypes.CDLL('/nowhere/libcuda.so.1')", "needs a GPU"),
        ("import os\nos.environ['DISPLAY']", "needs a display"),
        ("import os\nos.environ['ACME_SERVER']", "credentials or settings"),
        ("raise ValueError('set an API key first')", "credentials or settings"),
        ("import tensorflow", "for use with tensorflow"),
        ("import napari", "for use with napari"),
        ("import os, sys\nprint('could not connect to display', file=sys.stderr, flush=True)\nos.abort()", "a display"),
    ],
)
def test_what_a_build_machine_lacks_is_named_and_no_finding(packages, source, reason):
    info = packages.add("app", source)
    (info / "entry_points.txt").write_text("[napari.manifest]\napp = app:napari.yaml\n")
    result = packages.check()
    assert (result.returncode, problems(result)) == (0, [])
    assert reason in left_out(result)["app"]


def test_optional_parts_and_unused_modules_are_no_error(packages):
    strays = dict.fromkeys(("tests/__init__.py", "setup.py", "app/contrib.py", "helper.py"), "import nobodys")
    packages.add("app", lazy(plots="plots"), requires=["unused"], files={"app/plots.py": "import matplotlib", **strays})
    packages.add("unused", "import nobodys")
    packages.add("server", "import yaml", requires=['pyyaml; extra == "config"'])
    result = packages.check()
    assert (result.returncode, problems(result)) == (0, [("warning", "package-missing", {"server", "pyyaml"})])
    assert imported(result) == ["app"]
    deep = packages.check("--deep")
    assert (deep.returncode, ("warning", "package-missing", {"unused"}) in problems(deep)) == (0, True)


def test_a_redacted_report_reads_back_to_the_same_cause(packages):
    packages.add("huggingface-hub", version="2.0")
    packages.add("acme-secret", "from huggingface_hub import cached_download", requires=["huggingface-hub"])
    report = packages.run("report").stdout
    assert "acme" not in report
    assert "cached_download" in report.replace("\\", "")
    packages.write("report.md", report)
    finding = run_envdoctor("explain", packages.project / "report.md", "--format", "json").finding("package-mismatch")
    assert finding["packages"] == ["<package-1>", "huggingface-hub"]


def test_what_the_core_of_a_catalogue_lacks_is_not_optional(packages):
    files = {"transformers/modeling.py": "import requests"}
    packages.add("transformers", lazy(PreTrainedModel="modeling"), files=files)
    assert problems(packages.check()) == [("error", "package-missing", {"transformers", "requests"})]


def test_a_backport_that_the_standard_library_hides_is_not_to_blame(packages):
    packages.environment.add("dataclasses", "0.6", files={"dataclasses.py": ""})
    packages.add("app", "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    sizes: list = []")
    assert problems(packages.check()) == [("error", "package-mismatch", {"app"})]
