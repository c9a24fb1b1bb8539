"""Error text, in both directions: what must go, and what must stay.

Every secret is put together at run time, so that no scanner takes this file for a leak.
"""

import random
import string

import pytest

from envdoctor.model.python import Distribution, Packages
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.snapshots import redact

HEX = "0123456789abcdef"
LOWER = string.ascii_lowercase + string.digits
MIXED = string.ascii_letters + string.digits


def redacted(text, user="jo", host="box", environ=None):
    snapshot = Snapshot(
        system=System("linux", user=user, host=host),
        smoke=(SmokeResult("import", "torch", "import", "failed", text),),
        packages=Packages((Distribution("nvidia-curand-cu12", "10.3.5.147"),)),
    )
    return redact(snapshot, None, Redactor(environ))[0].smoke[0].detail


def made_up(alphabet, length, seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=length))


KEYS = "password PGPASSWORD Pwd DB_PASS client_secret SECRET_KEY apiKey X-Api-Key AccountKey HF_TOKEN _authToken"
SYNTAXES = [
    "KEY=VALUE",
    "export KEY='VALUE'",
    "KEY = b'VALUE'",
    "KEY: VALUE",
    "KEY: |\n  VALUE",
    "KEY := VALUE",
    'KEY: str = "VALUE"',
    '{"KEY":"VALUE","a":1}',
    r"{\"KEY\": \"VALUE\"}",
    "'KEY' => 'one VALUE'",
    "settings['KEY'] = '''VALUE'''",
    "[('KEY', 'VALUE')]",
    "<KEY>VALUE</KEY>",
    '<add key="KEY" value="VALUE" />',
    '{"name": "KEY", "value": "VALUE"}',
    "- name: KEY\n  value: VALUE",
    "a=1;KEY={one VALUE};b=2",
    "GET /x?a=1&KEY=VALUE&b=2",
    "run --KEY VALUE --fast",
    "['run', '--KEY', 'VALUE']",
    "bad KEY 'VALUE'",
    r"KEY='one\'VALUE'",
]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_the_value_of_a_secret_key_goes_in_any_syntax(syntax):
    for key in KEYS.split():
        text = redacted("RuntimeError: " + syntax.replace("KEY", key).replace("VALUE", "canary") + " (it failed)")
        assert "canary" not in text
        assert text.endswith(" (it failed)")


@pytest.mark.parametrize(
    "frame",
    [
        "Authorization: Token {}",
        "Proxy-Authorization: Basic {}",
        "'Authorization': 'Bearer {}'",
        'Authorization: Digest username="a", response="{}"',
        "Cookie: theme=dark; sid={}; b=2",
        "sent Bearer {}",
        "key: {}, a=1",
        "wandb_key={}",
        "\x1b[1mpassword\x1b[0m={}",
        "bob:pw@{}",
        "mail {}@nvidia.com",
        "Invalid API key: {}",
        "Incorrect API key provided: {}",
        "the password is {}",
        "machine a login b password {}",
        "SECRET_KEY_BASE={}",
        "login(key='{}')",
        "auth=('bob', '{}')",
        "HTTPBasicAuth('bob', '{}')",
        "docker login -p {}",
        "curl -u bob:{} x",
        "mysql -uroot -p{} db",
        "sshpass -p{} ssh",
        "proxy bob:{}!$@10.1.1.1:8080",
        "bob:{}@tcp(db:3306)/x",
        "redis://:{}@db",
        "postgresql+psycopg2://bob:a/b#c@{}@db/x",
        "https://{}@github.com/pytorch/pytorch",
        "https://download.pytorch.org/whl?x={}",
        "s3://{}/model",
        "-----BEGIN {0} PRIVATE KEY-----\n{0}\n-----END {0} PRIVATE KEY-----".replace("{0} ", "RSA "),
        "TOKEN={0} was refused, so {0} has expired",
    ],
)
def test_credentials_go(frame):
    assert "anary" not in redacted(frame.format("Canary" + "77"))


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [
        ("", HEX, 32),
        ("", HEX, 40),
        ("0x", HEX, 64),
        ("", LOWER, 24),
        ("", MIXED, 24),
        ("", MIXED + "+/", 40),
        ("", string.ascii_uppercase + "234567", 32),
        ("vendor_live_", MIXED, 24),
        ("vendor-key-", MIXED + "-_", 32),
        ("v1.", LOWER, 32),
        ("hf_", string.ascii_letters, 34),
        ("ghp_", "a", 36),
    ],
)
def test_tokens_go_wherever_they_stand(prefix, alphabet, length):
    for seed, frame in enumerate(["refused {}.", "x='{}'", "/usr/{}/lib", "torch 2.5.1+{}z"] * 5):
        token = made_up(alphabet, length, seed)
        text = redacted(frame.format(prefix + token))
        assert not any(token[start : start + 10] in text for start in range(length - 9)), text


