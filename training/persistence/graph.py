"""Any network as plain data: its list of tensor operations, which loads without running code."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

Graph = dict[str, Any]

_ARITHMETIC = {
    function.__name__: function
    for function in (operator.getitem, operator.add, operator.sub, operator.mul, operator.floordiv)
}
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class UntraceableError(Exception):
    pass


def trace(network: nn.Module, example: Tensor) -> Graph:
    """Of a network on the CPU, in eval mode, for any number of rows."""
    try:
        with torch.no_grad():
            rows = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(network, (example,), dynamic_shapes=rows)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = program.run_decompositions()
    except Exception as error:  # a user's code runs here
        raise UntraceableError(str(error).strip().partition("\n")[0]) from error
    known = program.state_dict | program.constants
    signature = program.graph_signature
    tensors = {s.arg.name: known[s.target].detach() for s in signature.input_specs if s.target}
    steps = []
    for node in program.graph.nodes:
        if node.op == "call_function" and node.users:
            name = node.target.__name__
            _operation(name)
            steps.append((node.name, name, _encoded(node.args), _encoded(dict(node.kwargs))))
    [bins], [output] = signature.user_inputs, signature.user_outputs
    return {"input": bins, "tensors": tensors, "steps": steps, "output": output}


class Replay(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._input, self._output = graph["input"], graph["output"]
        self._names = list(graph["tensors"])
        for place, tensor in enumerate(graph["tensors"].values()):
            self.register_buffer(f"tensor_{place}", tensor)
        self._steps = [(out, _operation(name), *given) for out, name, *given in graph["steps"]]

    def forward(self, bins: Tensor) -> Tensor:
        values = {name: getattr(self, f"tensor_{n}") for n, name in enumerate(self._names)}
        values[self._input] = bins.long()
        for out, operation, args, kwargs in self._steps:
            args, kwargs = (_decoded(given, values, bins.device) for given in (args, kwargs))
            values[out] = operation(*args, **kwargs)
        output: Tensor = values[self._output]
        return output


def _operation(name: str) -> Callable[..., Any]:
    """Only those that compute. Others of PyTorch's read files."""
    if name in _ARITHMETIC:
        return _ARITHMETIC[name]
    family, _, overload = name.partition(".")
    found: Any = getattr(getattr(torch.ops.aten, family, None), overload, None)
    if not {torch.Tag.core, torch.Tag.pointwise} & set(getattr(found, "tags", ())):
        raise UntraceableError(f"it uses {name}")
    operation: Callable[..., Any] = found
    return operation


def _encoded(value: Any) -> Any:
    """A tuple stands for what is no plain value."""
    if isinstance(value, list | tuple):
        return [_encoded(inner) for inner in value]
    if isinstance(value, dict):
        return {key: _encoded(inner) for key, inner in value.items()}
    if isinstance(value, fx.Node):
        return "value", value.name
    if isinstance(value, _CONSTANTS):
        return "constant", str(value).removeprefix("torch.")
    return ("device", "") if isinstance(value, torch.device) else value


def _decoded(value: Any, values: dict[str, Any], device: torch.device) -> Any:
    if isinstance(value, list):
        return [_decoded(inner, values, device) for inner in value]
    if isinstance(value, dict):
        return {key: _decoded(inner, values, device) for key, inner in value.items()}
    if not isinstance(value, tuple):
        return value
    kind, name = value
    if kind == "constant" and isinstance(constant := vars(torch).get(name), _CONSTANTS):
        return constant
    return device if kind == "device" else values[name]
