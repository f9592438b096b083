version: 1
description: "LastResort, sub-task 1 (pcl_sub1): focal loss, on one 80/20 split."
split: single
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
  - {loss: focal, alpha: 0.25, gamma: 2, only: pcl}
