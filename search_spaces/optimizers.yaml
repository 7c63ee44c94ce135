# The suite of `explorer compare --optimizer`. Each optimizer has its lr and its weight decay tuned
# apart for each task, model and number of steps. Its trials ship with Explorer, so a change here
# means training them again: see docs/contributing.md.
name: optimizers
task:
  - {name: text, eval_size: 512}
  - {name: selective_copy, items: 5}
memory: 32
lr: [3.16227766e-4, 1e-3, 3.16227766e-3, 1e-2, 3.16227766e-2, 0.1, 0.316227766]
refine: {resolution: 0.3, min_lr: 1e-7, max_lr: 100}
architecture:
  - &matched
    name: lstm
    parameters: 6000
    layers: 1
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, name: attention}
optimizer:
  - {name: adamw, clip: 1}
  - {name: muon, clip: 1}
  - {name: soap, clip: 1}
  - {name: schedule_free, clip: 1}
tune: {seeds: 2, ranges: {weight_decay: [0, 0.1, 0.5]}}
seeds: {min: 5, max: 37, decide: loss, within: architecture, stop_early: false}
training: {steps: [100, 200, 400], batch_size: 16, warmup: 10, eval_every: 100, log_every: 50}
against: training_steps
