"""What `recommend` writes, given to the real pip and uv."""

import os
import subprocess
import sys
import zipfile

import pytest

from envdoctor.toml import parse_toml
from support.cli import run_envdoctor
from support.real_environments import UV

LINUX = ("--target-platform", "linux-x86_64", "--target-glibc", "2.35")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def heavy(*case):
    return pytest.param(*case, marks=pytest.mark.heavy)


@pytest.mark.parametrize(
    ("packages", "driver", "python"),
    [
        ("torchvision torchaudio", "580", "3.12"),
        ("torch<2.6 torchvision xformers triton", "550", "3.10"),
        heavy("torchvision torchaudio torchcodec xformers triton", "595", "3.13"),
        heavy("torchvision torchaudio", "580", "3.10"),
        heavy("torchvision torchaudio xformers", "535", "3.9"),
        heavy("torchvision torchaudio triton", "535", "3.8"),
        heavy("torchvision torchcodec", "580", "3.14"),
        heavy("vllm", "580", "3.12"),
        heavy("vllm", "580", "3.10"),
        heavy("vllm", "535", "3.12"),
        heavy("vllm xformers", "570", "3.9"),
        heavy("torch-xla[tpu] torchvision", "580", "3.11"),
    ],
)
def test_uv_resolves_a_set_from_pypi(packages, driver, python):
    target = ("--target-gpu", "H100", "--target-driver", driver, "--python-version", python, *LINUX)
    text = run_envdoctor("recommend", *packages.split(), *target, "--format", "requirements").stdout
    pins = [line.replace("[tpu]", "") for line in text.splitlines() if not line.startswith("#")]
    assert "index-url" not in text
    options = ("--only-binary=:all:", f"--python-version={python}", "--python-platform=x86_64-manylinux_2_35")
    resolved = run(UV, "pip", "compile", "-", *options, input=text, env={**os.environ, "UV_PYTHON_DOWNLOADS": "never"})
    assert pins
    assert set(pins) <= set(resolved.split())


def publish(index, name, version):
    (folder := index / name).mkdir(parents=True)
    wheel_name, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / wheel_name, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    (folder / "index.html").write_text(f'<a href="{wheel_name}">{wheel_name}</a>')


@pytest.fixture
def indexes(tmp_path):
    """Stand-ins on disk for PyPI and for the cu118 index; gives the variables that keep the installers to them."""
    for name, version in (("torch", "2.5.1"), ("torchvision", "0.20.1")):
        publish(tmp_path / "pypi", name, version)
        publish(tmp_path / "cu118", name, f"{version}+cu118")
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("PIP_", "UV_"))}
    pypi = (tmp_path / "pypi").as_uri()
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": pypi, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return variables | {"UV_DEFAULT_INDEX": pypi, "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never"}


def for_cu118(form, folder):
    target = ("--target-driver", "470", "--python-version", "3.11", *LINUX)
    text = run_envdoctor("recommend", "torch==2.5.1", "torchvision", *target, "--format", form).stdout
    return text.replace("https://download.pytorch.org/whl", folder.as_uri())


def test_the_requirements_give_the_variant_with_pip_and_uv(tmp_path, indexes):
    pytest.importorskip("pip")
    (path := tmp_path / "requirements.txt").write_text(for_cu118("requirements", tmp_path))
    assert "torch==2.5.1+cu118" in run(UV, "pip", "compile", "--no-config", path, env=indexes)
    by_pip = run(sys.executable, "-m", "pip", "install", "--dry-run", "-r", path, env=indexes)
    assert "Would install torch-2.5.1+cu118 torchvision-0.20.1+cu118" in by_pip


def test_the_fragment_locks_the_variant(tmp_path, indexes):
    fragment = for_cu118("uv", tmp_path).replace("3.11", "{}.{}".format(*sys.version_info))
    (tmp_path / "pyproject.toml").write_text(fragment.replace("[project]", '[project]\nname = "x"\nversion = "1"'))
    run(UV, "lock", "--python", sys.executable, cwd=tmp_path, env=indexes)
    locked = parse_toml((tmp_path / "uv.lock").read_text())["package"]
    assert {package["version"] for package in locked} == {"2.5.1+cu118", "0.20.1+cu118", "1"}
