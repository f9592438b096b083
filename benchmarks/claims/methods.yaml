version: 1
description: On pcl_sub1, a good cheap recipe and one change to it at a time.
parameters:
  encoder: FacebookAI/roberta-base
  tuned_layers: 1
  trunk_share: 0.67
  pooling: first
  soft_labels: true
  auxiliary: true
  sampler: weighted
  balance: 0.5
  rows_per_epoch: 8000
  epochs: 2
  batch_size: 64
  learning_rate: 5.0e-4
  head_learning_rate: 1.0e-3
recipes:
  - {tuned_layers: 1}
  - {soft_labels: false}
  - {auxiliary: false}
  - {encoder: FacebookAI/roberta-large}
  - {tuned_layers: 0, pooling: mean, epochs: 4, learning_rate: 1.0e-3}
  - {tuned_layers: 0, epochs: 4, learning_rate: 1.0e-3}
  - {tuned_layers: 2, rows_per_epoch: 2400, batch_size: 32, learning_rate: 2.0e-4, head_start: 8000}
  - {tuned_layers: 2, rows_per_epoch: 2400, batch_size: 32, learning_rate: 2.0e-4}
