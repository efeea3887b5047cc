"""The pretended GPU catches what it should, and training gives it nothing to catch."""

import copy
import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu_report import PLAIN, train_on_pretended_gpu
from pretended_gpu import GPU, PretendedGpu
from synthetic import write_dataset
from torch import nn
from torch.nn import functional

from gdfm.training import Method, Schedule, train
from gdfm.training.devices import send
from gdfm.training.optimize.ranks import Ranks
from gdfm.training.persistence.journal import Journal

from helpers import SMALL_NETWORK, predictions

QUICK = SMALL_NETWORK | {"batch_size": 256, "small_log_steps": 0, "learning_rate": 0.01}

# Expressions of the names in `example`.
MIXED = [
    "x + host",
    "host.add_(x)",
    "host[0].add_(x[0])",
    "torch.cat([x, host])",
    "torch.stack([x[0], host[0]])",
    "square @ host",
    "host[index]",
    "x.index_select(0, host_index)",
    "x.index_put((index,), host)",
    "x.where(mask, host)",
    "functional.embedding(host_index, square)",
    "nn.Linear(4, 1)(x)",
    "x + torch.arange(4)",
    "x + torch.zeros_like(x, device='cpu')",
    "setattr(weight, 'grad', host)",
]
WAITS = [
    "x[0].item()",
    "bool(x[0])",
    "int(x[0])",
    "float(x[0])",
    "f'{x[0]:.1f}'",
    "repr(x)",
    "x.tolist()",
    "x.equal(x)",
    "x[index[0]]",
    "x[: index[1]]",
    "x.cpu()",
    "x.to('cpu')",
    "x.numpy(force=True)",
    "host.copy_(x)",
    "host.cuda()",
    "host.to(x)",
    "host.pin_memory().to('cuda')",
    "host.to('cuda', non_blocking=True)",
    "x.copy_(host)",
    "torch.tensor([1.0], device='cuda')",
    "torch.as_tensor(np.ones(2), device='cuda')",
    "torch.tensor([x[0]])",
    "x.new_tensor(1.0)",
    "x[host_index]",
    "x[[0, 1]]",
    "setitem(x, 0, 1.0)",
    "setitem(x, index, 1.0)",
    "setitem(x, mask, x[0].clone())",
    "x[mask]",
    "x.masked_select(mask)",
    "x.masked_fill(mask, x[0])",
    "mask.nonzero()",
    "torch.where(mask)",
    "index.unique()",
    "index.unique_consecutive()",
    "index.bincount()",
    "x.repeat_interleave(index)",
    "functional.one_hot(index)",
    "torch.segment_reduce(x, 'sum', lengths=index)",
    "square.inverse()",
    "torch.linalg.cholesky(square)",
    "torch.linalg.solve(square, x)",
    "torch.linalg.inv_ex(square, check_errors=True)",
    "torch.linalg.eigh(square)",
    "weight.prod().backward()",
    "torch.cuda.synchronize()",
]
VARYING = [
    "x.scatter_add(0, index, x)",
    "x.index_add(0, index, x)",
    "x.clone().index_add_(0, index, x)",
    "x.scatter_reduce(0, index, x, 'sum')",
    "x.cumsum(0)",
    "x.index_put((index,), x)",
    "x.scatter(0, index, x)",
    "x.index_copy(0, index, x)",
    "weight.gather(0, index).sum().backward()",
    "weight.take_along_dim(index, 0).sum().backward()",
    "weight.index_select(0, index).sum().backward()",
    "functional.embedding(index.repeat(800), weight[:, None]).sum().backward()",
]
HARMLESS = [
    "x * host[0]",
    "x.where(mask, 0.0)",
    "x[index]",
    "x.to('cuda', torch.float64)",
    "send(host, GPU)",
    "torch.full((2,), 1.0, device='cuda')",
    "torch.zeros_like(host, device='cuda')",
    "setitem(x, slice(1), 1.0)",
    "setitem(x, mask, 1.0)",
    "setitem(x, index, x[index])",
    "x.index_put((index,), x, accumulate=True)",
    "index.index_add(0, index, index)",
    "x.scatter_reduce(0, index, x, 'amax')",
    "index.cumsum(0)",
    "square.cumsum(1)",
    "index.sort(stable=True).values",
    "torch.searchsorted(index, index)",
    "x.repeat_interleave(2)",
    "x.repeat_interleave(index, output_size=4)",
    "functional.one_hot(index, 3)",
    "functional.embedding_bag(index, square, index, mode='sum')",
    "torch.segment_reduce(x, 'sum', lengths=index, unsafe=True)",
    "torch.linalg.inv_ex(square).inverse",
    "torch.linalg.cholesky_ex(square).L",
    "torch.linalg.solve_ex(square, x).result",
    "torch.autograd.grad(weight[index].sum(), weight)[0]",
    "torch.autograd.grad(weight[1:].sum(), weight)[0]",
    "copy.deepcopy(x).data[1:].detach()",
]


