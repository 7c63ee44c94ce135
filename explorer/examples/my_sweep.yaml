# yaml-language-server: $schema=search_space.schema.json
# Every combination of these is trained. Run it with: explorer sweep my_sweep.yaml
# `explorer list` shows the built-in components and their options.

task: my_task.py:Echo               # file.py:Class, or a name such as copy or adding
memory: [2, 4, 8]                   # given to each class that has an argument `memory`
lr: {min: 1e-4, max: 1, per_decade: 2}

architecture:
  - {cell: "my_cell.py:MinimalGatedUnit", hidden: 16}              # one step, which is compiled
  - {mixer: "my_mixer.py:ForgetGate", hidden: 16, convolution: 4}  # a layer in Explorer's blocks
  - {name: "my_model.py:GatedCell", hidden: 16}                    # a whole model
  - {name: lru, hidden: 16}                                        # hidden: [16, 64] makes an axis

optimizer:
  - {name: adam, clip: 1}
  - {name: "my_optimizer.py:Signum", momentum: 0.9}
  # - torch.optim:NAdam                           # or a class of any installed package

seeds: 3                            # an odd number; intervals need 3 or more
training: {steps: 200, batch_size: 16, schedule: cosine}

# refine: true                      # go on until each basin's ends are known to 0.1 decades
# probes: [moments, sharpness]      # measure why the landscape has its shape
