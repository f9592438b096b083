version: 1
description: The recipe of the small model that `distill` trains. In a sweep it learns from the labels alone.
multilingual:
  sentence-transformers/all-MiniLM-L6-v2: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
parameters:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  tuned_layers: all
  # transformers' classifiers read the first token.
  pooling: first
  soft_labels: true
  sampler: weighted
  balance: 0.3
  epochs: 2
  batch_size: 32
  learning_rate: 1.0e-4
  head_learning_rate: 1.0e-3
