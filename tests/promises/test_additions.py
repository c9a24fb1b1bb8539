"""What the commands accept and report beyond the first release. Add to these lists, and never remove from them."""

from pathlib import Path

import pytest

from envdoctor_checks import PLUGIN
from support.cli import run_envdoctor

PROGRAM = "--import --source"
LOCK = "--python-version --target-platform --extra --group"
FLAGS = {
    "check": f"{PROGRAM} --lock {LOCK}",
    "check-locks": LOCK,
    "fix": f"{PROGRAM} --lock {LOCK} --trial --until --keep --allow-builds --max-trials --max-seconds",
    "recommend": f"-r --requirements {LOCK}",
    "report": f"{PROGRAM} --short --include",
    "explain": "--python",
}


def test_a_new_finding_id_must_be_listed():
    listed = Path(__file__).with_name("finding_ids.txt").read_text().split()
    assert {check.id for check in PLUGIN.checks} <= set(listed)


@pytest.mark.parametrize("command", FLAGS)
def test_every_command_keeps_its_added_flags(command):
    shown = run_envdoctor(command, "--help").stdout.replace(",", " ")
    assert set(FLAGS[command].split()) <= set(shown.split())
