# Does Fromage's best lr transfer across tasks, depths and memories (Bernstein et al. 2020,
# arXiv:2002.03432)? SGD has the momentum that the paper gives it.
name: fromage
task: [teacher_student, {name: copy, items: 2}, adding]
memory: [4, 12, 36]
lr: {min: 1e-4, max: 10, per_decade: 2}
architecture: {name: gru, hidden: 16, layers: [1, 2, 4]}
optimizer: [{name: sgd, momentum: 0.9}, adam, lars, fromage]
seeds: 5
training: {steps: 500, batch_size: 16, eval_every: 250}
