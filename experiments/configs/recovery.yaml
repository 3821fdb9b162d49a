# Recover eight hidden gains and orders from binary events and their audio, under noise 30 dB down.
model:
  init_args:
    sample_rate: 16000
    n_filters: 8
    f_min: 100
    f_max: 6000
    trainable: [gain, order]
data:
  class_path: filterbank.training.SyntheticEvents
  init_args:
    hidden:
      gain: [0.5, 1.8, 0.9, -1.2, 0.7, 1.5, 2.0, 0.6]
      order: [2.4, 5.5, 3.1, 4.7, 6.0, 2.9, 3.6, 5.1]
    length: 4000
    density: 0.002
    snr_db: 30
optimizer:
  class_path: torch.optim.Adam
  init_args: {lr: 0.05}
lr_scheduler:
  class_path: torch.optim.lr_scheduler.MultiStepLR
  init_args: {milestones: [6, 8], gamma: 0.1}
trainer:
  max_epochs: 10
