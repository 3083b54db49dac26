import os
import re
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from reportgen.cli import cli
from reportgen.fusion import partition
from tests.fusion.building import nn, resnet, torch
from tests.support import HOSTILE, run_cli

EVERYTHING = ("--visualize", "--compare", "--compare-visual", "--analyze-balance")
LINEAR = ("--model", "torch.nn:Linear", "--arg", "in_features=8", "--arg", "out_features=2")


def fusion(*arguments, **env):
    quiet = {"NO_COLOR": None, "FORCE_COLOR": None, "COLUMNS": "120"}
    return CliRunner().invoke(cli, ["fusion", *map(str, arguments)], env=quiet | env, catch_exceptions=False)


def test_a_bracket_spans_its_subgraph():
    lines = partition(*resnet(1)).visualize_partitioning(ascii=False).splitlines()
    first = next(place for place, line in enumerate(lines) if line.startswith("layers.0.conv1"))
    column = lines[first].index("┐")
    assert "".join(line[column] for line in lines[first : first + 7]) == "┐┤┤┤┘┐┘"
    assert "#2 Conv_BN_ReLU_Conv_BN, memory-bound" in lines[first]
    assert "Add has another input" in " ".join(
        " ".join(line[column + 1 :].split()) for line in lines[first : first + 5]
    )
    assert lines[-1] == "output"


def test_max_nodes_says_what_it_left_out():
    result = partition(*resnet(1))
    for text in (result.visualize_partitioning(max_nodes=4), result.compare_visual(max_nodes=4)):
        assert "bn1" in text and "conv2" not in text
        assert "and 5 more operators" in text
    with pytest.raises(ValueError, match="max_nodes"):
        result.visualize_partitioning(max_nodes=0)


def test_balance_as_text():
    text = partition(*resnet(2)).analyze_balance()
    assert "minimum 1, maximum 5, mean 3, median 2" in text
    assert re.search(r"Conv_BN_ReLU_Conv_BN +Add_ReLU +2 +6 KiB +[\d.]+ ns +layers.0.bn2 +partly", text)


def test_all_strategies_and_their_table(resnet_archive):
    text = fusion("--model", resnet_archive, "--strategy", "all", *EVERYTHING).output
    assert re.findall(r"subgraphs under (\w+)", text) == ["unfused", "fusion", "epilogue", "compile"]
    assert re.findall(r"^(unfused|fusion|epilogue) +(\d+) ", text, re.MULTILINE) == [
        ("unfused", "22"),
        ("fusion", "7"),
        ("epilogue", "7"),
    ]
    assert "a100 (the default)" in text


@pytest.mark.parametrize("columns", [80, 200])
@pytest.mark.parametrize("ascii_only", [[], ["--ascii"]])
def test_no_line_is_wider_than_the_terminal(resnet_archive, columns, ascii_only):
    text = fusion("--model", resnet_archive, *EVERYTHING, *ascii_only, COLUMNS=str(columns)).output
    assert max(map(cell_len, text.splitlines())) <= columns
    assert text.isascii() == bool(ascii_only)


