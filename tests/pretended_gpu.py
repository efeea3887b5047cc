"""A GPU for a machine that has none. Tensors stay on the CPU, and their storage bears a tag.

A function mode shows Python the pretended device. A dispatch mode under it sees each ATen
operation, also those of a backward pass, and judges it by `cuda_rules`. It has no CUDA graphs,
streams or autocast, rounds as the CPU does, and does not see the copies that `torch.save` makes.
"""

import sys
import sysconfig
import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cuda_rules
import torch
from cuda_rules import Call, name_of, tensors_in
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("cuda", 0)
_ROOT = Path(__file__).resolve().parents[1]
_NOT_CALLERS = (
    *(str(Path(torch.__file__).parent), sysconfig.get_path("stdlib"), "<"),
    *(__file__, cuda_rules.__file__),
)
_MIXED = "Expected all tensors to be on the same device, but found cuda:0 and cpu in {}."
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NO_KERNEL |= {"_unsafe_view", "_local_scalar_dense", "squeeze", "unsqueeze", "resize", "set"}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
# These look for zeros on the host, but not under a dispatch mode.
_BACKWARDS_THAT_WAIT = ("ProdBackward", "CumprodBackward")


class Event(NamedTuple):
    kind: str
    """It is "wait", "varying" or "operation"."""
    line: str
    """It is the nearest outside PyTorch, and in a backward pass that of the forward operation."""
    what: str


class PretendedGpu:
    """Inside `with PretendedGpu() as gpu`, "cuda" is a device, also in threads that start there."""

    def __init__(self):
        self.events, self.events_of_threads = [], []

    def __enter__(self):
        run = threading.Thread.run

        def run_with_gpu(thread):
            with _pretending(self.events_of_threads):
                run(thread)

        self._stack = stack = ExitStack()
        stack.enter_context(patch.object(threading.Thread, "run", run_with_gpu))
        stack.enter_context(
            patch.multiple(
                torch.cuda,
                is_available=lambda: True,
                device_count=lambda: 1,
                current_device=lambda: 0,
                get_device_capability=lambda device=None: (8, 0),
                is_bf16_supported=lambda including_emulation=True: True,
                is_current_stream_capturing=lambda: False,
                # Random numbers come from the CPU's generator, which its users seed too.
                get_rng_state=lambda device=None: None,
                set_rng_state=lambda state, device=None: None,
                manual_seed_all=lambda seed: None,
                synchronize=lambda device=None: _thread.operations.note("wait", "synchronize"),
            )
        )
        stack.enter_context(_pretending(self.events))
        return self

    def __exit__(self, *error):
        self._stack.close()

    def seen(self, kind):
        """What the entering thread did of this kind, in order."""
        return [event.what for event in self.events if event.kind == kind]


_thread = threading.local()


@contextmanager
def _pretending(events):
    _thread.operations = operations = _Operations(events)
    with operations, _Functions(operations):
        yield


def _place(tensor):
    return getattr(tensor.untyped_storage(), "pretended_place", "cpu")


def _is_on_gpu(tensor):
    return _place(tensor) == "cuda"


def _tag(result, place):
    """Views, `.data` and `detach` share the storage, and so the tag."""
    for tensor in tensors_in(result):
        tensor.untyped_storage().pretended_place = place
    return result


@cache
def _shown_path(filename):
    if filename.startswith(_NOT_CALLERS):
        return None
    path = Path(filename).resolve()
    return path.relative_to(_ROOT).as_posix() if path.is_relative_to(_ROOT) else filename


def _calling_line():
    frame = sys._getframe(1)
    while frame:
        if path := _shown_path(frame.f_code.co_filename):
            return f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return "unknown"


