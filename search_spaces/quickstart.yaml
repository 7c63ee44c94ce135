# The curse of memory in about a minute on two cores (Zucchet & Orvieto 2024, arXiv:2405.21064).
# Three linear students imitate a teacher that remembers further and further back.
name: quickstart
task: {name: teacher_student, max_angle: 0.3141592654}  # π/10: a slowly turning teacher
memory: [2, 8, 32, 128]
lr: {min: 1e-6, max: 10, per_decade: 3}
architecture:  # each has 109 to 121 parameters
  - {name: linear_rnn, hidden: 10}
  - {name: complex_diagonal, hidden: 18}
  - {name: lru, hidden: 16}
optimizer: [sgd, adam]
seeds: {min: 3, max: 7}  # more seeds only where a comparison is still open
training: {steps: 300, batch_size: 8, schedule: cosine}
