"""What members cost together, where they share some of their work."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from orchestrator.metrics import Floats


@dataclass(frozen=True)
class Cost:
    """Each is in seconds: for a typical text, for a long one, and for each row of a batch."""

    # By the pass that it reads. Members share one, as deep as the deepest of them needs it.
    shared: dict[Hashable, Floats]
    own: Floats


def together(members: Iterable[Cost]) -> Floats:
    longest: dict[Hashable, Floats] = {}
    own = np.zeros(3)
    for each in members:
        longest |= {name: np.maximum(longest.get(name, 0), cost) for name, cost in each.shared.items()}
        own += each.own
    return sum(longest.values(), own)
