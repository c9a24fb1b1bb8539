"""A requirements file passes only if it was understood."""

from xml.etree import ElementTree

import pytest

from envdoctor.gate import gate_report
from envdoctor.pasted import read_source
from envdoctor.render.summary import tally
from envdoctor.targets import parse_target
from support.cli import run_envdoctor
from support.snapshots import doctor
from tests.pasted.texts import MATRIX, TRACEBACK, read

INDEX = "https://download.pytorch.org/whl"


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def judge(text, gpu="H100", name="requirements.txt", **others):
        for other, contents in others.items():
            (tmp_path / f"{other}.txt").write_text(contents)
        (tmp_path / name).write_text(text)
        targets = [parse_target(MATRIX, [gpu], "570")] if gpu else []
        return gate_report(doctor(), read_source(name, MATRIX, lambda: targets).snapshot, targets)

    return judge


@pytest.mark.parametrize("name", ["requirements.txt", "pins"])
@pytest.mark.parametrize(
    "line",
    [
        *("./vendor/foo", ".[dev]", "../wheels/foo-1.0-py3-none-any.whl", "2captcha-python==1.2", "numpy   >=1.2"),
        *("foo (>=1.0)", "-e .", "foo @ file:///wheels/foo.zip", "#" * 80, "#" * 120, "# ImportError: no, GPU: V100"),
    ],
)
def test_no_ordinary_line_changes_the_verdict(gate, name, line):
    text = f"numpy==2.1.3\n{line}\ntorch==2.5.1\n"
    assert (gate(text, "RTX 5090", name).exit_code, gate(text, "H100", name).exit_code) == (1, 0)


@pytest.mark.parametrize(
    ("text", "version", "variant"),
    [
        ("torch == 2.5\n", "2.5", "cu124"),
        ("Torch[opt-einsum]==v2.5.1\ntorch>=2\n", "2.5.1", "cu124"),
        ("torch>=2\ntorchvision==0.20.1\n", "2.5.1", "cu124"),
        ("torch\n-c limits.txt\n", "2.4.1", "cu121"),
        ("timm\n-c limits.txt\n", "2.4.1", "cu121"),
        ("-r base.txt\n", "2.5.1", "cu118"),
        (f"-i {INDEX}/cpu\ntorch==2.5.1\n", "2.5.1", "cpu"),
        (f"--extra-index-url {INDEX}/cu121\n--extra-index-url {INDEX}/cpu/\ntorch==2.5.1\n", "2.5.1", "cu121"),
        (f"--extra-index-url {INDEX}/cu121\n-i https://pypi.org/simple\ntorch==2.5.1\n", "2.5.1", "cu124"),
        (f"--extra-index-url {INDEX}/cu128\ntorch==2.5.1\n", "2.5.1", "cu124"),
        (f"--extra-index-url {INDEX}/cu128\ntorch==2.5\n", "2.5", "cu124"),
        (f"--extra-index-url {INDEX}/nightly/cu121\ntorch==2.5.1\n", "2.5.1", "cu124"),
        (f"-f {INDEX}/cu118/torch_stable.html\ntorch==2.0.1\n", "2.0.1", "cu118"),
        ("-f https://download.openmmlab.com/mmcv/dist/cu118/torch2.4/index.html\ntorch==2.4.1\n", "2.4.1", "cu121"),
        ("--extra-index-url https://${TOKEN}@pypi.example/simple\ntorch==2.5.1\n", "2.5.1", "cu124"),
        (f"{INDEX}/cu121/torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl\n", "2.5.1+cu121", "cu121"),
        ("./torch-2.5.1+cu118-cp311-cp311-linux_x86_64.whl\n", "2.5.1+cu118", "cu118"),
        ('torch==2.5.1 ; python_version >= "3.10" and python_version < "4.0"\n', "2.5.1", "cu124"),
        ("torch==2.2.2; os_name == 'nt'\ntorch==2.5.1; 'linux' in sys_platform\n", "2.5.1", "cu124"),
        (
            "torch==2.2.2; python_version < '3.11'\ntorch==2.5.1; python_version >= '3.11'\n"
            "./flash_attn-2.7.4-cp312-cp312-linux_x86_64.whl\n",
            "2.5.1",
            "cu124",
        ),
    ],
)
def test_the_torch_that_pip_would_install(gate, text, version, variant):
    limits, base = "torch==2.4.1\nxformers==0.0.20\n", f"--extra-index-url {INDEX}/cu118\ntorch==2.5.1\n"
    snapshot = gate(text, None, limits=limits, base=base).snapshot
    assert (snapshot.torch.version, snapshot.torch.variant, snapshot.unsettled) == (version, variant, ())
    assert snapshot.distribution("xformers") is None


