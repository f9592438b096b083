version: 1
description: "LastResort, sub-task 2 (pcl_sub2): a model for each category, with weighted random sampling, on one 80/20 split."
split: single
threshold: 0.5
parameters:
  encoder: FacebookAI/roberta-base
  truncation: head
  tuned_layers: all
  pooling: first
  dropout: 0.3
  batch_size: 8
  learning_rate: 1.0e-5
  weight_decay: 0
  schedule: constant
  epochs: 8
  rows: positive
  sampler: weighted
recipes:
  - only: Unbalanced_power_relations
  - only: Shallow_solution
  - only: Presupposition
  - only: Authority_voice
  - only: Metaphors
  - only: Compassion
  - only: The_poorer_the_merrier
