"""Each sample marks the lines on which a finding is due with `#! id`; no other line may have one."""

import re
import textwrap

import pytest

from envdoctor.portability.scan.python.prefilter import could_matter
from envdoctor.portability.scan.python.siblings import imported_names
from envdoctor.portability.scan.readers import File, read_file
from envdoctor.portability.scan.rules import GROUPS, table
from envdoctor.portability.scan.scanner import judge

SAMPLES = {
    "aliases xla.py": """
        import torch as t, torch.distributed as dist
        from torch import cuda as c, device as D
        from torch.cuda import *
        c.synchronize()  #! cuda-api
        D("cuda", 1)  #! cuda-device
        empty_cache()  #! cuda-no-effect
        t.load(p, map_location="cuda:0")  #! cuda-device
        t.set_default_tensor_type("torch.cuda.FloatTensor")  #! cuda-tensor-type
        dist.init_process_group("nccl")  #! nccl-backend
        t.autocast(device_type="cuda")  #! cuda-autocast
        x.to(0)  #! device-index
        def shadow(c): c.synchronize()
    """,
    "travel xla.py": """
        import torch, os
        from dataclasses import dataclass
        KIND = "cuda"  #! cuda-device
        def a(x, i): return x.to(f"{KIND}:{i}"), x.to(KIND + ":" + str(i))
        x.to("cuda:%d" % rank)  #! cuda-device
        x.to("{}:{}".format("cuda", rank))  #! cuda-device
        x.to("cu" + "da")  #! cuda-device
        x.to(os.environ.get("DEV", "cuda"))  #! cuda-device
        parser.add_argument("--where", default="cuda")  #! cuda-device
        x.to(args.where)
        config = {"target": "cuda:1", "label": "cuda"}  #! cuda-device
        x.to(config["target"])
        def move(x, where): return x.to(where)
        move(x, "cuda")  #! cuda-device
        devices = [f"cuda:{i}" for i in range(4)]  #! cuda-device
        x.to(devices[0])
        def pick(): return "cuda"  #! cuda-device
        x.to(pick())
        @dataclass
        class Settings:
            device: str = "cuda"  #! cuda-device
        class Trainer:
            def run(self, x): return x.to(self.where)
            def __init__(self, where="cuda"):  #! cuda-device
                self.where = where
    """,
    "parameters xla.py": """
        import torch, enum
        class Runner:
            def run(self, x): return x.to(self.where)
            def __init__(self, where): self.where = where
        Runner("cuda:1")  #! cuda-device
        def same(where): return where
        x.to(same("cuda"))  #! cuda-device
        def numbered(kind, i): x.to(f"{kind}:{i}")
        numbered("cuda", 0)  #! cuda-device
        def careful(device): x.to(device if torch.cuda.is_available() else "cpu")
        careful(device="cuda")  #! cuda-guarded
        def careless(where):
            if torch.cuda.is_available(): x.to(where)
            x.to(where)
        careless("cuda")  #! cuda-device
        def falls_back(device="cuda"):  #! cuda-guarded
            if device == "cuda" and not torch.cuda.is_available():
                device = "cpu"
            x.to(device)
        class Job:
            steps: int
            where: str
        x.to(Job(1, "cuda").where)  #! cuda-device
        class Kind(enum.Enum):
            GPU = "cuda"  #! cuda-device
        x.to(Kind.GPU.value)
    """,
    "indirect xla.py": """
        import torch, numba
        right = (model(x.to("cuda")).argmax(1) == y).sum()  #! cuda-device
        mask = torch.rand(3, device="cuda") < 0.5  #! cuda-device
        def fail(): raise RuntimeError(torch.cuda.memory_summary())  #! cuda-api
        move = x.cuda  #! cuda-call
        move()
        other = library.cuda
        other.version()
        getattr(x, "cuda")()  #! cuda-call
        map(torch.Tensor.cuda, xs)  #! cuda-call
        if hasattr(x, "cuda") and not args.cpu_offload: x.cuda()  #! cuda-call
        def handed_on():
            device = "cuda"  #! cuda-device
            return Unknown(device)
        def tautology():
            device = torch.device("cuda")  #! cuda-device
            if device.type == "cuda": x.to(device)
        gpu = torch.device("cuda")  #! cuda-guarded
        x.to(gpu if torch.cuda.is_available() else "cpu")
        x.to(["cpu", "cuda"][torch.cuda.is_available()])  #! cuda-guarded
        shared = torch.device("cuda")  #! cuda-device
        if torch.cuda.is_available(): x.to(shared)
        Unknown(shared)
        def obeys(device):
            if device == "cuda": x.to(device)
        obeys(device="cuda")  #! cuda-device
        model.to(local_rank)  #! device-index
        torch.amp.GradScaler()  #! cuda-autocast
        torch.autocast("cuda", enabled=False)
        numba.cuda.jit(f)  #! cuda-library
        load(attn_implementation="flash_attention_2")  #! cuda-library
    """,
    "steps xla.py": """
        import torch_xla
        def end(): torch_xla.sync()
        def back(loss): loss.backward()
        def ended():
            for batch in data:
                back(batch); optimizer.step(); end()
        def left_to_the_caller(): back(loss); optimizer.step()
        def open_ended():
            for batch in data:
                back(batch); optimizer.step()  #! xla-step-unsynchronised
    """,
    "setup xla.py": """
        from setuptools import setup
        setup(install_requires=["torch", "flash-attn>=2"])  #! cuda-library
    """,
    "innocent xla.py": """
        '''x.cuda()'''
        import os, torch
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            import triton
        class Own:
            def cuda(self): return self
        own = Own()
        own.cuda()  # x.to("cuda")
        def typed(a: "Own", b: Own | None, c: list[Own]): a.cuda(), b.cuda(), c[0].cuda()
        quantizer.cuda(x, meta=meta)
        device = "cuda"
        device = "cpu"
        x.to(device)
        def f(x, stream: torch.cuda.Stream):
            if x.is_cuda: torch.cuda.synchronize()
            if x.device == torch.device("cuda"): print("cuda")
            if x.device.type != "cuda":
                return
            torch.cuda.synchronize()
        if torch.device("cuda") in devices: x.cuda()
        environment = os.environ.copy()
        environment["PATH"] = ""
        x.to("cuda" if args.gpu else "cpu")
        @skip_if_lt_x_gpu(2)
        def test(): x.cuda()
        x.cuda()  # envdoctor: ignore[cuda-call]
    """,
    "untyped xla.py": """
        class Own:
            def cuda(self): return self
        def f(anything): return anything.cuda()
    """,
    "guards xla.py": """
        import torch
        x.to("cuda" if torch.cuda.is_available() else "cpu")  #! cuda-guarded
        ok = torch.cuda.is_available() and not args.slow
        def helper(): x.cuda()  #! cuda-guarded
        if ok:
            helper()
        else:
            x.cuda()  #! cuda-call
        device = "cuda"  #! cuda-guarded
        if not torch.cuda.is_available():
            device = "cpu"
        x.to(device)
        try:
            import triton  #! optional-cuda-library
        except ImportError:
            triton = None
        assert torch.cuda.is_available()  #! cuda-required
        for batch in data:
            loss.backward()
            optimizer.step()  #! xla-step-unsynchronised
    """,
    "kernels rocm.py": """
        import torch, triton, triton.language as tl
        x.cuda()
        if torch.cuda.is_available():
            import pycuda  #! cuda-library
        import tensorrt  #! cuda-library
        @triton.jit
        def kernel(x):
            tl.inline_asm_elementwise("ex2.approx.f32 $0, $1;", "=r,r", [x])  #! inline-ptx
            tl.extra.cuda.libdevice.tanh(x)  #! inline-ptx
    """,
    "chooses mps.py": """
        import torch, triton  #! cuda-library
        x.to("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
        torch.ones(1, dtype=torch.float64, device=device)  #! float64-unsupported
        x.cpu().detach().double()
        torch.zeros(3, dtype=float)  #! float64-unsupported
        x.to(torch.float32 if device.type == "mps" else torch.float64)
        @triton.jit  #! triton-kernel
        def kernel(): pass
    """,
    "program cpu.cpp": """
        // torch::kCUDA
        auto a = x.to(torch::kCUDA);  //! cuda-device
        auto b = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
        if (d.type() == torch::kCUDA) { puts("x.cuda()"); }
        #ifdef WITH_CUDA
        x.cuda();
        #endif
        asm volatile("pause");
        enum class Kind { kCPU, kCUDA };
        auto kind = Kind::kCUDA; auto text = R"(
          x.cuda(); )";
        void f() { if (!torch::cuda::is_available()) { warn(); return; } x.cuda(); }
        void g() { if (!x.is_cuda()) t = torch::kCPU; else t = torch::kCUDA; }
        void h() { if (!torch::cuda::is_available()) { warn(); } x.cuda(); }  //! cuda-call
        void i() { if (!torch::cuda::is_available()) { x.cuda(); } }  //! cuda-call
    """,
    "kernel rocm.cu": """//! cuda-source
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(id));  //! inline-ptx
        #if !defined(USE_ROCM)
        asm volatile("bar.sync 0;");
        #endif
    """,
    "requirements mps.txt": """
        numpy  # triton
        Flash_Attn>=2  #! cuda-library
        torch==2.5.1+cu124  #! cuda-build
        triton; sys_platform == "linux"
    """,
}
KINDS = {"py": "python", "cpp": "native", "cu": "native", "txt": "requirements"}


