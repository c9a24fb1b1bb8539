import os
import re
from pathlib import Path

import pytest

from envdoctor.errors import UsageError
from envdoctor.matrix import load_matrix
from envdoctor.matrix.schema import MAX_BYTES

NEW_GPU = '[gpus."Z 9000"]\narch = "sm_130"\n'


@pytest.fixture
def load(tmp_path):
    def load_with(*contents):
        paths = [tmp_path / f"site{index}.toml" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_matrix([str(path) for path in paths])

    return load_with


def test_a_new_key_adds_a_row_to_that_matrix_only(load):
    matrix = load("format = 1\n" + NEW_GPU)
    (gpu,) = matrix.find_gpus("NVIDIA Z 9000")
    assert (gpu.arch, matrix.rows("gpus")[gpu.name]["source"]) == ("sm_130", "overlay site0.toml")
    assert matrix.find_gpus("sm_130")
    assert not load_matrix().find_gpus("Z 9000")


def test_an_existing_key_changes_only_the_given_fields(load):
    matrix = load('[torch."2.5.1"]\npythons = {windows-x86_64 = ["3.13"]}\nsource = "our build"')
    release = matrix.torch_release("2.5.1")
    assert (release.pythons["windows-x86_64"], release.triton) == (("3.13",), "==3.1.0")
    assert matrix.rows("torch")["2.5.1"]["source"] == "our build"
    assert "3.12" in release.pythons["linux-x86_64"]


def test_later_files_win(load):
    assert load(NEW_GPU, NEW_GPU.replace("130", "131")).find_gpus("z 9000")[0].arch == "sm_131"


def test_a_row_for_one_patch_release_leaves_the_others(load):
    matrix = load('[builds."2.5.1+cu124"]\nlinux-x86_64 = "8.9"')
    archs = {b.version: b.archs for b in matrix.torch_builds() if b.on_pypi and b.platform == "linux-x86_64"}
    assert archs["2.5.1"] == ("sm_89",)
    assert "sm_50" in archs["2.5.0"]


def test_the_example_in_the_manual(load):
    manual = (Path(__file__).parents[2] / "docs" / "matrix.md").read_text(encoding="utf-8")
    matrix = load(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    (build,) = [build for build in matrix.torch_builds("2.16.0") if build.variant == "cu126"]
    assert (build.index_url, build.archs) == ("https://wheels.example.com/cu126", ("sm_70", "sm_80", "compute_80"))
    assert matrix.find_gpus("training-pool")[0].name == "V100"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_written_on_windows(load, encoding):
    assert load(NEW_GPU.replace("\n", "\r\n").encode(encoding)).find_gpus("Z 9000")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format = 2\n[future]", "format 2 is newer"),
        ('format = "1"', "format must be a whole number"),
        ("[gpus", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        (b"\xff\x00\xfe", "not UTF-8"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than 1 MiB", id="large"),
        ("[gpu.X]", "unknown table 'gpu'; did you mean gpus or tpus?"),
        ("[[gpus]]", "gpus must be a table of rows"),
        ("[cuda.12.6]", 'cuda."12": a row is a table named by its version, in quotes'),
        ('[cuda."12.6"]\nmax_gc = "14"', 'unknown key cuda."12.6".max_gc; did you mean max_gcc or max_clang?'),
        ('[cuda."12.6"]\nptx = 8.5', "cuda.\"12.6\".ptx: expected a string such as '8.5', not 8.5"),
        ('[cuda."12.6"]\narchs = [90]', ".archs: expected a string"),
        ('[cuda."12.6"]\nptxas_wheel = "a==1; reboot"', ".ptxas_wheel: expected"),
        ('[torch."2.5.1"]\ntriton = "~=3"', ".triton: expected"),
        ('[torch."2.5.1"]\ntriton = ">=3.*"', ".triton: expected"),
        ('[torch."2.5.1"]\npythons = "3.12"', ".pythons: expected a table"),
        ('[torch."2.5.1"]\nglibc = {linux-x86 = "2.28"}', "did you mean linux-x86_64 or"),
        ('[gpus.H100]\ndatacenter = "yes"', "expected true or false"),
        ('[gpus.H100]\nsource = "\\u001b[2J"', ".source: expected"),
        ("[gpus.H10]\ndatacenter = true", "a new row needs arch; did you mean H100 or"),
        ('[instances.x1]\ngpu = "RTX5090"', ".gpu: unknown GPU 'RTX5090'; did you mean RTX 5090 or"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(load, content, message):
    with pytest.raises(UsageError, match=rf"site0\.toml: .*{re.escape(message)}"):
        load(content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UsageError, match="cannot be read"):
        load_matrix([str(tmp_path / "absent.toml")])
    with pytest.raises(UsageError, match="not a regular file"):
        load_matrix([str(tmp_path)])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no FIFOs on this platform")
def test_a_fifo_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not a regular file"):
        load_matrix([str(tmp_path / "pipe")])
