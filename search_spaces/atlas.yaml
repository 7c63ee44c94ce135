# Every architecture under every optimizer, with memory into the thousands. This is for a cluster
# of GPUs: see docs/clusters.md, and try --dry-run first.
name: atlas
task: [teacher_student, copy, selective_copy, adding, associative_recall]
memory: [16, 64, 256, 1024, 2048]
lr: {min: 1e-6, max: 10, per_decade: 2}
architecture:
  - {name: rnn, hidden: 64, layers: 2}
  - {name: gru, hidden: 64, layers: 2, init: chrono}
  - {name: lstm, hidden: 64, layers: 2, init: [plain, chrono]}
  - {name: normalized_lstm, hidden: 64, layers: 2, init: chrono}
  - {name: linear_rnn, hidden: 64, layers: 2}
  - {name: block_diagonal, hidden: 64, layers: 2}
  - {name: complex_diagonal, hidden: 64, layers: 2}
  - {name: lru, hidden: 64, layers: 2}
  - {name: s4d, hidden: 64, layers: 2, states: 16, residual: true}
  - {name: min_gru, hidden: 64, layers: 2, init: chrono}
  - {name: rg_lru, hidden: 64, layers: 2, residual: true}
  - {name: mamba, hidden: 64, layers: 2}
  - {name: attention, hidden: 64, layers: 2}
  - {name: mlp, hidden: 64, layers: 2}
optimizer: [sgd, adam, adamw, rmsprop, lion, muon, lars, fromage]
seeds: 5
training: {steps: 2000, batch_size: 16, warmup: 100, eval_every: 500, log_every: 50}
