"""The KFD topology in sysfs, read as libhsakmt's topology.c reads it."""

import os
import re
from typing import NamedTuple

from envdoctor.sdk.facts import DeviceFile, Gpu
from envdoctor.sdk.probing import Host, device_file
from envdoctor_checks.rocm.facts import target_name

_PROPERTY = re.compile(r"^(\w+) (\d{1,20})$", re.MULTILINE | re.ASCII)
_PAGE = 4096


class Node(NamedTuple):
    gpu: Gpu
    render: DeviceFile
    uuid: str | None
    # How many nodes that are no GPU precede it.
    processors_before: int


def read_topology(host: Host, folder: str) -> tuple[list[Node], int]:
    """The GPUs, and how many nodes could not be read."""
    nodes, withheld, processors = [], 0, 0
    for name in sorted(filter(str.isdecimal, host.list_dir(folder)), key=int):
        properties = _properties(host, os.path.join(folder, name))
        if not properties:
            withheld += 1
        elif properties.get("simd_count"):
            render = f"renderD{properties.get('drm_render_minor', 0)}"
            unique = properties.get("unique_id")
            gpu = _gpu(host, properties, os.path.join(folder, name), render)
            uuid = f"GPU-{unique:016x}" if unique else None
            nodes.append(Node(gpu, device_file(host, f"/dev/dri/{render}"), uuid, processors))
        else:
            processors += 1
    return nodes, withheld


def _properties(host: Host, folder: str) -> dict[str, int]:
    text = host.read_text(os.path.join(folder, "properties"), _PAGE) or ""
    return {name: int(value) for name, value in _PROPERTY.findall(text)}


def _gpu(host: Host, properties: dict[str, int], folder: str, render: str) -> Gpu:
    # Older kernels do not give it.
    version = properties.get("gfx_target_version")
    arch = target_name(version // 10000 % 100, version // 100 % 100, version % 100) if version else None
    product = host.read_text(host.system_path(f"/sys/class/drm/{render}/device/product_name"), 100) or ""
    memory = _properties(host, os.path.join(folder, "mem_banks", "0")).get("size_in_bytes")
    name = " ".join(product.split())
    return Gpu(name if name and name.isascii() and name.isprintable() else "AMD GPU", "amd", arch, memory=memory)
