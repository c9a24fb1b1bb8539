"""The fix for each cause when nothing is known but the message."""

from envdoctor.sdk.checking import Fix, Install, InstallWithConda, Manual, SetVariable, UnsetVariable

_RECOMMEND = (Manual("envdoctor recommend"),)
_NEURON_INDEX = "https://pip.repos.neuron.amazonaws.com"

JETPACK = Fix("install NVIDIA's own wheels for this JetPack release: those of PyPI and of PyTorch are not made for it")
ADVICE = {
    "package-mismatch": Fix(
        "in that environment, search for the versions with which the failing COMMAND succeeds",
        (Manual('envdoctor fix --until "COMMAND"'),),
    ),
    "framework-cuda-mismatch": Fix("install the framework's build for the CUDA and cuDNN that are at hand"),
    "python-unsupported": Fix(
        "use a 64-bit Python that this torch has wheels for", (Manual("envdoctor matrix torch"),)
    ),
    "torch-missing": Fix(
        "install torch into the Python that runs the program (in a build, pass --no-build-isolation)", _RECOMMEND
    ),
    "torch-cpu-build": Fix("install torch's build for this GPU; on that machine, this gives the pins", _RECOMMEND),
    "torch-wrong-vendor": Fix("install torch from the index for this GPU's vendor", _RECOMMEND),
    "torch-companion-mismatch": Fix(
        "install torch and its companions together, from one index",
        (Manual("envdoctor recommend torchvision torchaudio"),),
    ),
    "extension-abi": Fix("rebuild the extension against the installed torch, after deleting its cached build"),
    "numpy-abi": Fix("upgrade the failing package to a release that was built for NumPy 2 (torch: 2.3 or later)"),
    "requirement-unmet": Fix("install versions that accept each other; `pip check` lists those that do not"),
    "package-conflict": Fix("uninstall all the packages that share these files, then install only the one needed"),
    "package-shadowed": Fix("rename the file or folder that bears the package's name, or start Python elsewhere"),
    "install-damaged": Fix(
        "uninstall the package, delete what is left of its folder, and install it without the cache"
    ),
    "library-missing": Fix("reinstall the package together with its dependencies"),
    "library-shadowed": Fix("let the packages load their own libraries", (UnsetVariable("LD_LIBRARY_PATH"),)),
    "glibc-too-old": Fix(
        "use a newer distribution or container image, or an older wheel (torch 2.6 runs on glibc 2.17)"
    ),
    "libstdcxx-too-old": Fix(
        "update the libstdc++ that is loaded; in a conda environment",
        (InstallWithConda(("libstdcxx-ng",)),),
    ),
    "executable-stack": Fix(
        "upgrade the package, or allow the stack", (SetVariable("GLIBC_TUNABLES", "glibc.rtld.execstack=2"),)
    ),
    "triton-ptxas-arch": Fix(
        "upgrade torch, and Triton with it, or name a ptxas that knows the GPU in TRITON_PTXAS_PATH"
    ),
    "triton-torch-mismatch": Fix("install the Triton that this torch pins", (Manual("envdoctor matrix torch"),)),
    "triton-missing": Fix("install the Triton that this torch pins (triton-windows on Windows)"),
    "triton-gpu-too-old": Fix(
        "run without torch.compile and Triton kernels",
        (SetVariable("TORCHDYNAMO_DISABLE", "1"),),
        gives_something_up=True,
    ),
    "triton-build-tools": Fix("give Triton what it builds with: a C compiler, Python's headers, libcuda.so and ptxas"),
    "driver-missing": Fix(
        "install the NVIDIA driver for the running kernel and reboot; with Secure Boot, enrol its key"
    ),
    "driver-too-old": Fix(
        "update the NVIDIA driver, or install a torch for an older CUDA; this gives the pins", _RECOMMEND
    ),
    "driver-ptx-too-new": Fix(
        "update the driver to that of the CUDA that built the code, or build it with an older CUDA"
    ),
    "driver-library-mismatch": Fix(
        "reboot, if the driver was updated; in a container, take cuda/compat off the loader's path"
    ),
    "driver-stub": Fix("take the toolkit's stubs folder out of LD_LIBRARY_PATH"),
    "gpu-not-exposed": Fix(
        "pass the GPU in (`--gpus all`, with the NVIDIA Container Toolkit, or the scheduler's GPU option), "
        "and check CUDA_VISIBLE_DEVICES"
    ),
    "gpu-arch-unsupported": Fix(
        "install a build that was compiled for this GPU; on that machine, this gives the pins", _RECOMMEND
    ),
    "fabric-manager": Fix(
        "install the fabric manager of exactly the driver's version, and start it",
        (Manual("sudo systemctl enable --now nvidia-fabricmanager"),),
    ),
    "toolkit-missing": Fix(
        "install the CUDA toolkit, and point CUDA_HOME at it; an extension of torch needs torch's release"
    ),
    "toolkit-mismatch": Fix("point CUDA_HOME at a toolkit of the version in `torch.version.cuda`"),
    "host-compiler": Fix("build with a compiler that both CUDA and torch accept", (Manual("envdoctor matrix cuda"),)),
    "cluster-drift": Fix("install the same versions on every node; `envdoctor cluster` shows where they differ"),
    "shm-too-small": Fix(
        "enlarge /dev/shm (`docker run --shm-size=8g`; in Kubernetes, an emptyDir with medium Memory)"
    ),
    "rocm-gfx-unsupported": Fix("install a ROCm build of torch that lists this GPU's gfx target"),
    "rocm-gfx-override": Fix("let the GPU report its own target", (UnsetVariable("HSA_OVERRIDE_GFX_VERSION"),)),
    "rocm-permissions": Fix(
        "join the device's groups and log in again; give a container /dev/kfd and /dev/dri",
        (Manual('sudo usermod -a -G render,video "$LOGNAME"'),),
    ),
    "rocm-igpu": Fix("hide the integrated GPU: set ROCR_VISIBLE_DEVICES to the discrete GPU's index"),
    "rocm-version-mismatch": Fix(
        "use one ROCm release for torch and its extensions, and take others off LD_LIBRARY_PATH"
    ),
    "neuron-version-mismatch": Fix(
        "install torch-neuronx, neuronx-cc, libneuronxla and the runtime from one Neuron release"
    ),
    "neuron-driver": Fix("install the current aws-neuronx-dkms for the running kernel; give a container /dev/neuron0"),
    "neuron-placeholder": Fix(f"uninstall it, and install version 2.* with --extra-index-url {_NEURON_INDEX}"),
    "neuron-wrong-chip": Fix(
        "compile for this instance's chip: torch-neuron is for Inf1, torch-neuronx for the later ones"
    ),
    "xla-version-mismatch": Fix("install torch_xla[tpu] and torch of the same minor version, which pins libtpu too"),
    "xla-runtime": Fix("install torch_xla[tpu], set PJRT_DEVICE, and end any other process that holds the TPU"),
    "xpu-driver": Fix("install Intel's GPU driver with Level Zero: on Ubuntu, libze-intel-gpu1 and libze1"),
    "xpu-permissions": Fix("join the group of /dev/dri/renderD*; give a container --device /dev/dri"),
    "mps-macos-too-old": Fix("update macOS, or install an older torch; `envdoctor matrix macos` has the floors"),
    "mps-unavailable": Fix("run an arm64 build of torch directly on macOS, outside any container or sandbox"),
    "tensorrt-version-mismatch": Fix("install the TensorRT that this was built for, or build the engine again here"),
    "libtorch-mismatch": Fix("build and run with one libtorch, of the model's torch version and the program's C++ ABI"),
}

