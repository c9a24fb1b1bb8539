"""Hides this machine's GPUs from envdoctor, so that a test sees only those that it simulates.

Tests marked `gpu` or `any_gpu` turn this off. On a machine without a GPU it changes nothing.
"""

import atexit
import os
import shutil
import tempfile
from functools import cache
from glob import glob
from pathlib import Path

_DEVICE_NODES = ("/dev/nvidia*", "/dev/dxg", "/dev/kfd", "/dev/dri/render*", "/dev/neuron*", "/dev/accel*")
# What the machine keeps. Its PCI bus, kernel modules and device nodes are left out.
_KEPT = """.dockerenv etc lib opt run sbin tmp usr var dev/shm sys/fs
    proc/1 proc/2 proc/self proc/cpuinfo proc/meminfo proc/mounts proc/sys proc/version"""

is_on = any(map(glob, _DEVICE_NODES))


def without_real_gpus(environ):
    if not is_on:
        return environ
    root = _machine_without_gpus()
    folders = list(filter(None, environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    # A simulated machine's driver already hides the real one.
    if not any(Path(folder, "libnvidia-ml.so.1").exists() for folder in folders):
        folders.append(str(root / "no-driver"))
    return {"ENVDOCTOR_SYSROOT": str(root), **environ, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


@cache
def _machine_without_gpus():
    root = Path(tempfile.mkdtemp(prefix="no-gpu-"))
    atexit.register(shutil.rmtree, root)
    for name in _KEPT.split():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(f"/{name}")
    # The loader gives up at an empty file, and nvidia-smi needs the first of these too.
    (root / "no-driver").mkdir()
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        (root / "no-driver" / name).touch()
    return root
