"""The grammar, and what is said about files that do not follow it."""

import gzip
import re

import pytest

from reportgen.collector import Job
from reportgen.collectors.mlir.collect import collect
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.core.limits import Limits
from reportgen.errors import InputError, LimitError
from reportgen.pipeline.discover import discover
from tests.mlir.writing import (
    COMPILED,
    EXAMPLES,
    PAGE,
    START,
    at,
    errors,
    inner,
    module,
    op,
    outer,
    read,
    save,
    tensors,
)
from tests.support import build_section, run_cli

SMALL = module(op("a", "tpu.Relu", "x", at(1)), pages=2, returns="a")


@pytest.mark.parametrize(
    ("described", "size"),
    [
        ("2x3xf32", 24),
        ("f32", 4),
        ("5xbf16", 10),
        ("5xsi8", 5),
        ("5xui16", 10),
        ("5xi4", 3),
        ("9xi1", 2),
        ("5xf8E4M3FN", 5),
        ("5xf4E2M1FN", 3),
        ("5x!quant.uniform<i8:f32, 0.027:-19>", 5),
        ("5x!quant.uniform<u4<0:15>:f32, 1.5e-2>", 3),
        ("2x3x!quant.uniform<i16:f32:0, {0.1:2,0.2}>", 12),
        ("5x!quant.calibrated<f32<-3.0:4.0>>", 20),
        ("5x!quant.calibrated<f8E5M2<-3.0:4.0>>", 5),
    ],
)
def test_the_size_of_a_type(collected, described, size):
    result = f"tensor<{described}, {START + PAGE} : i64>"
    found = tensors(collected(module(op("a", "tpu.Cast", "x", result), pages=2, returns="a")))["a"]
    assert (found.size_bytes, found.address) == (size, START + PAGE)


@pytest.mark.parametrize("described", ["?x4xf32", "4x!new.kind<3>"])
def test_a_size_that_the_type_does_not_give_is_unknown(collected, described):
    found = collected(
        module(op("a", "tpu.Cast", "x", f"tensor<{described}, {START} : i64>"), pages=2, returns="a")
    )
    assert [each.code for each in found.findings] == ["mlir.unknown_size"]
    assert found.metrics["peak_live_bytes"] is None and found.metrics["declared_bytes"] == 2 * PAGE


def test_unknown_ops_and_nested_attributes_are_no_error(collected):
    attributes = (
        r'a = {b = [{c = "}]>\" // "}], d = #new.x<y = <1, [2]>>}, unit, m = affine_map<(d0) -> (d0)>, '
        "s = affine_set<(d0) : (d0 >= 0)>, w = dense<[[1.0, -2.0]]> : tensor<1x2xf32>"
    )
    lines = [op("a", "new.Thing", "x", at(1), attributes), '"new.Marker"() : () -> ()', "new.note %a : none"]
    found = collected(module(*lines, op("b", "tpu.Relu", "x", at(2)), pages=3, returns="b"))
    assert not errors(found)
    assert [(each.first_step, each.last_step) for each in map(tensors(found).get, "ab")] == [(1, 3), (4, 4)]


def test_results_are_named_by_a_fused_location(collected):
    text = module(
        f'%5:2 = "tpu.Two"(%x) : (none) -> ({at(1)}, {at(2)}) loc(#both)',
        f'%values, %none, %indices = "tpu.TopK"(%5#1) : (none) -> ({at(3)}, none, {at(4)}) loc(fused["v", "n", "i"])',
        pages=5,
        returns="indices",
    )
    found = tensors(
        collected(f'#loc1 = loc("caf\\C3\\A9")\n{text}#loc2 = loc("b")\n#both = loc(fused[#loc1, #loc2])')
    )
    assert [(name, each.value, each.location, each.line, each.last_step) for name, each in found.items()][
        1:
    ] == [
        ("café", "%5#0", "#loc1", 6, 1),
        ("b", "%5#1", "#loc2", 6, 2),
        ("v", "%values", "", 7, 2),
        ("i", "%indices", "", 7, 2),
    ]


