"""The `--device` option."""

import re

import torch

from gdfm.data_contracts._errors import GdfmError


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
