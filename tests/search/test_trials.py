"""`fix --trial` and `fix --until`, with real installers and small wheels."""

import itertools
import re
import signal
import socket
import subprocess

import pytest

from support.cli import COMMAND, clean_environment
from support.witness import contents


def moves(result):
    """The words after `--no-deps` in the plan, and those that it uninstalls, with a minus."""
    words = [command.split() for command in result.json["commands"]]
    removed = [f"-{each[-1]}" for each in words if "uninstall" in each]
    return removed + [pin for each in words if "--no-deps" in each for pin in each[each.index("--no-deps") + 1 :]]


def why_left(result):
    return result.json["left"][0]["fixes"][0]["summary"]


@pytest.mark.parametrize("shop", ["uv", pytest.param("pip", marks=pytest.mark.slow)], indirect=True)
def test_the_newest_release_that_works_is_found_and_the_original_is_untouched(drifted):
    before = contents(drifted.environment.prefix)
    result = drifted.fix("--trial")
    assert (result.returncode, moves(result), result.json["basis"]) == (1, ["hub==1.3"], "observed")
    assert result.json["repairs"] == [{"id": "package-mismatch", "summary": "hub 3.0 back to 1.3"}]
    assert "trial 1: " in result.stderr
    assert any("No GPU took part" in note for note in result.json["notes"])
    assert (contents(drifted.environment.prefix), list(drifted.temp.iterdir())) == (before, [])


@pytest.mark.slow
def test_check_points_to_the_trial_whose_plan_can_be_pasted_applied_and_undone(drifted):
    pointer = drifted.check("--import", "app", env=drifted.env).finding("package-mismatch")["fixes"][0]["commands"]
    assert pointer[0].endswith(f"fix --trial --python {drifted.environment.python} --import app")
    assert "\nhub==1.3\n" in drifted.fix("--trial", format="constraints").stdout
    applied = drifted.fix("--trial", "--apply", "--yes")
    assert (applied.returncode, drifted.versions()) == (0, {"app": "1", "hub": "1.3"})
    assert (drifted.fix("--undo").returncode, drifted.versions()["hub"]) == (0, "3.0")
    subprocess.run(["sh", "-c", drifted.fix("--trial", format="sh").stdout], env=drifted.env, check=True)
    assert drifted.check().returncode == 0


@pytest.mark.slow
def test_what_is_kept_or_pinned_by_the_project_stays(drifted):
    drifted.publish("app-2", "import hub", ["hub"])
    assert moves(drifted.fix("--trial", "--keep", "Hub")) == ["app==2"]
    drifted.write("requirements.txt", "app<2\nhub!=1.3")
    assert moves(drifted.fix("--trial")) == ["hub==1.2"]
    drifted.write("requirements.txt", "app==1")
    drifted.write("pyproject.toml", "[tool.envdoctor]\nkeep = ['hub', 'absent']")
    result = drifted.fix("--trial")
    assert moves(result) == []
    assert "requirements.txt pins it; hub stays, since you keep it" in why_left(result)
    assert "did you mean hub" in drifted.fix("--trial", "--keep", "hubb").stderr


@pytest.mark.slow
def test_what_imported_before_still_does_and_declared_requirements_hold(drifted):
    drifted.publish("hub-1.3", "def download(): pass")
    drifted.publish("hub-3.1", "def upload(): pass")
    drifted.publish("viewer-1", "import hub", ["hub"])
    drifted.publish("viewer-2", "from hub import upload", ["hub"])
    drifted.publish("strict-1", "", ["hub<2"])
    drifted.publish("strict-2", "", ["hub>=2"])
    drifted.install("hub==3.1", "viewer", "strict")
    assert moves(drifted.fix("--trial", "--keep", "app")) == ["hub==1.3", "strict==1", "viewer==1"]
    assert moves(drifted.fix("--trial", "--keep", "app", "--keep", "viewer")) == []


@pytest.mark.slow
def test_one_failure_after_another_is_followed_and_only_known_names_are_added(drifted):
    drifted.publish("pyyaml-6", files={"yaml/__init__.py": ""})
    drifted.publish("stranger-1")
    drifted.publish("app-0", "from hub import download\nimport yaml", ["hub"])
    drifted.publish("other-1", "import stranger")
    drifted.install("app==0", "other")
    result = drifted.fix("--trial", "--keep", "app")
    assert moves(result) == ["hub==1.3", "pyyaml==6"]
    assert "a guess could run a stranger's code" in why_left(result)


