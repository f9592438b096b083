# SemEval-2022 Task 4, sub-task 1: is a paragraph patronizing or condescending?
version: 1
reader: pcl
targets:
  pcl:
    labels: [0, 1]
    metric: f1
    soft: {column: grade, low: 0, high: 4}
  categories:
    auxiliary: true
    parent: pcl
    when: [1]
    columns:
      - Unbalanced_power_relations
      - Shallow_solution
      - Presupposition
      - Authority_voice
      - Metaphors
      - Compassion
      - The_poorer_the_merrier
