import os
from pathlib import Path

import pytest

from tests.faults import disk
from tests.tools import require, require_program


@pytest.fixture
def mounted(tmp_path):
    require_program("fusermount3")
    require(os.geteuid() == 0 and Path("/dev/fuse").exists(), "root and FUSE")
    with disk.mounted(tmp_path / "disk") as opened:
        yield opened
