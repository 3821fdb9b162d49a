"""Layers inside other people's models: their trainers, their ranks, their data loaders and their batches."""

import copy
import datetime
import os

import lightning
import processes
import pytest
import torch
import transformers
from helpers import error, torchaudio, uneven_bank
from torch import distributed, nn

import filterbank as fb
from filterbank import presets

CLIPS = 0.1 * torch.randn(8, 1600, generator=torch.Generator().manual_seed(0))
ITEMS = [{"audio": clip, "labels": torch.tensor(number % 2)} for number, clip in enumerate(CLIPS)]


class Config(transformers.PretrainedConfig):
    model_type = "listener"


class Listener(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.mel = presets.whisper(8, trainable=True)
        self.ear = fb.Cochleagram(fb.Gammatone(16000, 8, trainable=True), align=True)
        self.head = nn.Linear(16, 2)
        self.post_init()

    def forward(self, audio, labels):
        frames = torch.cat([self.mel(audio), self.ear(audio)], 1).mean(2)
        return {"loss": nn.functional.cross_entropy(self.head(frames.to(self.head.weight.dtype)).float(), labels)}


def assert_trained_in_tune(model, unbroken):
    """Every filter has moved, by little, and as in the run that was not interrupted."""
    fresh = Listener(Config())
    for name in ("mel", "ear"):
        for quantity in ("center_freq", "bandwidth", "order", "gain"):
            now, first, want = (getattr(each, name).bank.value(quantity) for each in (model, fresh, unbroken))
            assert torch.equal(now, want)
            assert (now != first).all()
            assert (now / first - 1).abs().max() < 0.01
    assert torch.equal(model.ear.pcen.alpha, unbroken.ear.pcen.alpha)
    assert (model.ear.pcen.alpha != fresh.ear.pcen.alpha).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16-true", "bf16-mixed"])
def test_in_the_trainer_of_transformers(tmp_path, dtype):
    (exact := Listener(Config())).save_pretrained(tmp_path / "base")
    options = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 4, "use_cpu": True, "report_to": []}
    arguments = transformers.TrainingArguments(tmp_path, bf16=dtype == torch.float32, weight_decay=0.1, **options)
    models = [Listener.from_pretrained(tmp_path / "base", dtype=dtype) for _ in range(2)]
    assert models[0].mel.bank.dtype == dtype
    assert torch.equal(models[0].mel(CLIPS), exact.mel(CLIPS))
    assert torch.equal(models[0].ear(CLIPS), exact.ear(CLIPS))
    for model, checkpoint in zip(models, (None, str(tmp_path / "checkpoint-2")), strict=True):
        transformers.Trainer(model, arguments, train_dataset=ITEMS).train(checkpoint)
    assert_trained_in_tune(*models)
    assert_trained_in_tune(Listener.from_pretrained(tmp_path / "checkpoint-4"), models[0])


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.model = Listener(Config())

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed"])
def test_in_the_trainer_of_lightning(tmp_path, precision):
    def train(epochs, checkpoint=None):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = lightning.Trainer(accelerator="cpu", precision=precision, max_epochs=epochs, **quiet)
        with trainer.init_module():
            module = Lit()
        trainer.fit(module, torch.utils.data.DataLoader(ITEMS, 4), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return module.model

    train(1)
    assert_trained_in_tune(train(2, tmp_path / "1.ckpt"), train(2))


class Denoiser(nn.Module):
    def __init__(self, bank):
        super().__init__()
        self.filter, self.loss = nn.Conv1d(1, 1, 3, padding=1), fb.CochleagramLoss(bank)
        self.other = fb.AuditoryLoss(16000)

    def forward(self, x):
        estimate = self.filter(x[:, None])[:, 0]
        return self.loss(estimate, x) + self.other(estimate, x)


def layers_of(rank):
    bank = uneven_bank(f_min=(150, 900)[rank], gain=rank + 1.0)
    return nn.ModuleList([fb.Cochleagram(bank, align=True), fb.Analysis(bank, mode="full")])


def as_a_rank(rank, folder):
    from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=rank, world_size=2, timeout=datetime.timedelta(seconds=60)
    )
    for layer, first in zip(layers_of(rank), layers_of(0), strict=True):
        assert error(nn.parallel.DistributedDataParallel(layer)(CLIPS), first(CLIPS)) < 1e-6
    compiled = torch.compile(nn.parallel.DistributedDataParallel(layers_of(rank)[0]), backend="eager")
    assert error(compiled(CLIPS), layers_of(0)[0](CLIPS)) < 1e-6

    bank = uneven_bank()
    bank.raw_order.data += 0.3  # as if it had been trained, so that weight decay would show
    before, model = bank.order, nn.parallel.DistributedDataParallel(Denoiser(bank))
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.05), []
    for _ in range(4):
        optimizer.zero_grad()
        losses.append(model(CLIPS[rank::2]))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert torch.equal(bank.order, before)

    metric = fb.metrics.AuditoryDistance(16000)
    metric.update(CLIPS[rank::2].flip(1), CLIPS[rank::2])
    assert error(metric.compute(), fb.AuditoryLoss(16000)(CLIPS.flip(1), CLIPS)) < 1e-5

    whole, mesh = layers_of(0)[0], distributed.device_mesh.init_device_mesh("cpu", (2,))
    policy = MixedPrecisionPolicy(torch.bfloat16, cast_forward_inputs=False)
    with torch.device("meta"):
        shards = fully_shard(layers_of(0)[0], mesh=mesh, mp_policy=policy)
    shards.to_empty(device="cpu").reset_parameters()
    assert "5 filters" in repr(shards)
    for layer in (whole, shards):
        out = layer(CLIPS)
        assert error(out, layers_of(0)[0](CLIPS)) < 1e-6
        out.sum().backward()
    assert error(shards.bank.raw_order.grad.full_tensor(), whole.bank.raw_order.grad) < 0.01

    apart = layers_of(0)[0]
    for part in (apart.bank, apart):
        fully_shard(part, mesh=mesh, offload_policy=CPUOffloadPolicy(pin_memory=False))
    assert "5 filters" in repr(apart)
    (out := apart(CLIPS)).sum().backward()
    assert error(out, whole(CLIPS)) < 1e-6
    assert error(apart.bank.raw_order.grad.full_tensor(), whole.bank.raw_order.grad) < 1e-5
    distributed.destroy_process_group()


