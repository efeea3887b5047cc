"""Rows of all ranks, between two processes on Gloo."""

import subprocess
import sys

import pytest
import torch

from gdfm.pipelines.orchestration.server import free_port
from gdfm.training.optimize.ranks import Ranks

COUNTS = [(3, 5), (4, 4), (0, 2), (1, 0), (0, 0)]
SCRIPT = """
import torch
from torch import distributed
from gdfm.training.optimize.ranks import join_ranks

calls, results = [], []

def note(name):
    collective = getattr(distributed, name)
    setattr(distributed, name, lambda *all: (calls.append(name), collective(*all)))

for name in ("all_reduce", "all_gather", "all_gather_object", "broadcast_object_list"):
    note(name)
with join_ranks(torch.device("cpu")) as (ranks, _):
    for shares in torch.load("given.pt"):
        calls.clear()
        results.append((ranks.rows_of_all(shares[ranks.index]), list(calls)))
torch.save(results, f"got.{ranks.index}.pt")
"""


def columns(rows):
    """Narrow types come first, so that the wide ones are not aligned."""
    return [
        torch.rand(rows) < 0.5,
        torch.randint(2**62, (rows,)),
        torch.randn(rows, 3).bfloat16(),
        torch.randn(2, 3, rows, dtype=torch.float64).permute(2, 1, 0),
        torch.empty(rows, 0),
        torch.tensor([torch.nan, -0.0, torch.inf]).expand(rows, 3),
        torch.randn(rows, 1, requires_grad=True),
        torch.arange(2 * rows, dtype=torch.int32)[::2],
    ]


@pytest.mark.slow
def test_every_rank_gets_all_rows_in_order_by_two_collectives(tmp_path):
    given = [[columns(rows) for rows in counts] for counts in COUNTS]
    torch.save(given, tmp_path / "given.pt")
    (tmp_path / "ranks.py").write_text(SCRIPT)
    subprocess.run(
        [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--master-addr=127.0.0.1", f"--master-port={free_port()}", "ranks.py"),
        ],
        cwd=tmp_path,
        check=True,
        timeout=200,
    )
    for rank in (0, 1):
        results = torch.load(tmp_path / f"got.{rank}.pt")
        for counts, shares, (got, calls) in zip(COUNTS, given, results, strict=True):
            expected = [torch.cat(same) for same in zip(*shares, strict=True)]
            torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
            assert calls == ["all_reduce", "all_gather"][: 1 + any(counts)]
            assert all(tensor.is_contiguous() and not tensor.requires_grad for tensor in got)


def test_a_process_on_its_own_gets_its_tensors_back():
    tensors = columns(2)
    assert Ranks().rows_of_all(tensors) is tensors


def test_tensors_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"differ in their rows: \[2, 3\]"):
        Ranks(0, 2, is_joined=True).rows_of_all([torch.zeros(2), torch.zeros(3)])
