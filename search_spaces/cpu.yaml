version: 1
description: TF-IDF and linear heads on frozen encoders, and then tuned layers where they pay.
multilingual:
  sentence-transformers/all-MiniLM-L6-v2: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  FacebookAI/roberta-base: FacebookAI/xlm-roberta-base
  sentence-transformers/all-mpnet-base-v2: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
  FacebookAI/roberta-large: null
  intfloat/e5-small-v2: null
fit_budget: true
# Where auditions cannot tell two apart, the earlier goes first.
linear:
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, depths: [0.67, 1]}
  # A masked language model gains most from a tuned layer, which takes rows. Its top third serves its own task.
  - {encoder: FacebookAI/roberta-base, depths: [0.5, 0.67], least_rows: 1000}
  - {encoder: sentence-transformers/all-mpnet-base-v2}
  - {encoder: FacebookAI/roberta-large, depths: [0.5, 0.67], least_rows: 2000}
  - {encoder: intfloat/e5-small-v2}
parameters:
  encoder:
    - sentence-transformers/all-MiniLM-L6-v2
    - FacebookAI/roberta-base
    - sentence-transformers/all-mpnet-base-v2
    - FacebookAI/roberta-large
    - intfloat/e5-small-v2
  tuned_layers: 1
  trunk_share: 0.67
  prefix:
    - {when: {encoder: intfloat/e5-small-v2}, values: "query: "}
  pooling: [first, mean]
  head: [mtl, hmtl, single]
  dropout: 0.1
  loss: [plain, focal, weighted]
  alpha: {low: 0.25, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.2, high: 1}
  rows_per_epoch:
    - {when: {tuned_layers: 1, pooling: first}, values: all}
    - {values: [all, 4000]}
  epochs:
    - {when: {tuned_layers: 1, pooling: first}, low: 2, high: 5}
    - {low: 1, high: 3}
  batch_size:
    - {when: {tuned_layers: 1, pooling: first}, values: 64}
    - {values: 32}
  learning_rate:
    - {when: {tuned_layers: 1}, low: 2.0e-4, high: 1.2e-3, log: true}
    # For a --model that has no trunk to freeze.
    - {low: 2.0e-5, high: 8.0e-5, log: true}
  head_learning_rate: [1.0e-3, 2.0e-3]
# Learnt on twelve tables: see docs/results.md#the-starting-recipes. Each goes to the encoders that have done best.
start:
  - {pooling: first, head: mtl, loss: weighted, soft_labels: true, auxiliary: true, sampler: shuffle,
     epochs: 5, learning_rate: 3.0e-4, head_learning_rate: 2.0e-3}
  - {pooling: first, head: mtl, loss: plain, soft_labels: true, auxiliary: true, sampler: shuffle,
     epochs: 3, learning_rate: 1.2e-3, head_learning_rate: 2.0e-3}
  - {pooling: first, head: mtl, loss: plain, soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5,
     epochs: 4, learning_rate: 8.0e-4, head_learning_rate: 2.0e-3}
promote:
  - {tuned_layers: 2, pooling: first, head_start: 8000, rows_per_epoch: 2400, epochs: 2, batch_size: 32,
     learning_rate: 2.0e-4, head_learning_rate: 1.0e-3}
  - {tuned_layers: 2, pooling: first, head_start: 8000, rows_per_epoch: 4000, epochs: 2, batch_size: 32,
     learning_rate: 1.5e-4, head_learning_rate: 1.0e-3}
  - {tuned_layers: 4, pooling: first, head_start: 8000, rows_per_epoch: 8000, epochs: 2, batch_size: 32,
     learning_rate: 8.0e-5, head_learning_rate: 1.0e-3}
