"""The formats that 0.2.0 added. `python tests/released_4.py FOLDER`, run on that release, made the stored files."""

import shutil
import sys
from pathlib import Path

import torch
from helpers import fit, uneven_chirps
from released import sweep
from released_3 import EVENTS

import filterbank as fb

if __name__ == "__main__":
    folder, layer = Path(sys.argv[1]), fb.Gammatonegram(uneven_chirps())
    with torch.no_grad():
        for leaf in layer.parameters():
            leaf += torch.linspace(-0.1, 0.2, 5)
        torch.save({"input": sweep(), "output": layer(sweep()), "state": layer.state_dict()}, folder / "frames.pt")
    layer.save(folder / "gammatonegram.json")
    torch.save(layer, folder / "module.pt")
    run = fit(
        "runs", *EVENTS, "--model.method", "gradient", "--model.events_per_second", 100, "--trainer.max_epochs", 1
    )
    shutil.copy(run / "checkpoints/last.ckpt", folder / "fit.ckpt")
    shutil.copy(run / "bank.json", folder / "bank.json")
    run = fit("runs", *EVENTS, "--model.method", "newton", "--trainer.max_steps", 2)
    shutil.copy(run / "checkpoints/last.ckpt", folder / "newton.ckpt")
