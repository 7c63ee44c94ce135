# How narrow is the working range of modern recurrent models beside attention (Okpekpe & Orvieto
# 2025, arXiv:2508.19029)? Every second lr from 1e-4 to 1e-2 makes the usual four-point grid.
name: recall_window
task: {name: associative_recall, pairs: 3, values: 8}
memory: [16]
lr: {min: 1e-4, max: 1, per_decade: 3}
# The same size, depth and blocks for all, so that only the mixer differs.
architecture:
  - &matched
    name: attention
    parameters: 16000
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
  - {<<: *matched, name: gated_deltanet}
  - {<<: *matched, name: mlstm}
  - {<<: *matched, name: min_gru}
  - {<<: *matched, name: rg_lru}
  - {<<: *matched, name: lru}
optimizer: {name: adamw, clip: 1}
seeds: 5
training: {steps: 1000, batch_size: 16, warmup: 50, eval_every: 250}
