"""Short forms of benchmarks/kills.py and soak.py, which assert what readers see as they go."""

import subprocess
import sys

import pytest

from helpers import ROOT


@pytest.mark.slow
def test_killed_and_out_of_space():
    command = [sys.executable, ROOT / "benchmarks" / "kills.py", "--kills", "2", "--full", "1"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["preprocess", "append", "train"]
    assert all("killed" in line and "refused for want of space" in line for line in lines)


@pytest.mark.slow
def test_three_weeks_with_all_that_goes_wrong_in_a_year():
    command = [sys.executable, ROOT / "benchmarks" / "soak.py", "--short", "--clicks", "3000"]
    printed = subprocess.check_output(command, text=True)
    assert "equal to preparing at once" in printed and "\n0 kills" not in printed
