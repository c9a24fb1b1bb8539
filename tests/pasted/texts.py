"""Texts in the formats of the real tools, with made-up machines, and a way to read them."""

import io

from envdoctor.matrix import load_matrix
from envdoctor.pasted import read_chunks
from envdoctor.pasted.decoding import chunks_of

MATRIX = load_matrix()

COLLECT_ENV = """\
PyTorch version: 2.4.1+cu121
Is debug build: False
CUDA used to build PyTorch: 12.1
ROCM used to build PyTorch: N/A

OS: Debian GNU/Linux 12 (bookworm) (x86_64)
GCC version: (Debian 12.2.0-14) 12.2.0
Libc version: glibc-2.36

Python version: 3.11.2 (main, Aug 26 2024, 07:20:54) [GCC 12.2.0] (64-bit runtime)
Is CUDA available: True
CUDA runtime version: 12.3.107
GPU models and configuration:
GPU 0: NVIDIA L4
GPU 1: NVIDIA L4

Nvidia driver version: 550.90.07
cuDNN version: Could not collect

Versions of relevant libraries:
[pip3] numpy==1.26.2
[pip3] torch==2.4.1
[pip3] torchvision==0.19.1
[pip3] triton==3.0.0
[conda] Could not collect
"""
SMI = """\
+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 560.28.03              Driver Version: 560.28.03      CUDA Version: 12.6     |
|-----------------------------------------+------------------------+----------------------+
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
|=========================================+========================+======================|
|   0  NVIDIA GeForce RTX 3060 ...    Off |   00000000:01:00.0  On |                  N/A |
| 30%   41C    P8             11W /  170W |     312MiB /  12288MiB |      2%      Default |
+-----------------------------------------+------------------------+----------------------+
|   1  Tesla T4                       On  |   00000000:02:00.0 Off |                    0 |
| N/A   35C    P8              9W /   70W |       1MiB /  15360MiB |      0%      Default |
+-----------------------------------------+------------------------+----------------------+
"""
SGLANG = """\
Python: 3.10.15 (main, Sep  7 2024, 18:35:33) [GCC 9.4.0]
CUDA available: True
GPU 0,1: NVIDIA Unreleased
GPU 0,1 Compute Capability: 8.9
CUDA_HOME: /opt/cuda
NVCC: Cuda compilation tools, release 12.4, V12.4.99
CUDA Driver Version: 555.42.06
PyTorch: 2.5.1+cu124
sglang: 0.4.1
triton: 3.1.0
"""
PIP_LIST = """\
Package                  Version
------------------------ ---------
company-secret-tool      1.0
nvidia-cuda-runtime-cu12 12.4.127
torch                    2.6.0
torch_scatter            2.1.2
triton                   3.2.0
"""
CONDA_LIST = """\
# Name                    Version                   Build  Channel
python                    3.9.18               h955ad1f_0
pytorch                   2.1.0           py3.9_cuda11.8_cudnn8.7.0_0    pytorch
torchtriton               2.1.0                      py39    pytorch
"""
TRACEBACK = """\
Traceback (most recent call last):
  File "/srv/venv/lib/python3.12/site-packages/torch/nn/functional.py", line 2551, in embedding
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""
ROCMINFO = """\
HSA Agents
Agent 1
  Name:                    AMD Ryzen 5 5600 6-Core Processor
  Marketing Name:          AMD Ryzen 5 5600 6-Core Processor
Agent 2
  Name:                    gfx1101
  Uuid:                    GPU-XX
  Marketing Name:          AMD Radeon RX 7800 XT
  Vendor Name:             AMD
      Name:                    amdgcn-amd-amdhsa--gfx1101
*** Done ***
"""
NEURON_LS = """\
instance-type: trn1.32xlarge
+--------+--------+--------+---------+
| NEURON | NEURON | NEURON |   PCI   |
| DEVICE | CORES  | MEMORY |   BDF   |
+--------+--------+--------+---------+
| 0      | 2      | 32 GB  | 10:1c.0 |
| 1      | 2      | 32 GB  | 10:1d.0 |
+--------+--------+--------+---------+
"""
ALL = {
    "collect_env": COLLECT_ENV,
    "nvidia-smi": SMI,
    "sglang": SGLANG,
    "pip list": PIP_LIST,
    "conda list": CONDA_LIST,
    "traceback": TRACEBACK,
    "rocminfo": ROCMINFO,
    "neuron-ls": NEURON_LS,
}


def read(text):
    data = text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
    return read_chunks(chunks_of(io.BytesIO(data), "the text"), None, MATRIX).snapshot
