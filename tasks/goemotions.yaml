# GoEmotions (Demszky et al., 2020): Reddit comments, each with one or more of 27 emotions or neutral.
version: 1
train: train.tsv
heldout:
  dev: dev.tsv
  test: test.tsv
# The files have no header.
columns: [text, emotions, id]
targets:
  emotions:
    kind: multilabel
    separator: ","
    # A cell such as 4,27 numbers the lines of this file, from 0.
    label_names: labels.txt
