version: 1
description: The recipes that the default space's `start` is chosen from.
parameters:
  encoder: FacebookAI/roberta-base
  tuned_layers: 1
  trunk_share: 0.67
  pooling: first
  soft_labels: true
  auxiliary: true
  batch_size: 64
  head_learning_rate: 2.0e-3
recipes:
  - {sampler: weighted, balance: 0.5, epochs: 3, learning_rate: 5.0e-4, head_learning_rate: 1.0e-3}
  - {head: hmtl, loss: weighted, epochs: 3, learning_rate: 5.0e-4, head_learning_rate: 1.0e-3}
  - {loss: focal, alpha: 0.6, gamma: 1, auxiliary: false, epochs: 4, learning_rate: 8.0e-4}
  - {sampler: weighted, balance: 0.5, epochs: 4, learning_rate: 8.0e-4}
  - {epochs: 3, learning_rate: 1.2e-3}
  - {loss: weighted, epochs: 5, learning_rate: 3.0e-4}
  - {loss: focal, alpha: 0.5, gamma: 2, sampler: weighted, balance: 0.3, epochs: 2, learning_rate: 8.0e-4}
  - {sampler: weighted, balance: 1, epochs: 2, learning_rate: 3.0e-4, head_learning_rate: 1.0e-3}
  - {head: hmtl, loss: focal, alpha: 0.75, gamma: 0.5, epochs: 5, learning_rate: 1.2e-3, head_learning_rate: 5.0e-3}
  - {sampler: weighted, balance: 0.3, epochs: 4, learning_rate: 5.0e-4, head_learning_rate: 5.0e-3}