@pytest.mark.slow
def test_a_package_is_removed_only_for_anothers_sake(shop):
    shop.publish("extra-1", "from collections import Mapping")
    shop.install("extra")
    assert "no release of extra with a wheel was found to help" in why_left(shop.fix("--trial"))
    shop.publish("app-1", "import importlib.util\nif importlib.util.find_spec('extra'): import extra")
    shop.install("app")
    assert moves(shop.fix("--trial")) == ["-extra"]


@pytest.mark.slow
def test_a_move_that_a_later_one_makes_needless_is_dropped(shop):
    shop.publish("hub-1", "old = 1")
    shop.publish("hub-2")
    shop.publish("app-1", "from hub import old\nfrom collections import Mapping", ["hub"])
    shop.publish("app-2", "import hub", ["hub"])
    shop.install("app==1")
    assert moves(shop.fix("--trial")) == ["app==2"]


@pytest.mark.slow
def test_until_runs_the_copys_own_scripts_and_no_write_reaches_the_original(shop):
    entry = {"tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n"}
    shop.publish(
        "tool-1", "import hub\ndef main():\n    open(hub.__file__, 'a').write('#')\n    hub.old", ["hub"], entry
    )
    shop.publish("hub-1", "old = 1")
    shop.publish("hub-2")
    shop.install("tool")
    before = contents(shop.environment.prefix)
    for command in ("tool", f"{shop.environment.python} -c 'import tool; tool.main()'"):
        result = shop.fix("--until", command)
        assert (result.returncode, moves(result)) == (1, ["hub==1"])
        assert result.stderr.startswith(f"envdoctor: `{command}` will be run once for each trial")
    assert contents(shop.environment.prefix) == before
    working = shop.fix("--until", "python -c 'import tool'")
    assert (working.returncode, moves(working)) == (0, [])


@pytest.mark.slow
def test_until_suspects_what_the_script_imports_when_the_error_names_nobody(shop):
    shop.publish("hub-1", "SIZE = 1")
    shop.publish("hub-2", "SIZE = 2")
    shop.install("hub")
    shop.write("main.py", "import hub\nassert hub.SIZE == 1")
    assert moves(shop.fix("--until", "python main.py")) == ["hub==1"]


@pytest.mark.slow
def test_an_installer_that_overwrites_a_linked_binary_spares_the_original(shop):
    shop.publish("hub-1", "old = 1", files={"shared/libx.so": "theirs"})
    shop.publish("hub-2")
    shop.publish("app-1", "from hub import old", ["hub"], {"shared/libx.so": "ours"})
    shop.install("app")
    shop.fix("--trial", env={"UV_LINK_MODE": "copy"})
    assert (shop.site / "shared/libx.so").read_text() == "ours"


@pytest.mark.slow
def test_a_release_without_a_wheel_is_never_built(drifted):
    for wheel in drifted.wheels.glob("hub-1.[123]*"):
        wheel.unlink()
    drifted.write("hub-1.3/setup.py", f"open({str(drifted.home / 'built')!r}, 'w')")
    subprocess.run(["tar", "czf", drifted.wheels / "hub-1.3.tar.gz", "hub-1.3"], cwd=drifted.project, check=True)
    result = drifted.fix("--trial")
    assert (moves(result), "hub 1.3" in result.stderr, (drifted.home / "built").exists()) == ([], False, False)


def test_the_budget_ends_a_search_and_is_named(drifted):
    result = drifted.fix("--trial", "--max-trials", "1")
    assert (moves(result), result.stderr.count("envdoctor: trial ")) == ([], 1)
    assert "--max-trials" in why_left(result)


