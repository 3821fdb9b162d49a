# Classify InsectSet32 from eight bands that are placed from the data. Add --data.path and --data.val_path.
model:
  class_path: filterbank.training.Classify
  init_args:
    n_filters: 8
    scale: auto
    compression: log
    trainable: false
data:
  class_path: filterbank.training.LabelledFolder
  init_args:
    max_seconds: 1.5
    batch_size: 16
optimizer:
  class_path: torch.optim.AdamW
  init_args: {lr: 0.003, weight_decay: 0.01}
lr_scheduler:
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args: {T_max: 40}
run:
  patience: null
trainer:
  max_epochs: 40