def test_the_wholly_generic_form_is_read(collected):
    text = f"""
    "builtin.module"() <{{sym_name = "net"}}> ({{
      "func.func"() <{{function_type = (none) -> none, sym_name = "main"}}> ({{
      ^bb0(%arg0: none):
        {op("x", "top.Input", "arg0", at(0))}
        %1 = "func.call"(%x) <{{callee = @sub}}> : (none) -> none
        "func.return"(%1) : (none) -> ()
      }}) : () -> ()
      "func.func"() ({{
      ^bb0(%arg0: none):
        {op("a", "tpu.Relu", "arg0", at(1, 2))}
        "func.return"(%a) : (none) -> ()
      }}) {{sym_name = "sub"}} : () -> ()
    }}) {{module.neuron_addr = {START} : i64, module.neuron_size = {3 * PAGE} : i64}} : () -> ()
    """
    found = collected(text)
    assert found.metrics["peak_live_bytes"] == 3 * PAGE and tensors(found)["a"].role == "output"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", ' // a remark: } "\n\n'),
        lambda text: text.replace(" : (", "\n\t: (").replace(" -> ", "\n->\n"),
        lambda text: text.replace("\n", " "),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["windows", "powershell", "comments", "wrapped", "one line", "gzip"],
)
def test_how_a_file_was_saved_changes_no_figure(collected, saved):
    path = EXAMPLES / "segmenter_final.mlir"
    assert collected(saved(path.read_text(encoding="utf-8"))).metrics == read(path).metrics


