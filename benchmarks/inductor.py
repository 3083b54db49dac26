"""How far each fusion strategy agrees with Inductor, the back end of torch.compile.

python -m benchmarks.inductor                     from the recordings in the tests; needs no torch
python -m benchmarks.inductor --device cuda       likewise, from those of an H100
python -m benchmarks.inductor --record [MODEL]    asks Inductor first; needs torchvision and transformers
python -m benchmarks.inductor --record --device cuda --folder out/cuda
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from benchmarks.inductor_recordings import FOLDERS, Recording, load, save
from reportgen.collector import Job
from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.collect import analyse
from reportgen.collectors.fusion.facts import STRATEGIES
from reportgen.collectors.fusion.hardware import hardware_for
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.prediction import agreement, as_kernels, holders_of

_FILE = Path(__file__).with_name("fusion_models.py")
_VISION = ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16")
TUNED = {name: {"model": name} for name in (*_VISION, "squeezenet1_1", "shufflenet_v2_x0_5")} | {
    "gpt2": {"model": f"{_FILE}:gpt2"},
    "bert": {"model": f"{_FILE}:bert"},
    "llama": {"model": f"{_FILE}:llama", "args": {"length": 128, "num_hidden_layers": 4}},
    "gpt2_eager": {"model": f"{_FILE}:gpt2", "args": {"n_layer": 2, "attn_implementation": "eager"}},
    "bert_eager": {
        "model": f"{_FILE}:bert",
        "args": {"num_hidden_layers": 2, "attn_implementation": "eager"},
    },
}
HELD_OUT = {
    "convnext_tiny": {"model": "convnext_tiny"},
    "googlenet": {"model": "googlenet"},
    "t5": {"model": f"{_FILE}:t5", "args": {"num_layers": 2, "num_decoder_layers": 2}},
    "gpt_neox": {"model": f"{_FILE}:gpt_neox", "args": {"num_hidden_layers": 4}},
}
"""Chosen before the rules of `compile` were written. Whoever tunes on one of them moves it to `TUNED`."""
MODELS = TUNED | HELD_OUT


class Score(NamedTuple):
    operators: int
    unplaced: int
    kernels: int
    predicted_kernels: int
    percents: dict[str, float | None]
    """By strategy, and under `subgraphs` for `compile` with each operator in one kernel only."""


def score(recording: Recording) -> Score:
    preset = "xeon-8480" if recording.made_with.endswith("cpu") else "h100"
    analysis = Analysis("model", recording.trace, FusionOptions(model="recorded", hardware=preset))
    real, hardware = holders_of(recording.kernels), hardware_for(FusionOptions(model="recorded"), ["float32"])
    predictions = {each: as_kernels(analysis.groups(each, hardware)) for each in STRATEGIES}
    predictions |= {"compile": holders_of(analysis.kernels), "subgraphs": predictions["compile"]}
    operators = len(analysis.flow.operators)
    return Score(
        operators,
        operators - len(real),
        len(recording.kernels),
        len(analysis.kernels),
        {name: agreement("compile", analysis.flow, each, real).percent for name, each in predictions.items()},
    )


def record(name: str, device_name: str) -> Recording:
    import torch

    from reportgen.collectors.fusion.inductor import compiled_kernels
    from reportgen.collectors.fusion.replay import replay_of

    device = torch.device(device_name)
    analysis = analyse(FusionOptions(**MODELS[name], device=device_name), Job(Path.cwd()))
    kernels = compiled_kernels(replay_of(analysis.trace, analysis.flow.positions, device), device)
    return Recording(analysis.trace, kernels, f"torch {torch.__version__}, {device_name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, help="by default that of the tests for the device")
    arguments = parser.parse_args()
    folder = arguments.folder or FOLDERS[arguments.device.partition(":")[0]]
    columns = ["model", "operators", "not found", "Inductor's kernels", "predicted", *STRATEGIES, "subgraphs"]
    print("|", " | ".join(columns), "|")
    for name in arguments.models:
        path = folder / f"{name}.jsonl.gz"
        if arguments.record:
            folder.mkdir(parents=True, exist_ok=True)
            save(record(name, arguments.device), path)
        *counts, percents = score(load(path))
        cells = [name, *counts, *(f"{percent:.0f}%" for percent in percents.values())]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
