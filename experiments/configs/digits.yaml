# Classify the Free Spoken Digit Dataset with a trained cochleagram. Add --data.path, and --data.test_pattern _george_
# to leave one speaker out for `filterbank test`.
model:
  class_path: filterbank.training.Classify
  init_args:
    sample_rate: 8000
    n_filters: 40
    compression: pcen
    trainable: [center_freq, bandwidth, order, gain]
    learning_rates: {center_freq: 0.01, bandwidth: 0.01, order: 0.01}
data:
  class_path: filterbank.training.LabelledFolder
  init_args:
    label_pattern: '^(\d)_'
    max_seconds: 0.8
    val_fraction: 0.05
optimizer:
  class_path: torch.optim.AdamW
  init_args: {lr: 0.003, weight_decay: 0.01}
lr_scheduler:
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args: {T_max: 12}
run:
  patience: null
trainer:
  max_epochs: 12
