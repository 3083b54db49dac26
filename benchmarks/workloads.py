"""The workloads of `benchmarks.record_gains`. They need timm, torchvision and Transformers, and have random weights."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


class Job(NamedTuple):
    build: Callable
    """From the job to its model, its batch, and a function of those two that gives the loss."""
    actions: str
    precision: str = "autocast"
    optimizer: str = "AdamW"
    """Empty for inference."""
    form: str = "default"
    attention: str = "sdpa"
    feed: str = ""
    logs: str = ""
    checkpointed: bool = False
    channels_last: bool = False
    compiled: bool = False
    graph: bool = False
    padded: bool = False
    tf32: bool = False


def loss_of_output(model, batch):
    output = model(batch)
    output = output if isinstance(output, torch.Tensor) else output[0]
    return output.float().square().mean() if torch.is_grad_enabled() else output


def on(make, *shape):
    return lambda job: (make(), torch.randn(shape), loss_of_output)


def from_timm(name, batch, side=224, **keys):
    return on(lambda: timm.create_model(name, **keys), batch, 3, side, side)


def from_torchvision(name, batch, side=224):
    return on(lambda: torchvision.models.get_model(name), batch, 3, side, side)


def pretrained_like(job, name, keys):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**keys, attn_implementation=job.attention))


def encoder(name, shape, **keys):
    return lambda job: (pretrained_like(job, name, keys), torch.randn(shape), loss_of_output)


def language(name, shape, vocabulary, **keys):
    def forward(model, tokens):
        if not torch.is_grad_enabled():
            return model(input_ids=tokens)[0]
        return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    def build(job):
        size = -(-vocabulary // 64) * 64 if job.padded else vocabulary
        return pretrained_like(job, name, keys | {"vocab_size": size}), torch.randint(5, 1000, shape), forward

    return build


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(self.stage, (3, *widths), widths))
        self.up = nn.ModuleList(self.stage(3 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 8, 1)

    @staticmethod
    def stage(before, after):
        halves = [(nn.Conv2d(n, after, 3, 1, 1), nn.BatchNorm2d(after), nn.ReLU()) for n in (before, after)]
        return nn.Sequential(*halves[0], *halves[1])

    def forward(self, x):
        skips = []
        for stage in self.down:
            skips.append(x := stage(functional.max_pool2d(x, 2) if skips else x))
        for stage, skip in zip(self.up, skips[-2::-1], strict=True):
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)


class WordLstm(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, 1024), nn.Linear(1024, words)
        self.lstm = nn.LSTM(1024, 1024, 2, batch_first=True)

    def forward(self, tokens):
        logits = self.head(self.lstm(self.embed(tokens))[0])
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def word_lstm(job):
    return WordLstm(33280 if job.padded else 33278), torch.randint(30000, (64, 70)), lambda run, x: run(x)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(100_000, 64) for _ in range(16))
        self.top = perceptron(256, 1024, 512, 256, 1)

    def forward(self, ids):
        vectors = torch.stack([table(ids[:, index]) for index, table in enumerate(self.tables)], 1)
        return self.top((vectors @ vectors.mT).flatten(1))


def recommender(job):
    return Recommender(), torch.randint(100_000, (8192, 16)), loss_of_output


def perceptron(*widths, activation=nn.ReLU):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


LAYERS = {"num_hidden_layers": 3, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
FLOAT32, INFERENCE = {"precision": "float32"}, {"optimizer": ""}

FIRST = {
    "convnext_train": Job(
        from_timm("convnext_tiny", 64, depths=(1, 1, 3, 1)), "channels_last fused_optimizer compile"
    ),
    "swin_train": Job(
        from_timm("swin_tiny_patch4_window7_224", 64, depths=(2, 2, 2, 1)), "fused_optimizer compile"
    ),
    "efficientnet_float32": Job(
        from_torchvision("efficientnet_b0", 48),
        "channels_last mixed_precision fused_optimizer cuda_graph",
        **FLOAT32,
        optimizer="SGD",
    ),
    "densenet_inference": Job(
        from_torchvision("densenet121", 128),
        "channels_last mixed_precision cuda_graph",
        **FLOAT32,
        **INFERENCE,
    ),
    "unet_train": Job(on(UNet, 16, 3, 256, 256), "channels_last compile", optimizer="Adam", form="fused"),
    "t5_float32": Job(
        language("T5ForConditionalGeneration", (16, 256), 32128, num_layers=2, decoder_start_token_id=0),
        "tf32 mixed_precision fused_optimizer compile",
        **FLOAT32,
    ),
    "neox_eager_attention": Job(
        language("GPTNeoXForCausalLM", (4, 1024), 50277, **LAYERS),
        "fused_attention pad_sizes fused_optimizer compile",
        "bfloat16",
        attention="eager",
    ),
    "qwen_checkpointed": Job(
        language("Qwen3ForCausalLM", (8, 1024), 16000, **LAYERS, num_key_value_heads=4),
        "no_checkpointing fused_optimizer compile",
        checkpointed=True,
    ),
    "distilbert_batch1": Job(
        language("DistilBertModel", (1, 128), 30522),
        "cuda_graph tf32 mixed_precision compile",
        **FLOAT32,
        **INFERENCE,
    ),
    "lstm_words": Job(
        word_lstm,
        "tf32 mixed_precision pad_sizes fused_optimizer remove_syncs",
        **FLOAT32,
        optimizer="SGD",
        logs="item",
    ),
    "recommender": Job(
        recommender, "tf32 mixed_precision fused_optimizer cuda_graph compile", **FLOAT32, optimizer="Adam"
    ),
    "mixer_train": Job(
        on(partial(timm.models.MlpMixer, num_blocks=4, embed_dim=768), 96, 3, 224, 224),
        "pin_memory fused_optimizer compile",
        "bfloat16",
        feed="pageable",
    ),
    "wav2vec_inference": Job(
        encoder("Wav2Vec2Model", (16, 160_000), num_hidden_layers=4),
        "tf32 mixed_precision compile",
        **FLOAT32,
        **INFERENCE,
    ),
    "clip_eager_attention": Job(
        encoder("CLIPVisionModel", (64, 3, 336, 336), **LAYERS, image_size=336, patch_size=14),
        "fused_attention compile",
        "float16",
        **INFERENCE,
        attention="eager",
    ),
    "resnet34_loader": Job(
        from_torchvision("resnet34", 128, 96),
        "loader_workers remove_syncs channels_last fused_optimizer",
        optimizer="SGD",
        feed="loader",
        logs="item",
    ),
}

SECOND = {
    "resnext_train": Job(
        from_torchvision("resnext50_32x4d", 64), "channels_last fused_optimizer cuda_graph", optimizer="SGD"
    ),
    "regnet_inference": Job(
        from_torchvision("regnet_x_1_6gf", 256), "channels_last compile", "float16", **INFERENCE
    ),
    "inception_inference": Job(
        from_timm("inception_v3", 64, 299), "channels_last mixed_precision tf32", **FLOAT32, **INFERENCE
    ),
    "deit_float32": Job(
        from_timm("deit_small_patch16_224", 96, depth=4),
        "tf32 mixed_precision fused_optimizer compile",
        **FLOAT32,
    ),
    "poolformer_train": Job(from_timm("poolformer_s12", 64), "channels_last fused_optimizer compile"),
    "opt_eager_attention": Job(
        language("OPTForCausalLM", (8, 1024), 8190, num_hidden_layers=3),
        "fused_attention pad_sizes fused_optimizer compile",
        attention="eager",
    ),
    "gemma_checkpointed": Job(
        language("GemmaForCausalLM", (8, 1024), 16000, **LAYERS),
        "no_checkpointing fused_optimizer compile",
        "bfloat16",
        checkpointed=True,
    ),
    "bart_float32": Job(
        language("BartForConditionalGeneration", (16, 256), 20001, encoder_layers=2, decoder_layers=2),
        "tf32 mixed_precision fused_optimizer",
        **FLOAT32,
    ),
    "phi_prefill": Job(
        language("PhiModel", (16, 1024), 8000, **LAYERS), "compile cuda_graph", "bfloat16", **INFERENCE
    ),
    "electra_batch1": Job(
        language("ElectraModel", (1, 64), 30522, num_hidden_layers=6),
        "cuda_graph compile",
        "float16",
        **INFERENCE,
    ),
    "gru_float32": Job(
        on(partial(nn.GRU, 512, 1024, 2, batch_first=True), 256, 100, 512),
        "mixed_precision tf32 fused_optimizer pin_memory",
        **FLOAT32,
        feed="pageable",
    ),
    "autoencoder": Job(
        on(partial(perceptron, 3001, 4096, 4096, 512, 4096, 4096, 3001, activation=nn.SiLU), 4096, 3001),
        "tf32 mixed_precision fused_optimizer remove_syncs compile",
        **FLOAT32,
        form="loop",
        logs="item",
    ),
}

SETS = {"first": FIRST, "second": SECOND}
