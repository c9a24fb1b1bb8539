"""A wrapped error keeps its cause at any width, and no line is lost to unwrapping."""

import textwrap

import pytest

from envdoctor.render.summary import summary
from support.snapshots import doctor
from tests.pasted.texts import SMI, read

SITE = "/home/ann/proj/.venv/lib/python3.11/site-packages"
ERRORS = {
    "library-shadowed": f"""\
Traceback (most recent call last):
  File "{SITE}/torch/__init__.py", line 367, in <module>
    from torch._C import *  # noqa: F403
ImportError: {SITE}/torch/lib/../../nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: \
__nvJitLinkComplete_12_4, version libnvJitLink.so.12
""",
    "extension-abi": f"ImportError: {SITE}/fast_ops/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi\n",
    "gpu-arch-unsupported": "RuntimeError: CUDA error: no kernel image is available for execution on the device\n",
    "triton-ptx-version": "ptxas /tmp/a.ptx, line 5; fatal   : Unsupported .version 8.6; current version is '8.5'\n",
}
DOCTOR = doctor()
PROSE = "Hi all, since I upgraded my machine last week nothing works any more. Could somebody have a look? " * 3


def cut(text, width):
    return [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]


WRAPPINGS = {
    "terminal": cut,
    "trimmed": lambda text, width: [line.rstrip() for line in cut(text, width)],
    "quoted": lambda text, width: [f"> {line}" for line in cut(text, width)],
    "indented": lambda text, width: [f"    {line}" for line in cut(text, width)],
    "words": lambda text, width: [textwrap.fill(line, width) for line in text.splitlines()],
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("cause", ERRORS)
def test_a_wrapped_error_keeps_its_cause(cause, wrapping):
    (whole,) = read(ERRORS[cause]).symptoms
    lost = []
    for width in range(30, max(map(len, ERRORS[cause].splitlines())), 1 if wrapping == "terminal" else 11):
        snapshot = read("\n".join([PROSE, *WRAPPINGS[wrapping](ERRORS[cause], width), "Any idea?"]))
        is_named = [finding.id for finding in DOCTOR.judge(snapshot).findings if finding.severity != "info"] == [cause]
        if not (is_named and any(each.values.keys() == whole.values.keys() for each in snapshot.symptoms)):
            lost.append(width)
    assert lost == []


@pytest.mark.parametrize(
    "after", ["Any idea?", "any idea?", "(venv) ann@box:~$ ls", "make: *** Error 1", "torch 2.5.1"]
)
def test_what_follows_a_whole_error_is_no_part_of_it(after):
    error = ERRORS["extension-abi"]
    for text in (error + after, f"{error}{after}\n{error}{after}"):
        assert [each.values for each in read(text).symptoms] == [each.values for each in read(error).symptoms]


@pytest.mark.parametrize("width", [80, 100, 120, 132])
@pytest.mark.parametrize("start", ["#", "-", "# Pinned until it has been checked", "ERROR: see /var/log/"])
def test_the_line_after_a_full_one_is_read(start, width):
    full = start.ljust(width, start[-1])
    snapshot = read(f"My versions:\n{full}\ntorch==2.5.1\n{full}\ndriver 550.90.07\n{full}\nnvcc 12.4\n")
    assert [summary(snapshot)[fact] for fact in ("torch", "driver", "nvcc")] == ["2.5.1", "550.90.07", "12.4"]


@pytest.mark.parametrize("form", ["2025-01-02T03:04:05.1234567Z {}", "{} ", "\t{}"])
def test_the_line_after_a_table_is_read(form):
    text = f"{SMI}torch 2.5.1+cu124\n"
    assert read("\n".join(map(form.format, text.splitlines()))) == read(text)


def test_a_version_that_the_edge_cut_is_whole():
    line = "Successfully installed filelock-3.16.1 fsspec-2024.10.0 jinja2-3.1.4 torch-2.13.0 triton-3.7.1"
    assert {read("\n".join(cut(line, width))).torch.version for width in range(70, 82)} == {"2.13.0"}