@pytest.mark.slow
def test_on_two_ranks(tmp_path):
    """Ranks that built different banks agree, a loss's bank stays put under DDP, and FSDP gives the right frames."""
    processes.each_afresh(as_a_rank, [(rank, tmp_path) for rank in (0, 1)])


def test_parameters_that_accelerate_has_offloaded():
    accelerate = pytest.importorskip("accelerate")
    layer = layers_of(0)[0]
    with torch.no_grad():
        want = layer(CLIPS)
        accelerate.cpu_offload(layer, torch.device("cpu"))
        assert layer.bank.raw_gain.is_meta
        assert error(layer(CLIPS), want) < 1e-6


class Features(torch.utils.data.Dataset):
    def __init__(self):
        self.front = fb.Cochleagram(fb.Gammatone(16000))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.front(CLIPS[index])


def test_a_trainable_layer_in_a_data_loader_s_worker():
    features = Features()
    want = features.front(CLIPS[:4])
    (got,) = torch.utils.data.DataLoader(features, 4, num_workers=1, timeout=100)
    assert want.requires_grad
    assert error(got, want) < 1e-3


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: fb.Cochleagram(uneven_bank())(x),
        lambda x: fb.Analysis(uneven_bank())(x),
        lambda x: fb.GammatoneSpectrogram(n_mels=8)(x),
        lambda x: presets.whisper()(x),
        lambda x: presets.kaldi()(x),
        lambda x: presets.librosa()(x),
        lambda x: fb.Ear(16000, level=65)(x),
        lambda x: fb.CochleagramLoss(uneven_bank())(x, x),
        lambda x: fb.metrics.hasqi(x, x, 16000, level=65),
        lambda x: fb.matching_pursuit(uneven_bank(), x, 3),
    ],
)
def test_audio_with_its_channels_last_is_refused(call, channels):
    with pytest.raises(ValueError, match="time must be the last axis"):
        call(torch.randn(16000, channels))


