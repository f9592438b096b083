"""Encoders with random weights, small enough to train in a test."""

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.corpus import layouts

CONFIGS = {
    "bert": transformers.BertConfig,
    "roberta": transformers.RobertaConfig,
    "deberta": lambda **sizes: transformers.DebertaV2Config(
        relative_attention=True, position_biased_input=False, pos_att_type=["p2c", "c2p"], **sizes
    ),
    "deberta_v1": transformers.DebertaConfig,
}
LAYERS = 3
WIDTH = 32
CUES = " ".join(cue for cue, _ in layouts.OLID_LEAVES.values()) + " pity plain report at the on fire user"
WORDS = sorted({*layouts.PLACES, *layouts.DAYS, *layouts.CATEGORY_CUES, *CUES.split()})


def write_encoder(folder, kind, pad_token="[PAD]", with_classifier=False):
    vocabulary = {word: index for index, word in enumerate(["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    words.normalizer = normalizers.Lowercase()
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, unk_token="[UNK]", pad_token=pad_token
    )
    config = CONFIGS[kind](
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=2,
        intermediate_size=2 * WIDTH,
        max_position_embeddings=40,
        pad_token_id=1,
        # Large enough that each layer changes its input, so a skipped layer shows.
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    auto = transformers.AutoModelForSequenceClassification if with_classifier else transformers.AutoModel
    model = auto.from_config(config)
    # Biases start at zero, where a forgotten one would not show.
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.05)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
