"""A command or a function in a process of its own, forked from one that has done the slow imports and nothing else."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from lightning.pytorch import Callback


def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["filterbank.cli.training", "filterbank.training.report.page", "numba"])
    return context


def _collect_less():
    gc.freeze()
    gc.set_threshold(100_000)


def afresh(function):
    """What it returns in a process that has not yet run any layer."""
    with ProcessPoolExecutor(1, _context(), _collect_less) as pool:
        return pool.submit(function).result()


def each_afresh(function, calls):
    """The same for several lists of arguments at once, as the ranks of one job."""
    with ProcessPoolExecutor(len(calls), _context(), _collect_less) as pool:
        for done in as_completed([pool.submit(function, *call) for call in calls]):  # The first to fail is the cause.
            done.result()


def _run(words, log, env):
    from filterbank.cli import main

    _collect_less()
    os.setsid()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method(None, force=True)  # for its DataLoader, as in any new process
    with open(log, "w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(main(words))


def start(log, *words, **env):
    """It leads a process group, and prints into the file ``log``."""
    process = _context().Process(target=_run, args=(list(map(str, words)), log, env))
    process.start()
    return process


def on_two_ranks(folder, *words):
    """With each rank started from outside, as SLURM and torchrun do."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = {rank: start(folder / f"log-{rank}", *words, LOCAL_RANK=rank, **env) for rank in "01"}
    try:
        for rank, process in ranks.items():
            process.join(300)
            assert process.exitcode == 0, (folder / f"log-{rank}").read_text()
    finally:
        for process in ranks.values():
            process.kill()


class Meddler(Callback):
    """Freezes and unfreezes behind DDP's back, as a user's callback might, and saves what each rank ends with."""

    def on_train_epoch_start(self, trainer, task):
        if trainer.current_epoch >= 1:
            task.bank.unfreeze("bandwidth").freeze("order")

    def on_train_end(self, trainer, task):
        torch.save(task.state_dict(), os.path.join(trainer.default_root_dir, f"rank-{trainer.global_rank}.pt"))
