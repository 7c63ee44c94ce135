# Does a small run recover an order that holds from 47M to 1.7B parameters? See reports/README.md.
# The blocks, the training and the first size are those of the text in field.yaml. The order counts
# as recovered at a size if all six pairs are clear and the right way round, and as contradicted if
# any pair is clear the wrong way round.
name: published_order
task: {name: text, eval_size: 512}
memory: 64
lr: [3.16227766e-3, 1e-2, 3.16227766e-2, 0.1]
architecture:
  - &matched
    name: attention
    parameters: [16000, 64000]
    layers: 4
    convolution: 4
    feed_forward: 2
    residual: true
    block_norm: rms
  - {<<: *matched, qk_norm: true, label: "attention+qk_norm"}
  - {<<: *matched, name: kda}
  - {<<: *matched, name: hybrid, pattern: [kda, kda, kda, attention], label: "kda 3:1"}
optimizer: {name: adamw, clip: 1}
seeds: {min: 5, max: 17, decide: loss}
training: {steps: 600, batch_size: 16, warmup: 30, eval_every: 300, log_every: 100}
against: architecture_parameters
