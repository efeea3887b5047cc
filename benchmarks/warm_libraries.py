"""For the tests and the short soak: libraries keep what they would compile again on every call.

The results are the same. Nothing that is timed may use this.
"""

import gc
from functools import cached_property, partial
from pathlib import Path

import jinja2
from great_expectations.render.view import view
from onnxscript import TracedOnnxFunction


def keep_compiled(folder: Path) -> None:
    """The templates of the Data Docs, and the signatures of ONNX's operators."""
    cache = jinja2.FileSystemBytecodeCache(str(folder))
    view.Environment = partial(jinja2.Environment, bytecode_cache=cache)
    signature = cached_property(TracedOnnxFunction.function_ir.fget)
    signature.__set_name__(TracedOnnxFunction, "function_ir")
    TracedOnnxFunction.function_ir = signature
    gc.set_threshold(100_000)  # as the command line does
