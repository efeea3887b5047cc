"""The `--device` option, and what differs between devices."""

import re
from functools import cache

import torch
from torch import Tensor

from gdfm.data_contracts.support.errors import GdfmError


def find_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise GdfmError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GdfmError(
            f"--device {name}: PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA "
            "device(s). Use --device cpu, or install a CUDA build of PyTorch."
        )
    return device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16")))


def send(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory the host need not wait for the copy."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step then faults them in again.

    It keeps blocks up to the size of the largest that was ever freed, if that is under 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
