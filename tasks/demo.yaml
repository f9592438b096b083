# A small sample of customer messages, model-written and model-labelled, that needs no download.
version: 1
train: demo/train.csv
heldout:
  test: demo/test.csv
targets:
  complaint:
    labels: [no, yes]
    metric: f1
  topics:
    kind: multilabel
    labels: [billing, delivery, product, support, account]
    parent: complaint
    when: [yes]
