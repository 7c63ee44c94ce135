# The Normalized LSTM (Laurent, Ballas & Vincent 2017) beside its four rivals, at three sets of
# gains. It reads corpus.txt: any text will do, and reports/README.md says how to make ours.
name: normalized_lstm
task:
  - {name: text, path: corpus.txt, vocabulary: 64}
  - {name: copy, items: 3}
memory: [16]
lr: {min: 1e-4, max: 1, per_decade: 2}
architecture:
  - {name: lstm, hidden: 32, label: plain}
  - {name: lstm, hidden: 32, norm: weight, label: weight norm}
  - {name: lstm, hidden: 32, norm: layer, label: layer norm}
  - {name: lstm, hidden: 32, norm: batch, label: batch norm}
  - {name: normalized_lstm, hidden: 32, label: "normalized 2, 2, 1"}
  - {name: normalized_lstm, hidden: 32, gamma_x: 1, gamma_h: 1, label: "normalized 1, 1, 1"}
  - name: normalized_lstm
    hidden: 32
    gamma_x: 0.5
    gamma_h: 0.5
    gamma_c: 0.5
    label: normalized 0.5, 0.5, 0.5
optimizer: {name: adam, clip: 1}
seeds: 5
training: {steps: 1000, batch_size: 16, eval_every: 250}
