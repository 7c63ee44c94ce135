# The ladder from a dense linear RNN to the LRU, and an LSTM (Zucchet & Orvieto 2024,
# arXiv:2405.21064), on white, correlated and non-stationary input.
name: curse_of_memory
task:
  - {name: teacher_student, label: white input}
  - {name: teacher_student, correlation: 0.9, label: correlated input}
  - {name: teacher_student, growth: 10, label: growing input}
memory: [2, 8, 32, 128]
lr: {min: 1e-6, max: 10, per_decade: 2}
architecture:
  - {name: linear_rnn, hidden: 16}
  - {name: block_diagonal, hidden: 16}
  - {name: complex_diagonal, hidden: 16}
  - {name: complex_diagonal, hidden: 16, normalize: true, label: normalised diagonal}
  - {name: lru, hidden: 16}
  - {name: lstm, hidden: 16, init: chrono}
optimizer: [sgd, adam]
seeds: 5
training: {steps: 300, batch_size: 8, eval_every: 100}
probes: [{name: moments, stage: start}, {name: sharpness, stage: start}]
