"""Libraries with GPU code: real ones from NVIDIA's tools, and stand-ins that have only the headers."""

import struct
import subprocess
from pathlib import Path

from envdoctor.matrix.archs import parse_sm
from support.real_environments import shared_environment
from support.shared_libraries import build_library

KERNEL_SIZE = 5000


def cuda_tool(name):
    tools = shared_environment("nvidia-cuda-nvcc==13.0.88", "nvidia-cuda-cuobjdump==13.2.86")
    return tools.site / "nvidia/cu13/bin" / name


def compiled_fatbin(folder, archs, *options):
    """One kernel, through the two programs that nvcc ends with."""
    images = []
    for arch in archs:
        sm = arch.partition("_")[2]
        file = source = Path(folder, f"{sm}.ptx")
        source.write_text(f".version 8.8\n.target sm_{sm}\n.address_size 64\n.visible .entry k() {{ ret; }}\n")
        if arch.startswith("sm_"):
            file = source.with_suffix(".cubin")
            subprocess.run([cuda_tool("ptxas"), f"-arch={arch}", source, "-o", file], check=True)
        images.append(f"--image3=kind={'ptx' if file is source else 'elf'},sm={sm},file={file}")
    result = Path(folder, "kernel.fatbin")
    subprocess.run([cuda_tool("fatbinary"), f"--create={result}", "-64", *options, *images], check=True)
    return result.read_bytes()


def fatbin(archs, ptx="8.4", size=KERNEL_SIZE):
    """`archs` is as in `sm_80 compute_80`."""
    entries = b""
    for sm in map(parse_sm, archs.split()):
        major, minor = map(int, ptx.split("."))
        flags = 0x2000 | {"": 0, "a": 0x100000, "f": 0x200000}[sm.suffix]
        entries += struct.pack("<H2xIQ8xHHI8xQ8xQ8x", 1 if sm.ptx else 2, 64, 8, minor, major, sm.number, flags, size)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def bundle(targets):
    """As https://clang.llvm.org/docs/ClangOffloadBundler.html lays it out."""
    ids = ["host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{target}" for target in targets.split())]
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids))
    for id in ids:
        table += struct.pack("<QQQ", 4096, 0 if id.startswith("host") else KERNEL_SIZE, len(id)) + id.encode()
    return table.ljust(4096, b"\0") + b"\1" * KERNEL_SIZE


def gpu_library(path, *units, **options):
    """A shared library that holds these fatbins, or these bundles."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    section, alignment = (".nv_fatbin", 8) if units[0].startswith(b"\x50\xed") else (".hip_fatbin", 4096)
    data = path.with_name(f"{path.name}.bin")
    data.write_bytes(b"".join(unit + bytes(-len(unit) % alignment) for unit in units))
    build_library(path, code=f'__asm__(".section {section},\\"a\\"; .incbin \\"{data}\\"; .text");', **options)
    data.unlink()
    return path
