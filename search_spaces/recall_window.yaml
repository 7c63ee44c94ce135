# How narrow is the working range of modern recurrent models beside attention (Okpekpe & Orvieto
# 2025, arXiv:2508.19029)? Every second lr from 1e-4 to 1e-2 makes the usual four-point grid.
name: recall_window
task: {name: associative_recall, pairs: 3, values: 8}
memory: [16]
lr: {min: 1e-4, max: 1, per_decade: 3}
architecture:
  - {name: attention, hidden: 32, layers: 2, convolution: 4}
  - {name: mamba, hidden: 32, layers: 2, states: 8, expand: 1}
  - {name: min_gru, hidden: 32, layers: 2, residual: true, block_norm: rms, glu: true}
  - {name: rg_lru, hidden: 32, layers: 2, residual: true, block_norm: rms, glu: true}
  - {name: lru, hidden: 32, layers: 2, residual: true, block_norm: rms, glu: true}
optimizer: {name: adamw, clip: 1}
seeds: 5
training: {steps: 1000, batch_size: 16, warmup: 50, eval_every: 250}
