version: 1
description: A small encoder and short training, for a first look in a minute or two.
multilingual:
  sentence-transformers/all-MiniLM-L6-v2: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
linear:
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, depths: [0.67, 1]}
parameters:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  tuned_layers: [0, 1]
  trunk_share: [0.67, 1]
  pooling: mean
  head: [mtl, hmtl]
  loss: [plain, focal, weighted]
  alpha: {low: 0.25, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.3, high: 1}
  rows_per_epoch: 500
  epochs:
    - {when: {tuned_layers: 0}, low: 3, high: 12}
    - {low: 2, high: 4}
  batch_size: 32
  learning_rate:
    - {when: {tuned_layers: 0}, low: 5.0e-4, high: 5.0e-3, log: true}
    - {when: {tuned_layers: 1}, low: 1.0e-4, high: 1.0e-3, log: true}
    # For a --model that has no trunk to freeze.
    - {low: 2.0e-5, high: 8.0e-5, log: true}
  head_learning_rate:
    - {when: {tuned_layers: [1, all]}, values: 2.0e-3}
start:
  - {tuned_layers: 0, loss: plain, sampler: weighted, balance: 0.5, epochs: 8, learning_rate: 2.0e-3}
