"""What CUDA would do with one ATen operation: refuse it, wait for it, or vary in its result.

The rules follow PyTorch's docs, tags and source. No GPU has checked them.
"""

from functools import cache

import torch
from torch import Tensor

_PUTS = {"index_put", "_index_put_impl", "_unsafe_index_put"}
_INDEXING = _PUTS | {"index", "_unsafe_index"}
_FILLS = {"fill", "masked_fill", "index_fill"}
_SIZED_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# The notes in torch/linalg/__init__.py. `inv`, `solve` and `cholesky` come to the first.
_CHECKED_ON_THE_HOST = {
    *("_linalg_check_errors", "linalg_eig", "_linalg_eigvals", "linalg_eigvals", "_linalg_eigh"),
    *("_linalg_svd", "linalg_pinv", "linalg_matrix_exp", "cholesky", "cholesky_inverse"),
    "cholesky_solve",
}
_OVERWRITES = {"index_put", "_index_put_impl", "scatter", "index_copy"}
_MOST_UNSORTED_LOOKUPS, _LOOKUPS_OF_A_CROWDED_ROW = 3072, 30


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


@cache
def name_of(operation):
    """An operation in place goes by the name of its plain form."""
    name = operation.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def _schema(operation):
    arguments = operation._schema.arguments
    written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
    return {a.name: a.default_value for a in arguments}, written


@cache
def _takes_host_scalars(operation):
    name = name_of(operation)
    plain = getattr(torch.ops.aten, name, operation.overloadpacket)
    is_pointwise = any(torch.Tag.pointwise in getattr(plain, o).tags for o in plain.overloads())
    return is_pointwise or name in {*_FILLS, *_PUTS, "floor_divide"} or "_foreach" in name


class Call:
    """An operation and its arguments, of which at least one tensor is on the GPU."""

    def __init__(self, operation, args, kwargs, is_on_gpu):
        defaults, self._written = _schema(operation)
        self.name, self._operation, self._is_on_gpu = name_of(operation), operation, is_on_gpu
        self._given = defaults | dict(zip(defaults, args, strict=False)) | kwargs

    def mixes_devices(self):
        for name, value in self._given.items():
            if name == "indices" and self.name in _INDEXING:
                continue
            may_be_scalar = name not in self._written and _takes_host_scalars(self._operation)
            for tensor in tensors_in(value):
                if not (self._is_on_gpu(tensor) or (may_be_scalar and not tensor.dim())):
                    return True
        return False

    def why_it_waits(self):
        name, given = self.name, self._given
        if name in _INDEXING:
            return self._why_indexing_waits()
        if name == "repeat_interleave":
            return name if given["output_size"] is None else None
        if name == "segment_reduce":  # SegmentReduce.cpp reads the lengths to check them
            return name if given["lengths"] is not None and not given["unsafe"] else None
        if name in ("masked_fill", "index_fill"):
            return name if any(map(self._is_on_gpu, tensors_in(given["value"]))) else None
        if name == "normal":
            return name if tensors_in(given.get("std")) else None
        if name == "_local_scalar_dense":
            return "item"
        is_checked = name in _CHECKED_ON_THE_HOST or given.get("check_errors")
        return name if is_checked or _SIZED_BY_VALUES.intersection(self._operation.tags) else None

    def _why_indexing_waits(self):
        """See IndexingUtils.h, and `_index_put_impl_` in TensorAdvancedIndexing.cpp."""
        indices, values = tensors_in(self._given["indices"]), self._given.get("values")
        masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
        is_host_value = values is not None and not self._is_on_gpu(values)
        if not all(map(self._is_on_gpu, indices)):
            return "index from the host"
        if is_host_value and len(masks) == len(indices) == 1 and not self._given["accumulate"]:
            return None  # it becomes `masked_fill_`
        if masks:
            return "index by a mask"
        return "value from the host" if is_host_value else None

    def varies(self, result):
        """This follows the docs of `torch.use_deterministic_algorithms`. Integers add exactly."""
        name, given = self.name, self._given
        reduce = given.get("reduce")
        is_float = any(tensor.is_floating_point() for tensor in tensors_in(result))
        if name in ("histc", "put") or (name == "nll_loss2d_forward" and given["reduction"]):
            return True
        if name == "bincount":
            return given["weights"] is not None
        if name in ("scatter_reduce", "index_reduce") and reduce in ("amax", "amin"):
            return False
        if name == "index_reduce" or (name == "scatter_reduce" and reduce == "prod"):
            return is_float
        if torch.are_deterministic_algorithms_enabled():
            return False
        if name in ("scatter_add", "index_add", "scatter_reduce") or (name == "scatter" and reduce):
            return is_float
        if name == "cumsum":  # ScanUtils.cuh: only a lone row is scanned by blocks that race
            return is_float and result.dim() > 0 and result.numel() == result.size(given["dim"])
        if name == "embedding_dense_backward":  # EmbeddingBackwardKernel.cu may add atomically
            crowd = _LOOKUPS_OF_A_CROWDED_ROW * given["num_weights"]
            return given["indices"].numel() > max(_MOST_UNSORTED_LOOKUPS, crowd)
        # With `accumulate`, Indexing.cu sorts the indices and adds in their order.
        return name in _OVERWRITES and not given.get("accumulate") and self._lost_a_value(result)

    def _lost_a_value(self, result):
        """Writes to one place race, which shows only if their values differ."""
        given = self._given
        if "values" in given:
            kept, written = torch.ops.aten.index(result, given["indices"]), given["values"]
        elif "source" in given:
            kept, written = result.index_select(given["dim"], given["index"]), given["source"]
        elif "src" in given:
            kept = result.gather(given["dim"], given["index"])
            written = given["src"][tuple(map(slice, kept.shape))]
        else:
            return False
        return bool(((kept != written) & (written == written)).any())