_PLAIN_KERNELS = (Fix("use torch's own scaled_dot_product_attention and float16 on this GPU"),)
_RESTART = Fix(
    "reload the driver's nvidia_uvm module; a container needs /dev/nvidia-uvm too",
    (Manual("sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm"),),
)
# Messages that call for something else than their cause usually does.
BY_SIGNATURE = {
    **dict.fromkeys(("flash-arch", "kernel-arch"), _PLAIN_KERNELS),
    **dict.fromkeys(("unknown-error", "unknown-status", "init-error"), (_RESTART, ADVICE["gpu-not-exposed"])),
    **dict.fromkeys(
        ("feature-arch", "generation-wanted"),
        (Fix("choose a number format or a kernel that this GPU has, or use a newer GPU"),),
    ),
    "flashinfer-arch": (Fix("do without FlashInfer on a GPU below sm_75; on a newer one, give it a newer nvcc"),),
    "tensorrt-arch": (Fix("install a TensorRT that supports this GPU: 10.0 dropped Pascal, and 10.5 Volta"),),
    "nvls-failure": (
        Fix("reboot the node, which resets the GPUs and the fabric manager together"),
        Fix("do without NVLink SHARP", (SetVariable("NCCL_NVLS_ENABLE", "0"),), gives_something_up=True),
    ),
    "no-runtime": (
        Fix(
            "install the NVIDIA Container Toolkit, and then tell Docker of it",
            (Manual("sudo nvidia-ctk runtime configure --runtime=docker"), Manual("sudo systemctl restart docker")),
        ),
    ),
    "nvml-blocked": (Fix("if the GPU worked here before, restart the container"), ADVICE["gpu-not-exposed"]),
    "macos-architecture": (
        Fix("use a Python, packages and libraries for one processor: arm64 on Apple silicon; `file` shows each one's"),
    ),
    "static-tls": (Fix("import the failing package first, or name the library in LD_PRELOAD"),),
    "neuron-tool": (Fix("put the environment's bin folder on PATH, as activating it does"),),
    "two-openmp": (Fix("install torch, NumPy and MKL from one source, pip's or conda's, so that one OpenMP is left"),),
    "jax-on-cpu": (
        Fix("install JAX with its CUDA plugin", (Manual('python -m pip install --upgrade "jax[cuda12]"'),)),
    ),
    "onnxruntime-provider": (
        Fix("uninstall onnxruntime and onnxruntime-gpu, which share their files, and install only onnxruntime-gpu"),
    ),
    "old-protobuf-code": (Fix("return to the last protobuf that runs such code", (Install(("protobuf==3.20.3",)),)),),
    "no-nccl": (Fix('use the backend "gloo"; NCCL comes only with the GPU builds for Linux'),),
    **dict.fromkeys(("bad-download", "bad-hash"), (Fix("download the wheel again, with pip's --no-cache-dir"),)),
    "no-python-library": (Fix("copy `include` and `libs` from a full Python of this version beside python.exe"),),
}
