# The memory scan of Zucchet & Orvieto 2024 (arXiv:2405.21064) at their size: the LRU. The dense RNN
# has other lrs, and is in memory_scan_dense.yaml. Memory is 1/(1 − ν), for ν = 0.36 to 0.99.
name: memory_scan
task: {name: teacher_student, teacher: published, length: 300, max_angle: 3.14, normalize: false}
memory: [1.5625, 3.125, 6.25, 12.5, 25, 50, 100]
lr: [0.0032, 0.01, 0.032, 0.1, 0.32]
architecture: {name: lru, hidden: 64, init: published, min_angle: -3.14}
optimizer: adam
seeds: 10
# The authors' score is the last row of `history`: the training loss over the last 100 steps.
training: {steps: 10000, batch_size: 128, log_every: 100, eval_every: 1000}
