"""What is read from Triton's source, and from the machine on its behalf."""

import pytest

from envdoctor.model.triton import LibcudaLink
from envdoctor.probes.host import Host
from envdoctor_checks.triton.probe import libcuda_link
from envdoctor_checks.triton.probe.source import safe_function
from support.probing import write_files
from support.real_environments import real_triton


def module(body, after=""):
    return f"import os\n\n@cache\ndef ptx_get_version(cuda: str = os.name) -> int:\n    {body}\n{after}"


def test_only_the_body_is_kept():
    assert safe_function(module("return min(85, int(cuda[3:]))")) == (
        "def ptx_get_version(cuda):\n    return min(85, int(cuda[3:]))"
    )


@pytest.mark.parametrize(
    "body",
    [
        "import os",
        "return os.getpid()",
        "return cuda.__class__",
        "return eval(cuda)",
        "return 9 ** 9",
        "while True: pass",
        "return (lambda: 85)()",
        "return TABLE[cuda]",
        "return (",
    ],
)
def test_anything_beyond_arithmetic_is_unfamiliar(body):
    assert safe_function(module(body)) is None


@pytest.mark.parametrize("patch", ["ptx_get_version = other", "def make_ptx():\n    ptx_version = 85"])
def test_a_patch_outside_the_function_is_unfamiliar(patch):
    assert safe_function(module("return 86", patch)) is None


@pytest.mark.parametrize(
    ("files", "on_path", "lacks"),
    [
        ((), True, None),
        (("libcuda.so.1",), True, "name"),
        (("libcuda.so.1", "libcuda.so"), True, None),
        (("libcuda.so.1", "libcuda.so"), False, "folder"),
    ],
)
def test_linking_with_the_driver(tmp_path, files, on_path, lacks):
    driver = tmp_path / "usr/local/nvidia/lib64"
    driver.mkdir(parents=True)
    for name in files:
        (driver / name).touch()
    host = Host({"ENVDOCTOR_SYSROOT": str(tmp_path), "LD_LIBRARY_PATH": str(driver) if on_path else ""})
    link = libcuda_link(host, str(real_triton("3.1.0").site / "triton"), build="")
    assert link == (LibcudaLink(str(driver), lacks) if lacks else None)


def test_triton_finds_libcuda_through_ldconfig_and_not_without_it(tmp_path):
    driver, ldconfig = tmp_path / "usr/lib/x86_64-linux-gnu", tmp_path / "sbin/ldconfig"
    listing = f"#!/bin/sh\necho '\tlibcuda.so.1 (libc6,x86-64) => {driver}/libcuda.so.1'"
    write_files(driver, {"libcuda.so": "", "libcuda.so.1": ""})
    write_files(ldconfig.parent, {"ldconfig": listing})
    ldconfig.chmod(0o755)
    host, triton = Host({"ENVDOCTOR_SYSROOT": str(tmp_path)}), str(real_triton("3.1.0").site / "triton")
    assert libcuda_link(host, triton, build="") is None
    ldconfig.unlink()
    assert libcuda_link(host, triton, build="") == LibcudaLink(str(driver), "folder")
