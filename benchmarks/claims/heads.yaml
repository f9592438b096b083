version: 1
description: A model for each level, MTL and HMTL on olid, with one tuned layer.
threshold: 0.5
parameters:
  encoder: FacebookAI/roberta-base
  tuned_layers: 1
  trunk_share: 0.67
  pooling: first
  epochs: 3
  batch_size: 64
  learning_rate: 5.0e-4
  head_learning_rate: 1.0e-3
recipes:
  - {only: subtask_a}
  - {only: subtask_b}
  - {only: subtask_c}
  - {head: mtl}
  - {head: hmtl}