@pytest.mark.parametrize("name", SAMPLES)
def test_findings_are_exactly_the_marked_lines(name, tmp_path):
    backend, suffix = name.split()[1].split(".")
    source, path = textwrap.dedent(SAMPLES[name]), tmp_path / name
    path.write_text(source)
    reading = read_file(File(str(path), KINDS[suffix]), backend)
    findings, _ = judge({str(path): reading}, table().backends[backend], ())
    lines = enumerate(source.split("\n"), 1)
    due = [(number, found[1]) for number, line in lines if (found := re.search(r"[#/]! (\S+)", line))]
    assert not reading.unparsed
    assert sorted((finding.site.line, finding.id) for finding in findings) == due


@pytest.mark.parametrize(
    ("source", "matters"),
    [
        ("# x.cuda()\n'''x.cuda()'''\nuse_cuda = 1", False),
        ("a = '#', \"'''\", x.cuda()", True),
        ("f'''{x.cuda()}'''", True),
        ("try: import triton\nfinally: pass", True),
        ("import os, triton.language", True),
        ("from .triton import kernel", False),
    ],
)
def test_only_prose_and_look_alikes_spare_a_file_its_walk(source, matters):
    assert could_matter(source, imported_names(source), "xla") == matters


def test_every_rule_has_a_source_and_words_for_every_backend():
    for rule in table().rules.values():
        assert rule.sources
        assert rule.group in GROUPS
        assert {*rule.severity, *rule.replacement, *rule.message_on} <= {"default", *table().backends}
        assert all(all(rule.wording(each, "x")) for each in table().backends.values() if rule.severity_on(each))
    assert sorted(rule.id for rule in table().rules.values() if rule.what) == table().ids
