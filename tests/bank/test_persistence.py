"""A trained layer comes back whole from transformers, safetensors, a meta device and its own file."""

import copy
import io

import pytest
import safetensors.torch
import torch
import transformers
from helpers import error, uneven_bank, uneven_chirps
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import filterbank as fb
from filterbank import Analysis, Cochleagram, Gammachirp, Gammatone, HairCell, Synthesis, presets

pytestmark = pytest.mark.filterwarnings("ignore:.*too thin to invert")
AUDIO, BANDS = [(2, 640)], [(2, 5, 640)]
LAYERS = {
    "aligned": (lambda: fb.Cochleagram(uneven_bank(), align=True), AUDIO),
    "chirped": (lambda: fb.Cochleagram(uneven_chirps(trainable=["order"]), compression="db"), AUDIO),
    "by STFT": (lambda: fb.Gammatonegram(uneven_chirps()), AUDIO),
    "mel": (lambda: fb.GammatoneSpectrogram(8000, 128, n_mels=7), AUDIO),
    "whisper": (lambda: presets.whisper(8, trainable=True), AUDIO),
    "kaldi": (lambda: presets.kaldi(num_mel_bins=6, use_energy=True), AUDIO),
    "librosa": (lambda: presets.librosa(8000, n_fft=128, n_mels=7), AUDIO),
    "analysis": (lambda: fb.Analysis(uneven_bank(), mode="full"), AUDIO),
    "synthesis": (lambda: fb.Synthesis(uneven_bank()), BANDS),
    "inverse": (lambda: fb.InverseAnalysis(fb.Gammatone.tiled(8000, 5, "linear")), BANDS),
    "equalizer": (lambda: fb.Equalizer(uneven_bank(), hop_length=32, delay=50), [*AUDIO, (2, 5, 20)]),
    "strided": (lambda: fb.Analysis(uneven_bank(), stride=8), AUDIO),
    "ear": (lambda: fb.Ear(8000, [30] * 6, level=70), AUDIO),
    "impaired": (lambda: fb.HearingLoss(uneven_bank(), {500: 20, 3000: 50}, level=70, hop_length=16, delay=50), AUDIO),
    "pcen": (lambda: fb.PCEN(5, smoothing=0.2), BANDS),
    "hair cell": (lambda: fb.HairCell(8000), BANDS),
    "cepstrum": (lambda: fb.Cepstrum(5, 3), BANDS),
    "loss": (lambda: fb.CochleagramLoss(uneven_bank()), 2 * AUDIO),
    "auditory loss": (lambda: fb.AuditoryLoss(8000), 2 * AUDIO),
}


class Config(transformers.PretrainedConfig):
    model_type = "hearing"


class Bare(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.head = nn.Linear(2, 2)
        self.post_init()


class Whole(Bare):
    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleDict({name: make() for name, (make, _) in LAYERS.items()})
        self.post_init()


def outputs(model):
    random = torch.Generator().manual_seed(0)
    return {name: model.layers[name](*(torch.rand(s, generator=random) for s in LAYERS[name][1])) for name in LAYERS}


def assert_alike(got, want):
    pairs = zip(outputs(got).items(), outputs(want).values(), strict=True)
    assert [name for (name, a), b in pairs if not error(a, b) < 1e-6] == []


@pytest.fixture(scope="module")
def fresh():
    return Whole(Config())


@pytest.fixture(scope="module")
def trained(fresh):
    """Its leaves, its kernels' lengths and its advances all differ from what the constructors give."""
    model = copy.deepcopy(fresh)
    for part in model.modules():
        if isinstance(part, fb.Gammatone):
            part.assign({"bandwidth": part.bandwidth * 0.8})
            part.raw_order.data += 0.1
        if isinstance(part, fb.PCEN):
            part.raw_alpha.data -= 1
        if getattr(part, "advances", None):
            part.advances[0] += 8
    assert model.layers["aligned"].bank.kernel_size > fresh.layers["aligned"].bank.kernel_size
    return model


def test_from_pretrained_gives_what_was_saved_and_keeps_what_is_frozen(trained, tmp_path):
    trained.save_pretrained(tmp_path)
    loaded = Whole.from_pretrained(tmp_path)
    assert_alike(loaded, trained)
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in trained.parameters()]


def test_a_layer_that_the_checkpoint_lacks_is_a_fresh_one(fresh, tmp_path):
    Bare(Config()).save_pretrained(tmp_path)
    assert_alike(Whole.from_pretrained(tmp_path), fresh)


def test_safetensors(trained, fresh, tmp_path):
    safetensors.torch.save_model(trained, tmp_path / "a.safetensors")
    safetensors.torch.load_model(loaded := copy.deepcopy(fresh), tmp_path / "a.safetensors")
    assert_alike(loaded, trained)


