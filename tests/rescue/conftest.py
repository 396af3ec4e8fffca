import pytest

from tests.rescue.node import Node


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)
