"""One failure, as each program prints it, gives the same frames."""

import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.pasted.failures import last_traceback

SITE = "/opt/env/lib/python3.11/site-packages"
ERROR = "ImportError: cannot import name 'fetch' from 'hub'"
PLAIN = f"""\
Traceback (most recent call last):
  File "run.py", line 1, in <module>
    import loop
  File "<frozen importlib._bootstrap>", line 1204, in _gcd_import
  File "/opt/env/lib/python3.11/importlib/__init__.py", line 126, in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "{SITE}/loop/files.py", line 28, in <module>
    from hub import fetch
{ERROR}
"""
FORMS = {
    "plain": PLAIN,
    "windows": PLAIN.replace("/opt/env/lib/python3.11", "C:/Program Files/Python311/Lib").replace("/", "\\"),
    "ranks": "".join(f"[rank0]: {line}\n" for line in PLAIN.splitlines()),
    "collapsed": " ".join(PLAIN.split()),
    "group": "".join(f"    | {line}\n" for line in PLAIN.splitlines()),
    "ipython 8": f"""\
---------------------------------------------------------------------------
ImportError                               Traceback (most recent call last)
Cell In[2], line 1
----> 1 import loop

File {SITE}/loop/files.py:28
     26 except KeyError: pass
     27 import os
---> 28 from hub import fetch
     29 raise ValueError("never")

{ERROR}
""",
    "colab": f"""\
ImportError                               Traceback (most recent call last)
[<ipython-input-7-58470b0a1ae6>](https://localhost:8080/#) in <cell line: 1>()
----> 1 import loop

1 frames
[{SITE}/loop/files.py](https://localhost:8080/#) in <module>
     27 import os
---> 28 from hub import fetch

{ERROR}
""",
    "rich": f"""\
╭──────── Traceback (most recent call last) ────────╮
│ /code/run.py:1 in <module>                        │
│                                                   │
│ ❱ 1 import loop                                   │
│                                                   │
│ {SITE}/loop/files. │
│ py:28 in <module>                                 │
│                                                   │
│   27 │   import os                                │
│ ❱ 28 │   from hub import fetch                    │
╰───────────────────────────────────────────────────╯
{ERROR}
""",
    "pytest": f"""\
Traceback:
tests/test_run.py:1: in <module>
    import loop
../..{SITE}/loop/files.py:28: in <module>
    from hub import fetch
E   {ERROR}
=========================== short test summary info ============================
ERROR tests/test_run.py - {ERROR[:30]}...
""",
}


def owner(path):
    found = re.search(r"site-packages.(\w+)", path)
    return found and found[1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_frames(form):
    (error,) = last_traceback(FORMS[form], owner)
    assert str(error) == ERROR
    frames = [(frame.package, frame.line, frame.code) for frame in error.frames]
    assert frames == [(None, 1, "import loop"), ("loop", 28, "from hub import fetch")]
    assert error.frames[-1].function == "<module>"


def test_a_real_chain_comes_outermost_first(tmp_path):
    script = tmp_path / "run.py"
    script.write_text(
        "import json\nclass Refused(Exception): pass\n"
        "try:\n try: json.loads('')\n except ValueError: {}['key']\n"
        "except KeyError as error:\n raise Refused('because of this:\\nno key') from error\n"
    )
    chain = last_traceback(subprocess.run([sys.executable, script], capture_output=True, text=True).stderr, owner)
    assert [(error.type, error.has_cause) for error in chain] == [
        ("Refused", True),
        ("KeyError", False),
        ("JSONDecodeError", False),
    ]
    assert chain[0].message == "because of this:\nno key"
    assert {frame.path for error in chain for frame in error.frames} == {str(script)}


def test_pytest_names_the_last_frame_below_the_error():
    text = f"tests/test_a.py:4: \n_ _ _\n\n>       hub.fetch()\nE       KeyError: 1\n\n{SITE}/loop/a.py:9: KeyError\n"
    assert [frame.package for frame in last_traceback(text, owner)[0].frames] == [None, "loop"]


@pytest.mark.parametrize("text", ["", "all is well", "except ImportError: pass", "UserWarning: got ValueError: x"])
def test_no_traceback_gives_nothing(text):
    assert last_traceback(text, owner) == ()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from("\n".join(FORMS.values()).splitlines()) | st.text(max_size=20), max_size=30))
def test_any_shuffle_of_lines_is_read(lines):
    assert all(error.type.isidentifier() for error in last_traceback("\n".join(lines), owner))
