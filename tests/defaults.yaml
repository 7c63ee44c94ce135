# Every option's default. Add new options here; never edit a value.
teacher_student: {target: null, eval_size: 256, states: 10, max_angle: 3.141592654, length: auto,
  normalize: true}
copy: {target: null, eval_size: 256, symbols: 8, items: 10}
adding: {target: null, eval_size: 256}
text: {target: null, eval_size: 256, held_out: 0.1, vocabulary: 256}
rnn: {hidden: 32, layers: 1}
gru: {hidden: 32, layers: 1, init: plain, chrono_max: auto}
lstm: {hidden: 32, layers: 1, init: plain, chrono_max: auto}
linear_rnn: {hidden: 32, layers: 1}
complex_diagonal: {hidden: 32, layers: 1, normalize: false, min_modulus: auto, max_modulus: 1.0, min_angle: 0.0,
  max_angle: auto}
lru: {hidden: 32, layers: 1, normalize: true, min_modulus: auto, max_modulus: 1.0, min_angle: 0.0,
  max_angle: auto}
sgd: {clip: null, weight_decay: 0.0, momentum: 0.0}
adam:
  clip: null
  weight_decay: 0.0
  betas: [0.9, 0.999]
  eps: 1.0e-08
adamw:
  clip: null
  weight_decay: 0.01
  betas: [0.9, 0.999]
  eps: 1.0e-08
training: {steps: 300, batch_size: 16, schedule: cosine, warmup: 0, eval_every: 50, log_every: 10}
