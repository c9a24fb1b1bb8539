"""PyPI and PyTorch's indexes on loopback, with small stand-ins that envdoctor reads as it does a real torch."""

import base64
import contextlib
import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from support.environments import CU124_ARCHS, CU130_ARCHS


def publish(index, name, version, requires=(), files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD,,\n"
    (folder := index / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in contents.items():
            wheel.writestr(path, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
            record += f"{path},sha256={digest},{len(text.encode())}\n"
        wheel.writestr(f"{stem}.dist-info/RECORD", record)
    links = (f'<a href="{path.name}">{path.name}</a>' for path in sorted(folder.glob("*.whl")))
    (folder / "index.html").write_text("\n".join(links))


def _publish_torch(index, version, vision, variant, on_pypi):
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant != "cpu" else None
    archs = CU130_ARCHS if variant == "cu128" else CU124_ARCHS
    flags = ";".join(f"-gencode;arch=compute_{arch[3:]},code={arch}" for arch in archs)
    files = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}+{variant}'\ncuda = {cuda!r}\nhip = None\n",
        "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
    }
    tag = "" if on_pypi else f"+{variant}"
    publish(index, "torch", version + tag, files=files)
    publish(index, "torchvision", vision + tag, [f"torch=={version}"])


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def torch_indexes(folder):
    """Gives the address under which `pypi`, `cpu` and `cu128` lie. As in life, PyTorch's have old copies of others."""
    _publish_torch(folder / "pypi", "2.5.1", "0.20.1", "cu124", on_pypi=True)
    _publish_torch(folder / "cpu", "2.5.1", "0.20.1", "cpu", on_pypi=False)
    _publish_torch(folder / "cu128", "2.7.1", "0.22.1", "cu128", on_pypi=False)
    publish(folder / "pypi", "setuptools", "79.0.1", files={"setuptools/__init__.py": ""})
    publish(folder / "pypi", "requests", "2.32.3")
    publish(folder / "cu128", "requests", "2.28.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
