"""A conda environment with the workshop's packages in a small local channel."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile

import pytest

from support.environments import fake_environment
from support.repairs import WHEELS, workshop


def conda_workshop(folder, program):
    """Its Python is a venv's, so nothing is downloaded. The wheels alpha and beta are replaced by conda packages."""
    found = shutil.which(program) or pytest.skip(f"needs {program}")
    shop = workshop(folder, fake_environment(folder, torch=None))
    shop.uninstall("alpha", "beta")
    prefix = shop.environment.prefix
    (prefix / "conda-meta").mkdir()
    (prefix / "conda-meta/history").touch()
    _build_channel(folder / "channel", shop.environment.site.relative_to(prefix))
    (folder / "tools").mkdir()
    (folder / "tools" / program).symlink_to(found)
    channels = f"['file://{folder}/channel']"
    settings = [f"channels: {channels}", f"default_channels: {channels}", f"pkgs_dirs: ['{folder}/pkgs']"]
    (folder / "condarc").write_text("\n".join([*settings, "notify_outdated_conda: false", ""]))
    shop.env |= {
        "PATH": f"{folder}/tools:{shop.env['PATH']}",
        "HOME": str(folder),
        "CONDARC": str(folder / "condarc"),
        "MAMBA_ROOT_PREFIX": str(folder / "mamba"),
    }
    conda(shop, program, "install", "alpha=1", "beta=1")
    return shop


def conda(shop, program, verb, *arguments):
    command = [program, verb, "--yes", "--prefix", shop.environment.prefix, *arguments]
    subprocess.run(command, env=shop.env, check=True, capture_output=True)


def _build_channel(channel, site):
    (channel / "noarch").mkdir(parents=True)
    packages = {}
    for release, requires in WHEELS.items():
        name, version = release.split("-")
        depends = [each.replace("==", " ").replace(">=", " >=") for each in requires]
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends}
        index |= {"subdir": "noarch", "noarch": "generic"}
        files = {
            f"{site}/{name}.py": f"version = {version!r}\n",
            f"{site}/{release}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{site}/{release}.dist-info/INSTALLER": "conda",
            f"{site}/{release}.dist-info/RECORD": f"{name}.py,,\n{release}.dist-info/METADATA,,\n"
            f"{release}.dist-info/INSTALLER,,\n{release}.dist-info/RECORD,,\n",
        }
        paths = [
            {"_path": path, "path_type": "hardlink", "sha256": _sha256(text.encode()), "size_in_bytes": len(text)}
            for path, text in files.items()
        ]
        info = {
            "info/index.json": json.dumps(index),
            "info/files": "\n".join(files),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        archive = channel / f"noarch/{release}-0.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in (files | info).items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        packages[archive.name] = index | {"sha256": _sha256(archive.read_bytes()), "size": archive.stat().st_size}
    (channel / "noarch/repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
