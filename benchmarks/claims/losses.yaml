version: 1
description: Plain loss, focal loss and WRS on pcl_sub1, with one tuned layer.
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
  dropout: 0.3
recipes:
  - {loss: plain}
  - {loss: focal, alpha: 0.25, gamma: 2}
  - {sampler: weighted, balance: 1}