@pytest.fixture
def gpu():
    with PretendedGpu() as gpu:
        yield gpu


@pytest.fixture
def example(gpu):
    """Evaluates an expression, and gives its result and what the GPU saw of it."""
    host, host_index = torch.arange(1.0, 5), torch.tensor([0, 1, 1, 2])
    names = {"host": host, "host_index": host_index, "x": host.cuda(), "index": host_index.cuda()}
    names |= {"mask": names["x"] > 2, "square": names["x"].diag()}
    names |= {"functional": functional, "send": send}
    names["weight"] = host.cuda().requires_grad_()
    names["setitem"] = lambda tensor, *others: (tensor.__setitem__(*others), tensor)[1]

    def run(expression):
        gpu.events.clear()
        result = eval(expression, globals() | names)
        return SimpleNamespace(result=result, waits=gpu.seen("wait"), varying=gpu.seen("varying"))

    return run


@pytest.mark.parametrize("expression", MIXED)
def test_mixed_devices_are_refused(expression, example):
    with pytest.raises(RuntimeError, match="same device"):
        example(expression)


@pytest.mark.parametrize("expression", ["x.numpy()", "np.asarray(x[1:])"])
def test_numpy_cannot_read_the_gpu(expression, example):
    with pytest.raises(TypeError, match="cuda:0"):
        example(expression)


@pytest.mark.parametrize("expression", WAITS)
def test_a_wait_is_noted_once(expression, example):
    assert len(example(expression).waits) == 1


@pytest.mark.parametrize("expression", VARYING)
def test_a_result_that_may_vary_is_noted(expression, example):
    assert len(example(expression).varying) == 1


@pytest.mark.parametrize("expression", HARMLESS)
def test_other_operations_stay_on_the_gpu_and_pass(expression, example):
    seen = example(expression)
    assert (seen.result.device, seen.waits, seen.varying) == (GPU, [], [])


def test_the_host_s_own_work_is_not_noted(gpu):
    host = torch.arange(4.0)
    host[host > 1].cumsum(0).unique().tolist()
    assert (host.is_cpu, host.is_cuda, host.device.type, gpu.events) == (True, False, "cpu", [])


def test_deterministic_algorithms_do_not_vary(example):
    torch.use_deterministic_algorithms(True)
    try:
        assert not example("x.index_add(0, index, x)").varying
    finally:
        torch.use_deterministic_algorithms(False)


def test_operations_are_counted_at_their_line_also_backwards(gpu):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    gpu.events.clear()
    result, line = weight.view(2, 2).exp(), inspect.currentframe().f_lineno
    result.backward(result.detach())
    where = f"tests/training/test_pretended_gpu.py:{line}"
    assert gpu.events[:2] == [
        ("operation", where, "exp"),
        ("operation", where, "mul in ExpBackward0"),
    ]


def test_a_gradient_crosses_back_to_the_host(gpu):
    weight = torch.ones(2, requires_grad=True)
    weight[1:].cuda().sum().backward()
    assert weight.grad.numpy().tolist() == [0, 1]
    assert len(gpu.seen("wait")) == 2


def test_a_module_and_its_optimizer_move_copy_and_load(gpu):
    module = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to("cuda")
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    gpu.events.clear()
    module(torch.randn(4, 2, device="cuda")).sum().backward()
    optimizer.step()
    assert "_fused_adam" in gpu.seen("operation")
    assert not gpu.seen("wait")
    on_host = copy.deepcopy(module).cpu()
    module.load_state_dict(on_host.state_dict())
    assert all(tensor.is_cpu for tensor in on_host.state_dict().values())
    assert all(tensor.is_cuda for tensor in copy.deepcopy(module.state_dict()).values())
    assert all(parameter.grad.is_cuda for parameter in module.parameters())
    assert all(tensor.is_cuda for its in optimizer.state.values() for tensor in its.values())


