version: 1
description: TF-IDF and linear heads on frozen encoders, and then full fine-tuning of the best, large ones included.
multilingual:
  FacebookAI/roberta-base: FacebookAI/xlm-roberta-base
  microsoft/deberta-v3-base: FacebookAI/xlm-roberta-base
  sentence-transformers/all-mpnet-base-v2: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
  FacebookAI/roberta-large: FacebookAI/xlm-roberta-large
  intfloat/e5-small-v2: null
fit_budget: true
linear:
  - {encoder: FacebookAI/roberta-base, depths: [0.5, 0.67]}
  - {encoder: sentence-transformers/all-mpnet-base-v2}
  - {encoder: FacebookAI/roberta-large, depths: [0.5, 0.67], least_rows: 2000}
  - {encoder: intfloat/e5-small-v2}
parameters:
  encoder:
    - FacebookAI/roberta-base
    - microsoft/deberta-v3-base
    - sentence-transformers/all-mpnet-base-v2
    - FacebookAI/roberta-large
    - intfloat/e5-small-v2
  tuned_layers: all
  prefix:
    - {when: {encoder: intfloat/e5-small-v2}, values: "query: "}
  pooling: [first, mean]
  head: [mtl, hmtl]
  loss: [plain, focal, weighted]
  alpha: {low: 0.2, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.3, high: 1}
  rows_per_epoch: all
  epochs: {low: 2, high: 6}
  batch_size: 16
  learning_rate:
    # A large encoder often collapses at higher rates.
    - {when: {encoder: FacebookAI/roberta-large}, low: 5.0e-6, high: 2.0e-5, log: true}
    - {low: 8.0e-6, high: 5.0e-5, log: true}
  head_learning_rate: 2.0e-4
start:
  - {pooling: mean, loss: plain, soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5,
     epochs: 3, learning_rate: 2.0e-5, encoder: FacebookAI/roberta-base}
  - {pooling: mean, loss: plain, soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5,
     epochs: 3, learning_rate: 2.0e-5, encoder: microsoft/deberta-v3-base}
  # For the encoders with the best linear heads, at a rate that a large one bears.
  - {pooling: mean, loss: plain, soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5,
     epochs: 4, learning_rate: 1.5e-5}
