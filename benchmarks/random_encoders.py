"""Published encoders' shapes with random weights, and random rows for them. Nothing is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from orchestrator.models.encoders import Encoder, quiet_transformers
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.tokens import Tokens

# Each one's type, and how it differs from that type's defaults.
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "minilm": ("bert", {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}),
    "roberta": ("roberta", {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1}),
    "deberta-v3": (
        "deberta-v2",
        {
            "num_hidden_layers": 12,
            "hidden_size": 768,
            "num_attention_heads": 12,
            "intermediate_size": 3072,
            "pooler_hidden_size": 768,
            "relative_attention": True,
            "position_buckets": 256,
            "position_biased_input": False,
            "pos_att_type": ["p2c", "c2p"],
            "norm_rel_ebd": "layer_norm",
            "share_att_key": True,
        },
    ),
    "modernbert": ("modernbert", {}),
}
TINY = {"num_hidden_layers": 3, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
PAD_ID, MAX_TOKENS = 1, 256
# The log-normal law closest to PCL's lengths in tokens.
MEDIAN_LENGTH, LENGTH_SPREAD = 49, 0.53
# Every encoder has this many words.
WORDS = 30_000


def random_encoder(model: str, folder: Path, tiny: bool = False) -> Encoder:
    from tokenizers import Tokenizer, models

    transformers, (kind, settings) = quiet_transformers(), SHAPES[model]
    if tiny:
        settings = settings | TINY | {"pooler_hidden_size": TINY["hidden_size"]}
    config = transformers.AutoConfig.for_model(kind, pad_token_id=PAD_ID, **settings)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder / "random")
    words = Tokenizer(models.WordLevel({"unknown": 0, "pad": PAD_ID, "word": 2}, "unknown"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")
    tokenizer.save_pretrained(folder / "random")
    return fetch_encoder(str(folder / "random"), folder / "encoder")


def random_rows(rows: int, length: int | None = None) -> tuple[Tokens, np.ndarray]:
    """With their labels, which a fifth of the words give away. With no `length`, lengths are like PCL's."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(MEDIAN_LENGTH), LENGTH_SPREAD, rows).astype(int).clip(3, MAX_TOKENS)
    lengths, labels = np.full(rows, length) if length else lengths, rng.integers(2, size=rows)
    # As in real text, a few words are most of the tokens.
    ids = np.exp(rng.uniform(np.log(5), np.log(WORDS), lengths.sum()))
    ids = np.where(rng.random(len(ids)) < 0.2, 3 + labels.repeat(lengths), ids)
    return Tokens(ids.astype(np.int32), lengths, PAD_ID, 0), labels
