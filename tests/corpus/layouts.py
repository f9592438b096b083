"""Tiny made-up corpora in the real corpora's layouts. A text's words give its labels away."""

import random
from itertools import count

PLACES = ["market", "station", "harbour", "library", "garden", "school", "bridge", "square"]
DAYS = ["monday", "tuesday", "friday", "sunday"]

# One cue for each PCL category, in the official order. The last is the rarest, as in the real corpus.
CATEGORY_CUES = ["rescue", "donate", "assume", "preach", "storm", "tears", "cheerful"]
CATEGORY_SETS = [(0,), (1,), (2,), (3,), (4,), (5,), (6,), (0, 1), (0, 5), (2, 3), (0, 4, 5)]
# (positive, negative) paragraphs.
PCL_SIZES = {"train": (66, 94), "dev": (22, 28)}
PCL_TEST_ROWS = 12
PCL_DISCLAIMER = ["----- DISCLAIMER -----", "These paragraphs are made up for tests.", "-" * 22, ""]

# The labels at levels A, B and C, to their cue and their number of training rows.
OLID_LEAVES = {
    ("NOT", "NULL", "NULL"): ("lovely kind", 70),
    ("OFF", "UNT", "NULL"): ("awful weather", 25),
    ("OFF", "TIN", "IND"): ("awful insult you", 30),
    ("OFF", "TIN", "GRP"): ("awful insult them", 20),
    ("OFF", "TIN", "OTH"): ("awful insult company", 15),
}
# A leaf has a fifth as many rows in each test file and in SOLID.
TEST_SHARE = 5


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_tsv(path, rows):
    return write_lines(path, ("\t".join(map(str, row)) for row in rows))


def edit_line(path, number, content):
    """`content` is the new line, or a function of the old one."""
    lines = path.read_text(encoding="utf-8").splitlines()
    lines[number - 1] = content(lines[number - 1]) if callable(content) else content
    write_lines(path, lines)


def csv_quoted(text):
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _sentence(cue, number):
    """The number makes every text different, and every ninth holds quotes."""
    place = PLACES[number % len(PLACES)]
    place = f'"{place}"' if number % 9 == 0 else place
    return f"{cue} at the {place} on {DAYS[number % len(DAYS)]} {number}"


def _paragraph(number, categories):
    cue = "pity " + " ".join(CATEGORY_CUES[index] for index in categories) if categories else "plain report"
    return [f"@@{5000 + number}", "keyword", "gb", csv_quoted(_sentence(cue, number))]


def write_pcl(folder):
    """160 training, 50 dev and 12 unlabelled test paragraphs. Returns `folder`."""
    drawn = [
        (split, CATEGORY_SETS[index % len(CATEGORY_SETS)] if index < positives else ())
        for split, (positives, negatives) in PCL_SIZES.items()
        for index in range(positives + negatives)
    ]
    random.Random(0).shuffle(drawn)
    numbered = list(enumerate(drawn, 1))
    paragraphs = [
        [number, *_paragraph(number, categories), 2 + number % 3 if categories else number % 2]
        for number, (_, categories) in numbered
    ]
    write_tsv(folder / "dontpatronizeme_pcl.tsv", [*([line] for line in PCL_DISCLAIMER), *paragraphs])
    positives_first = sorted(numbered, key=lambda row: not row[1][1])
    for name in PCL_SIZES:
        listed = [
            f'{number},"{[int(index in categories) for index in range(len(CATEGORY_CUES))]}"'
            for number, (split, categories) in positives_first
            if split == name
        ]
        write_lines(folder / f"{name}_semeval_parids-labels.csv", ["par_id,label", *listed])
    unlabelled = [
        [f"t_{index}", *_paragraph(1000 + index, CATEGORY_SETS[index // 2] if index % 2 else ())]
        for index in range(PCL_TEST_ROWS)
    ]
    write_tsv(folder / "task4_test.tsv", unlabelled)
    return folder


def _tweets(numbers, share):
    """(number, text, labels) in a fixed shuffled order."""
    leaves = [labels for labels, (_, rows) in OLID_LEAVES.items() for _ in range(rows // share)]
    random.Random(share).shuffle(leaves)
    return [
        (
            number,
            "@USER " * (number % 3) + _sentence(OLID_LEAVES[labels][0], number) + " 🔥" * (number % 7 == 0),
            labels,
        )
        for labels, number in zip(leaves, numbers, strict=False)
    ]


def write_olid(folder):
    """160 training tweets, the test files of 2019 and 2020, and SOLID's three files. Returns `folder`."""
    numbers = count(10_000)
    training = [[number, csv_quoted(text), *labels] for number, text, labels in _tweets(numbers, 1)]
    header = ["id", "tweet", "subtask_a", "subtask_b", "subtask_c"]
    write_tsv(folder / "olid-training-v1.0.tsv", [header, *training])
    tweets_2019 = _tweets(numbers, TEST_SHARE)
    for depth, level in enumerate("abc"):
        rows = [row for row in tweets_2019 if row[2][depth] != "NULL"]
        write_tsv(
            folder / f"testset-level{level}.tsv",
            [header[:2], *([number, csv_quoted(text)] for number, text, _ in rows)],
        )
        write_lines(folder / f"labels-level{level}.csv", (f"{row[0]},{row[2][depth]}" for row in rows))
        # In 2020 quotes are raw, and levels B and C give the same ids to different tweets.
        rows = [row for row in _tweets(numbers, TEST_SHARE) if row[2][depth] != "NULL"]
        named = {f"{'BC' if depth else 'A'}{index}": row for index, row in enumerate(rows)}
        write_tsv(
            folder / f"test_{level}_tweets.tsv",
            [header[:2], *([name, row[1]] for name, row in named.items())],
        )
        write_lines(
            folder / f"english{level.upper()}-goldlabels.csv",
            (f"{name},{row[2][depth]}" for name, row in named.items()),
        )
    _write_confident_solid(folder, _tweets(numbers, TEST_SHARE))
    return folder


def _write_confident_solid(folder, tweets):
    a, b, c = [], [], []
    for number, text, (offensive, targeted, target) in tweets:
        start, spread = [10**18 + number, csv_quoted(text)], 0.02 if number % 2 else 0.2
        a.append([*start, 0.9 if offensive == "OFF" else 0.1, spread])
        if targeted != "NULL":
            b.append([*start, 0.8 if targeted == "UNT" else 0.2, spread])
        if target != "NULL":
            means = [0.8 if target == each else 0.1 for each in ("IND", "GRP", "OTH")]
            c.append([*start, *means, spread, spread, spread])
    write_solid(folder, a=a, b=b, c=c)


def write_solid(folder, **levels):
    """Each of `a`, `b` and `c` that is given lists that file's rows."""
    three_way = [f"{value}_{label}" for value in ("average", "std") for label in ("ind", "grp", "oth")]
    for level, rows in levels.items():
        header = ["id", "text", *(three_way if level == "c" else ["average", "std"])]
        write_tsv(folder / f"task_{level}_distant.tsv", [header, *rows])
