# Does an lr that is predicted from narrow models at short memory work at four times both?
# The laws are fitted to the nine small settings, and the large one is the test.
name: scaling_up
task: {name: selective_copy, items: 3}
memory: [4, 8, 16, 64]
lr: {min: 1e-4, max: 1, per_decade: 1}
refine: {resolution: 0.25, max_lr: 1}
architecture:
  - &blocks
    name: attention
    hidden: [8, 16, 32, 128]
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *blocks, name: gated_deltanet}
  - {<<: *blocks, name: gla}
  - {<<: *blocks, name: min_gru}
  - {<<: *blocks, name: lru}
  - {<<: *blocks, name: gru}
exclude:
  - {memory: 64, architecture_hidden: [8, 16, 32]}
  - {memory: [4, 8, 16], architecture_hidden: 128}
optimizer: {name: adamw, clip: 1}
seeds: 3
training: {steps: 400, batch_size: 16, warmup: 20}