@pytest.mark.parametrize("shop", ["uv", "pip"], indirect=True)
@pytest.mark.slow
def test_an_index_that_cannot_be_reached_is_told_before_any_trial(drifted):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/simple"
        variables = {"UV_CONFIG_FILE": None, "UV_DEFAULT_INDEX": url, "PIP_NO_INDEX": None, "PIP_FIND_LINKS": None}
        result = drifted.fix("--trial", env={**variables, "PIP_INDEX_URL": url, "UV_NO_CONFIG": "1"})
    assert (result.returncode, "index cannot be reached" in result.stderr) == (2, True)
    assert "secret" not in result.stderr
    assert "unchanged copy" not in result.stderr


@pytest.mark.slow
def test_ctrl_c_says_what_was_learned_and_leaves_nothing(drifted):
    arguments = ["fix", "--trial", "--python", drifted.environment.python, "--ignore", "torch-missing"]
    command = ["env", "--default-signal", *COMMAND, *arguments]
    with subprocess.Popen(command, env=clean_environment(drifted.env), stderr=subprocess.PIPE, text=True) as child:
        next(line for line in child.stderr if "trial 1:" in line)
        child.send_signal(signal.SIGINT)
        said = child.stderr.read()
    assert (child.returncode, "stopped after" in said, list(drifted.temp.iterdir())) == (130, True, [])


def test_an_ordinary_plan_is_proven_too(shop):
    shop.publish("hub-1", files={"hub/part.py": "x = 1"})
    shop.publish("app-1", "import hub.part", ["hub"])
    shop.install("app")
    (shop.site / "hub/part.py").unlink()
    result = shop.fix("--trial")
    assert (moves(result), result.json["basis"]) == (["hub==1"], "observed")


@pytest.mark.slow
def test_a_module_that_python_dropped_comes_from_its_successor(shop):
    without_the_standard_library = """
        import os, sys
        path, sys.path = sys.path, [folder for folder in sys.path if folder != os.path.dirname(os.__file__)]
        try:
            import imghdr
        finally:
            sys.path = path
    """
    shop.publish("app-1", without_the_standard_library)
    shop.publish("standard_imghdr-3", files={"imghdr.py": ""})
    shop.publish("imghdr-1")
    shop.install("app")
    assert moves(shop.fix("--trial")) == ["standard-imghdr==3"]


@pytest.mark.slow
def test_an_absent_companion_is_the_one_for_this_torch_and_not_the_newest(shop):
    shop.environment.add_torch("2.5.1+cu124")
    shop.publish("torchvision-0.20.1")
    shop.publish("torchvision-0.21.0")
    shop.publish("app-1", "import torchvision")
    shop.install("app")
    of_the_stand_in = ("--ignore", "package-shadowed", "--ignore", "triton-missing")
    result = shop.fix("--trial", *of_the_stand_in)
    assert [command.split()[-1] for command in result.json["commands"]] == ["torchvision==0.20.1"]
    assert result.json["basis"] == "observed"


@pytest.mark.slow
def test_one_trial_shows_that_a_whole_major_is_too_new_and_only_what_moves_is_pinned(shop):
    shop.publish("helper-1")
    shop.publish("hub-1.0", "old = 1", ["helper"])
    for minor in range(9):
        shop.publish(f"hub-2.{minor}")
    shop.publish("app-1", "from hub import old", ["hub"])
    shop.install("app")
    result = shop.fix("--trial")
    assert re.findall(r"trial \d+: hub ([\d.]+)", result.stderr) == ["2.7", "1.0", "2.0"]
    assert moves(result) == ["helper==1", "hub==1.0"]
    assert result.json["notes"][-1].endswith("your requirements: hub==1.0")


@pytest.mark.parametrize("first", ["", "import torch"])
def test_a_plugin_that_stops_torch_from_importing_is_removed(shop, first):
    autoload = """
import importlib.util
if importlib.util.find_spec("plugin"):
    try:
        import plugin
    except Exception as error:
        raise RuntimeError("Failed to load the backend extension: plugin") from error
"""
    shop.environment.add_torch("2.5.1+cpu", init=autoload)
    shop.publish("plugin-1", f"{first}\nimport ctypes\nctypes.CDLL('libvendor.so')")
    shop.install("plugin")
    result = shop.fix("--trial", "--ignore", "package-shadowed")
    assert (moves(result), result.json["left"]) == (["-plugin"], [])


