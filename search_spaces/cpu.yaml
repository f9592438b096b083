version: 1
description: A head or a layer above a frozen trunk. As the budget allows, a larger encoder and more layers.
multilingual:
  sentence-transformers/all-MiniLM-L6-v2: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  FacebookAI/roberta-base: FacebookAI/xlm-roberta-base
  FacebookAI/roberta-large: FacebookAI/xlm-roberta-base
parameters:
  encoder: [FacebookAI/roberta-base, sentence-transformers/all-MiniLM-L6-v2, FacebookAI/roberta-large]
  tuned_layers:
    - {when: {encoder: sentence-transformers/all-MiniLM-L6-v2}, values: [0, 1, 2]}
    - {values: [0, 1]}
  trunk_share: 0.67
  pooling:
    # A tuned layer learns as much at the first token as over all of them, in a fraction of the time.
    - {when: {tuned_layers: [1, 2]}, values: first}
    - {values: [first, mean]}
  head: [single, mtl, hmtl]
  dropout: 0.1
  loss: [plain, focal, weighted]
  alpha: {low: 0.25, high: 0.8}
  gamma: {low: 0.5, high: 3}
  soft_labels: [false, true]
  auxiliary: [false, true]
  sampler: [shuffle, weighted]
  balance: {low: 0.2, high: 1}
  rows_per_epoch:
    # `all` is for a --model that has no trunk to freeze.
    - {when: {tuned_layers: [2, all]}, values: [1500, 3000]}
    - {values: [4000, 8000]}
  epochs:
    - {when: {tuned_layers: 0}, low: 2, high: 8}
    - {when: {tuned_layers: 1}, low: 2, high: 4}
    - {low: 1, high: 2}
  batch_size:
    - {when: {tuned_layers: [0, 1]}, values: 64}
    - {values: 16}
  learning_rate:
    - {when: {tuned_layers: 0}, low: 3.0e-4, high: 3.0e-3, log: true}
    - {when: {tuned_layers: 1}, low: 1.5e-4, high: 1.2e-3, log: true}
    - {when: {tuned_layers: 2}, low: 1.0e-4, high: 5.0e-4, log: true}
    - {low: 2.0e-5, high: 8.0e-5, log: true}
  head_learning_rate:
    - {when: {tuned_layers: [1, 2, all]}, values: 1.0e-3}
start:
  - {encoder: FacebookAI/roberta-base, tuned_layers: 0, pooling: mean, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5, rows_per_epoch: 8000, epochs: 4,
     learning_rate: 1.0e-3}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 1, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5, rows_per_epoch: 8000, epochs: 2,
     learning_rate: 5.0e-4}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 1, head: hmtl, loss: weighted,
     soft_labels: true, auxiliary: true, sampler: shuffle, rows_per_epoch: 8000, epochs: 3,
     learning_rate: 5.0e-4}
  - {encoder: FacebookAI/roberta-large, tuned_layers: 1, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5, rows_per_epoch: 8000, epochs: 2,
     learning_rate: 5.0e-4}
  - {encoder: FacebookAI/roberta-large, tuned_layers: 1, head: mtl, loss: plain,
     soft_labels: true, auxiliary: false, sampler: weighted, balance: 0.5, rows_per_epoch: 8000, epochs: 3,
     learning_rate: 3.0e-4}
  - {encoder: FacebookAI/roberta-large, tuned_layers: 1, repeat: 2}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 1, loss: focal, repeat: 2}
  - {encoder: FacebookAI/roberta-base, tuned_layers: 1, repeat: 2}
  # A budget too short for RoBERTa's trunk begins here.
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 1, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5, rows_per_epoch: 8000, epochs: 2,
     learning_rate: 8.0e-4}
  - {encoder: sentence-transformers/all-MiniLM-L6-v2, tuned_layers: 2, head: mtl, loss: plain,
     soft_labels: true, auxiliary: true, sampler: weighted, balance: 0.5, rows_per_epoch: 3000, epochs: 2,
     learning_rate: 3.0e-4}
promote:
  - {tuned_layers: 2, pooling: first, head_start: 8000, rows_per_epoch: 2400, epochs: 2, batch_size: 32,
     learning_rate: 2.0e-4, head_learning_rate: 1.0e-3}
  - {tuned_layers: 2, pooling: first, head_start: 8000, rows_per_epoch: 4000, epochs: 2, batch_size: 32,
     learning_rate: 1.5e-4, head_learning_rate: 1.0e-3}
  - {tuned_layers: 4, pooling: first, head_start: 8000, rows_per_epoch: 8000, epochs: 2, batch_size: 32,
     learning_rate: 8.0e-5, head_learning_rate: 1.0e-3}