@pytest.mark.parametrize("gpu", ["H100", None])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("numpy==2.1.3\ntorch\n", ":2: torch is not pinned"),
        ("torch>=2.0,<3\n", ":1: torch is not pinned"),
        ("torch==2.5.*\n", ":1: torch is not pinned"),
        ("torch==2.5.1\ntorch>=2.6\n", ":2: no version of torch"),
        ("torch==2.2.2; python_version<'3.11'\ntorch==2.5.1; python_version>='3.11'\n", ":2: which torch"),
        ("torch==2.5.1; sys_platform == 'win32'\n", ":1: the marker leaves torch out"),
        ("torch @ git+https://github.com/pytorch/pytorch\n", ":1: torch is built from source"),
        ("numpy==2.1.3\ntorchvision\n", ":2: torchvision needs torch"),
        ("torch==${UNSET_VERSION}\n", ":1: UNSET_VERSION is not set"),
        (f"-i {INDEX}/${{UNSET_BUILD}}\ntorch==2.5.1\n", ":1: a variable"),
        (f"-f {INDEX}/torch_stable.html\ntorch==2.0.1\n", ":1: this page offers several builds"),
        (f"-i {INDEX}/cu128\ntorch==2.5.1\n", ":1: this leaves no index"),
        ("--no-index\n-f wheels\ntorch==2.5.1\n", ":1: this leaves no index"),
        ("./torch-2.5.1-cp311-cp311-linux_x86_64.whl\n", ":1: the wheel's name"),
        ("torch==2.5.1\n-r gone.txt\n", ":2: the file that it includes cannot be read: gone.txt"),
        ("torch==2.5.1\n\nnumpy=1.26\n", ":3: pip would not take it"),
        ("torch=2.5.1\n", ":1: pip would not take it"),
        ("torch==2.5.1\n--upgrade\n", ":2: pip has no such option"),
        ("torch==2.5.1\ntorchvision>=0.23\n", ":2: no torchvision in this range"),
        ("torch==2.5.1\ntorchaudio==2.4.*\n", ":2: no torchaudio in this range"),
        ("torch==2.5.1\ntriton>=3.3\n", ":2: no triton in this range"),
        (
            "torch==2.5.1\nxformers==0.0.20; python_version<'3.11'\nxformers==0.0.29; python_version>='3.11'\n",
            ":3: which xformers",
        ),
        ("torch==2.2.2\nnumpy\n", ":2: this allows NumPy 2"),
        ("torch==2.2.2\nnumpy>2.0,<2.3\n", ":2: this allows NumPy 2"),
        ("torch==2.2.2\nnumpy==2.1.3; python_version>='3.10'\n", ":2: this allows NumPy 2"),
        ("requests==2.32.3\n", "pins neither torch"),
    ],
)
def test_what_is_left_open_is_named_and_never_passes(gate, text, said, gpu):
    report = gate(text, gpu)
    assert (report.exit_code, report.status) == (3, "incomplete")
    assert said in tally(report)
    assert "works" not in {verdict.state for verdict in report.capabilities}


@pytest.mark.parametrize("name", ["requirements.txt", "pins"])
def test_an_error_counts_beside_a_line_that_cannot_be_read(gate, name):
    text = "torch==2.5.1\nthis is no requirement\n"
    assert (gate(text, "RTX 5090", name).exit_code, gate(text, "H100", name).exit_code) == (1, 3)


@pytest.mark.parametrize("line", ["torchvision", "torchvision>=0.15", "torchaudio~=2.5.0", "triton>=3", "xformers<1"])
def test_a_range_that_holds_a_suitable_release_passes(gate, line):
    assert gate(f"torch==2.5.1\n{line}\n").exit_code == 0


@pytest.mark.parametrize("line", ["numpy<2", "numpy>=1.21,<2.0", "numpy==1.*", "numpy~=1.26"])
def test_an_old_torch_passes_where_numpy_is_held_back(gate, line):
    assert gate(f"torch==2.2.2\n{line}\n").exit_code == 0


def test_a_pin_that_holds_under_some_pythons_is_judged(gate):
    assert gate("torch==2.5.1\ntorchvision==0.19.1; python_version < '3.12'\n").exit_code == 1


@pytest.mark.parametrize(("comment", "encoding"), [("機能", "cp932"), ("運", "gbk"), ("Größe", "cp1252")])
def test_a_comment_in_a_code_page_swallows_no_line(comment, encoding):
    snapshot = read(f"numpy==2.1.3  # {comment}\ntorch==2.5.1\n".encode(encoding))
    assert (snapshot.torch.version, snapshot.unsettled) == ("2.5.1", ())


def test_markers_are_judged_for_the_targets_platform(gate):
    text = "torch==2.5.1+cu118; sys_platform == 'linux'\ntorch==2.6.0; sys_platform == 'darwin'\n"
    assert gate(text, "apple-silicon").snapshot.torch.version == "2.6.0"


def test_a_file_of_several_megabytes_is_read_whole(gate):
    hashes = "".join(f" \\\n    --hash=sha256:{number:064}" for number in range(200))
    half = "".join(f"package{number}==1.0{hashes}\n" for number in range(60))
    assert gate(f"{half}torch==2.5.1\n{half}", "RTX 5090", "locked").exit_code == 1


def test_a_paste_is_not_taken_for_a_file(gate):
    assert read("```\ntorch==2.5.1\n```\n").paste.sources == ("requirements",)
    assert read("$ pip freeze\nnumpy==2.1.3\ntorch==2.5.1\n").paste.sources == ("pip freeze",)
    assert read("six @ file:///croot/six_1644875935023/work\ntorch==2.5.1\n").paste.sources == ("pip freeze",)
    assert read("numpy==2.1.3\n" * 5 + TRACEBACK).symptoms
    assert gate(TRACEBACK, None, "requirements-error.txt").snapshot.symptoms


def test_the_command_names_each_line_and_quotes_none(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.envdoctor.targets]\nd = { gpu = "H100", driver = "570" }\n')
    (tmp_path / "requirements.txt").write_text("torch==2.5.1\n./vendor\nHF_TOKEN=hf_secret\n-r gone.txt\n")
    result = run_envdoctor("explain", "requirements.txt", cwd=tmp_path)
    assert result.returncode == 3
    assert all(words in result.stdout for words in ("H100", "requirements.txt:3", "requirements.txt:4"))
    assert "hf_secret" not in result.stdout
    junit = run_envdoctor("explain", "requirements.txt", "--format", "junit", cwd=tmp_path).stdout
    assert "requirements.txt:3" in ElementTree.fromstring(junit).find(".//testcase[@name='input']/error").text