def test_another_thread_has_the_gpu_and_its_own_waits(gpu):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: torch.ones(2).cuda()).result().is_cuda
    assert [event.kind for event in gpu.events_of_threads] == ["operation", "wait"]
    assert not gpu.events


def test_inference_mode_hides_nothing(example):
    with torch.inference_mode():
        assert example("square.T.reshape(-1).double()").result.is_cuda
        assert example("square.inverse()").waits


def test_rows_of_all_ranks_stay_on_the_gpu_without_a_wait(gpu, monkeypatch):
    def all_gather(blocks, mine):
        assert mine.is_cuda
        for block in blocks:
            block.copy_(mine)

    monkeypatch.setattr(torch.distributed, "all_reduce", lambda counts: counts.fill_(3))
    monkeypatch.setattr(torch.distributed, "all_gather", all_gather)
    mine = [torch.arange(3, device="cuda"), torch.ones(3, 2, device="cuda")]
    joined = Ranks(0, 2, is_joined=True).rows_of_all(mine)
    assert [(len(tensor), tensor.device) for tensor in joined] == [(6, GPU)] * 2
    assert not gpu.seen("wait")


def test_nothing_is_pretended_afterwards():
    count = torch.cuda.device_count()
    with PretendedGpu():
        made = torch.ones(2, device="cuda")
    assert (made.is_cpu, torch.cuda.device_count()) == (True, count)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A day of pretraining and 24 windows, in which clicks reach W."""
    return write_dataset(tmp_path_factory.mktemp("data"), 3_000, 2, 1, [0, 900, 3600, 36_000])


@pytest.mark.parametrize(
    ("method", "preset"), [("gdfm", "paper"), ("sequential", "tuned"), ("fnw", "tuned")]
)
def test_no_step_waits_and_scores_are_those_of_the_cpu(method, preset, data, tmp_path):
    options = {"method": method, "preset": preset, "settings": QUICK | PLAIN}
    report = train_on_pretended_gpu(data, tmp_path / "gpu", **options)
    train(data, tmp_path / "cpu", device="cpu", **options)
    assert report.metrics["device"] == "cuda"
    assert len(report.step_operations) >= report.metrics["stream_steps"] > 10
    assert min(step.total() for step in report.step_operations) > 20
    assert not report.step_waits
    on_gpu, on_cpu = (np.array(predictions(tmp_path / name)["p"]) for name in ("gpu", "cpu"))
    assert on_cpu.std() > 0.01
    assert np.abs(on_gpu - on_cpu).mean() < 1e-3


def test_a_run_resumes_on_the_gpu(data, tmp_path, monkeypatch):
    options = {"method": "fnw", "settings": QUICK}
    end_window = Journal.end_window

    def interrupt(journal, state):
        end_window(journal, state)
        if journal.window == 10:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "end_window", interrupt)
        train_on_pretended_gpu(data, tmp_path, checkpoint_every_s=0, **options)
    report = train_on_pretended_gpu(data, tmp_path, resume=True, **options)
    assert 0 < len(report.step_operations) < report.metrics["stream_steps"]
    assert not report.step_waits


def test_the_report_finds_a_careless_loss(data, tmp_path):
    class Careless(Method):
        name = "careless"

        def schedule(self):
            return Schedule(offsets_s=(900,))

        def loss(self, rows):
            log_q = self.model(rows.features).gather(1, rows.converted.long()[:, None])
            return -log_q.sum() / (1 + int(rows.converted.sum()))

    report = train_on_pretended_gpu(data, tmp_path, method=Careless, settings=QUICK)
    line = inspect.getsourcelines(Careless.loss)[1]
    here, steps = "tests/training/test_pretended_gpu.py", report.metrics["stream_steps"]
    assert report.step_waits == {f"{here}:{line + 2} item": steps}
    assert report.varying[f"{here}:{line + 1} scatter_add in GatherBackward0"] == steps
    assert any("copy to the host" in wait for window in report.window_waits for wait in window)
    assert not any(here in wait for window in report.window_waits for wait in window)
