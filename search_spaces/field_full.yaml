# The suite `full` of `explorer compare`: today's field in matched blocks, with memory up to 1,024.
# This is for a cluster of GPUs: see docs/clusters.md, and try --dry-run first.
name: field_full
task:
  - text
  - {name: associative_recall, pairs: 16, values: 128}
  - {name: selective_copy, items: 16, symbols: 16}
  - parity
  - permutations
  - {name: teacher_student, max_angle: 0.3141592654, target: 0.1}
memory: [64, 256, 1024]
lr: {min: 1e-5, max: 0.1, per_decade: 2}
refine: {min_lr: 1e-7, max_lr: 10}
architecture:
  - &matched
    name: attention
    # At this size no head has over 64 keys, and most have just that many. A GPU's kernels pad a
    # head to a power of two, so 65 keys would cost as much as 128.
    parameters: 68000
    layers: 2
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, name: mamba}
  - {<<: *matched, name: mamba2}
  - {<<: *matched, name: linear_attention}
  - {<<: *matched, name: gla}
  - {<<: *matched, name: deltanet}
  - {<<: *matched, name: deltanet, negative_eigenvalues: true, label: "deltanet[-1,1]"}
  - {<<: *matched, name: gated_deltanet}
  - {<<: *matched, name: mlstm}
  - {<<: *matched, name: slstm}
  - {<<: *matched, name: min_gru}
  - {<<: *matched, name: rg_lru}
  - {<<: *matched, name: s4d}
  - {<<: *matched, name: lru}
  - {<<: *matched, name: lstm}
  - {<<: *matched, name: kda}
  - {<<: *matched, name: delta_product}
  - {<<: *matched, name: mamba3}
  # Four layers meet the text.
  - &deep {<<: *matched, parameters: 136000, layers: 4}
  - {<<: *deep, qk_norm: true, label: "attention+qk_norm"}
  - {<<: *deep, name: mamba2}
  - {<<: *deep, name: mamba3}
  - {<<: *deep, name: gla}
  - {<<: *deep, name: gated_deltanet}
  - {<<: *deep, name: kda}
  - {<<: *deep, name: delta_product}
  - {<<: *deep, name: lstm}
  - {<<: *deep, name: hybrid, pattern: [kda, kda, kda, attention], label: "kda 3:1"}
exclude:
  - {task: text, architecture_layers: 2, architecture_parameters: 68000}
  - task: [associative_recall, selective_copy, parity, permutations, teacher_student]
    architecture_layers: 4
    architecture_parameters: 136000
optimizer: {name: adamw, clip: 1}
seeds: {min: 5, max: 25}
training: {steps: 5000, batch_size: 32, warmup: 250, eval_every: 1000, log_every: 100}
