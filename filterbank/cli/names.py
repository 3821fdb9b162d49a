"""The training commands, known here without loading Lightning."""

TRAINING = {
    "fit": "train a bank on recordings",
    "validate": "score a checkpoint or bank on the held-out files",
    "test": "score a checkpoint or bank on every file",
    "predict": "write each file's reconstruction or class",
}