class _Operations(TorchDispatchMode):
    def __init__(self, events):
        super().__init__()
        self._events, self._forward_lines, self._node = events, {}, None
        self.is_judging, self.may_wait = True, True
        self.makes_on_gpu = False
        """This places a tensor that is made from none, for which C++ always names the CPU."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled, and the guard is slow

    @contextmanager
    def set_to(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)

    def note(self, kind, what):
        line = _calling_line()
        if node := torch._C._current_autograd_node():
            line = self._forward_lines.get(node._sequence_nr(), line)
            what = f"{what} in {node.name()}"
        if kind == "operation":  # autograd has just numbered this operation's node, if it has one
            self._forward_lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        self._events.append(Event(kind, line, what))

    def note_copy(self, source, target, non_blocking):
        """Between two places. Only pinned memory lets the host go on meanwhile."""
        if (source == "cuda") != (target == "cuda"):
            self.note("operation", "copy")
            if not non_blocking or "pinned" not in (source, target):
                self.note("wait", "copy to the host" if source == "cuda" else "copy from the host")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # without autograd, composites arrive whole
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if not self.is_judging or func.is_view or func.namespace != "aten":
            return func(*args, **kwargs)
        name, tensors = name_of(func), tensors_in([*args, *kwargs.values()])
        if not (any(map(_is_on_gpu, tensors)) if tensors else self.makes_on_gpu):
            return func(*args, **kwargs)
        if name == "copy" and _is_on_gpu(args[0]) != _is_on_gpu(args[1]):
            non_blocking = any(args[2:]) or kwargs.get("non_blocking")
            self.note_copy(_place(args[1]), _place(args[0]), non_blocking)
            return func(*args, **kwargs)
        call = Call(func, args, kwargs, _is_on_gpu)
        if call.mixes_devices():
            raise RuntimeError(_MIXED.format(name))
        if name not in _NO_KERNEL:
            self.note("operation", name)
        if why := self.may_wait and (call.why_it_waits() or self._why_backward_waits()):
            self.note("wait", why)
        result = _tag(func(*args, **kwargs), "cuda")
        if call.varies(result):
            self.note("varying", name)
        return result

    def _why_backward_waits(self):
        node = torch._C._current_autograd_node()
        if not node or node._sequence_nr() == self._node:
            return None
        self._node = node._sequence_nr()
        return "search for zeros" if node.name().startswith(_BACKWARDS_THAT_WAIT) else None


class _Copy(torch.autograd.Function):
    """To another place, and the gradient back."""

    @staticmethod
    def forward(context, tensor, place, non_blocking):
        operations, context.source = _thread.operations, _place(tensor)
        operations.note_copy(context.source, place, non_blocking)
        with operations.set_to(is_judging=False):
            return _tag(tensor.clone(), place)

    @staticmethod
    def backward(context, gradient):
        _thread.operations.makes_on_gpu = context.source == "cuda"
        return _Copy.apply(gradient, context.source, False), None, None


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _moved(tensor, to_gpu, non_blocking=False):
    if to_gpu == _is_on_gpu(tensor):
        return tensor
    return _Copy.apply(
        tensor, "cuda" if to_gpu else "pinned" if non_blocking else "cpu", non_blocking
    )


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        device = GPU if _is_on_gpu(args[0]) else device
    moved = tensor if device is None else _moved(tensor, _is_cuda(device), non_blocking)
    layout = layout or torch.preserve_format
    return moved.to(dtype or tensor.dtype, copy=copy and moved is tensor, memory_format=layout)


def _pinned(tensor):
    if _is_on_gpu(tensor):
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
    return tensor if _place(tensor) == "pinned" else _Copy.apply(tensor, "pinned", False)


def _deep_copy(tensor, memo):
    with _thread.operations.set_to(is_judging=False):
        copied = tensor.__deepcopy__(memo)
    _tag([copied, copied.grad if copied.is_leaf else None], _place(tensor))
    return copied


def _set_gradient(tensor, gradient):
    if gradient is not None and _is_on_gpu(gradient) != _is_on_gpu(tensor):
        raise RuntimeError(_MIXED.format("grad"))
    tensor.grad = gradient


def _numpy(tensor, *, force=False):
    if _is_on_gpu(tensor) and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    return _moved(tensor, False).numpy(force=force)


def _one_hot(tensor, num_classes=-1):
    """Only a CPU reads the values to check them."""
    if num_classes < 0:
        num_classes = int(tensor.max()) + 1
    with _thread.operations.set_to(may_wait=False, makes_on_gpu=_is_on_gpu(tensor)):
        return functional.one_hot(tensor, num_classes)


def _from_data(make, data, *args, device=None, **kwargs):
    was_on_gpu = isinstance(data, Tensor) and _is_on_gpu(data)
    to_gpu = was_on_gpu if device is None else _is_cuda(device)
    if isinstance(data, Tensor):
        return make(_moved(data, to_gpu), *args, **kwargs)
    for _ in filter(_is_on_gpu, tensors_in(data)):
        _thread.operations.note("wait", "item")
    wants_gradient = kwargs.pop("requires_grad", False)
    with _thread.operations.set_to(is_judging=False):
        made = make(data, *args, **kwargs)
    return _moved(made, to_gpu).requires_grad_(bool(wants_gradient))


def _new_tensor(tensor, data, *, dtype=None, device=None, **kwargs):
    device = device or (GPU if _is_on_gpu(tensor) else "cpu")
    return _from_data(torch.tensor, data, dtype=dtype or tensor.dtype, device=device, **kwargs)


_REPLACED = {
    Tensor.device.__get__: lambda tensor: GPU if _is_on_gpu(tensor) else tensor.device,
    Tensor.is_cuda.__get__: _is_on_gpu,
    Tensor.is_cpu.__get__: lambda tensor: not _is_on_gpu(tensor),
    Tensor.grad.__set__: _set_gradient,
    Tensor.get_device: lambda tensor: 0 if _is_on_gpu(tensor) else -1,
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.cpu: lambda tensor: _moved(tensor, False),
    Tensor.cuda: lambda tensor, device=None, non_blocking=False: _moved(tensor, True, non_blocking),
    Tensor.pin_memory: _pinned,
    Tensor.is_pinned: lambda tensor: _place(tensor) == "pinned",
    Tensor.__deepcopy__: _deep_copy,
    Tensor.numpy: _numpy,
    Tensor.__array__: lambda tensor, dtype=None: _numpy(tensor).__array__(dtype),
    Tensor.tolist: lambda tensor: _moved(tensor, False).tolist(),
    Tensor.__repr__: lambda tensor, **options: _moved(tensor, False).__repr__(**options),
    Tensor.new_tensor: _new_tensor,
    functional.one_hot: _one_hot,
    torch._C._nn._parse_to: torch._C._nn._parse_to,
}


class _Functions(TorchFunctionMode):
    def __init__(self, operations):
        super().__init__()
        self._operations = operations

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, operations = dict(kwargs or {}), self._operations
        if replacement := _REPLACED.get(func):
            return replacement(*args, **kwargs)
        is_pinned = kwargs.pop("pin_memory", False)
        if func in _FROM_DATA:
            result = _from_data(func, *args, **kwargs)
        elif kwargs.get("device") is None:
            # Plain assignments, since this is the path of nearly every call.
            before = operations.makes_on_gpu
            operations.makes_on_gpu = any(map(_is_on_gpu, tensors_in([*args, *kwargs.values()])))
            try:
                result = func(*args, **kwargs)
            finally:
                operations.makes_on_gpu = before
        else:
            to_gpu = _is_cuda(kwargs["device"])
            with operations.set_to(makes_on_gpu=to_gpu):
                result = _tag(
                    func(*args, **kwargs | {"device": "cpu"}), "cuda" if to_gpu else "cpu"
                )
        return _tag(result, "pinned") if is_pinned else result
