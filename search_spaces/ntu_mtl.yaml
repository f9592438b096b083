version: 1
description: "NTU_NLP (olid): one encoder, with a head for each level."
split: single
threshold: 0.5
parameters:
  encoder: google-bert/bert-large-cased-whole-word-masking
  tuned_layers: all
  max_tokens: 64
  truncation: head
  pooling: first
  batch_size: 32
  learning_rate: 2.0e-7
  weight_decay: 0
  schedule: constant
  epochs: 15
recipes:
  - head: mtl
