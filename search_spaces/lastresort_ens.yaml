version: 1
description: "LastResort, sub-task 2 (pcl_sub2): one multi-label model with weighted BCE, and a vote of the folds."
threshold: 0.5
parameters:
  encoder: FacebookAI/roberta-base
  truncation: head
  tuned_layers: all
  pooling: first
  dropout: 0.3
  batch_size: 8
  learning_rate: 1.0e-5
  weight_decay: 0
  schedule: constant
  epochs: 8
  rows: positive
recipes:
  - {loss: weighted, only: categories}
