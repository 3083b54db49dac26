"""How models are named, built and traced."""

import sys

import pytest

from reportgen.errors import InputError, ReportgenError
from reportgen.fusion import partition
from tests.fusion.building import Fn, collected, nn, patterns, resnet, torch

INPUTS = [{"shape": [4, 8]}]
SOURCE = """
import torch
from torch import nn

instance = nn.Linear(8, 2)

class Net(nn.Linear):
    def __init__(self, width=2):
        super().__init__(8, width)

def with_tensor():
    return Net(), torch.zeros(4, 8)

def with_keywords():
    return Net(), {"input": torch.zeros(4, 8)}

def huge():
    return nn.Linear(8, 2**37)

class Masked(nn.Linear):
    def __init__(self):
        super().__init__(8, int(torch.tensor([1, 1]).sum()))

class Endless(nn.Module):
    def forward(self, x):
        while x.sum() > 0:  # by value
            x = x - 1

def broken():
    raise KeyError("width")  # in the factory

def quits():
    raise SystemExit(0)

def tied(way):
    # Reading a value rules out a build on the meta device.
    size = int(torch.tensor([4, 4]).sum())
    model = nn.Sequential(*(nn.Linear(size, size, bias=False) for _ in range(3)))
    weight = nn.Parameter(torch.zeros(size, size))
    view = weight.T if way == "viewed" else None
    model[0].weight = weight
    model[1].weight = nn.Parameter(weight.data) if way == "memory" else weight
    weight.requires_grad = way != "frozen"
    return model

number = 3
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my modèls").mkdir()
    (tmp_path / "my modèls" / "net.py").write_text(SOURCE, encoding="utf-8")
    return tmp_path / "my modèls"


def line_of(marker):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if marker in line)


@pytest.mark.parametrize(
    ("model", "options", "width"),
    [
        ("net.py:instance", {"inputs": INPUTS}, 2),
        ("net.py:Net", {"inputs": INPUTS, "args": {"width": 5}}, 5),
        ("net.py:Net", {"inputs": INPUTS, "args": [7]}, 7),
        ("net.py:with_tensor", {}, 2),
        ("net.py:with_keywords", {}, 2),
        ("net.py:Masked", {"inputs": INPUTS}, 2),
        ("net.py:huge", {"inputs": INPUTS}, 2**37),
        ("torch.nn:Linear", {"inputs": INPUTS, "args": [8, 3]}, 3),
        ("torch.nn:LazyLinear", {"inputs": INPUTS, "args": [3]}, 3),
    ],
)
def test_every_way_to_name_a_model(folder, model, options, width):
    metrics = collected(model, folder, **options).metrics
    assert (metrics["macs"], metrics["parameters"]) == (4 * 8 * width, 9 * width)
    assert [path.name for path in folder.iterdir()] == ["net.py"]


def test_dtype_casts_weights_and_inputs(folder):
    single, half = (
        collected("net.py:with_tensor", folder, dtype=dtype).metrics for dtype in ("float32", "float16")
    )
    assert single["fused_bytes"] == 2 * half["fused_bytes"] == 4 * (32 + 18 + 8)


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        ("net.py:Endless", {"inputs": INPUTS}, f"net.py:{line_of('by value')}: RuntimeError: this loop ends"),
        ("net.py:broken", {"inputs": INPUTS}, f"net.py:{line_of('in the factory')}: KeyError"),
        ("net.py:quits", {"inputs": INPUTS}, "SystemExit"),
        ("net.py:Nett", {}, 'did you mean "Net"'),
        ("net.py:number", {}, "is a int"),
        ("net.py:Net", {}, "inputs are not known"),
        ("net.py:Net", {"inputs": [{"shape": [4, 9]}]}, "fails on real tensors too, so check the shapes"),
        ("net.py:Net", {"inputs": INPUTS, "args": {"depth": 1}}, "depth"),
        ("net.py", {}, "as in net.py:build"),
        ("nets.py:Net", {}, 'did you mean "net.py"'),
        ("no_such_package.net:Net", {}, "No module named"),
        ("torch.nn:Identity", {"inputs": INPUTS}, "computes nothing"),
    ],
)
def test_a_mistake_gets_one_line_without_local_folders(folder, model, options, said):
    with pytest.raises(InputError) as raised:
        collected(model, folder, **options)
    assert said in str(raised.value)
    assert "\n" not in str(raised.value) and str(folder) not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_model_file_may_come_from_windows(tmp_path, encoding):
    header = "# coding: cp1252\n" if encoding == "cp1252" else ""
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "net.py").write_text(f"{header}# é{SOURCE}", encoding=encoding, newline="\r\n")
    assert collected("sub\\net.py:with_tensor", tmp_path).metrics["macs"] == 64


@pytest.mark.parametrize(
    ("move", "item_bytes"),
    [
        (".cpu()", 4),
        (".cuda()", 4),
        (".to('cuda:1', torch.float16)", 2),
        (".to(device=torch.device('cpu'), dtype=torch.bfloat16, non_blocking=True)", 2),
    ],
)
@pytest.mark.parametrize("name", ["build", "built"])
def test_a_model_may_move_itself_to_any_device(tmp_path, name, move, item_bytes):
    source = f"""
