"""Stand-ins for NVIDIA's wheels and for a torch that loads them, laid out as the real ones are."""

import json
import sysconfig

from support.cli import run_envdoctor
from support.environments import CU124_ARCHS, fake_environment
from support.gpu_libraries import gpu_library
from support.shared_libraries import build_library

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
_WHEELS = {
    "nvidia-cuda-runtime-cu12": ("12.4.127", "cuda_runtime", ["libcudart.so.12"]),
    "nvidia-cublas-cu12": ("12.4.5.8", "cublas", ["libcublas.so.12", "libcublasLt.so.12"]),
    "nvidia-curand-cu12": ("10.3.5.147", "curand", ["libcurand.so.10"]),
    "nvidia-cufft-cu12": ("11.2.1.3", "cufft", ["libcufft.so.11"]),
    "nvidia-cuda-nvrtc-cu12": ("12.4.127", "cuda_nvrtc", ["libnvrtc.so.12"]),
    "nvidia-cudnn-cu12": (
        "9.1.0.70",
        "cudnn",
        ["libcudnn.so.9", *(f"libcudnn_{part}.so.9" for part in ("graph", "ops", "cnn", "adv"))],
    ),
}


class Libraries:
    """Compiles each stand-in once, and gives its bytes."""

    def __init__(self, folder):
        self._folder = folder

    def plain(self, name):
        path = self._folder / name
        return path if path.exists() else build_library(path, ["function"])

    def make(self, *units, needs=(), **options):
        options["needs"] = [self.plain(each) if isinstance(each, str) else each for each in needs]
        path = self._folder / "made" / "libmade.so"
        return (gpu_library(path, *units, **options) if units else build_library(path, **options)).read_bytes()


def cuda_environment(folder, libraries, version="2.5.1+cu124", archs=CU124_ARCHS):
    """As with the real torch 2.5.1, `import torch` loads neither NVRTC nor the parts of cuDNN."""
    env = fake_environment(folder, torch=None)
    for name, (release, home, files) in _WHEELS.items():
        env.add(
            name, release, files={f"nvidia/{home}/lib/{each}": libraries.plain(each).read_bytes() for each in files}
        )
    needs = [each for _, _, files in _WHEELS.values() for each in files if "nvrtc" not in each and "_" not in each]
    rpath = ":".join(["$ORIGIN/lib", *(f"$ORIGIN/../nvidia/{home}/lib" for _, home, _ in _WHEELS.values())])
    files = {
        f"torch/_C{SUFFIX}": libraries.make(needs=[*needs, "libc10_cuda.so"], rpath=rpath),
        "torch/lib/libc10_cuda.so": libraries.plain("libc10_cuda.so").read_bytes(),
        "torch/lib/libtorch_global_deps.so": libraries.make(),
    }
    env.add_torch(version, archs, [f"{name}=={release}" for name, (release, _, _) in _WHEELS.items()], files=files)
    return env


def run(env, *arguments, gpu="A100", driver="580", variables=None):
    """The gate, with no CUDA of this machine's in sight."""
    root = env.prefix.parent / "root"
    root.mkdir(exist_ok=True)
    target = ["--target-gpu", gpu, *(["--target-driver", driver] if driver else [])] if gpu else []
    environ = {"PATH": "", "ENVDOCTOR_SYSROOT": root, **(variables or {})}
    return run_envdoctor(*arguments, "--quick", "--python", env.python, *target, env=environ, cwd=root)


def findings(env, package, **options):
    """Those about the package, notes too."""
    report = json.loads(run(env, "check", "--format", "json", **options).stdout)
    assert not report.get("crashes")
    return [each for each in report["findings"] if package in each["packages"]]


def kinds(found):
    return [(each["severity"], each["id"]) for each in found]


def commands(finding):
    return " ; ".join(finding["fixes"][0]["commands"])
