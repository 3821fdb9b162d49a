"""Front ends under one network on the 32 species of InsectSet32: python -m experiments.studies.insects RESULTS

Each of the 35 runs adds a line to the file RESULTS, and runs found there are not repeated. The settings are those of
insects.yaml. The model after the last epoch is scored on whole files.
"""

from pathlib import Path

import numpy as np
import yaml
from lightning.pytorch import seed_everything

from filterbank.training import Classify, LabelledFolder

from ..shared import measure, speech
from . import classifiers

CONFIG = yaml.safe_load((Path(__file__).parents[1] / "configs" / f"{Path(__file__).stem}.yaml").read_text())
_TRAINED = {"trainable": ["center_freq", "bandwidth", "order"]}
FRONT_ENDS = {
    "log-mel": {"scale": None},
    "default bank": {"scale": None},
    "default bank, trained": {"scale": None, **_TRAINED},
    "linear tiling": {"scale": "linear"},
    "placed from the data": {},
    "placed from the data, trained": _TRAINED,
    "log-mel, 32 bands": {"scale": None, "n_filters": 32},
}


def run(front_end: str, seed: int, parts: tuple[str, ...] = ("validation", "test")) -> dict[str, float]:
    seed_everything(seed, verbose=False)
    folder = speech.data_folder() / "insectset32"
    data = LabelledFolder(folder / "train", val_path=folder / "validation", **CONFIG["data"]["init_args"])
    task = Classify(44100, data.suggest("classes"), **CONFIG["model"]["init_args"] | FRONT_ENDS[front_end])
    if "mel" in front_end:
        task.front_end = classifiers.Mel(task, 0, None, pcen=False)
    trainer = classifiers.train(task, data, CONFIG)
    return {
        part: trainer.test(task, LabelledFolder(folder / part), verbose=False)[0]["test_accuracy"] for part in parts
    }


def summarise(runs: list[dict]) -> None:
    def scores(name: str, part: str) -> np.ndarray:
        return np.array([100 * r[part] for r in runs if r["front_end"] == name])

    rows = (
        [
            name,
            *(
                f"{scores(name, part).mean():.1f} ± {scores(name, part).std(ddof=1):.1f}"
                for part in ("validation", "test")
            ),
            f"{scores(name, 'test').mean() - scores('log-mel', 'test').mean():+.1f}",
        ]
        for name in FRONT_ENDS
    )
    measure.table("Accuracy, %: mean ± s.d. of five seeds", ["", "validation", "test", "lead on log-mel, test"], rows)


if __name__ == "__main__":
    classifiers.main(
        [{"front_end": name, "seed": seed} for seed in range(5) for name in FRONT_ENDS], run, summarise, __doc__
    )
