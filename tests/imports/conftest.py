import pytest

from support.imports import Packages


@pytest.fixture
def packages(tmp_path):
    return Packages(tmp_path)
