import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.model.codec import decode, encode, hints_of, is_union
from envdoctor.model.fact import TextKind
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.report import Ignore, Policy
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.versions import satisfies
from envdoctor.redaction.snapshots import redact
from support.snapshots import ids, judge

PATHS = [
    "/home/zqxuser/zqxproject/lib/python3.12",
    "/mnt/Zqx Client Two/Zqxwork Folder/bin",
    r"C:\Users\Zqx Doe\zqxproject\python.exe",
    r"\\zqxserver\zqxshare\torch",
    "/data/zqx\udcff\udcfe/libzqxprivate.so.1",
    "/opt/zqxone/lib:/opt/zqxtwo/lib",
    "../zqxsibling/src",
    "~/zqxtilde",
]
SECRETS = [
    "https://zqxname:zqxpass@zqxmirror.example.com/zqxteam/simple?sig=zqxsig",
    "https://zqxtoken@download.pytorch.org/whl",
    "hf_zqxAAAAAAAAAAAAAAAAAAAAAAAAAAA",
    "Authorization: Bearer zqxAAAAAAAAAAAA",
    "api_key='zqx one'",
    "zqxperson@zqxcompany.example",
    "zqxbox.zqxcompany.internal",
    "No module named 'zqxmodule'",
    "libzqxprivate.so.3: cannot open",
    "zqxuser on zqxhost uses zqx_package",
]
TYPED = {
    TextKind.PATH: [*PATHS, "zqxrelative"],
    TextKind.HOST: ["zqxhost", "zqxother.example.org"],
    TextKind.USER: ["zqxuser"],
    TextKind.PACKAGE: ["zqx-package", "zqxstray", "torch"],
    TextKind.ID: ["import"],
}
FREE_TEXT = st.builds(
    str.format,
    st.sampled_from(["{}", 'File "{}", line 3', "failed ({}).", "a\nX={} b"]),
    st.sampled_from(PATHS + SECRETS),
)
OWNER = (System("linux", host="zqxhost", user="zqxuser"), Distribution("zqx-package", "1"))


def planted(hint):
    """Any value of the type, with a canary in every string."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return st.dictionaries(FREE_TEXT, st.lists(FREE_TEXT, max_size=2), max_size=2)
    if origin is Annotated:
        return st.sampled_from(TYPED[arguments[1]])
    if is_union(hint):
        return st.one_of(*map(planted, arguments))
    if origin is Literal:
        return st.sampled_from(arguments)
    if origin is tuple:
        return st.lists(planted(arguments[0]), min_size=1, max_size=1).map(tuple)
    if origin is Mapping:
        return st.dictionaries(planted(arguments[0]), planted(arguments[1]), min_size=1, max_size=1)
    if is_dataclass(hint):
        return st.builds(hint, **{name: planted(part) for name, part in hints_of(hint).items()})
    return FREE_TEXT if hint is str else st.just(hint())


@pytest.mark.parametrize("field", hints_of(Snapshot))
@settings(max_examples=12)
@given(data=st.data())
def test_no_canary_survives_in_any_field(field, data):
    snapshot = Snapshot(**{field: data.draw(planted(hints_of(Snapshot)[field]))})
    policy = Policy(ignore=(Ignore("torch-missing", data.draw(FREE_TEXT)),))
    assert "zqx" not in json.dumps(encode(redact(snapshot, (policy, OWNER)))).lower()


def test_a_name_has_one_placeholder_everywhere():
    snapshot = Snapshot(
        python=Interpreter("3.12.1", prefix="/home/torch/acme lab/.venv"),
        variables={"LD_LIBRARY_PATH": "/usr/lib:/home/torch/acme lab/lib", "PYTHONPATH": "acme"},
    )
    after, _ = redact(snapshot, None)
    assert after.python.prefix == "/home/<user-1>/<name-1>/.venv"
    assert after.variables == {"LD_LIBRARY_PATH": "/usr/lib:/home/<user-1>/<name-1>/lib", "PYTHONPATH": "<name-2>"}
    assert redact(after, None)[0] == after


def test_private_packages_are_dropped_or_renamed():
    needs_torch = (Requirement("torch", ">=2"),)
    listed = (
        Distribution("acme-tools", "1"),
        Distribution("acme-models", "2", requires=needs_torch),
        Distribution("optree", "3"),
    )
    packages = redact(Snapshot(packages=Packages(listed)), None)[0].packages
    assert ([str(each) for each in packages.distributions], packages.omitted) == (["<package-1> 2", "optree 3"], 1)


@pytest.mark.parametrize(("installed", "is_met"), [("1.0+zqxone", True), ("1.0+zqxtwo", False)])
def test_private_labels_still_compare(installed, is_met):
    asking = Distribution("vllm", "0.6", requires=(Requirement("xformers", "==1.0+zqxone"),))
    snapshot = Snapshot(packages=Packages((asking, Distribution("xformers", installed)), complete=False))
    after = redact(snapshot, None)[0]
    assert "zqx" not in json.dumps(encode(after))
    asking, asked = after.packages.distributions
    assert satisfies(asked.version, asking.requires[0].specifier) is is_met


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("root@0a1b2c3d4e5f:/zqx# python a.py\nRuntimeError: Found no NVIDIA driver on your system", "gpu-not-exposed"),
        ("ImportError: /zqx/site-packages/zqx/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "extension-abi"),
        ("Unable to open /dev/kfd read-write: Permission denied", "rocm-permissions"),
    ],
)
def test_an_error_has_the_same_cause_once_redacted(output, cause):
    snapshot = Snapshot(smoke=(SmokeResult("import", "torch", "import", "failed", "it failed", output),))
    stored = encode(redact(snapshot, None)[0])
    assert "zqx" not in json.dumps(stored)
    assert "0a1b2c" not in json.dumps(stored)
    assert ids(judge(decode(Snapshot, stored))) == ids(judge(snapshot)) == [cause]
