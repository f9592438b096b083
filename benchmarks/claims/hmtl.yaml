version: 1
description: HMTL on olid, with one tuned layer of MiniLM, to be run with and without weak rows.
threshold: 0.5
parameters:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  tuned_layers: 1
  trunk_share: 0.67
  pooling: first
  epochs: 3
  batch_size: 64
  learning_rate: 5.0e-4
  head_learning_rate: 1.0e-3
recipes:
  - {head: hmtl}
