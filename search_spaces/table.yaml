version: 1
description: A head, or a few layers, above a frozen trunk, fitted to the table's language, size and time budget.
multilingual:
  sentence-transformers/all-MiniLM-L6-v2: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  FacebookAI/roberta-base: FacebookAI/xlm-roberta-base
fit_budget: true
parameters:
  encoder: [sentence-transformers/all-MiniLM-L6-v2, FacebookAI/roberta-base]
  tuned_layers:
    - {when: {encoder: sentence-transformers/all-MiniLM-L6-v2}, values: [0, 1, 2]}
    - {values: [0, 1, 2, 4]}
  trunk_share:
    # A sentence encoder was trained for the mean of its last layer to be used as it is.
    - {when: {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 0}, values: [0.67, 1]}
    - {values: 0.67}
  pooling:
    - {when: {tuned_layers: [1, 2]}, values: [first, mean]}
    - {values: mean}
  head: [mtl, hmtl]
  dropout: 0.1
  loss: [plain, focal, weighted]
  alpha: {low: 0.25, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.2, high: 1}
  rows_per_epoch:
    - {when: {tuned_layers: 0}, values: all}
    - {when: {tuned_layers: 1, pooling: first}, values: all}
    - {values: [all, 4000]}
  epochs:
    - {when: {tuned_layers: 0}, low: 4, high: 20}
    - {when: {tuned_layers: 1, pooling: first}, low: 2, high: 6}
    - {low: 1, high: 4}
  batch_size:
    - {when: {tuned_layers: 0}, values: 64}
    - {when: {tuned_layers: 1, pooling: first}, values: 64}
    - {values: 32}
  learning_rate:
    - {when: {tuned_layers: 0}, low: 5.0e-4, high: 8.0e-3, log: true}
    - {when: {tuned_layers: 1}, low: 2.0e-4, high: 1.5e-3, log: true}
    - {when: {tuned_layers: 2}, low: 1.0e-4, high: 8.0e-4, log: true}
    - {when: {tuned_layers: 4}, low: 5.0e-5, high: 2.0e-4, log: true}
    # For a --model that has no trunk to freeze.
    - {low: 2.0e-5, high: 8.0e-5, log: true}
  head_learning_rate:
    - {when: {tuned_layers: [1, 2, 4, all]}, values: 2.0e-3}
# The first decides how many rows the budget allows. The others are passed over where they do not fit.
start:
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 1, pooling: first, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.3, epochs: 3, learning_rate: 8.0e-4}
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 0, trunk_share: 1, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.3, epochs: 10, learning_rate: 3.0e-3}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 1, pooling: first, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.3, epochs: 4, learning_rate: 5.0e-4}
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 1, pooling: first, head: mtl, loss: focal,
     alpha: 0.6, gamma: 1, soft_labels: true, auxiliary: true, sampler: shuffle, epochs: 3, learning_rate: 8.0e-4}
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 2, pooling: mean, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.3, rows_per_epoch: all, epochs: 2,
     learning_rate: 4.0e-4}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 2, pooling: first, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.3, rows_per_epoch: all, epochs: 2,
     learning_rate: 2.0e-4}