# A sample of https://github.com/gitleaks/gitleaks/blob/b58d3f10/config/gitleaks.toml: literal text, or what is drawn.
FORMATS = {
    "aws-access-token": ["AK" + "IA", (string.ascii_uppercase + "234567", 16)],
    "databricks-api-token": ["dapi", (HEX, 32)],
    "digitalocean-pat": ["dop_v1_", (HEX, 64)],
    "gcp-api-key": ["AI" + "za", (MIXED + "_-", 35)],
    "github-fine-grained-pat": ["github_pat_", (MIXED + "_", 82)],
    "gitlab-pat": ["glpat-", (MIXED + "_-", 20)],
    "grafana-service-account-token": ["glsa_", (MIXED, 32), "_", (HEX, 8)],
    "huggingface-organization-api-token": ["api_org_", (string.ascii_letters, 34)],
    "jwt": ["ey", (MIXED, 20), ".ey", (MIXED + "_-", 40), ".", (MIXED + "_-", 43)],
    "npm-access-token": ["npm_", (LOWER, 36)],
    "sendgrid-api-token": ["SG.", (MIXED + "_-", 22), ".", (MIXED + "_-", 43)],
    "slack-bot-token": ["xoxb-", (string.digits, 12), "-", (string.digits, 12), "-", (MIXED, 24)],
    "stripe-access-token": ["sk_live_", (MIXED, 24)],
    "twilio-api-key": ["SK", (HEX, 32)],
    "vault-service-token": ["hvs.", (MIXED + "_-", 95)],
}


@pytest.mark.parametrize("name", FORMATS)
def test_the_formats_that_a_secret_scanner_knows_go(name):
    for seed in range(10):
        parts = [part if isinstance(part, str) else made_up(*part, seed) for part in FORMATS[name]]
        token = "".join(parts)
        text = redacted(f"refused {token}.")
        assert not any(token[start : start + 10] in text for start in range(len(token) - 9)), text


def test_a_file_server_and_a_cloud_account_go():
    assert redacted("nfs01:/data, arn:aws:iam::123456789012:root") == "<host-2>:/data, arn:aws:iam::<instance-1>:root"


def test_what_the_environment_holds_goes_without_a_mark():
    environ = {"HF_TOKEN": "canary", "MASTER_ADDR": "aviary", "PWD": "/usr/lib", "TOKENIZERS_PARALLELISM": "cannot"}
    assert redacted("canary cannot use aviary in /usr/lib", environ=environ) == (
        "<secret-1> cannot use <host-2> in /usr/lib"
    )


@pytest.mark.parametrize(
    "identifier",
    [
        "10.12.0.57",
        "10.3.0.26",
        "192.168.001.020",
        "2001:db8::8a2e:370:7334",
        "fe80::1",
        "::ffff:10.12.0.57",
        "3c:ec:ef:12:34:56",
        "3C-EC-EF-12-34-56",
        "3cec.ef12.3456",
        "0002:c903:0001:2345",
        "5f3a9c1e-7b2d-4e8f-a1c3-9d0e6b4f2a78",
        "i-0abc123def4567890",
        "ip-172-31-4-9",
        "db.canary.de",
        "ray.canary.internal",
        "web-0.web.default.svc.cluster.local",
        "gpu-a.canary.anything",
        "gitlab-master.nvidia.com",
        "jo.doe+ml@liberty.example",
        "jörg@münchen.example",
        "root@0a1b2c3d4e5f",
    ],
)
def test_identifiers_go(identifier):
    for frame in ("cannot reach {}.", "peer=[{}]:29500", "/mnt/{}/lib", "host:{}: refused", "tcp://{}"):
        text = redacted(frame.format(identifier))
        assert identifier[:7] not in text
        assert identifier[-7:] not in text


