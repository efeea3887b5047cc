"""A few rounds of benchmarks/kills.py, which asserts what readers see and that a rerun finishes."""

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
