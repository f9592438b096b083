"""Texts of random words, whose form says nothing until a test plants something in it."""

import numpy as np

from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Target, Targets

WORDS = [first + second for first in ("ba", "ko", "mi", "tu", "re", "so", "la") for second in "dfglmnprstvz"]
MOOD = Target("mood", "binary", ("calm", "angry"))


def classes(count):
    return Target(
        "topic", "multiclass", tuple(f"kind{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(count))
    )


def made_up(target, size, plant=lambda text, label: text, share=1.0, seed=0):
    """`plant` rewrites that share of the texts, given the name of their label."""
    generator = np.random.default_rng(seed)
    chosen = generator.permutation(size) % len(target.labels)
    texts = [" ".join(generator.choice(WORDS, generator.integers(8, 20))).capitalize() + "." for _ in chosen]
    planted = tuple(
        plant(text, target.labels[label]) if generator.random() < share else text
        for text, label in zip(texts, chosen, strict=True)
    )
    labels = np.eye(len(target.labels), dtype=np.float32)[chosen][:, -target.width :]
    return Rows(tuple(map(str, range(size))), planted, labels)


def only(wanted, change):
    return lambda text, label: change(text) if label == wanted else text


def inside(piece):
    """After the third word."""
    return lambda text: " ".join([*text.split(" ")[:3], piece, *text.split(" ")[3:]])


def corpus_of(target, rows, cleaning=()):
    return Corpus("made-up", Targets((target,)), rows, cleaning=cleaning)
