"""One interface to every encoder's layers. Nothing outside `models/` knows which implementation it has."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from torch import nn

from orchestrator.models.batch import Batch
from orchestrator.models.bert import BertBackbone
from orchestrator.models.encoders import Encoder
from orchestrator.models.generic import GenericBackbone


class Backbone(Protocol):
    """Each part takes a `Batch` and gives a vector for each token. A `blank` one awaits stored weights.

    `first_token_only` allows the last layer to be computed at that token alone.
    """

    def whole(self, first_token_only: bool = False, blank: bool = False) -> nn.Module:
        """From token ids to the model's own output."""

    def lower(self, depth: int) -> nn.Module:
        """From token ids to the states above the lowest `depth` layers."""

    def upper(
        self, start: int, count: int, first_token_only: bool = False, blank: bool = False, top: bool = True
    ) -> nn.Module:
        """From those states through `count` layers and, with `top`, whatever follows the model's last.

        It has a context manager `cheap_part`, in which the layers that cost much are skipped.
        """

    def write_lower(self, folder: Path, depth: int) -> None:
        """Stores the weights that a trunk of up to `depth` layers needs, with any final norm."""


def backbone_of(encoder: Encoder) -> Backbone:
    return BertBackbone(encoder) if encoder.is_bert else GenericBackbone(encoder)


class Stages(nn.Module):
    """The lowest layers, cut at several depths. Each stage goes on from where the one below it ends."""

    def __init__(self, encoder: Encoder, depths: Iterable[int], normed: bool = False) -> None:
        super().__init__()
        backbone, self.depths = backbone_of(encoder), sorted(set(depths))
        upper = (backbone.upper(start, end - start, top=False) for start, end in pairwise(self.depths))
        self.parts = nn.ModuleList([backbone.lower(self.depths[0]), *upper])
        # With `normed`, the model's final norm, if it has one. A head alone reads the states through it.
        self.normed = backbone.upper(self.depths[-1], 0) if normed else nn.Identity()

    def forward(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        for depth, part in zip(self.depths, self.parts, strict=True):
            batch = Batch(part(batch).float(), batch.mask)
            yield depth, batch


def copy_encoder(encoder: Encoder, folder: Path, depth: int) -> None:
    """A copy that holds the weights of the lowest `depth` layers only, or no weights for 0."""
    folder.mkdir(parents=True)
    for path in encoder.folder.iterdir():
        if path.is_file() and not path.match("model*.safetensors*"):
            shutil.copyfile(path, folder / path.name)
    if depth:
        backbone_of(encoder).write_lower(folder, depth)