@pytest.mark.slow
def test_no_set_of_versions_is_tried_twice(shop):
    shop.publish("base-1", "old = 1")
    shop.publish("base-2")
    shop.publish("hub-1", "from base import old", ["base"])
    shop.publish("hub-2", "", ["base"])
    shop.publish("app-1", "from hub import old", ["hub"])
    shop.install("app")
    result = shop.fix("--trial")
    assert re.findall(r"trial \d+: (.*?):", result.stderr) == ["hub 1", "base 1, hub 1", "base 1"]
    assert moves(result) == ["base==1", "hub==1"]


@pytest.mark.slow
def test_a_name_that_went_several_majors_ago_is_reached(shop):
    for major, minor in itertools.product(range(9, 14), range(4)):
        shop.publish(f"hub-{major}.{minor}", "OLD = 1" if major == 9 else "")
    shop.install("hub==13.0")
    shop.write("main.py", "from hub import OLD")
    result = shop.fix("--until", "python main.py", "--max-trials", "6")
    assert moves(result) == ["hub==9.3"]


@pytest.mark.parametrize("shop", ["uv", "pip"], indirect=True)
@pytest.mark.slow
def test_a_dependency_that_only_the_replaced_release_needed_does_not_stand_in_the_way(shop):
    shop.publish("hub-1", "old = 1")
    shop.publish("hub-2")
    shop.publish("kernels-1", "", ["hub>=2"])
    shop.publish("models-1", "", ["hub"])
    shop.publish("models-2", "", ["hub>=2", "kernels"])
    shop.publish("app-1", "from hub import old", ["hub", "models"])
    shop.install("app")
    assert moves(shop.fix("--trial")) == ["-kernels", "hub==1", "models==1"]
    assert moves(shop.fix("--trial", "--keep", "kernels")) == []


def test_apply_tells_once_of_a_command_that_nothing_cures(drifted):
    result = drifted.fix("--until", "false", "--apply", "--yes", "--keep", "app", "--keep", "hub", format="text")
    assert (result.returncode, result.stdout.count("error[smoke-failed]: `false` fails")) == (1, 1)
    assert result.stdout.count("error[package-mismatch]") == 1


@pytest.mark.slow
def test_a_command_that_still_fails_after_other_repairs_is_no_success(drifted):
    result = drifted.fix("--until", "false", "--apply", "--yes")
    assert (result.returncode, result.json["result"], drifted.versions()["hub"]) == (1, "applied", "1.3")
    assert [each["title"] for each in result.json["check"]["findings"] if each["severity"] == "error"] == [
        "`false` fails"
    ]


@pytest.mark.slow
def test_the_answer_is_shown_before_the_copy_is_removed(drifted):
    watcher = """
        import sys

        def tell(event, arguments):
            if event == "os.remove" and str(arguments[0]).endswith("pyvenv.cfg"):
                print("the copy goes", flush=True, file=sys.__stdout__)

        sys.addaudithook(tell)
    """
    drifted.write("watcher/sitecustomize.py", watcher)
    result = drifted.fix("--trial", format="text", env={"PYTHONPATH": str(drifted.project / "watcher")})
    assert result.stdout.index("hub==1.3") < result.stdout.index("the copy goes")
    assert list(drifted.temp.iterdir()) == []


@pytest.mark.parametrize("line", ["import torchvision.old", "from torchvision import old"])
def test_where_a_companion_dropped_a_name_the_torch_that_had_it_is_named(shop, line):
    shop.environment.add_torch("2.5.1+cpu")
    for version in ("0.16.2", "0.17.2"):
        if line.startswith("import"):
            shop.publish(f"torchvision-{version}", files={"torchvision/old/__init__.py": ""})
        else:
            shop.publish(f"torchvision-{version}", "old = 1")
    for version in ("0.18.1", "0.19.1", "0.20.1"):
        shop.publish(f"torchvision-{version}", "older = 1")
    shop.publish("app-1", line, ["torchvision"])
    shop.install("app")
    result = shop.fix("--trial", "--ignore", "package-shadowed")
    assert moves(result) == []
    assert result.json["left"][0]["fixes"][1]["summary"] == (
        "use another torch, which was not tried: torchvision 0.17.2 is the last that has torchvision.old; "
        "it goes with torch 2.2.2"
    )