def test_several_modules_are_each_drawn_with_weights_and_overlaps_summed(collected):
    first = inner(op("a", "tpu.Conv2D", "x", at(0)), pages=9, returns="a")
    second = inner(
        op("a", "tpu.Relu", "x", at(0, 3)), pages=3, returns="a", attributes=", module.device_id = 1"
    )
    found = collected(outer(first, second))
    names = ("declared_bytes", "peak_live_bytes", "weight_bytes", "overlaps")
    assert [found.metrics[name] for name in names] == [9 * PAGE, 3 * PAGE, 32 * PAGE, 2]
    assert all(each.regions for each in found.facts.modules)
    assert [subject for _, subject in errors(found)] == [f"net, device {n}, step 0: x and a" for n in (0, 1)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tpu.Relu"(%x)', '"tpu.Relu"(%y)', "5:17: %y is used but not defined"),
        ('"tpu.Relu"(%x)', '"tpu.Relu"(%x', "5:20: expected ',' or ')', found '{'"),
        ("(%x) {}", "(%x) {a = [1}", "5:28: '}' does not close the '[' on line 5"),
        ('loc("a")', 'loc("a)', "5:73: this string is not closed"),
        ("%a = ", "%a:2 = ", "5:1: this op names 2 results but types 1"),
        ("%a = ", "%a § ", "5:4: the character '\\xa7' does not belong here"),
        ("@main", "@other", "2:1: this module has no function @main"),
        ("return %a", "%r = call @gone() : () -> none\nreturn %a", "6:1: @gone is called but not defined"),
        ("return %a", "call @main(%a) : (none) -> none\nreturn %a", "6:1: @main calls itself"),
        ("\n}\n\n}\n}\n", "\n", "3:42: the file ends before this '{' is closed"),
    ],
)
def test_a_broken_file_gets_line_and_column(collected, old, new, message):
    with pytest.raises(InputError) as raised:
        collected(SMALL.replace(old, new))
    assert str(raised.value).startswith(f"final.mlir:{message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"ML\xefR\x01", "bytecode"),
        (b"PK\x03\x04\0\0", "not UTF-8 text"),
        (gzip.compress(b"module {}" * 999, mtime=0)[:-9], "gzip data is cut off"),
        (b"// x", "no MLIR module"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(collected, content, message):
    with pytest.raises(InputError, match=message):
        collected(content)


@pytest.mark.parametrize(
    ("name", "state", "instead"),
    [
        ("rnn.mlir", "TOP_F32", "rnn_<chip>_<mode>_final.mlir"),
        ("rnn_bm1688_f16_tpu.mlir", "TPU_LOWERED", "rnn_bm1688_f16_final.mlir"),
        ("rnn_bm1688_f16_tpu_opt.mlir", "TPU_LOWERED", "rnn_bm1688_f16_final.mlir"),
    ],
)
def test_an_earlier_stage_names_the_file_to_use(tmp_path, name, state, instead):
    save(
        tmp_path,
        (COMPILED / "lstm_topk_top.mlir").read_text(encoding="utf-8").replace("TOP_F32", state),
        name,
    )
    done = run_cli("quick", name, "-o", "r.html", cwd=tmp_path)
    assert done.returncode == 3
    assert f"no addresses yet; use {instead}" in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("before", "damage", "message"),
    [
        (r'"tpu\.\w+"\(%.* : \(', "tensor<1xf32, -4 : i64>, ", "beyond any memory"),
        (r'"tpu\.\w+"\(%.* : \(', "tensor<999999999x999999999x999999999xf32>, ", "beyond any memory"),
        (r"func @main\(", "%more: none loc(#gone), ", "#gone is not defined"),
    ],
)
def test_damage_is_found_also_where_nothing_is_read_from(collected, before, damage, message):
    text = (COMPILED / "same_addr.mlir").read_text(encoding="utf-8")
    place = re.search(before, text).end()
    line = text.count("\n", 0, place) + 1
    with pytest.raises(InputError, match=rf"final\.mlir:{line}:\d+: .*{message}"):
        collected(text[:place] + damage + text[place:])


def test_a_file_cut_off_anywhere_in_its_table_of_locations_is_refused(collected):
    text = (COMPILED / "same_addr.mlir").read_text(encoding="utf-8").rstrip()
    for end in range(text.rindex("} loc(#loc)") + len("} loc(#loc)"), len(text)):
        with pytest.raises(InputError, match=r"final\.mlir:\d+:\d+: "):
            collected(text[:end])
    with pytest.raises(InputError, match=r"#loc\d+ is not defined, so the file is cut off"):
        collected(text[: text.rindex("\n")])


def test_a_packed_file_is_found_in_a_folder_and_by_quick(tmp_path):
    save(tmp_path, gzip.compress(SMALL.encode()), "net_final.mlir.gz")
    save(tmp_path, (COMPILED / "lstm_topk_top.mlir").read_bytes(), "net.mlir")
    (found,) = discover([str(tmp_path)], tmp_path)
    for section in (found, {"collector": "mlir", "path": "."}):
        built = build_section(section, base=tmp_path)
        assert [each.path for each in built.inputs] == ["net_final.mlir.gz"]
        assert built.metrics["peak_live_bytes"].value == 2 * PAGE


def test_one_unreadable_file_among_several_is_an_error_beside_the_figures(tmp_path):
    save(tmp_path, SMALL, "a_final.mlir")
    save(tmp_path, SMALL[:200], "b_final.mlir")
    save(tmp_path, (COMPILED / "lstm_topk_top.mlir").read_bytes(), "earlier.mlir")
    section = build_section({"collector": "mlir", "path": "."}, base=tmp_path)
    assert errors(section) == [("mlir.unreadable", "b_final.mlir")]
    assert section.metrics["peak_live_bytes"].value == 2 * PAGE


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        (SMALL, {"loaded_bytes": 100}),
        (gzip.compress(b" " * 10**7, mtime=0), {"loaded_bytes": 10**5}),
        (SMALL, {"items": 3}),
        (SMALL.replace("{}", "{a = " + "[" * 10**6 + "}"), {}),
        ("module {" * 10**5, {}),
    ],
    ids=["size", "unpacked size", "operations", "brackets", "regions"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, limits):
    job = Job(tmp_path, [save(tmp_path, text)], limits=Limits(**limits))
    with pytest.raises(LimitError, match=f"the limit {next(iter(limits), 'nesting')}"):
        collect(MlirOptions(path=("final.mlir",)), job)


def test_calls_that_double_at_every_level_are_refused(collected):
    functions = [f"func.func @f{n}() {{\n" + f"call @f{n + 1}() : () -> ()\n" * 2 + "}" for n in range(60)]
    more = "\n".join([*functions, "func.func @f60() {}"])
    with pytest.raises(InputError, match="call each other over and over"):
        collected(module("call @f0() : () -> ()", pages=1, returns="x", more=more))


@pytest.mark.parametrize(
    "path",
    [*sorted(COMPILED.glob("*_bm*.mlir")), EXAMPLES / "segmenter_final.mlir"],
    ids=lambda path: path.stem,
)
def test_a_line_that_is_read_in_one_match_gives_what_its_tokens_give(collected, path):
    text = path.read_text(encoding="utf-8")
    # With another space after each `=`, no line has the usual form.
    assert collected(text, search_steps=0) == collected(text.replace(" = ", " =  "), search_steps=0)
