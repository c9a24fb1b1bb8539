"""The allow-list: names, and parts of a version's local label, that say nothing about a person, company or project."""

import re
from collections.abc import Iterator

from envdoctor import catalogue
from envdoctor.catalogue import in_stack
from envdoctor.model.python import STANDARD_MODULES
from envdoctor.model.versions import canonical_name
from envdoctor.redaction import Hit

# Beside the stack: what `torch.utils.collect_env` lists, installers, and libraries that most ML environments have.
_PACKAGES = re.compile(
    r"""
    pip | uv | conda | wheel | packaging | cmake | envdoctor | optree | mypy(-extensions)? | flake8 | onnx(script|-ir)?
    | (one)?mkl(-(include|static|devel|service|fft|random|sycl-(blas|dft|lapack|rng|sparse)))? | tbb | umf | tcmlib
    | intel-(openmp|pti|cmplr-li[bc]-(rt|ur)|(opencl|sycl)-rt) | dpcpp-cpp-rt | impi-(rt|devel) | oneccl(-devel)?
    | pytorch(-(cuda|mutex|lightning))? | lightning | torch(metrics|info|diffeq|sde|x|rl|serve) | (open-clip|gpy)-?torch
    | transformers | accelerate | diffusers | peft | trl | timm | tokenizers | safetensors | datasets | huggingface-hub
    | sentence-transformers | ultralytics | unsloth | ray | keras | scipy | pandas | scikit-learn | numba | pillow
    | opencv(-contrib)?-python(-headless)? | sympy | mpmath | networkx | jinja2 | markupsafe | filelock | fsspec
    | typing-extensions | protobuf | einops | psutil | rich | requests
    """,
    re.VERBOSE,
)
_FOLDERS = """
    usr local bin sbin lib libs libexec include share opt etc var tmp temp dev proc sys run mnt media srv home root
    users user data cache src source build dist egg info site packages package venv env envs virtualenv virtualenvs
    versions shims pyenv conda miniconda anaconda miniforge mambaforge mamba micromamba pkgs condabin pypoetry pixi
    nix store snap spack modules apps software tools scripts program programs files appdata roaming windows system
    microsoft visual studio library frameworks framework homebrew cellar applications contents resources targets stubs
    compat extras games cargo plugins
    dynload workspace app project projects compute computing toolkit drivers driver wsl shm
    self cgroup
"""
_SYSTEMS = """
    linux gnu musl unknown pc aarch arm amd sbsa tegra darwin macos osx win wow debian ubuntu rhel centos fedora rocky
    alma almalinux amzn suse sles opensuse arch alpine nixos docker podman kubernetes apptainer singularity enroot lxc
    nvidia intel apple geforce rtx gtx tesla quadro titan dgx jetson orin radeon instinct amdgpu nouveau vfio pci gpu
    cpu mps python cpython pypy py cp abi pip uv poetry bash zsh fish sh pwsh gcc cc cxx cpp clang llvm msvc cl
    cmd powershell ccache sccache cmake ninja make ld ldconfig ccbin pthread localhost envdoctor forge eth ib lo mlx
"""
_STACK = """
    torch pytorch triton numpy cuda cu cudart cudnn cublas cublaslt cufft cufile curand cusolver cusparse cusparselt
    cupti nccl rccl gloo mpi openmpi ucx nvrtc nvjitlink nvshmem nvtx nvtoolsext nvvm nvml nvcc nvperf ptx
    ptxas ptxjitcompiler cuobjdump nvdisasm blackwell smi ml sm gfx rocm hip hsa amdhip miopen rocblas hipblas xla tpu
    aws caffe aten backends backend compiler runtime third party ops op cnn adv graph engines
    precompiled compiled heuristic infer train builtins global deps linalg dynamo inductor eval frame jit nn
    functional utils extension extensions distributed autograd core multiarray umath meta registrations internal
    language code generator codegen init main version importlib bootstrap external ctypes subprocess runpy frozen
    checks payload
    payloads runner smoke kernel host stdc gomp omp iomp openblas blas lapack gfortran dl rt gl glib gthread jpeg png
    webp sox sndfile ffmpeg avutil avcodec avformat avdevice avfilter swscale swresample ssl crypto ibverbs numa
    tcmalloc jemalloc image video audio vision flash attn so dll dylib pyd pth exe zip json toml txt cfg conf metadata
    record post rc manylinux nightly decoder
"""
# The rest of what libraries, compiled modules, headers and device files are called.
_LIBRARIES = """
    nvcuda nvidiactl uvm modeset caps kfd dri drm render renderd card dxg dxcore rocdxg accel loader null mvec
    fbgemm asmjit msvcp msvcr vcruntime vcomp ucrtbase concrt md zlibwapi api ms crt xlac torio plugin
    providers nvcuvid nvjpeg npp nppc nppicc nppig cutensor cusolvermg cudadevrt rdma rdmacm ucc
    ucp ucs uct fabric efa ofi net tuner profiler gdrapi hwloc cxi ur pti opencl magma mpicxx cblas quadmath
    thread sequential rocsolver rocsparse rocfft rocrand roctracer roctx rocprofiler hipblaslt hipfft hiprand hipsolver
    hipsparse hiprtc hipsparselt comgr aotriton tensile tensilelibrary lazy dat hsakmt tinfo ncurses ncursesw ffi bz
    zstd lzma sqlite util elf xcb xext xrender egl glx glu osmesa gobject ice tiff gif heif opus mp lame postproc asan
    jvm nvfuser aoti fused dense layer norm dropout adam amp selective scan causal conv ext launcher pkg distutils
    lp ilp avx def vml curl opencv imgproc imgcodecs gpucomp glcore allocator sentencepiece cv sklearn pil yaml tqdm
    matplotlib aio nsl crypt expat uuid pcre selinux udev cap nl mnl pmix psm portaudio magic zbar cairo pango
    stdio stdlib stddef stdatomic longintrepr thrust cub nv target config fp bf thc ggml llama
"""
# Common in error messages and in our own facts. A user, folder or package of such a name must not garble them.
_WORDS = """
    a an and or not no on in of to the for with from by is as at it has was use all any none default other test tests
    error errors warning failed failure found file folder path name module import load loading object shared open
    cannot symbol undefined missing device devices memory compile matmul convolution backward round trip check support
    unsupported current fatal line call last trace traceback type types value attribute operator function first
    installed install required available directory process timeout admin server node machine image container base
    pid port size bytes rank step count length limit id code status
"""
_STANDARD = {name.strip("_").lower() for name in STANDARD_MODULES}
_PUBLIC = frozenset((_FOLDERS + _SYSTEMS + _STACK + _LIBRARIES + _WORDS).split()) | _STANDARD
_LETTERS = re.compile(r"[^\W\d_]+")
# More digits in a row are an id, unless they date a nightly build.
_SERIAL = re.compile(r"(?<!dev)(?<!\d)\d{5,}")
_CHARACTERS = re.compile(r"[\w .,*+~()$-]*", re.ASCII)
# `+cu124` says how a package was built, and `+acme.jo` by whom.
_LOCAL = re.compile(r"(?:\A[=<>~!]{0,3}\d{1,12}|(?<![A-Za-z\d])v?\d{1,12}\.\d[\w.]{0,40})(?:\+|%2[Bb])([\w.@-]+)")
_SEGMENT = re.compile(r"[^._-]+")
_BUILD = r"(?:cu|cuda|cudnn|rocm|hip|torch|pt|nv|sm|gfx|trt|cxx|cp|py|deb|ubuntu|post|dev|rc)\d{1,8}"
_PUBLIC_SEGMENT = re.compile(
    rf"""
    # cu124, deb12u1, and both halves of cu12torch2.4cxx11abiFALSE
      (?:{_BUILD}){{1,6}} (?:abi(?:true|false)? | cpu | u\d{{1,2}} | [mt])?
    | \d{{1,14}} (?:(?:a|b|rc)\d{{1,8}} | andhigher | (?:{_BUILD}){{1,3}}(?:abi(?:true|false)?|cpu)?)?
    # A commit, a date, an offset into a library, and our own placeholder
    | [0-9a-f]{{7,12}} | [0-9a-f]{{40}} | (?:g|git)[0-9a-f]{{6,40}} | d\d{{8}} | 0x[0-9a-f]{{1,16}} | private\d+
    | cpu | gpu | cuda | rocm | rocmsdk\d* | tpu | libtpu | xla | nv | ptx | mkl
    | avx\d* | abi\d? | precompiled | git | lw | local | custom | dirty | unknown | nightly | dev | debug | windows
    | with | pypi | cudnn | hpu | npu
    # The rest of a file's name
    | zip | tar | gz | whl | dist | egg | info | none | any
    | (?:many)?linux\d* | win | macosx | x86 | x64 | amd64 | aarch64 | arm64
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ADDRESS = re.compile(r"(?<![^._-])\d{1,3}(?:[._-]\d{1,3}){3}(?![^._-])")
_LEADING_BUILD = re.compile(rf"(?:{_BUILD}){{1,6}}(?=[A-Za-z])")


def is_public_package(name: str) -> bool:
    canonical = canonical_name(name)
    return in_stack(canonical) or _PACKAGES.fullmatch(canonical) is not None


def is_public_name(name: str) -> bool:
    """Made of public words and versions alone: `python3.12`, `libcudnn_ops.so.9`, `x86_64-linux-gnu`."""
    if not _CHARACTERS.fullmatch(name) or _SERIAL.search(name):
        return False
    rest = re.split(r"-(?=\d)", name, maxsplit=1)
    words = _LETTERS.findall("".join(rest[1:]) if is_public_package(rest[0]) else name)
    return all(is_public_word(word.lower()) for word in words)


def is_public_word(word: str) -> bool:
    stems = (word, word.removeprefix("lib"))
    return any(len(stem) <= 1 or _is_listed(stem) or is_public_package(stem) for stem in stems)


def names_only_a_package(name: str) -> bool:
    """`ray` and `timm` are public words for a package's sake alone, and may well be someone's name."""
    return is_public_package(name) and not _is_listed(name.lower())


def names_a_machine(name: str) -> bool:
    """`n001` and `gpu17` are made of public words, yet name one machine."""
    return re.fullmatch(r"(?!(?:[abhltv]|sm|cu|cuda|gfx|rank)\d+[a-z]?$)[a-z-]+\d[a-z\d-]*", name.lower()) is not None


def _is_listed(word: str) -> bool:
    return word in _PUBLIC or catalogue.matches("public_words", word)


def local_labels(text: str) -> Iterator[Hit]:
    """From a label's first private segment to its last. The public ones around them stay."""
    for found in _LOCAL.finditer(text):
        label, offset = found[1], found.start(1)
        private = [each.span() for each in _SEGMENT.finditer(label) if not _is_public_segment(each[0])]
        private += [each.span() for each in _ADDRESS.finditer(label)]
        if not private:
            yield Hit(*found.span(), None)
            continue
        start, end = min(private)[0], max(end for _, end in private)
        if build := _LEADING_BUILD.match(label, start, end):
            start = build.end()
        yield Hit(found.start(), offset + start, None)
        yield Hit(offset + start, offset + end, "label")
        yield Hit(offset + end, found.end(), None)


def _is_public_segment(segment: str) -> bool:
    return bool(_PUBLIC_SEGMENT.fullmatch(segment)) or catalogue.matches("public_words", segment.lower())
