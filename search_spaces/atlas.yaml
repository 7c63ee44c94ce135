# The atlas: the learning rates at which each architecture and optimizer learns, as memory grows.
# reports/atlas-example.html is its report. For a cluster, raise its numbers: see docs/clusters.md.
name: atlas
task: {name: selective_copy, items: 3}
memory: [16, 64, 256]
lr: {min: 1e-4, max: 10, per_decade: 1}
refine: {resolution: 0.25, min_lr: 1e-6, max_lr: 10}
architecture:
  - &matched
    name: attention
    parameters: 6000
    layers: 2
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, name: hybrid, pattern: [gated_deltanet, attention], label: hybrid}
  - {<<: *matched, name: gated_deltanet}
  - {<<: *matched, name: gla}
  - {<<: *matched, name: mamba2}
  - {<<: *matched, name: min_gru}
  - {<<: *matched, name: lru}
  - {<<: *matched, name: lstm}
optimizer:
  - {name: adamw, clip: 1}
  - {name: muon, clip: 1}
  - {name: sgd, momentum: 0.9, clip: 1}
# Every lr gets 3 seeds. Those near the best one and near the ends of a basin get 5.
seeds: {min: 3, max: 5, stop_early: false}
training: {steps: 1000, batch_size: 16, warmup: 50, eval_every: 500, log_every: 50}