def test_a_model_built_on_the_meta_device(trained, fresh):
    with torch.device("meta"):
        blank = Whole(Config())
    assert {tensor.device.type for tensor in blank.state_dict().values()} == {"meta"}
    assert_alike(copy.deepcopy(blank).to_empty(device="cpu"), fresh)
    blank.load_state_dict(trained.state_dict(), assign=True)
    assert_alike(blank, trained)


def test_reset_parameters_goes_back_to_the_constructor_s_values(trained, fresh):
    model = copy.deepcopy(trained).to_empty(device="cpu")
    leaves = list(model.parameters())
    for name, layer in model.layers.items():
        if name != "auditory loss":
            layer.reset_parameters()
    assert_alike(model, fresh)
    assert all(a is b for a, b in zip(leaves, model.parameters(), strict=True))
    assert all(torch.equal(a, b) for a, b in zip(model.buffers(), fresh.buffers(), strict=True))


def test_an_assigned_buffer_of_another_rate_is_refused():
    with pytest.raises(ValueError, match="saved at 16000 Hz"):
        uneven_bank().stored_sample_rate = torch.tensor(16000)


@pytest.mark.parametrize("name", [name for name in LAYERS if "loss" not in name])
def test_a_file_keeps_the_output_and_what_is_frozen(trained, tmp_path, name):
    layer, inputs = copy.deepcopy(trained.layers[name]).requires_grad_(False), list(map(torch.rand, LAYERS[name][1]))
    layer.save(tmp_path / "a.json")
    loaded = fb.load(tmp_path / "a.json")
    assert torch.equal(loaded(*inputs), layer(*inputs))
    assert not any(leaf.requires_grad for leaf in loaded.parameters())


def test_a_subclass_that_a_file_would_not_give_back_is_refused(tmp_path):
    class Named(fb.Cochleagram):
        pass

    class Doubled(fb.Cochleagram):
        def forward(self, x):
            return 2 * super().forward(x)

    scaled, bank = Named(uneven_bank()), uneven_bank()
    scaled.scale = bank.tilt = nn.Parameter(torch.ones(1))
    for module, words in ((scaled, "scale"), (Doubled(uneven_bank()), "forward"), (bank, "tilt")):
        with pytest.raises(TypeError, match=f"without its own {words}"):
            module.save(tmp_path / "a.json")
    assert not list(tmp_path.iterdir())
    Named(uneven_bank()).save(tmp_path / "a.json")
    assert type(fb.load(tmp_path / "a.json")) is fb.Cochleagram


def model():
    bank = Gammachirp(16000, 3, f_min=900, order=[2.5, 3.5, 5], chirp=[-1, 0.5, 1])
    front = Cochleagram(bank, align=True)
    return nn.Sequential(Analysis(bank, engine="masked"), HairCell(16000), Synthesis(bank, engine="masked"), front)


def averaged(live):
    mean = AveragedModel(live, multi_avg_fn=get_ema_multi_avg_fn(0.9999), use_buffers=True)
    for _ in range(100):
        mean.update_parameters(live)
    return loaded(model(), mean.module.state_dict())


def loaded(module, state, **options):
    module.load_state_dict(state, **options)
    return module


def on_meta():
    with torch.device("meta"):
        return model()


def saved_whole(live):
    torch.save(live, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


def scrambled(live):
    """Sharding wrappers cast, gather and overwrite buffers. All but the start can be made again."""
    for name, buffer in (twin := copy.deepcopy(live)).named_buffers():
        buffer.data = buffer if name.endswith("stored_start") else buffer.to(torch.bfloat16) * 0
    return loaded(model(), twin.state_dict())


COPIES = {
    "averaged": averaged,
    "soup": lambda live: loaded(
        model(), {key: (value + value + value) / 3 for key, value in live.state_dict().items()}
    ),
    "assigned": lambda live: loaded(on_meta(), live.state_dict(), assign=True),
    "emptied": lambda live: loaded(on_meta().to_empty(device="cpu"), live.state_dict()),
    "there and back": lambda live: loaded(copy.deepcopy(live).half().float(), live.state_dict()),
    "retyped": lambda live: copy.deepcopy(live).type(torch.float32),
    "saved whole": saved_whole,
    "scrambled": scrambled,
}


@pytest.mark.parametrize("way", COPIES)
def test_any_way_of_copying_a_module_gives_its_output(way):
    live, x = model(), torch.randn(700)
    assert error(COPIES[way](live)(x), live(x)) < 1e-4


def test_a_state_dict_that_has_drifted_already_loads():
    bank = Gammatone(16000, 4)
    state = bank.state_dict()
    state["stored_sample_rate"] -= 2
    state["stored_form"][3] -= 1
    assert torch.equal(loaded(Gammatone(16000, 4), state).kernels(), bank.kernels())
