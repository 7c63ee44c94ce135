# The suite `small` of `explorer compare`: today's mixers, matched in size and blocks. Four layers
# meet real text. One layer meets recall, selective copying, state tracking and a linear memory.
# Its trials ship with Explorer, so a change here means training them again: see
# docs/contributing.md.
name: field
task:
  - {name: text, eval_size: 512}
  # Without recalling, a model can only guess among the values that it saw, at twice the target.
  - {name: associative_recall, pairs: 4, values: 16}
  - {name: selective_copy, items: 5}
  - {name: parity, eval_size: 1024}
  # Every model reaches the usual target, 0.5, from the last few inputs alone.
  - {name: teacher_student, max_angle: 0.3141592654, target: 0.1}
memory: [16, 64]
# The rivals' best lrs lie in this range. Refinement extends it for a newcomer that needs that.
lr: {min: 1e-3, max: 0.1, per_decade: 2}
refine: {resolution: 0.3, min_lr: 1e-5, max_lr: 1}
architecture:
  - &single
    name: attention
    parameters: 4000
    layers: 1
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *single, name: mamba3}
  - {<<: *single, name: gla}
  - {<<: *single, name: gated_deltanet}
  - {<<: *single, name: kda}
  - {<<: *single, name: delta_product}
  - {<<: *single, name: min_gru}
  - {<<: *single, name: lru}
  - {<<: *single, name: lstm}
  - &deep {<<: *single, parameters: 16000, layers: 4}
  - {<<: *deep, qk_norm: true, label: "attention+qk_norm"}
  - {<<: *deep, name: mamba3}
  - {<<: *deep, name: gated_deltanet}
  - {<<: *deep, name: kda}
  - {<<: *deep, name: lstm}
  - {<<: *deep, name: hybrid, pattern: [kda, kda, kda, attention], label: "kda 3:1"}
exclude:
  - {task: text, architecture_layers: 1, architecture_parameters: 4000}
  - task: [associative_recall, selective_copy, parity, teacher_student]
    architecture_layers: 4
    architecture_parameters: 16000
  # Its sequences are three times the memory, so this would be the costliest task.
  - {task: teacher_student, memory: 64}
optimizer: {name: adamw, clip: 1}
seeds: {min: 5, max: 17, decide: loss, stop_early: false}
training: {steps: 600, batch_size: 16, warmup: 30, eval_every: 300, log_every: 100}
