import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import processors

from orchestrator.errors import UserError
from orchestrator.models.tokenization import Window, WindowTokenizer, shares
from orchestrator.models.tokens import Tokens, tokenize
from orchestrator.rows import pair_texts
from tests.tiny_encoders import WORDS

BOTH_ENDS = "head_and_tail"
TEMPLATES = {
    "bert": "[CLS] $A [SEP] $B:1 [SEP]:1",
    "roberta": "[CLS] $A [SEP] [SEP] $B [SEP]",
    "t5": "$A [SEP] $B [SEP]",
}


@pytest.fixture
def tokenizer(tiny):
    return transformers.AutoTokenizer.from_pretrained(tiny["bert"])


def words(start, stop):
    return " ".join(WORDS[start:stop])


def read(tokenizer, text, window):
    [row] = WindowTokenizer.of(tokenizer, window)([text])
    return " ".join(tokenizer.convert_ids_to_tokens(row.ids)), row.cut


@pytest.mark.parametrize(
    ("length", "window", "expected", "cut"),
    [
        (6, Window(8, BOTH_ENDS), words(0, 6), False),
        (7, Window(8, BOTH_ENDS), f"{words(0, 3)} {words(4, 7)}", True),
        (20, Window(9, BOTH_ENDS), f"{words(0, 4)} {words(17, 20)}", True),
        (20, Window(8), words(0, 6), True),
        (20, Window(8, BOTH_ENDS, "pity "), f"pity {words(0, 2)} {words(17, 20)}", True),
    ],
)
def test_a_long_text_keeps_its_prefix_head_and_tail(tokenizer, length, window, expected, cut):
    assert read(tokenizer, words(0, length), window) == (f"[CLS] {expected} [SEP]", cut)


def test_the_tail_of_a_huge_text_is_its_real_end(tokenizer):
    found, cut = read(tokenizer, "plain " * 500_000 + "pity", Window(8, BOTH_ENDS))
    assert cut and found == "[CLS] plain plain plain plain plain pity [SEP]"


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_pair_that_fits_is_the_tokenizers_own(tokenizer, family):
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="$A", pair=TEMPLATES[family], special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    pair = words(0, 3), words(3, 5)
    batch = tokenize(tokenizer, [pair_texts(pair)], Window(16, paired=True)).batch(np.arange(1))
    own = tokenizer(*pair, return_token_type_ids=True)
    assert (batch.inputs[0].tolist(), batch.segments[0].tolist()) == (own["input_ids"], own["token_type_ids"])


@pytest.mark.parametrize("is_decoder", [False, True])
def test_where_one_column_ends_is_never_lost(tokenizer, is_decoder):
    if is_decoder:
        tokenizer.backend_tokenizer.post_processor = processors.ByteLevel()
        tokenizer.eos_token = "[SEP]"
    rows = [
        ("pity plain", "report"),
        ("pity", "plain report"),
        ("pity plain report", ""),
        ("", "pity plain report"),
    ]
    assert len({read(tokenizer, pair_texts(row), Window(16, paired=True)) for row in rows}) == len(rows)


def test_columns_share_the_tokens(tokenizer):
    window, long = Window(12, BOTH_ENDS, paired=True), words(0, 20)
    ends = f"{words(0, 4)} {words(16, 20)}"
    assert read(tokenizer, pair_texts([long, "pity"]), window) == (f"[CLS] {ends} [SEP] pity [SEP]", True)
    assert read(tokenizer, pair_texts(["pity", long]), window) == (f"[CLS] pity [SEP] {ends} [SEP]", True)
    third = f"{words(0, 2)} {words(18, 20)} [SEP]"
    assert read(tokenizer, pair_texts([long, "", long]), window)[0] == f"[CLS] {third} [SEP] {third}"


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=5), st.integers(0, 100))
def test_no_room_is_wasted_and_no_cut_column_gets_less_than_another(lengths, room):
    found = shares(lengths, room)
    assert sum(found) == min(room, sum(lengths))
    assert all(
        share == length or max(found) - 1 <= share < length
        for share, length in zip(found, lengths, strict=True)
    )


def test_segments_are_stored(tokenizer, tmp_path):
    tokenize(tokenizer, [pair_texts(["pity", "plain"]), "pity"], Window(8, paired=True)).save(
        tmp_path / "t.npz"
    )
    assert Tokens.load(tmp_path / "t.npz").batch(np.arange(2)).segments.tolist() == [[0, 0, 0, 1, 1], [0] * 5]


def test_a_window_with_no_room_for_the_text_is_refused(tokenizer):
    with pytest.raises(UserError, match="prefix takes over half"):
        read(tokenizer, "pity", Window(8, prefix=words(0, 6)))
    with pytest.raises(UserError, match="5 text columns need more than 8 tokens"):
        read(tokenizer, pair_texts(["pity"] * 5), Window(8, paired=True))