import torch
def build():
    return torch.nn.Linear(8, 2, bias=False){move}, torch.zeros(4, 8, device="cuda"){move}
built = build()
"""
    (tmp_path / "net.py").write_text(source if name == "built" else source.rpartition("built")[0], "ascii")
    assert collected(f"net.py:{name}", tmp_path).metrics["fused_bytes"] == (16 + 32 + 8) * item_bytes


def test_partition_reads_its_options_as_a_config_does():
    model, x = nn.Linear(8, 2), torch.zeros(4, 8)
    hardware = partition(model, x, hardware={"peak": "40 TFLOP/s", "bandwidth": "1 TB/s"}).facts.hardware
    assert hardware.ridge == 40
    with pytest.raises(ReportgenError, match='did you mean "epilogue"'):
        partition(model, x, strategy="epilog")


def test_a_syntax_error_names_its_line(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef build(:\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"net\.py:2: SyntaxError"):
        collected("net.py:build", tmp_path)


def test_a_model_imports_its_neighbours(folder):
    (folder / "beside_net.py").write_text(SOURCE, encoding="utf-8")
    (folder / "main.py").write_text("from beside_net import with_tensor", encoding="utf-8")
    assert collected(f"{folder.name}/main.py:with_tensor", folder.parent).metrics["macs"] == 64


def test_without_torch_the_error_gives_the_install_command(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install torch"):
        collected("net.py:Net", folder, inputs=INPUTS)


def test_a_model_that_symbolic_tracing_cannot_follow_is_captured_and_says_why():
    capture = partition(Fn(lambda model, x: x.exp() if x.dim() == 2 else x), torch.zeros(4, 8)).facts.capture
    assert capture.method == "eager"
    assert capture.fallback_reason.startswith("test_capture.py:")


def test_a_branch_that_a_proxy_would_take_wrongly_is_noticed():
    model = Fn(lambda model, x: x.exp() if isinstance(x, torch.Tensor) else x.tanh())
    assert patterns(partition(model, torch.zeros(4))) == ["Exp"]


def test_a_live_model_is_left_as_it_was():
    model, example = resnet(1)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    partition(model, example)
    assert model.training
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


def test_graphs_and_programs_give_the_partition_of_their_module():
    from torch.fx.passes.shape_prop import ShapeProp

    model, example = resnet(1)
    block = model.layers.eval()
    traced = torch.fx.symbolic_trace(block)
    with pytest.raises(ReportgenError, match="pass example inputs"):
        partition(traced)
    ShapeProp(traced).propagate(example)
    program = torch.export.export(block, (example,))
    for given in ([traced, example], [traced], [traced.graph], [program], [program, example]):
        assert partition(*given).totals == partition(block, example).totals


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_cannot_be_captured_is_refused_by_name():
    for model, said in [
        (torch.jit.script(nn.Tanh()), "TorchScript"),
        (nn.LazyLinear(2), "lazy"),
        (len, "not a"),
    ]:
        with pytest.raises(ReportgenError, match=said):
            partition(model, torch.zeros(4))
    with pytest.raises(ReportgenError, match="strategy"):
        partition(nn.Tanh(), torch.zeros(4), strategy="best")


@pytest.mark.parametrize("way", ["object", "memory", "viewed", "frozen"])
def test_weights_stay_tied_and_frozen_in_a_model_that_needs_real_constants(folder, way):
    metrics = collected("net.py:tied", folder, args=[way], inputs=INPUTS, mode="train").metrics
    # Three products forward. Backward, one for each trained weight and each input that leads to one.
    assert (metrics["parameters"], metrics["macs"]) == (2 * 64, (4 if way == "frozen" else 8) * 4 * 64)
