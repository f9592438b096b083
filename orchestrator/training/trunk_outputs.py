"""What a pass of the trunk keeps. No torch, since each trial's process reads the jobs that name these."""

from dataclasses import dataclass

from orchestrator.models.encoders import Encoder

STATES = "states"


@dataclass(frozen=True, order=True)
class TrunkOutput:
    """What is kept of a pass at one depth: every token's states, or each row's pooled vectors."""

    depth: int
    pooled: bool

    def arrays(self, encoder: Encoder) -> list[str]:
        return [
            array_name(self.depth, each) for each in (encoder.cached_poolings if self.pooled else [STATES])
        ]


def array_name(depth: int, pooling: str) -> str:
    return f"{pooling}-{depth}"
