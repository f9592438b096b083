"""L-BFGS for convex losses. torch's own imports its compiler, and scipy's is slow on millions of weights."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

MEMORY = 6
# A step that lowers the loss by less than this share of it is the last.
TOLERANCE = 1e-4
# Armijo's condition.
SUFFICIENT = 1e-4


def minimised(objective: Callable[[Tensor], Tensor], start: Tensor, most_calls: int) -> Tensor:
    def evaluated(flat: Tensor) -> tuple[float, Tensor]:
        values = flat.view(start.shape).requires_grad_()
        loss = objective(values)
        return loss.item(), torch.autograd.grad(loss, values)[0].flatten()

    point, moves = start.flatten(), deque[tuple[Tensor, Tensor, Tensor]](maxlen=MEMORY)
    loss, gradient = evaluated(point)
    direction = -gradient / gradient.abs().max().clamp(min=1)
    for _ in range(most_calls):
        new_loss, new_gradient = evaluated(point + direction)
        # Also false for NaN.
        if not new_loss <= loss + SUFFICIENT * float(gradient @ direction):
            direction = direction / 4
            continue
        point, change = point + direction, new_gradient - gradient
        if moves and loss - new_loss <= TOLERANCE * abs(loss):
            break
        if (curvature := change @ direction) > 0:
            moves.append((direction, change, curvature))
        loss, gradient = new_loss, new_gradient
        direction = _inverse_hessian_times(-gradient, moves)
    return point.view(start.shape)


def _inverse_hessian_times(vector: Tensor, moves: deque[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion. Each move is a step, the gradient's change, and their product."""
    shares = []
    for step, change, curvature in reversed(moves):
        shares.append(float(step @ vector / curvature))
        vector.sub_(change, alpha=shares[-1])
    if moves:
        vector *= moves[-1][2] / (moves[-1][1] @ moves[-1][1])
    for (step, change, curvature), share in zip(moves, reversed(shares), strict=True):
        vector.add_(step, alpha=share - float(change @ vector / curvature))
    return vector
