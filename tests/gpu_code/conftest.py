import pytest

from support.frameworks import Libraries, cuda_environment


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return Libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def env(tmp_path, libraries):
    return cuda_environment(tmp_path, libraries)
