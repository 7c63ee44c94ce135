# nanoGPT's recipe for a CPU, whose own lr is 1e-3. See ../README.md for the text that it needs.
task: {name: text, path: input.txt, eval_size: 1024}
memory: 64
lr: [3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
architecture: gpt.py:Gpt
optimizer: {name: adamw, betas: [[0.9, 0.99]], weight_decay: 0.1, clip: 1}
seeds: 1
training: {steps: 2000, batch_size: 12, warmup: 100, eval_every: 1000, log_every: 100}