FRAMERS = {
    "cochleagram": lambda: fb.Cochleagram(uneven_bank(), center=True, align=True),
    **{
        mode: lambda mode=mode: fb.GammatoneSpectrogram(n_mels=8, pad=5, pad_mode=mode)
        for mode in ("reflect", "constant", "replicate", "circular")
    },
    "gammatonegram": lambda: fb.Gammatonegram(uneven_bank()),
    "not centred": lambda: fb.GammatoneSpectrogram(n_mels=8, center=False, power=1.0),
    "whisper": lambda: presets.whisper(8),
    "kaldi": lambda: presets.kaldi(subtract_mean=True, use_energy=True),
    "kaldi's edges": lambda: presets.kaldi(snip_edges=False, subtract_mean=True),
    "kaldi's gaps": lambda: presets.kaldi(snip_edges=False, frame_shift=40.0, use_energy=True),
    "librosa": lambda: presets.librosa(16000, n_fft=256, hop_length=100, n_mels=8, pad_mode="symmetric"),
}


@pytest.mark.parametrize("name", FRAMERS)
def test_each_item_of_a_padded_batch_gives_what_it_would_alone(name):
    layer, lengths = FRAMERS[name](), torch.tensor([1600, 401, 960, 1119])
    x = (CLIPS.view(4, 2, -1) + 0.3).requires_grad_()
    out = layer(x, lengths).transpose(2, 3) if "kaldi" in name else layer(x, lengths)
    assert out.isfinite().all()
    for item, (length, count) in enumerate(zip(lengths.tolist(), layer.n_frames(lengths).tolist(), strict=True)):
        alone = layer(x[item, :, :length]).mT if "kaldi" in name else layer(x[item, :, :length])
        assert alone.size(-1) == count == layer.n_frames(length)
        assert (out[item, ..., :count] - alone).abs().max() < 1e-3 * max(alone.abs().max(), 1)
        got, want = (
            torch.autograd.grad(y.square().sum(), x, retain_graph=True)[0] for y in (out[item, ..., :count], alone)
        )
        assert (got - want).norm() <= 0.01 * want.norm() + 1e-3
    assert layer(x, torch.tensor([0, 1, 2, 1600])).isfinite().all()


@pytest.mark.parametrize("lengths", [None, torch.tensor([1600, 500, 900])])
def test_the_loss_s_reductions_and_shapes_of_lengths(lengths):
    x, y = CLIPS[:3].clone().requires_grad_(), CLIPS[3:6]
    mean, total, each = (fb.CochleagramLoss(uneven_bank(), reduction=kind) for kind in ("mean", "sum", "none"))
    sizes = [1600] * 3 if lengths is None else lengths.tolist()
    alone = torch.stack([mean(a[:size], b[:size]) for a, b, size in zip(x, y, sizes, strict=True)])
    assert error(each(x, y, lengths), alone) < 1e-3
    assert error(total(x, y, lengths), alone.sum()) < 1e-3
    assert each(x[:, None], y[:, None], lengths).shape == (3, 1)
    for estimate in (x, x.detach()):
        assert error(mean(estimate[:, None], y[:, None], lengths), mean(estimate, y, lengths)) < 1e-6
    with pytest.raises(ValueError, match="or a beginning of it"):
        mean(x[:, None], y[:, None], torch.tensor([5]))
    with pytest.raises(ValueError, match="reduction must be one of"):
        fb.CochleagramLoss(uneven_bank(), reduction="batchmean")


def test_a_mel_checkpoint_whose_triangles_were_never_made_loads():
    state = torchaudio().transforms.MelSpectrogram(n_mels=8).state_dict() | {"mel_scale.fb": torch.empty(0)}
    layer = fb.GammatoneSpectrogram(n_mels=8)
    want = copy.deepcopy(layer)(CLIPS)
    layer.load_state_dict(state)
    assert torch.equal(layer(CLIPS), want)
