import pytest

from tests.scenario.folders import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "my scenario")
