"""A missing name counts against the environment only when an installed package's own line asks for it."""

import pytest

from envdoctor.model.runtime import Torch
from support.messages import SITE, findings

STANDARD = "/usr/lib/python3.12"


def raised(error, *frames):
    """Each frame is `path: code`; a relative path with a folder lies in site-packages."""
    lines = ["Traceback (most recent call last):", '  File "run.py", line 1, in <module>', "    main()"]
    for path, _, code in (frame.partition(": ") for frame in frames):
        where = f"{SITE}/{path}" if "/" in path[1:] and path[0] != "/" else path
        lines += [f'  File "{where}", line 3, in step', f"    {code}"]
    return "\n".join([*lines, error])


def lacks(module, name, hint=""):
    return f"AttributeError: module '{module}' has no attribute '{name}'{hint}"


def absent(module):
    return f"ModuleNotFoundError: No module named '{module}'"


OWN_MISTAKES = [
    raised(absent("nets"), "torch/serialization.py: result = unpickler.load()"),
    raised(absent("app.nets"), "wiring/a.py: load(path)", f"{STANDARD}/importlib/__init__.py: return _gcd_import(n)"),
    raised(lacks("app.nets", "Nett"), "wiring/a.py: return getattr(module, name)"),
    raised(lacks("torch.optim", "adam", ". Did you mean: 'Adam'?"), "wiring/a.py: torch.optim.adam()"),
    raised(lacks("tensorrt", "Loger", ". Did you mean: 'Logger'?")),
    raised(lacks("math", "sqr"), "net.py: import torch"),
    raised(lacks("data", "x", " (consider renaming '/project/data.py' if it has the same name as a library)")),
    raised("ImportError: cannot import name 'Foo' from 'vllm' (/project/vllm/vllm/__init__.py)"),
    raised("TypeError: work() takes 0 positional arguments but 1 was given", "torch_xla/a.py: fn(index, *args)"),
    raised("TypeError: Net.forward() missing 1 required positional argument: 'x'", "torch_neuronx/a.py: m.forward()"),
    raised("TypeError: unsupported operand type(s) for |: 'type' and 'int'"),
    f"File {SITE}/loop/a.py:4, in fit()\n--> 4 step()\nCell In[2], line 1\n--> 1 nn.Lin\n{lacks('torch.nn', 'Lin')}",
    f"{SITE}/loop/a.py:4: FutureWarning: old\n{lacks('torch.nn', 'Lin')}",
    "main.cpp:9:14: error: 'zeroes' is not a member of 'torch'; did you mean 'zeros'?",
    "$ nvcc -V\nbash: nvcc: command not found\n" + raised("FileNotFoundError: 'data.csv'"),
]
VERDICTS = [
    ("triton-torch-mismatch", "error", raised(absent("triton.ops"), "quant/a.py: from triton.ops import mm")),
    ("triton-torch-mismatch", "warning", raised(absent("triton.ops"))),
    (
        "triton-torch-mismatch",
        "warning",
        raised(f"CompilationError: {lacks('triton.language', 'x')}", "triton/a.py: f"),
    ),
    ("triton-torch-mismatch", "error", raised(f"backend='inductor' raised:\n{lacks('triton', 'key')}")),
    ("triton-torch-mismatch", "warning", "TypeError: JITFunction.parse() takes 1 positional argument but 2 were given"),
    ("package-mismatch", "error", raised(lacks("hub", "fetch"), "loop/a.py: hub.fetch()")),
    ("package-missing", "error", raised(absent("sympy"), "torch/a.py: import sympy")),
    ("package-mismatch", "error", raised(absent("torch._six"))),
    ("package-mismatch", "error", raised(lacks("numpy", "Old"), "loop/a.py: np.Old")),
    ("install-damaged", "warning", raised(absent("numpy.part"), "numpy/a.py: from . import part")),
    ("extension-abi", "error", raised(f"ImportError: cannot import name '_C' from 'fast' ({SITE}/fast/__init__.py)")),
    ("package-shadowed", "error", raised("ImportError: cannot import name 'LLM' from 'vllm' (/project/vllm.py)")),
    ("package-shadowed", "error", "import torch\n" + raised(lacks("token", "NAME"), f"{STANDARD}/a.py: token.NAME")),
    (
        "xla-version-mismatch",
        "error",
        raised("TypeError: trace() got an unexpected keyword argument 'x'", "torch_xla/a.py: torch.trace(x=1)"),
    ),
]


@pytest.mark.parametrize("text", OWN_MISTAKES)
def test_the_programs_own_mistake_gives_nothing(text):
    assert findings(text) == []


@pytest.mark.parametrize(("cause", "severity", "text"), VERDICTS)
def test_who_asks_decides_the_cause_and_the_severity(cause, severity, text):
    assert [(finding.id, finding.severity) for finding in findings(text)] == [(cause, severity)]


@pytest.mark.parametrize("line_end", ["\n", " "])
@pytest.mark.parametrize(("code", "severity"), [("tl.old()", "error"), ("getattr(tl, name)", "warning")])
def test_a_name_that_was_handed_over_is_doubted_also_where_line_ends_were_lost(line_end, code, severity):
    text = raised(lacks("triton.language", "old"), f"quant/a.py: {code}").replace("\n", line_end)
    assert [(finding.id, finding.severity) for finding in findings(text)] == [("triton-torch-mismatch", severity)]


def test_a_name_that_a_later_torch_added_asks_for_that_torch_whoever_uses_it():
    text = raised(lacks("torch", "uint16", ". Did you mean: 'int16'?"))
    (finding,) = findings(text, torch=Torch("2.2.2+cu121", "cuda", "12.1"))
    assert finding.id == "package-mismatch"
    assert "2.3 or later" in finding.fixes[0].summary
    assert "torch==2." in finding.fixes[0].commands[-1]
    assert findings(f"{text}\n\ntorch 2.5.1+cu121") == []
