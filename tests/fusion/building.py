"""Small models and sections for the fusion tests. Most are collected in this process, which has torch loaded."""

import json
import random
import zipfile

import msgspec
import pytest

import reportgen
from reportgen.collector import Job
from reportgen.collectors.fusion.collect import collect
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.fusion import Partition
from tests.support import ROOT

torch = pytest.importorskip("torch", reason="capturing a model needs torch")
nn = torch.nn

SAMPLES = "configs/inputs/fusion/models.py"


class Fn(nn.Module):
    """A model from a function of itself and its inputs."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def collected(model, base=ROOT, **options):
    return collect(msgspec.convert({"model": str(model), **options}, FusionOptions), Job(base))


def check_answers(case):
    """Checks a case of an expected*.json and gives its report. A worker would spend ten seconds on imports."""
    assert case.keys() <= {
        "name",
        "section",
        "folder",
        "why",
        "metrics",
        "ranges",
        "no_findings",
        "no_errors",
    }
    section = {key: value for key, value in case["section"].items() if key != "collector"}
    report = reportgen.quick(Partition(collected(base=case["folder"], **section).facts))
    (section,) = report.sections
    values = {name: metric.value for name, metric in section.metrics.items()}
    assert {name: values[name] for name in case.get("metrics", {})} == case.get("metrics", {})
    for name, (low, high) in case.get("ranges", {}).items():
        assert low <= values[name] <= high, name
    assert [each for each in section.findings if each.severity == "error"] == []
    assert not {each.code for each in section.findings} & set(case.get("no_findings", ()))
    return report


def patterns(partition):
    return [subgraph.pattern for subgraph in partition.subgraphs]


def counted_macs(model, *args, **kwargs):
    """By torch's own counter, which misses the work of the fused fast paths."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            model.eval()(*args, **kwargs)
    return counter.get_total_flops() // 2


def exported(path, model, *inputs, **options):
    torch.export.save(torch.export.export(model.eval(), inputs, **options), path)
    return path


def rewritten(source, target, change):
    """A copy of an archive whose program has been through `change`, which may edit it or return new bytes."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                content = change(program) or json.dumps(program)
            new.writestr(name, content)
    return target


def nodes_of(program):
    return program["graph_module"]["graph"]["nodes"]


def random_model(seed, steps=24):
    """A graph of 4×8 tensors with forks, joins, slices, in-place operators and several outputs."""
    rng = random.Random(seed)
    operations = [
        lambda model, a, b: model.linear(a),
        lambda model, a, b: model.norm(a),
        lambda model, a, b: a.relu(),
        lambda model, a, b: (a * 2).sigmoid_(),
        lambda model, a, b: a + b,
        lambda model, a, b: a * b,
        lambda model, a, b: (a @ b.t()) @ a,
        lambda model, a, b: a - b.mean(1, keepdim=True),
        lambda model, a, b: torch.cat([a[:, :4], b[:, 4:]], 1),
        lambda model, a, b: nn.functional.max_pool1d(a, 3, 1, 1),
        lambda model, a, b: a.t().contiguous().t(),
    ]
    plan = [(rng.choice(operations), rng.choice([1, 1, 1, 2, 3]), rng.randint(1, 6)) for _ in range(steps)]
    tapped = rng.randrange(1, steps)

    def forward(model, x):
        values = [x] * 6
        for operation, first, second in plan:
            values.append(operation(model, values[-first], values[-second]))
        return values[-1], values[-tapped]

    return Fn(forward, linear=nn.Linear(8, 8), norm=nn.LayerNorm(8)), torch.zeros(4, 8)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + x).relu()


def resnet(blocks=3):
    """A stem and residual blocks, on activations of 1,024 bytes."""
    layers = nn.Sequential(*(Block() for _ in range(blocks)))
    model = Fn(lambda model, x: model.layers(model.stem(x)), stem=nn.Conv2d(4, 4, 1), layers=layers)
    return model, torch.zeros(1, 4, 8, 8)
