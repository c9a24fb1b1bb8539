import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from envdoctor.distributions import TABLE, is_public, provider_of
from envdoctor.model.versions import canonical_name

SCRIPT = Path(__file__).parents[2] / "scripts" / "build_distributions_table.py"
PROVIDERS = {
    "yaml": "pyyaml",
    "cv2": "opencv-python",
    "PIL.Image": "pillow",
    "sklearn": "scikit-learn",
    "Crypto": "pycryptodome",
    "google.protobuf.internal.builder": "protobuf",
    "google.cloud.storage": "google-cloud-storage",
    "pkg_resources": "setuptools",
    "typing_extensions": "typing-extensions",
    **{name: name for name in ("requests", "basicsr", "diffusers", "timm", "vllm")},
}


@pytest.mark.parametrize(("module", "distribution"), PROVIDERS.items())
def test_the_provider_of_a_module(module, distribution):
    assert provider_of(module) == distribution


@pytest.mark.parametrize(
    "modules",
    [
        pytest.param("utils tests models.resnet config train", id="generic"),
        pytest.param("google google.unheard_of azure nvidia", id="namespace"),
        pytest.param("json typing dataclasses", id="standard"),
        pytest.param("pytorch protobuf pil pyyaml", id="no such module"),
        pytest.param("apex clip pytorch3d", id="a stranger's copy"),
        pytest.param("acme_internal .yaml .", id="unknown"),
    ],
)
def test_no_provider_is_guessed(modules):
    assert {module: provider_of(module) for module in modules.split() if provider_of(module)} == {}


def test_what_is_public():
    assert all(map(is_public, ("PyYAML", "opencv_python.headless", "basicsr")))
    assert not any(map(is_public, ("acme-internal", "", "#")))


def test_the_table_is_small_and_gives_each_module_once():
    rows = [line.split() for line in TABLE.read_text("utf-8").splitlines() if not line.startswith("#")]
    modules = [name.replace("-", "_") if each == "=" else each for name, *own in rows for each in own]
    assert len(modules) == len(set(modules))
    assert all(name == canonical_name(name) for name, *_ in rows)
    assert TABLE.stat().st_size < 120_000


def test_the_script_lists_only_what_its_sources_show(tmp_path):
    ranked = {
        "eye-headless": ["eye2"],
        "eye": ["eye2", "tests"],
        "shown": ["shown"],
        "guessed": ["guessed"],
        "guessed-fork": ["guessed"],
        "sky-core": ["sky"],
        "sky-blob": ["sky"],
        "sky-keys": ["sky"],
    }
    (tmp_path / "ranking").write_text("\n".join(ranked))
    (tmp_path / "shown.json").write_text(json.dumps({"modules": ["shown", "eye2"]}))
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("CREATE TABLE distributions (id, name)")
        database.execute("CREATE TABLE top_level_module_names (distribution_id, name)")
        for name, modules in ranked.items():
            database.execute("INSERT INTO distributions VALUES (?, ?)", (name, name))
            database.executemany("INSERT INTO top_level_module_names VALUES (?, ?)", [(name, each) for each in modules])
    with zipfile.ZipFile(tmp_path / "pigar.whl", "w") as wheel:
        wheel.write(tmp_path / "db", "pigar/.db.sqlite3")
    with zipfile.ZipFile(tmp_path / "sky_blob-1-py3-none-any.whl", "w") as wheel:
        for package in ("sky/blob", "sky/blob/inner"):
            wheel.writestr(f"{package}/__init__.py", "")
    options = "--ranking ranking --date 2026-01 --pigar pigar.whl --installs . --output out sky_blob-1-py3-none-any.whl"
    subprocess.run([sys.executable, SCRIPT, *options.split()], cwd=tmp_path, check=True)
    rows = (tmp_path / "out").read_text().splitlines()
    assert [row for row in rows if " " in row and row[0] != "#"] == ["eye eye2", "shown =", "sky-blob sky.blob"]