@pytest.mark.parametrize(
    "frame",
    [
        "HTTPSConnectionPool(host='{}', port=443)",
        "Failed to resolve '{}'",
        "Could not resolve host: {}",
        "ssh: connect to host {} port 22",
        "The client socket has failed to connect to [{}]:29500",
        "timed out while trying to connect to ({}, 29500)",
        "MASTER_ADDR={}",
        "  host      : {}",
        "{}:1234:1240 [0] NCCL INFO Bootstrap",
        "[{}:12345] *** Process received signal ***",
        "rendezvous at {}:29400 failed",
        "Server={};Database=x",
        "Connection to {} timed out. (connect timeout=15)",
        "Cannot connect to {}:443 ssl:default",
        "failed to connect to {}",
        'could not translate host name "{}" to address',
        "Access denied for user 'root'@'{}'",
        "MASTER_ADDR is {}",
        "NO_PROXY=localhost,127.0.0.1,{},pypi.org",
        "hosts=['localhost', '{}']",
        "Linux {} 5.15.0-91-generic #101-Ubuntu SMP",
        "ping: unknown host {}",
        "getaddrinfo ENOTFOUND {}",
        "Name or service not known: {}",
    ],
)
@pytest.mark.parametrize("host", ["canary", "gpu-node-17"])
def test_a_host_goes_where_the_words_say_that_it_is_one(frame, host):
    assert redacted(frame.format(host)) == frame.format("<host-2>")


@pytest.mark.parametrize("frame", ["cannot reach {}", "connect to {}", "{}:29500", "server version {}:80", "ip == {}"])
def test_an_address_that_could_be_a_version_is_told_by_its_company(frame):
    assert redacted(frame.format("12.2.0.57")) == frame.format("<address-1>")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("2.5.1+acme", "2.5.1+private1"),
        ("==2.5.1+cu124.jo.doe.3", "==2.5.1+cu124.private1.3"),
        ("2.5.1+cu124acme", "2.5.1+cu124private1"),
        ("2.6.0a0+build.host7.acme.com.gitfc14c65", "2.6.0a0+private1.gitfc14c65"),
        ("1.0+10.1.2.3", "1.0+private1"),
        ("1.0+jo@acme.example", "1.0+private1"),
        ("1+acme", "1+private1"),
        ("vllm-0.6.0+acme-cp311-cp311-linux_x86_64.whl", "vllm-0.6.0+private1-cp311-cp311-linux_x86_64.whl"),
    ],
)
def test_a_local_label_keeps_only_how_it_was_built(before, after):
    assert redacted(before) == after
    assert redacted(after) == after


