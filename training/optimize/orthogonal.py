"""A step that moves a layer equally far in all of its gradient's directions (Jordan et al., 2024).

A few directions dominate a click model's gradient, so that Adam learns the rest slowly.
"""

import torch
from torch import Tensor

_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


def orthogonalized(matrix: Tensor) -> Tensor:
    """Return it with its singular values near 1, but for the tiniest, by Newton and Schulz."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix, (linear, cubic, quintic) = matrix / (matrix.norm() + 1e-20), _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix
