# The suite `small` of `explorer compare`: today's mixers, matched in size and blocks, on recall,
# selective copying, state tracking and a linear memory. On each task some of them learn and some
# do not. Its trials ship with Explorer, so a change here means training them again: see
# docs/contributing.md.
name: field
task:
  - {name: associative_recall, pairs: 3, values: 8, eval_size: 128}
  - {name: selective_copy, items: 5, eval_size: 128}
  - {name: parity, eval_size: 128}
  # Every model reaches the usual target, 0.5, from the last few inputs alone.
  - {name: teacher_student, max_angle: 0.3141592654, target: 0.1, eval_size: 128}
memory: 16
lr: {min: 1e-4, max: 1, per_decade: 2}
refine: {min_lr: 1e-6, max_lr: 10}
architecture:
  - &matched
    name: attention
    parameters: 4000
    layers: 1
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, name: mamba2}
  - {<<: *matched, name: gla}
  - {<<: *matched, name: gated_deltanet}
  - {<<: *matched, name: deltanet, negative_eigenvalues: true, label: "deltanet[-1,1]"}
  - {<<: *matched, name: min_gru}
  - {<<: *matched, name: lru}
  - {<<: *matched, name: lstm}
optimizer: {name: adamw, clip: 1}
seeds: {min: 5, max: 11, stop_early: false}
training: {steps: 600, batch_size: 16, warmup: 30, eval_every: 150, log_every: 50}
