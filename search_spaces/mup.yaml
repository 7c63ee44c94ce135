# Does muP (Yang et al. 2022, arXiv:2203.03466) hold a sequence model's basin still as it widens?
name: mup
task: {name: selective_copy, items: 3}
memory: [16]
lr: {min: 1e-4, max: 1, per_decade: 2}
against: architecture_hidden
architecture:
  - &matched
    name: attention
    hidden: [16, 32, 64, 128]
    parametrization: [standard, mup]
    base_hidden: 16
    layers: 1
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, name: lstm}
  - {<<: *matched, name: lru}
  - {<<: *matched, name: mamba2}
  - {<<: *matched, name: gated_deltanet}
optimizer: {name: adam, clip: 1}
seeds: 5
training: {steps: 400, batch_size: 16, warmup: 20, eval_every: 200}
