# Does the gradient scale coefficient at initialisation (Philipp et al., arXiv:1712.05577) predict
# the basin's width? On `static`, a stack of `rnn` layers is the paper's tanh network.
name: gradient_scale
task: [static, {name: copy, items: 2}]
memory: [2, 8, 32]
lr: {min: 1e-4, max: 10, per_decade: 2}
architecture:
  name: rnn
  hidden: 16
  layers: [1, 4, 16]
  residual: [false, true]
  block_norm: [layer, batch]
optimizer: sgd
seeds: 5
training: {steps: 400, batch_size: 16, eval_every: 200}
probes: [{name: gsc, stage: start}]
