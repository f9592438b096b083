version: 1
description: "LastResort, sub-task 1 (pcl_sub1): weighted random sampling, and a vote of the folds' models."
split: folds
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
  epochs: 5
recipes:
  - {sampler: weighted, only: pcl}