NEEDED = r"""
nvidia-cudnn-cu12==12.2.0.57, cuDNN version 9.1.0.70 and 10.3.5.147
found 12.2.0.57, so upgrade from 11.2.1.3 to 12.4.5.8
TensorRT 10.3.0.26 was found but 10.0.1.6 is required; opencv-python 4.10.0.84, neuronx-cc 2.15.128.0+56dc5a86
2.5.1+cu124 2.4.1+rocm6.2 2.6.0a0+df5bbc09d1.nv24.11 2.7.0.dev20250101+cu126 2.9.0+rocm7.1.1.lw.git351ff442
0.6.3.dev155+gcb3b2b9b.d20241010 2.7.4.post1+cu12torch2.4cxx11abiFALSE 2.1.2+pt24cu121 8.6+PTX
1.13.1+cu117.with.pypi.cudnn 2.0.1+cpu.cxx11.abi onnxruntime-gpu-1.20.1 absl.app args.dev sorted(a, key=lambda x: x)
3.1.0+cf34004b8a 2.1.0+a8d6afb511a69687bbb2b7e88a3cf67917e1697e, commit a8d6afb511a69687bbb2b7e88a3cf67917e1697e
flash_attn-2.7.4.post1+cu12torch2.4cxx11abiFALSE-cp311-cp311-linux_x86_64.whl
nvidia_cublas_cu12-12.4.5.8-py3-none-manylinux2014_x86_64.whl py310h06a4308_0 cuda126_mkl_py312_h5ee0071_304
Linux-6.6.87.2-microsoft-standard-WSL2-x86_64-with-glibc2.35, gcc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0
/usr/lib/x86_64-linux-gnu/libstdc++.so.6: version `GLIBCXX_3.4.30' not found
libcudnn.so.9.1.0.70 libnvidia-ml.so.1 libamdhip64.so.6 librocsolver.so.0 libnrt.so.1 libGL.so.1 libucc.so.1
fbgemm.dll libomp140.x86_64.dll cudnn64_9.dll cublasLt64_12.dll vcruntime140_1.dll nvcuda.dll
_XLAC.cpython-310-x86_64-linux-gnu.so flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so
undefined symbol: _ZN3c104cuda9SetDeviceEi in c10::cuda::add at 12:30:45, frame 0x00007f3a2c9be1d0
_ZN2at4_ops5zeros4callEN3c108ArrayRefINS2_6SymIntEEENS2_8optionalINS2_10ScalarTypeEEE ?empty@at@@YA?AVTensor@1@XZ
memcpy@GLIBC_2.14 std::thread::join()@GLIBCXX_3.4.11 cudnnCreate@libcudnn.so.9 hsa_init@ROCR_1
__nvJitLinkAddData_12_1 cudaGetDriverEntryPointByVersion iJIT_NotifyEvent CUBLAS_STATUS_NOT_INITIALIZED
sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64 on sm_90, gfx90a and cuda:0 at 0000:3b:00.0
torchvision.io torch.distributed.run scipy.io threading.local self.net torch.ao x.to(device) torch._C
No module named 'distutils', No module named 'cv2', No module named 'sklearn', No module named 'yaml'
libmkl_intel_lp64.so.2 libcurl.so.4 libopencv_core.so.4 libnvidia-gpucomp.so.550 libaio.so.1, triton 3.0.0.1
config.json setup.cfg model.safetensors pytorch-model.fp16.bin cuda_runtime.h ProcessGroupNCCL.cpp:1275
/root/.venv/lib/python3.12/site-packages/nvidia_cublas_cu12-12.4.5.8.dist-info
File "/usr/lib/python3.12/site-packages/torch/_inductor/codecache.py", line 3
File "/usr/lib/python3.12/concurrent/futures/_base.py", line 3
triggered at ../c10/cuda/CUDAFunctions.cpp:108, cannot open /dev/kfd or /dev/dri/renderD128
import torch failed: a root cause, see https://pytorch.org/get-started/locally/
https://github.com/pytorch/pytorch/issues/123456 https://github.com/vllm-project/vllm http://localhost:8000
https://download.pytorch.org/whl/cu124/torch-2.5.1%2Bcu124-cp311-cp311-win_amd64.whl https://aka.ms/vs/17/x.exe
http://www.nvidia.com/Download/index.aspx and huggingface.co
dispatch key: CUDA, KeyError: 'weight', token=None, use_auth_token=True, eos_token_id=2, max_tokens=4096
tiktoken==0.12.0 tokenizers==0.20.3 forward pass: failed, the password is wrong, key_padding_mask=mask
cannot connect to the Docker daemon, failed to connect to driver, hostname is not set
max_split_size_mb:1024 shape (batch, 4096) host compiler on node 0 of 127.0.0.1 and ::1, server: Connection refused
"""


@pytest.mark.parametrize("text", NEEDED.strip().splitlines())
def test_what_a_diagnosis_needs_stays(text):
    for user in ("root", "torch", "a", "import"):
        assert redacted(text, user=user, host="cuda") == text


def test_a_host_with_a_typical_name_needs_no_introduction():
    assert redacted("rank 3 of node07 lost a100-worker-2") == "rank 3 of <host-2> lost <host-3>"


def test_a_page_on_a_shared_site_is_private_unless_its_owner_is_public():
    assert redacted("https://github.com/canary/torch") == "https://github.com/<name-1>/torch"
