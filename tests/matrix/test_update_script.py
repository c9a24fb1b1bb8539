"""The generator, run with the real pip and uv against a small index on disk."""

import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envdoctor.matrix import load_matrix

SCRIPT = Path(__file__).parents[2] / "scripts" / "update_matrix.py"
LINUX = "manylinux_2_28_x86_64"


def publish(index, version, tag, requires=(), attributes=""):
    folder = index / "torch"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"torch-{version}-{tag}.whl"
    metadata = ["Metadata-Version: 2.1", "Name: torch", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(folder / name, "w") as wheel:
        wheel.writestr(f"torch-{version}.dist-info/METADATA", "\n".join(metadata) + "\n")
    with (folder / "index.html").open("a") as page:
        page.write(f'<a href="{name}" {attributes}>{name}</a>\n')


def test_the_script_writes_a_table_that_the_matrix_reads(tmp_path):
    pytest.importorskip("pip")
    index = tmp_path / "index"
    requires = ["triton~=9.1.0; python_version < '3.13'", "nvidia-cuda-runtime-cu12==12.6.77"]
    for tag in (f"cp311-cp311-{LINUX}", f"cp313-cp313t-{LINUX}", "cp310-abi3-win_amd64", f"pp38-pypy38_pp73-{LINUX}"):
        publish(index, "9.0.0", tag, requires)
    publish(index, "9.0.1", "cp39-cp39-win_amd64", attributes='data-yanked="broken"')
    publish(index, "9.1.0rc1", f"cp311-cp311-{LINUX}")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("PIP_", "UV_"))}
    environment |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index.as_uri(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    environment |= {"UV_DEFAULT_INDEX": index.as_uri(), "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}

    subprocess.run([sys.executable, SCRIPT, "torch", "--output", tmp_path], env=environment, check=True)

    release = load_matrix([str(tmp_path / "torch.toml")]).torch_releases()[0]
    assert (release.version, release.cuda, release.glibc) == ("9.0.0", "12.6", {"linux-x86_64": "2.28"})
    assert (release.triton, release.triton_pythons) == ("~=9.1.0", "<3.13")
    assert release.libraries == ("nvidia-cuda-runtime-cu12==12.6.77",)
    assert release.pythons == {"linux-x86_64": ("3.11", "3.13t"), "windows-x86_64": ("3.10+",)}


@pytest.mark.parametrize(
    ("logged", "specifier"),
    [(">=2.8.0, <2.8.0+", "==2.8.0"), (">=3.8.0, <3.9.dev0", "~=3.8.0"), (">=2.4, <3", ">=2.4,<3"), ("*", "")],
)
def test_ranges_become_specifiers(logged, specifier):
    assert runpy.run_path(str(SCRIPT))["specifier_of"](logged) == specifier
