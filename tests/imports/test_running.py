"""What is imported, in which process, and what the import may touch."""

import json
import socket

import pytest

from support.imports import imported, left_out, problems


def test_what_nothing_requires_is_imported_with_cycles_and_extras_understood(packages):
    packages.add("app", requires=["base[fast]", 'winonly; sys_platform == "win32"'])
    packages.add("base", requires=['speedups; extra == "fast"', 'plots; extra == "plots"'])
    for name in ("speedups", "plots", "winonly"):
        packages.add(name)
    packages.add("hen", requires=["egg"])
    packages.add("egg", requires=["hen"])
    packages.add("scikit-thing", module="skthing", files={"examples/__init__.py": "1 / 0"})
    result = packages.check()
    assert imported(result) == ["app", "egg", "hen", "plots", "scikit-thing", "winonly"]
    assert "2 other packages ran only as far as these import them" in packages.run("check").stdout


@pytest.mark.parametrize(
    ("file", "text", "code"),
    [
        ("pyproject.toml", "[project]\ndependencies = ['Base>=1']", 1),
        ("pyproject.toml", "[tool.poetry.dependencies]\nbase = '*'", 1),
        ("requirements.txt", "base  # for the data\n", 1),
        ("requirements.txt", "app==1.0\nbase==1.0\n", 0),
        ("pyproject.toml", "[project", 0),
    ],
)
def test_the_projects_own_file_names_more(packages, file, text, code):
    packages.add("app", requires=["base"])
    packages.add("base", "import yaml")
    packages.write(file, text)
    assert packages.check().returncode == code


def test_a_conda_packages_dependency_was_not_asked_for(packages):
    records = packages.environment.prefix / "conda-meta"
    records.mkdir()
    for name, depends in {"app": ["py-base >=1"], "py-base": []}.items():
        info = packages.add(name.removeprefix("py-"))
        (info / "INSTALLER").write_text("conda")
        files = [str(info.relative_to(packages.environment.prefix) / "METADATA")]
        (records / f"{name}-1.0-0.json").write_text(json.dumps({"depends": depends, "files": files}))
    assert imported(packages.check()) == ["app"]


def test_a_failure_that_only_an_earlier_import_causes_is_none(packages):
    packages.add("hub", "def download(): pass")
    packages.add("aardvark", "import hub\ndel hub.download", requires=["hub"])
    packages.add("zebra", "from hub import download", requires=["hub"])
    result = packages.check()
    assert (problems(result), imported(result)) == ([], ["aardvark", "zebra"])


@pytest.mark.parametrize(
    ("shim", "use"),
    [
        ("import hub\nhub.gone = 1", "from hub import gone"),
        ("import sys, hub\nsys.modules['hub.gone'] = hub", "import hub.gone"),
    ],
)
def test_an_earlier_packages_shim_hides_no_failure(packages, shim, use):
    packages.add("hub")
    packages.add("aardvark", shim, requires=["hub"])
    packages.add("zebra", use, requires=["hub"])
    assert problems(packages.check()) == [("error", "package-mismatch", {"zebra", "hub"})]


def test_a_hang_costs_only_its_own_packages_and_is_named(packages):
    packages.add("sleeper", "import time\ntime.sleep(600)")
    for name, source in {"alpha": "import sleeper", "beta": "import sleeper", "zebra": ""}.items():
        packages.add(name, source, requires=["sleeper"])
    result = packages.check("--timeout", "4")
    assert (result.returncode, imported(result), list(left_out(result))) == (3, ["zebra"], ["alpha", "beta"])
    assert "no progress in sleeper" in left_out(result)["beta"]


def test_a_time_out_names_what_was_left_out(packages):
    slow = {f"alpha/part{number}.py": "import time\ntime.sleep(1)" for number in range(30)}
    packages.add("alpha", "".join(f"import alpha.part{number}\n" for number in range(30)), files=slow)
    packages.add("zebra")
    result = packages.check("--timeout", "4")
    assert (result.returncode, list(left_out(result))) == (3, ["alpha", "zebra"])


def test_an_import_reaches_neither_the_network_nor_the_users_files(packages):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        source = f"""
            import os, pathlib, socket, sys
            assert sys.stdin.read() == "" and os.environ["HF_HUB_OFFLINE"] == "1"
            for folder in (pathlib.Path.home(), pathlib.Path(), pathlib.Path(os.environ["XDG_CACHE_HOME"])):
                (folder / "cache").mkdir(exist_ok=True)
            try:
                socket.create_connection({server.getsockname()})
            except OSError:
                pass
        """
        packages.add("polite", source)
        packages.add("caller", f"import socket\nsocket.create_connection({server.getsockname()})")
        packages.add("writer", "open(__file__ + '.log', 'w')")
        before = sorted(packages.home.parent.rglob("*"))
        result = packages.check()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert sorted(packages.home.parent.rglob("*")) == before
    assert (result.returncode, problems(result), imported(result)) == (0, [], ["polite"])
    assert all("may not use the network or write" in left_out(result)[name] for name in ("caller", "writer"))


def test_a_failure_for_want_of_the_users_settings_is_none(packages):
    source = """
        import pathlib
        settings = pathlib.Path.home() / "backend.txt"
        if not settings.exists():
            settings.write_text("yaml")
        __import__(settings.read_text())
    """
    packages.add("app", source)
    assert packages.check().returncode == 1
    (packages.home / "backend.txt").write_text("json")
    assert packages.check().returncode == 0


def test_quick_imports_nothing_and_says_so(packages):
    packages.add("app", "import yaml")
    result = packages.run("check", "--quick")
    assert result.returncode == 0
    assert "--quick reads files and imports nothing" in result.stdout


def test_an_editable_install_is_found_through_its_path_and_what_it_requires_was_asked_for(packages):
    packages.add("base")
    packages.write("src/mine/__init__.py", "from base import gone")
    packages.write("src/tests/__init__.py", "1 / 0")
    info = packages.environment.add("my-project", "1", ["base"], {"_editable.pth": f"{packages.project}/src\n"})
    (info / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
    result = packages.check()
    assert (problems(result), imported(result)) == ([("error", "package-mismatch", {"my-project", "base"})], ["base"])
