"""The manual's console blocks show what their commands print. `scripts/update_manual` rewrites them."""

import os
import platform
import sys
import tempfile
from pathlib import Path

import pytest

from manual import settings
from manual.transcripts import PAGES, transcripts

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the examples show Linux on x86_64"
)


def case(transcript):
    prepare = getattr(settings, transcript.setting)
    marks = [pytest.mark.heavy] if prepare in settings.HEAVY else []
    return pytest.param(transcript, prepare, id=f"{transcript.page.stem}-{transcript.setting}", marks=marks)


@pytest.mark.parametrize(("transcript", "prepare"), [case(each) for page in PAGES for each in transcripts(page)])
def test_the_page_shows_the_real_output(transcript, prepare):
    # The prefix is no word that a report leaves unmasked, which a wholly random name now and then is.
    with tempfile.TemporaryDirectory(prefix="shop", dir="/tmp") as name:
        folder = Path(name).resolve()
        today = transcript.rerun(folder, prepare(folder))
    if os.environ.get("ENVDOCTOR_REWRITE_EXAMPLES"):
        transcript.page.write_text(transcript.page.read_text("utf-8").replace(transcript.text, today), "utf-8")
    # By words, since a longer version number can move the end of a wrapped line.
    elif today.split() != transcript.text.split():
        assert today == transcript.text, "if the new output is right, run scripts/update_manual"
