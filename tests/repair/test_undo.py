"""What an undo leaves alone, and what it says about that."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from envdoctor.fixes.installers import Installer
from envdoctor.model.fix import Install, Rename, Uninstall
from envdoctor.model.plan import Outcome
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.host import Host
from envdoctor.repair.apply import Repairer
from envdoctor.repair.environment import Environment
from envdoctor.repair.installing import Runner
from envdoctor.repair.undo import undo
from support.environments import FakeEnvironment
from support.repairs import build_wheel, workshop

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def runner(shop, env=None):
    site = str(shop.environment.site)
    python = Interpreter(
        "{}.{}.{}".format(*sys.version_info),
        executable=str(shop.environment.python),
        prefix=str(shop.environment.prefix),
        site_packages=site,
        sys_path=(site,),
        installers=("uv",),
    )
    return Runner(Environment(python, Host(shop.env | (env or {}))), Installer.of(Snapshot(python=python)), print)


def apply(shop, *steps, env=None):
    outcome = Outcome()
    Repairer(runner(shop, env), outcome, None, print).apply(steps or [Install(("alpha==2",))])
    return outcome


def take_back(shop, env=None):
    outcome = Outcome()
    undo(runner(shop, env), outcome)
    return outcome


def installed(shop):
    return sorted(path.name.removesuffix(".dist-info") for path in shop.environment.site.glob("*.dist-info"))


def older_journal(shop, change, finished=False):
    shop.journal.parent.mkdir()
    entry = {"started": "2020-01-01T00:00:00Z", "finished": finished, "changes": [change]}
    shop.journal.write_text(json.dumps({"format": 1, "repairs": [entry]}))


def releases(*names):
    return [dict(zip(("name", "version", "conda_build"), name.split("-"), strict=False)) for name in names]


def test_a_failed_installer_that_changed_nothing_leaves_nothing_to_undo(shop):
    failed = apply(shop, env=shop.wrap_uv('case "$*" in *--dry-run) ;; *) exit 2;; esac'))
    assert (failed.result, failed.changed, shop.journal.exists()) == ("failed", False, False)


def test_a_package_that_the_user_removed_stays_removed_and_the_way_back_is_given(shop):
    apply(shop)
    shop.uninstall("alpha")
    outcome = take_back(shop)
    assert outcome.problems == ["alpha 1 stays removed: it was uninstalled after the repair"]
    assert installed(shop) == ["beta-1"]
    subprocess.run(" && ".join(outcome.by_hand), shell=True, env=shop.env, check=True)
    assert installed(shop) == ["alpha-1", "beta-1"]


def test_a_release_that_the_user_installed_again_is_theirs(shop):
    apply(shop)
    shop.install("--reinstall", "gamma==1")
    assert take_back(shop).problems == ["gamma 1 stays: it was installed after the repair"]


def test_times_that_an_image_layer_cut_to_seconds_are_no_change(shop):
    apply(shop)
    for path in shop.environment.site.rglob("*"):
        os.utime(path, (0, path.stat().st_mtime_ns // 10**9))
    assert (take_back(shop).problems, installed(shop)) == ([], ["alpha-1", "beta-1"])


def test_what_a_later_package_requires_stays(shop):
    apply(shop)
    shop.install("epsilon", "zeta")
    assert take_back(shop).problems == ["beta 2 stays: zeta 1 requires it", "gamma 1 stays: epsilon 1 requires it"]
    assert installed(shop) == ["alpha-1", "beta-2", "epsilon-1", "gamma-1", "zeta-1"]


def test_a_requirement_that_was_unmet_before_the_repair_keeps_nothing(shop):
    shop.install("--no-deps", "epsilon")
    apply(shop)
    assert (take_back(shop).problems, installed(shop)) == ([], ["alpha-1", "beta-1", "epsilon-1"])


def test_no_release_comes_back_that_would_not_work_with_what_stays(shop):
    build_wheel(shop.wheels, "alpha-0", ["beta==1"])
    shop.install("alpha==0")
    apply(shop)
    shop.install("zeta")
    assert "alpha 2 stays: alpha 0 requires beta==1, and beta 2 stays" in take_back(shop).problems
    assert installed(shop) == ["alpha-2", "beta-2", "gamma-1", "zeta-1"]


def test_a_removed_package_does_not_come_back_over_the_files_of_a_later_one(shop):
    build_wheel(shop.wheels, "rival-1", files={"beta.py": "the rival's\n"})
    apply(shop, Uninstall(("beta",)))
    shop.install("rival")
    now = shop.state()
    assert take_back(shop).problems == ["beta 1 stays removed: it would overwrite files of rival 1"]
    assert shop.state() == now


def test_a_removed_package_comes_back_beside_the_rival_that_it_had(shop):
    build_wheel(shop.wheels, "rival-1", files={"beta.py": "the rival's\n"})
    shop.install("rival")
    apply(shop, Uninstall(("beta",)), Install(("rival==1",), reinstall=True))
    assert (take_back(shop).problems, installed(shop)) == ([], ["alpha-1", "beta-1", "rival-1"])


def test_an_undo_says_so_when_the_user_has_put_everything_back(shop):
    apply(shop, Uninstall(("beta",)))
    shop.install("beta==1")
    outcome = take_back(shop)
    assert (outcome.changed, outcome.notes) == (False, ["everything is as it was before that repair already"])


def test_a_package_with_an_edited_file_stays(shop):
    apply(shop)
    module = shop.environment.site / "gamma.py"
    module.write_text("# a day's work\n")
    os.utime(module, (0, module.stat().st_mtime + 1))
    assert take_back(shop).problems == [f"gamma 1 stays: {module} has been edited since it was installed"]


def test_files_that_had_lost_their_metadata_are_not_uninstalled(shop):
    metadata = shop.environment.site / "alpha-1.dist-info"
    (metadata / "RECORD").unlink()
    apply(shop, Rename(str(metadata), f"{metadata}.removed"), Install(("alpha==1",)))
    assert "files that were there before" in take_back(shop).problems[0]
    assert "alpha.py" in shop.state()


def test_removing_a_half_installed_package_counts_as_a_change(shop):
    (shop.environment.site / "alpha-1.dist-info/METADATA").unlink()
    outcome = apply(shop, Uninstall(("alpha",)))
    assert (outcome.result, outcome.changed, "alpha.py" in shop.state()) == ("applied", True, False)
    assert "which no undo brings back" in outcome.done[0]


def test_an_undo_that_failed_is_planned_anew(shop):
    apply(shop)
    failing = shop.wrap_uv('case "$*" in *--dry-run|*" uninstall "*) ;; *) exit 2;; esac')
    assert take_back(shop, failing).done == ["removed gamma 1"]
    shop.install("beta==3", "gamma")
    assert (take_back(shop).done, installed(shop)) == (["restored alpha 1"], ["alpha-1", "beta-3", "gamma-1"])


def test_an_installer_that_only_claims_success_is_not_believed(shop):
    apply(shop)
    assert "not as they were" in take_back(shop, shop.wrap_uv("exit 0")).problems[0]
    assert (take_back(shop).problems, installed(shop)) == ([], ["alpha-1", "beta-1"])


def test_an_older_journal_that_was_left_open_moves_nothing(shop):
    older_journal(shop, {"kind": "packages", "named": ["alpha"], "before": releases("alpha-1", "beta-1", "delta-1")})
    shop.install("alpha==2", "epsilon")
    now, first = shop.state(), take_back(shop)
    assert first.problems[1:] == [
        "alpha 1 has become alpha 2",
        "beta 1 has become beta 2",
        "delta 1 is gone",
        "epsilon 1 is new",
        "gamma 1 is new",
    ]
    assert [command.split()[-2:] for command in first.by_hand][1] == ["alpha==1", "beta==1"]
    assert shop.journal.exists()
    assert (take_back(shop).changed, shop.state(), shop.journal.exists()) == (False, now, False)


@pytest.mark.parametrize(("finished", "doomed"), [(False, "beta-1"), (True, "jq-1-0")])
def test_an_older_undo_that_rested_on_a_guess_moves_nothing(shop, finished, doomed):
    (shop.environment.prefix / "conda-meta").mkdir()
    (shop.environment.prefix / "conda-meta/jq-1-0.json").write_text("{}")
    older_journal(shop, {"kind": "restoration", "remove": releases(doomed)}, finished)
    outcome = take_back(shop)
    assert (outcome.changed, outcome.problems[1]) == (False, f"{doomed.replace('-', ' ')} is new")


def test_an_older_undo_is_finished_without_what_the_user_installed_since(shop):
    shop.install("alpha==2")
    restoration = {"kind": "restoration", "remove": releases("gamma-1"), "install": releases("alpha-1", "beta-1")}
    older_journal(shop, restoration, finished=True)
    shop.install("beta==3")
    take_back(shop)
    assert installed(shop) == ["alpha-1", "beta-3"]


@pytest.mark.heavy
@pytest.mark.parametrize("program", ["micromamba", "conda"])
def test_a_conda_package_that_a_wheel_overwrote_comes_back(tmp_path, program):
    found = shutil.which(program) or pytest.skip(f"needs {program}")
    environment = FakeEnvironment(tmp_path / "conda")
    options = ["--yes", "--prefix", environment.prefix, "--override-channels", "-c", "conda-forge"]
    env = {**os.environ, "MAMBA_ROOT_PREFIX": str(tmp_path / "mamba")}
    python = "python={}.{}".format(*sys.version_info)
    subprocess.run([found, "create", *options, python, "six=1.16"], env=env, check=True)
    shop = workshop(tmp_path, environment)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / program).symlink_to(found)
    shop.env |= {"PATH": f"{tmp_path}/tools:{shop.env['PATH']}", "MAMBA_ROOT_PREFIX": env["MAMBA_ROOT_PREFIX"]}
    build_wheel(shop.wheels, "six-99")
    build_wheel(shop.wheels, "alpha-2", ["six==99"])
    before = shop.state()
    assert "installed six 99" in shop.fix("--apply", "--yes").json["done"]
    subprocess.run([found, "install", *options, "jq"], env=env, check=True)
    assert (shop.fix("--undo").json["problems"], shop.state()) == ([], before)
    assert (environment.prefix / "bin/jq").exists()
