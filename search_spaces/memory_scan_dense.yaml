# The dense RNN of memory_scan.yaml, at the lrs that the authors tried for it.
name: memory_scan_dense
task: {name: teacher_student, teacher: published, length: 300, max_angle: 3.14, normalize: false}
memory: [1.5625, 3.125, 6.25, 12.5, 25, 50, 100]
lr: [3.2e-5, 1e-4, 3.2e-4, 0.001, 0.0032]
architecture: {name: linear_rnn, hidden: 64}
optimizer: adam
seeds: 10
training: {steps: 10000, batch_size: 128, log_every: 100, eval_every: 1000}
