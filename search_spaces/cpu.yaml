version: 1
description: Heads and single layers on a frozen RoBERTa trunk, sized for 30 minutes on two cores.
parameters:
  encoder: FacebookAI/roberta-base
  tuned_layers: [0]
  trunk_share: 0.67
  pooling: [first, mean]
  head: [single, mtl, hmtl]
  dropout: 0.1
  loss: [plain, focal, weighted]
  alpha: {low: 0.25, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.3, high: 1}
  rows_per_epoch: [4000, 8000]
  epochs: {low: 2, high: 8}
  batch_size: 64
  learning_rate: {low: 3e-4, high: 5e-3, log: true}
