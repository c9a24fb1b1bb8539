import pytest

OLD_NCCL = "nvidia-nccl-cu12==2.18.1"


@pytest.mark.parametrize(
    ("torch", "library", "required"),
    [
        ("2.5.1", OLD_NCCL, "nvidia-nccl-cu12==2.21.5"),
        ("2.5.1", "nvidia_cudnn_cu12>=9.3", "nvidia-cudnn-cu12==9.1.0.70"),
        ("2.14.1", "cuda-toolkit==13.0.2", "cuda-toolkit==13.0.3"),
    ],
)
def test_a_file_that_rules_out_a_library_which_torch_pins_does_not_pass(desk, torch, library, required):
    result = desk.check(desk.write("requirements.txt", f"torch=={torch}\n{library}\n"))
    assert result.returncode == 3
    assert f"requirements.txt:2: torch {torch} requires {required}" in str(result.json)


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.5.1\nnvidia-nccl-cu12==2.21.5\nnvidia-cudnn-cu12>=9\nnvidia-nccl-cu11==2.14.3\n",
        f"torch==2.5.1\n{OLD_NCCL}; sys_platform == 'win32'\n",
        # What another index's build pins is not known.
        f"--extra-index-url https://download.pytorch.org/whl/cu124\ntorch==2.5.1\n{OLD_NCCL}\n",
    ],
)
def test_other_pins_on_libraries_raise_no_doubt(desk, text):
    assert desk.check(desk.write("requirements.txt", text)).returncode == 0


def test_a_pin_on_a_library_holds_a_range_of_torch_back(desk):
    result = desk.check(desk.write("requirements.txt", "torch>=2.4,<2.9\nnvidia-nccl-cu12==2.21.5\n"))
    assert result.returncode == 0
    assert "was judged as 2.6.0" in str(result.json)
