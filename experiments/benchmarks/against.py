"""This checkout's times beside another's, in one run: python -m experiments.benchmarks.against FOLDER [WORD...]

FOLDER is a checkout of another commit, as `git worktree add FOLDER COMMIT` makes. Each version gets a process, and the
two take turns at the workloads of the benchmark, or at those whose names have one of the words.
"""

import argparse
import functools
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

Call = Callable[[], object]


def workloads() -> dict[str, tuple[int, Callable[[], Call]]]:
    """Each one's threads, and a function that prepares it. They use only what earlier releases had too."""
    import torch

    import filterbank
    from filterbank import Analysis, Cochleagram, Events, Gammatone, InverseAnalysis, Synthesis

    from ..shared import inverse, speech
    from ..shared.measure import afresh, batch, forward, forward_backward, in_chunks, spread_bank

    torch.manual_seed(0)
    clips, bands = speech.six_clips(), torch.randn(8, 64, 16000)
    x = batch(clips)
    events = Events(torch.randint(16000, (8, 2000)), torch.randint(64, (8, 2000)), torch.randn(8, 2000))
    long, small, still = spread_bank(kernel_size=1024), Gammatone(16000, 32), Gammatone(16000, trainable=False)
    fronts = {
        "Cochleagram": Cochleagram(spread_bank(), compression=None),
        "Cochleagram with PCEN": Cochleagram(spread_bank()),
        "Cochleagram, default bank": Cochleagram(Gammatone(16000), compression=None),
        'Cochleagram, engine="fft"': Cochleagram(spread_bank(), compression=None, engine="fft"),
    }
    plain, frames = fronts["Cochleagram"], Cochleagram(still)

    def trained(layer: Callable, audio: torch.Tensor, bank: Gammatone) -> Callable[[], Call]:
        return lambda: forward_backward(layer, audio.clone().requires_grad_(), bank.parameters())

    def round_trip() -> Call:
        return forward(torch.nn.Sequential(Analysis(still, mode="full"), InverseAnalysis(still)), clips)

    def loss(engine: str) -> Call:
        layer, target = filterbank.CochleagramLoss(spread_bank(), engine=engine), x + 0.01 * torch.randn_like(x)
        return forward_backward(lambda estimate: layer(estimate, target), x.clone().requires_grad_(), [])

    two, quickest = {}, "fast" if "fast" in filterbank.ops.energy.ENGINES else "auto"
    for name, layer in fronts.items():
        two[name] = functools.partial(forward, layer, x)
        two[f"{name}, with backward"] = lambda f=layer: forward_backward(afresh(f), x, f.parameters())
    two |= {
        "Cochleagram, just changed": lambda: forward(afresh(plain), x),
        "Cochleagram, input's gradient too": trained(afresh(plain), x, plain.bank),
        "CochleagramLoss, with backward": lambda: loss(engine="auto"),
        'CochleagramLoss, with backward, "fast" if there is one': lambda: loss(engine=quickest),
        "Cochleagram, one clip": lambda: forward(plain, x[:1]),
        "Cochleagram, silence": lambda: forward(plain, 0 * x),
        "Cochleagram, 6 minutes": lambda: forward(plain, clips.flatten().repeat(30)),
        "Analysis": lambda: forward(Analysis(spread_bank()), x[:8]),
        "Analysis, with backward": trained(Analysis(long), x[:8], long),
        "Analysis of 160 samples, with backward": trained(Analysis(long), x[:1, :160], long),
        "Synthesis, with backward": trained(Synthesis(long), bands, long),
        "Synthesis from events, with backward": trained(
            lambda amplitude: Synthesis(long)(events._replace(amplitude=amplitude), 16000), events.amplitude, long
        ),
        "Analysis and InverseAnalysis": round_trip,
        "invert_cochleagram": lambda: functools.partial(
            filterbank.invert_cochleagram, frames, frames(clips[:2]), 32000, steps=10, progress=False
        ),
        "identify": lambda: functools.partial(inverse.identification_trial, 0),
    }
    one = {
        "pursuit": lambda: functools.partial(filterbank.matching_pursuit, small, clips, 2000),
        "pursuit with the refit": lambda: functools.partial(filterbank.matching_pursuit, small, clips, 2000, True),
        "Cochleagram, streamed": lambda: in_chunks(Cochleagram(spread_bank()), x[0]),
        "Analysis, streamed": lambda: in_chunks(Analysis(spread_bank()), x[0]),
        "Synthesis, streamed": lambda: in_chunks(Synthesis(spread_bank()), bands[0]),
    }
    return {name: (2, make) for name, make in two.items()} | {name: (1, make) for name, make in one.items()}


def serve(folder: Path, pipe: Connection) -> None:
    """Send the workloads' names, and then answer each name and count with the seconds that a call took."""
    sys.path.insert(0, str(folder))
    import torch

    import filterbank

    if not Path(filterbank.__file__).is_relative_to(folder):
        raise FileNotFoundError(f"{folder} has no filterbank package")
    warnings.simplefilter("ignore")
    known = workloads()
    prepared = functools.lru_cache(1)(lambda name: known[name][1]())
    pipe.send(list(known))
    for name, repeats in iter(pipe.recv, None):
        torch.set_num_threads(known[name][0])
        call = prepared(name)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        seconds = (time.perf_counter() - start) / repeats
        time.sleep(0.02)  # OpenMP's workers spin for a while, and would take a core from the other process.
        pipe.send(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=21)
    options, context, pipes = parser.parse_args(), multiprocessing.get_context("spawn"), []
    for folder in (options.folder, Path(__file__).parents[2]):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(folder.resolve(), theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)

    def ask(pipe: Connection, name: str, repeats: int) -> float:
        pipe.send((name, repeats))
        return 1e3 * pipe.recv()

    names, _ = (pipe.recv() for pipe in pipes)
    print("| | there, ms | here, ms | here / there | its quartiles |\n|---|---|---|---|---|")
    for name in names:
        if options.words and not any(word in name for word in options.words):
            continue
        repeats = [max(1, round(80 / min(ask(pipe, name, 1) for _ in range(3)))) for pipe in pipes]
        rounds = [[ask(p, name, n) for p, n in zip(pipes, repeats, strict=True)] for _ in range(options.rounds)]
        there, here = map(statistics.median, zip(*rounds, strict=True))
        low, ratio, high = statistics.quantiles(second / first for first, second in rounds)
        print(f"| {name} | {there:.1f} | {here:.1f} | {ratio:.2f} | {low:.2f} to {high:.2f} |", flush=True)
    for pipe in pipes:
        pipe.send(None)
    for process in multiprocessing.active_children():
        process.join()


if __name__ == "__main__":
    main()
