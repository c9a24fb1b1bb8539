import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.errors import UsageError
from envdoctor.portability.ops.study import read_answer
from support.cli import clean_environment
from support.real_environments import shared_environment

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def models():
    return HERE / "example_models.py"


@pytest.fixture(scope="session")
def source_of(models):
    return lambda site: models.read_text().splitlines()[site.line - 1].strip()


@pytest.fixture(scope="session")
def tensorrt_folder():
    """The real wheel alone, without TensorRT, so that importing it would fail."""
    return shared_environment("torch-tensorrt==2.13.0").site


@pytest.fixture(scope="session")
def study(tmp_path_factory, models, tensorrt_folder):
    folder = tmp_path_factory.mktemp("studies")
    shutil.copy(HERE.parent / "neuron_platform/neuron_test_device.py", folder / "torch_neuronx.py")
    path = os.pathsep.join(map(str, (folder, tensorrt_folder)))
    env = clean_environment({"PYTHONPATH": path, "TMPDIR": folder, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1})
    command = [sys.executable, "-B", HERE / "run_studies.py"]

    def run(function, backend, compiler="none", tolerance=None):
        request = {"path": str(models), "function": function, "backend": backend, "compiler": compiler}
        request |= {"tolerance": tolerance, "stack_file": str(folder / "stack"), "stack_after": 3600}
        print(json.dumps(request), file=child.stdin, flush=True)
        facts = json.loads(child.stdout.readline())
        if "bad_input" in facts:
            raise UsageError(facts["bad_input"])
        problems = [facts["error"]] if "error" in facts else []
        return read_answer(facts | {"model": function, "backend": backend, "python": "python", "problems": problems})

    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        yield run
