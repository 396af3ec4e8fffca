"""Short runs of what `make faults` does at length."""

import os
from pathlib import Path

import pytest

from tests.faults import damage, disk
from tests.faults.crashes import Run
from tests.tools import require, require_program


@pytest.fixture
def mounted(tmp_path):
    require_program("fusermount3")
    require(os.geteuid() == 0 and Path("/dev/fuse").exists(), "root and FUSE")
    with disk.mounted(tmp_path / "disk") as opened:
        yield opened


@pytest.mark.parametrize("may_migrate", [False, True])
def test_kill_9_loses_no_acknowledged_write(tmp_path, may_migrate):
    assert Run(tmp_path, seed=2).play(14, may_migrate=may_migrate)["writes acknowledged"] > 0


def test_power_cuts_and_failed_syncs_lose_no_acknowledged_write(tmp_path, mounted):
    assert Run(tmp_path, seed=1, disk=mounted).play(12, may_migrate=False)["writes acknowledged"] > 0


def test_the_harness_fails_when_syncing_is_off(tmp_path, mounted):
    with pytest.raises(Exception, match=r"lost|gone|malformed|no such table|not in the log|did not start"):
        Run(tmp_path, seed=1, disk=mounted, syncs=False).play(30, may_migrate=False)


def test_damage_gives_the_right_answer_or_a_named_error(tmp_path):
    outcomes = damage.trials(tmp_path, 1, 250)

    assert min(outcomes[name] for name in ("with a named error", "all answered rightly", "repaired with losses")) > 0
