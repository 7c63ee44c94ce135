# Annealed gradient noise (Neelakantan et al. 2015, arXiv:1511.06807) on the paper's ReLU networks
# of width 50. Half of He's scale is the paper's poor initialisation: a deviation of 0.1.
name: gradient_noise
task: static
lr: {min: 1e-3, max: 1, per_decade: 2}
architecture:
  - {name: mlp, hidden: 50, layers: [5, 20], label: good init}
  - {name: mlp, hidden: 50, layers: [5, 20], init_scale: 0.5, label: poor init}
  - {name: mlp, hidden: 50, layers: [5, 20], init_scale: 0, label: zero init}
optimizer:
  - {name: sgd, label: plain}
  - {name: sgd, clip: 10, label: clip}
  - {name: sgd, noise: 0.01, label: noise}
  - {name: sgd, clip: 10, noise: 0.01, label: clip and noise}
seeds: 5
training: {steps: 2000, batch_size: 32, schedule: constant, eval_every: 500, log_every: 50}