def test_a_terminal_without_unicode_gets_ascii(resnet_archive):
    done = run_cli("fusion", "--model", resnet_archive, *EVERYTHING, env={"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.isascii() and "+  #2 Conv_BN" in done.stdout and "\\u" not in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("env", "paged", "coloured"),
    [
        ({"LINES": "10"}, True, True),
        ({"LINES": "900"}, False, True),
        ({"LINES": "10", "NO_COLOR": "1"}, True, False),
    ],
)
def test_a_terminal_gets_colour_and_a_pager(resnet_archive, tmp_path, env, paged, coloured):
    import pty
    import subprocess

    pager = tmp_path / "pager"
    pager.write_text("#!/bin/sh\necho PAGED; cat\n", encoding="utf-8")
    pager.chmod(0o755)
    ours, theirs = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    command = [
        sys.executable,
        "-m",
        "reportgen",
        "fusion",
        "--model",
        resnet_archive,
        "--visualize",
        "--max-nodes",
        "9",
    ]
    subprocess.run(
        command,
        stdin=theirs,
        stdout=theirs,
        env=inherited | {"TERM": "xterm", "PAGER": str(pager)} | env,
        check=True,
        timeout=120,
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert ("PAGED" in shown, "\x1b[33m" in shown) == (paged, coloured)


@pytest.mark.parametrize(
    "shape", [["4,8"], ["4", "8"], ["4x8"], ["[4, 8]"], ["(4, 8):float32"], ["input=4,8"]]
)
def test_shapes_as_people_type_them(shape):
    assert "float32[4, 8]" in fusion(*LINEAR, "--input-shape", *shape, "--compare").output


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("H100", "h100: 494 TFLOP/s in tf32"),
        ("peak=2 TFLOP/s, bandwidth=50GB/s, on-chip=1MiB", "custom: 2 TFLOP/s, 50 GB/s"),
    ],
)
def test_hardware(resnet_archive, typed, shown):
    assert shown in fusion("--model", resnet_archive, "--hardware", typed).output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--hardware", "h1000"], 'did you mean "h100"'),
        (["--hardware", "peak=1TFLOP/s"], "bandwidth"),
        (["--hardware", "peak=fast,bandwidth=1"], "312 TFLOP/s"),
        (["--input-shape", "4,-8"], "is not a shape"),
        (["--input-shape", "4.5,8"], "is not a shape"),
        (["--input-shape", "4,8:flaot32"], 'did you mean "float32"'),
        (["--arg", "bias"], "KEY=VALUE"),
        (["--strategy", "all", "--dot", "graph.dot"], "one strategy"),
    ],
)
def test_wrong_usage(arguments, said):
    result = fusion(*LINEAR, *arguments)
    assert result.exit_code == 2 and said in result.output


def test_dot_has_a_cluster_for_each_subgraph_and_every_edge(resnet_archive, tmp_path):
    fusion("--model", resnet_archive, "--dot", tmp_path / "graph.dot")
    text = (tmp_path / "graph.dot").read_text(encoding="utf-8")
    # Each of the 22 operators has one input, and the three adds a second.
    assert (text.count("subgraph cluster_"), text.count(" -> ")) == (7, 25)


def test_dot_does_not_overwrite_the_model(resnet_archive):
    before = resnet_archive.read_bytes()
    assert fusion("--model", resnet_archive, "--dot", resnet_archive).exit_code == 2
    assert resnet_archive.read_bytes() == before


def hostile_partition():
    model = nn.Sequential()
    for name in (*HOSTILE, "ends in \\", "幅の広い名前"):
        model.add_module(name.replace(".", "·")[:5000], nn.Tanh())
    return partition(torch.export.export(model, (torch.zeros(4),)))


def test_names_stay_text_in_the_terminal():
    result = hostile_partition()
    for text in (result.visualize_partitioning(), result.compare_visual(), result.analyze_balance()):
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
        assert max(map(len, text.splitlines())) < 1000


def test_graphviz_reads_the_dot_and_keeps_names_as_text():
    import shutil
    import subprocess

    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=hostile_partition().to_dot().encode(), capture_output=True, check=True
    )
    texts = {
        element.text
        for element in ElementTree.fromstring(drawn.stdout).iter("{http://www.w3.org/2000/svg}text")
    }
    assert {"ends in \\", HOSTILE[1].replace(".", "·"), HOSTILE[6].replace(".", "·")} <= texts


def test_a_training_step_with_its_memory():
    model = (
        "--model",
        "torch.nn:Linear",
        "--arg",
        "in_features=8",
        "--arg",
        "out_features=2",
        "--input-shape",
        "4,8",
    )
    result = fusion(
        *model, "--mode", "train", "--optimizer", "adam", "--set", "device_memory=1 MiB", "--analyze-memory"
    )
    text = " ".join(result.output.split())
    assert "128 MAC" in text and "144 B of optimiser state" in text
    assert "The largest batch that fits in the 1 MiB of a100" in text and "Alive at the peak" in text
