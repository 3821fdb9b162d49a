# Learn a bank from speech, by the gradient method: pursuit and Adam in turn. Add --data.path with a folder of recordings.
model:
  init_args:
    sample_rate: 16000
    n_filters: 32
    events_per_second: 1000
    trainable: true
    loss: si_sdr  # In dB, so that quiet recordings count as much as loud ones.
data:
  init_args:
    segment_seconds: 2
    batch_size: 8
optimizer:
  class_path: torch.optim.Adam
  init_args: {lr: 0.02}
lr_scheduler:  # At a constant rate the result wanders by 0.2 dB from seed to seed.
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args: {T_max: 6}
trainer:
  max_epochs: 6
