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
# Written only by the tests that need them.
OTHER_CONFIGS = {
    "xlm_roberta": transformers.XLMRobertaConfig,
    "distilbert": lambda intermediate_size, **sizes: transformers.DistilBertConfig(
        hidden_dim=intermediate_size, **sizes
    ),
    "mpnet": transformers.MPNetConfig,
    # With the convolution that follows the first layer in the largest ones.
    "deberta_conv": lambda **sizes: CONFIGS["deberta"](conv_kernel_size=3, position_buckets=8, **sizes),
    "electra": lambda **sizes: transformers.ElectraConfig(embedding_size=16, **sizes),
    # Its local layers see less than a whole text.
    "modernbert": lambda **sizes: transformers.ModernBertConfig(
        local_attention=8, global_attn_every_n_layers=2, **NO_SPECIAL_IDS, **sizes
    ),
    "t5": lambda vocab_size, **_: transformers.T5Config(
        vocab_size=vocab_size, d_model=WIDTH, d_kv=16, d_ff=2 * WIDTH, num_layers=LAYERS, num_heads=2
    ),
    "bart": lambda vocab_size, **_: transformers.BartConfig(
        vocab_size=vocab_size,
        d_model=WIDTH,
        max_position_embeddings=40,
        init_std=0.1,
        **{f"{side}coder_{key}": size for side in ("en", "de") for key, size in BART_SIZES.items()},
    ),
    "qwen3": lambda **sizes: transformers.Qwen3Config(num_key_value_heads=1, head_dim=16, **sizes),
    "gpt2": lambda intermediate_size, **sizes: transformers.GPT2Config(n_inner=intermediate_size, **sizes),
    # One layer's weights serve at every depth, so it cannot be split.
    "albert": lambda **sizes: transformers.AlbertConfig(embedding_size=16, **sizes),
}
NO_SPECIAL_IDS = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"))
BART_SIZES = {"layers": 3, "attention_heads": 2, "ffn_dim": 64}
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
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, unk_token="[UNK]", pad_token=pad_token
    )
    config = (CONFIGS | OTHER_CONFIGS)[kind](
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
