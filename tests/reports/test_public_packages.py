"""A well-known package keeps its name, its modules and its files. Nothing else gains by sharing that name."""

import re

import pytest

from envdoctor.model.loading import LibraryCopy, LoadFault, Loading
from envdoctor.model.python import Distribution, Interpreter, Packages
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.redaction.snapshots import redact
from support import imports
from support.snapshots import judge
from support.stored import find_report

INSTALLED = ("celery", "diffusers", "huggingface-hub", "matplotlib", "opencv-python", "protobuf", "ray", "scikit-image")
SITE = "/usr/lib/python3.12/site-packages"


def redacted(text, user="jo", host="box", prefix="/usr"):
    snapshot = Snapshot(
        python=Interpreter("3.12.1", prefix=prefix),
        system=System("linux", user=user, host=host),
        packages=Packages(tuple(Distribution(name, "1") for name in INSTALLED)),
        smoke=(SmokeResult("import", "torch", "import", "failed", output=text),),
    )
    return redact(snapshot, None)[0]


@pytest.mark.parametrize(
    "text",
    [
        f"cannot import name 'cached_download' from 'huggingface_hub' ({SITE}/huggingface_hub/__init__.py)",
        "module 'cv2.dnn' has no attribute 'DictValue'",
        "No module named 'skimage.io'; skimage.io failed",
        "cannot import name 'StableDiffusionXLImg2ImgPipeline' from 'diffusers.pipelines'",
        f'  File "{SITE}/diffusers/models/unets/unet_2d.py", line 3, in forward\n    from peft import LoraConfig',
        f"{SITE}/google/protobuf/descriptor.py {SITE}/scikit_image-0.2.dist-info {SITE}/opencv_python.libs/libvpx.so",
    ],
)
@pytest.mark.parametrize("prefix", ["/usr", "/srv/diffusers/unets/pipelines"])
def test_a_public_package_stays_readable(text, prefix):
    assert redacted(text, prefix=prefix).smoke[0].output == text


@pytest.mark.parametrize("user", ["celery", "ray"])
def test_a_user_a_host_and_a_folder_gain_nothing_by_a_packages_name(user):
    module = f"No module named '{user}.app' in {SITE}/{user}"
    text = f"{user} on diffusers reads /srv/scikit-image/{user} and /srv/addict: {module}"
    after = redacted(text, user=user, host="diffusers", prefix=f"/home/{user}/scikit-image/.venv")
    assert after.python.prefix == "/home/<user-1>/<name-1>/.venv"
    assert (after.system.user, after.system.host) == ("<user-1>", "<host-1>")
    assert after.smoke[0].output == f"<user-1> on <host-1> reads /srv/<name-1>/<user-1> and /srv/<name-2>: {module}"
    assert [each.name for each in after.packages.distributions] == list(INSTALLED)


@pytest.mark.parametrize(
    "text",
    [
        '  File "/app/main.py", line 3, in zqx_step\n    zqx = run()\n          ^^^^^\nOSError: no',
        f'  File "{SITE}/google/zqx/a.py", line 3, in <module>\n    zqx()\nOSError: no',
        '    zqx()\n  File "<frozen runpy>", line 1, in run\nOSError: no',
        'ain.py", line 3, in zqx\n    zqx()\nOSError: no',
        "/app/main.py:3: UserWarning: old\n  zqx()\nOSError: no",
        "cannot import name 'Zqx' from 'utils.zqxmore'\nOSError: no",
        "module 'zqx' has no attribute 'zqxmore'\nOSError: no",
    ],
)
def test_private_code_leaves_only_its_error(text):
    output = redacted(text).smoke[0].output
    assert "zqx" not in output.lower()
    assert output.endswith("OSError: no")


@pytest.mark.parametrize(
    ("name", "version", "is_shown"),
    [("torch-npu", "2.5.1", True), ("torch-npu", "2.5.1+acme", False), ("mine", "1", False)],
)
def test_a_missing_library_is_named_if_a_published_build_needs_it(name, version, is_shown):
    fault = LoadFault("not-found", name, "libhccl.so", LibraryCopy("_C.so", f"{SITE}/_C.so", owners=(name,)))
    snapshot = Snapshot(packages=Packages((Distribution(name, version),)), loading=Loading(faults=(fault,)))
    assert (redact(snapshot, None)[0].loading.faults[0].library == "libhccl.so") is is_shown


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    packages = imports.Packages(tmp_path_factory.mktemp("mixed"))
    packages.add("matplotlib", version="3.8.0")
    packages.add("huggingface-hub", version="2.8.0")
    packages.add("basicsr", "from . import degrade", files={"basicsr/degrade.py": "from huggingface_hub import cached"})
    packages.add("zqx-idle")
    packages.add("zqx-base", files={"zqxcore/__init__.py": "", "zqxcore/zqxpart.py": ""})
    packages.add("zqx-models", "def zqxstep():\n    from zqxcore.zqxpart import ZqxNet  # zqxremark\nzqxstep()")
    packages.add("zqx-caller", "class ZqxError(Exception): pass\nraise ZqxError(\"no 'zqxsetting'\")")
    packages.add("zqx-unset", "import os\nos.environ['ZQX_SETTING']")
    packages.add("zqx-optional", "import zqxmore", requires=['zqxmore; extra == "zqxfeature"'])
    packages.add("ml-utils", "import matplotlib.gone")
    # Its module has the name of a well-known distribution.
    packages.add("zqx-namesake", "from . import zqxgone", module="addict")
    packages.write("zqxtrain.py", "from zqxabsent.zqxinner import zqxthing\nimport cv2\n")
    return packages


def causes(findings):
    return [(finding.id, finding.severity) for finding in findings]


@pytest.mark.parametrize("form", [(), ("--format", "json")])
def test_a_report_shows_public_failures_and_masks_private_ones(packages, form):
    report = packages.run("report", "--source", "zqxtrain.py", *form).stdout
    assert "zqx" not in report.lower()
    assert not re.search("addict|ml.utils", report)
    for kept in ("matplotlib", "basicsr/degrade.py", "cached", "huggingface_hub", "cv2", "opencv-python"):
        assert kept in report
    live = packages.check("--source", "zqxtrain.py").json["findings"]
    stored = find_report(report)
    again = judge(stored.snapshot, ignore=stored.policy.ignore).findings
    assert causes(again) == [(finding["id"], finding["severity"]) for finding in live]


def test_a_mistyped_include_is_pointed_out(packages):
    said = packages.run("report", "--quick", "--include", "zqx-bsae").stderr
    assert "no such distribution is installed" in said
    assert "zqx-base" in said


def test_a_private_package_is_masked_until_it_is_included(packages, tmp_path):
    assert "--include NAME" in packages.run("report", "--quick").stdout
    (tmp_path / "settings.toml").write_text('include = ["zqx_idle"]')
    report = packages.run("report", "--include", "ZQX.Base", "--config", tmp_path / "settings.toml").stdout
    assert all(kept in report for kept in ("zqx-idle", "zqx-base", "zqxcore.zqxpart", "ZqxNet"))
    assert not any(masked in report for masked in ("zqx-models", "zqx_models", "zqxstep", "zqxremark"))
