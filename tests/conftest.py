import os

import pytest
from hypothesis import settings

from support import cli, hidden_gpus
from support.real_environments import UV
from support.witness import network_witness

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start a new interpreter for every run of envdoctor")


def pytest_configure(config):
    if config.getoption("--no-fork"):
        cli.may_fork = False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def real_gpus_for_the_tests_that_ask(request, monkeypatch):
    if request.node.get_closest_marker("gpu") or request.node.get_closest_marker("any_gpu"):
        monkeypatch.setattr(hidden_gpus, "is_on", False)


@pytest.fixture(scope="session", autouse=True)
def uv_on_path(tmp_path_factory):
    """Test environments have no pip, so the spelling of their fixes would depend on whether this machine has uv."""
    folder = tmp_path_factory.mktemp("installer")
    if os.name != "nt":
        (folder / "uv").symlink_to(UV)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def witness(tmp_path_factory):
    return network_witness(tmp_path_factory.mktemp("witness"))
