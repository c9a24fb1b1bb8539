import contextlib
import re
import shutil
import struct
import subprocess
import tracemalloc
import zlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.binaries.gpu_code import UnreadableCode, gpu_code_of, units_in
from envdoctor.binaries.reading import BinaryError
from support.gpu_libraries import bundle, compiled_fatbin, cuda_tool, fatbin, gpu_library
from support.real_environments import real_triton, shared_environment
from support.shared_libraries import build_library

ARCHS = ("sm_75", "sm_90a", "sm_100f", "compute_90a", "compute_120")


def archs_of(units):
    return [sorted(image.arch for image in unit) for unit in units]


def read_bytes(name, data):
    return units_in(name, lambda offset, size: data[offset : offset + size], 0, len(data))


def assert_agrees_with_cuobjdump(path, cuobjdump=None):
    command = [cuobjdump or cuda_tool("cuobjdump"), "-lelf", "-lptx", path]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    listed = re.findall(r"sm_(\d+)[af]?\.(cubin|ptx)$", listing, re.MULTILINE)
    theirs = Counter(f"{'sm' if kind == 'cubin' else 'compute'}_{number}" for number, kind in listed)
    # Its list gives no `f`.
    assert Counter(image.arch.rstrip("af") for unit in gpu_code_of(str(path)) for image in unit) == theirs
    return theirs


def compressed(data, version, method):
    packed = zlib.compress(data) if method == 0 else subprocess.check_output(["zstd", "-c"], input=data)
    layout = "<4sHHII8x" if version == 2 else "<4sHHQQ8x"
    return struct.pack(layout, b"CCOB", version, method, struct.calcsize(layout) + len(packed), len(data)) + packed


@pytest.mark.parametrize("option", ["--compress=false", "--compress-all", "--compress-all --compress-mode=speed"])
def test_real_fatbins_read_as_they_were_made_and_as_cuobjdump_lists_them(tmp_path, option):
    units = compiled_fatbin(tmp_path, ARCHS, *option.split()), compiled_fatbin(tmp_path, ["sm_86"])
    library = gpu_library(tmp_path / "libk.so", *units)
    first, second = found = gpu_code_of(str(library))
    assert archs_of(found) == [sorted(ARCHS), ["sm_86"]]
    assert {image.ptx for image in first} == {None, "8.8"}
    assert second[0].size >= (tmp_path / "86.cubin").stat().st_size
    assert assert_agrees_with_cuobjdump(library)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_library_from_nvcc_reads_as_cuobjdump_lists_it(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    command = ["nvcc", "-shared", "-Xcompiler", "-fPIC", "-cudart", "none", "-arch=sm_90", "k.cu", "-o", "libk.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert set(assert_agrees_with_cuobjdump(tmp_path / "libk.so")) == {"sm_90", "compute_90"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "pin", ["torchvision==0.20.1", "xformers==0.0.33.post2", "ctranslate2==4.5.0", "onnxruntime-gpu==1.22.0"]
)
def test_real_wheels_read_as_cuobjdump_lists_them(pin):
    # CUDA 13's gives up on onnxruntime's library with "Invalid ELF". This one is from CUDA 12.8.
    cuobjdump = real_triton("3.4.0").site / "triton/backends/nvidia/bin/cuobjdump"
    libraries = [path for path in shared_environment(pin).site.rglob("*.so*") if "libcudnn" not in path.name]
    assert sum(assert_agrees_with_cuobjdump(path, cuobjdump).total() for path in libraries)


def test_the_stand_in_reads_as_a_real_fatbin_does():
    assert archs_of(read_bytes(".nv_fatbin", fatbin(" ".join(ARCHS)))) == [sorted(ARCHS)]


@pytest.mark.parametrize(("version", "method"), [(2, 0), (3, 0), (2, 1), (3, 1)])
def test_offload_bundles_give_their_targets_compressed_or_not(tmp_path, version, method):
    if method and not shutil.which("zstd"):
        pytest.skip("needs zstd")
    units = bundle("gfx90a:xnack- gfx942"), compressed(bundle("gfx11-generic"), version, method), bundle("gfx1100")
    library = gpu_library(tmp_path / "libk.so", *units)
    assert archs_of(gpu_code_of(str(library))) == [["gfx90a", "gfx942"], ["gfx11-generic"], ["gfx1100"]]


def test_a_dlls_short_section_names_and_padding_are_read():
    data = fatbin("sm_80") + bytes(5000) + fatbin("sm_90") + bytes(300)
    assert archs_of(read_bytes(".nv_fatb", data)) == [["sm_80"], ["sm_90"]]
    assert archs_of(read_bytes(".hip_fat", bundle("gfx1100"))) == [["gfx1100"]]
    assert read_bytes(".text", data) == []


def test_a_library_without_gpu_code_has_none(tmp_path):
    assert gpu_code_of(str(build_library(tmp_path / "libplain.so", ["f"]))) == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (fatbin("sm_80 sm_90")[:-40], "cut short"),
        (fatbin("sm_80") + b"\1" * 16, "unknown format"),
        (fatbin("sm_80") * 30_000, "in time"),
    ],
    ids=["short", "foreign", "endless"],
)
def test_what_is_read_in_part_is_refused_whole(data, reason):
    with pytest.raises(UnreadableCode, match=reason):
        read_bytes(".nv_fatbin", data)


@pytest.fixture(scope="module", params=["nvidia", "amd"])
def small(request, tmp_path_factory):
    units = [fatbin("sm_80 compute_80"), fatbin("sm_90a")]
    if request.param == "amd":
        methods = (0, 1) if shutil.which("zstd") else (0,)
        units = [bundle("gfx942").replace(b"\1", b"\0"), *(compressed(bundle("gfx90a"), 3, each) for each in methods)]
    return gpu_library(tmp_path_factory.mktemp("small") / "libk.so", *units).read_bytes()


WORDS = st.one_of(st.binary(min_size=1, max_size=8), st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x07"]))


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 2000), WORDS), min_size=1, max_size=6))
def test_a_damaged_file_is_read_or_refused_within_bounds(tmp_path_factory, small, edits):
    data, damaged = bytearray(small), tmp_path_factory.getbasetemp() / "damaged.so"
    words = [found.start() // 4 * 4 for found in re.finditer(rb"[^\0].{3}", small, re.DOTALL)]
    for choice, junk in edits:
        at = words[choice % len(words)]
        data[at : at + len(junk)] = junk
    damaged.write_bytes(data)
    tracemalloc.start()
    try:
        with contextlib.suppress(BinaryError):
            gpu_code_of(str(damaged))
        assert tracemalloc.get_traced_memory()[1] < 16 * 1024 * 1024
    finally:
        tracemalloc.stop()
