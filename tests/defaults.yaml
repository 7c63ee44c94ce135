# Every option's default. Add new options here; never edit a value.
teacher_student: {target: null, eval_size: 256, states: 10, max_angle: 3.141592654, length: auto,
  normalize: true, correlation: 0.0, growth: 1.0}
copy: {target: null, eval_size: 256, symbols: 8, items: 10}
selective_copy: {target: null, eval_size: 256, symbols: 8, items: 10}
associative_recall: {target: null, eval_size: 256, pairs: 4, values: 32, distractors: false}
adding: {target: null, eval_size: 256}
static: {target: null, eval_size: 256, features: 32, classes: 10}
text: {target: null, eval_size: 256, held_out: 0.1, vocabulary: 256}
arrays: {target: null, eval_size: 256, held_out: 0.1, standardize: true}
rnn: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0}
gru: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0, init: plain, chrono_max: auto, recurrent_dropout: auto}
lstm: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0, init: plain, chrono_max: auto, recurrent_dropout: auto, norm: none}
normalized_lstm: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false,
  dropout: 0.0, init_scale: 1.0, init: plain, chrono_max: auto, recurrent_dropout: auto, gamma_x: 2.0,
  gamma_h: 2.0, gamma_c: 1.0, gate_spread: root}
linear_rnn: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false,
  dropout: 0.0, init_scale: 1.0}
block_diagonal: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false,
  dropout: 0.0, init_scale: 1.0, block_size: 2}
complex_diagonal: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false,
  dropout: 0.0, init_scale: 1.0, normalize: false, min_modulus: auto, max_modulus: 1.0, min_angle: 0.0,
  max_angle: auto}
lru: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0, normalize: true, min_modulus: auto, max_modulus: 1.0, min_angle: 0.0, max_angle: auto}
s4d: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: true, dropout: 0.0,
  init_scale: 1.0, min_step: 0.001, max_step: 0.1, states: 64}
min_gru: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false,
  dropout: 0.0, init_scale: 1.0, init: plain, chrono_max: auto}
rg_lru: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0, init: plain, chrono_max: auto, heads: 1}
mamba: {hidden: 32, parameters: null, layers: 1, residual: true, block_norm: rms, glu: false, dropout: 0.0,
  init_scale: 1.0, min_step: 0.001, max_step: 0.1, states: 16, expand: 2, convolution: 4}
attention: {hidden: 32, parameters: null, layers: 2, residual: true, block_norm: layer, glu: false,
  dropout: 0.0, init_scale: 1.0, heads: 1, position: rotary, convolution: 0}
mlp: {hidden: 32, parameters: null, layers: 1, residual: false, block_norm: none, glu: false, dropout: 0.0,
  init_scale: 1.0, activation: relu, norm: none, init: he, bias: true}
sgd: {clip: null, noise: 0.0, noise_decay: 0.55, weight_decay: 0.0, recurrent_lr_factor: 1.0, decay_recurrent: auto,
  momentum: 0.0}
adam:
  clip: null
  noise: 0.0
  noise_decay: 0.55
  weight_decay: 0.0
  recurrent_lr_factor: 1.0
  decay_recurrent: auto
  betas: [0.9, 0.999]
  eps: 1.0e-08
adamw:
  clip: null
  noise: 0.0
  noise_decay: 0.55
  weight_decay: 0.01
  recurrent_lr_factor: 1.0
  decay_recurrent: auto
  betas: [0.9, 0.999]
  eps: 1.0e-08
rmsprop: {clip: null, noise: 0.0, noise_decay: 0.55, weight_decay: 0.0, recurrent_lr_factor: 1.0,
  decay_recurrent: auto, alpha: 0.99, eps: 1.0e-08, momentum: 0.0}
lion:
  clip: null
  noise: 0.0
  noise_decay: 0.55
  weight_decay: 0.0
  recurrent_lr_factor: 1.0
  decay_recurrent: auto
  betas: [0.9, 0.99]
muon:
  clip: null
  noise: 0.0
  noise_decay: 0.55
  weight_decay: 0.0
  recurrent_lr_factor: 1.0
  decay_recurrent: auto
  betas: [0.9, 0.999]
  eps: 1.0e-08
  momentum: 0.95
  match_adam: true
lars: {clip: null, noise: 0.0, noise_decay: 0.55, weight_decay: 0.0, recurrent_lr_factor: 1.0, decay_recurrent: auto}
fromage: {clip: null, noise: 0.0, noise_decay: 0.55, weight_decay: 0.0, recurrent_lr_factor: 1.0,
  decay_recurrent: auto, bound: null}
training: {steps: 300, batch_size: 16, schedule: cosine, warmup: 0, eval_every: 50, log_every: 10}
