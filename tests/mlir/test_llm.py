"""A folder from `llm_convert` as one build."""

import gzip
import math
import re
import shutil

import pytest

from reportgen.pipeline.discover import discover
from tests.mlir.writing import COMPILED, EXAMPLES, codes, errors, only, read, report_of
from tests.support import build_report, build_section, check_evidence, check_page, run_cli

NETS = COMPILED / "llm"
# The sizes that the files declare.
BLOCK_WEIGHTS, EMBEDDING, ACTIVATIONS, CACHE = 430_080, 524_288, 1_314_816, 155_648


def write_build(folder, layers=1):
    """Lays the nets out as `llm_convert` does, with further layers as copies under another number."""
    for source in NETS.glob("*_final.mlir"):
        for layer in range(layers if "block" in source.name else 1):
            name = source.name.replace("_0_", f"_{layer}_")
            net = name.partition("_bm1684x")[0]
            text = re.sub(
                r"(block_(?:cache_)?|layers\.)0\b", rf"\g<1>{layer}", source.read_text(encoding="utf-8")
            )
            (folder / net / net).mkdir(parents=True)
            for path in (folder / net / name, folder / net / net / "final.mlir"):
                path.write_text(text, encoding="utf-8")
    return folder


def log_of(folder, weights=BLOCK_WEIGHTS + EMBEDDING):
    """What `model_tool --info` prints, as far as it is read."""
    lines = ["bmodel version: B.2.2", "chip: BM1684X"]
    for number, path in enumerate(sorted(folder.glob("*/*_final.mlir"))):
        lines += [f"net {number}: [{path.parent.name}]  static", "stage 0, core num: 1"]
        shapes = re.findall(r'"top.Input".*-> tensor<([\dx]+)x[a-z]', path.read_text(encoding="utf-8"))
        lines += [
            f"input: x, [{shape.replace('x', ', ')}], bfloat16, scale: 1, zero_point: 0" for shape in shapes
        ]
    return "\n".join(
        [*lines, f"device mem size: 9 (weight: {weights}, instruct: 2048, runtime: {ACTIVATIONS})"]
    )


def report_on(folder, **options):
    return report_of(folder, search_steps=0, **options)


def values(report):
    return {name: metric.value for name, metric in report.sections[0].metrics.items()}


def bounds(report):
    return {name: metric.only for name, metric in report.sections[0].metrics.items() if metric.only}


def remove(build, *nets):
    for net in nets:
        shutil.rmtree(build / net)


@pytest.fixture
def build(tmp_path):
    return write_build(tmp_path / "out" / "tiny_w4bf16")


def test_twins_count_once_and_without_a_log_the_weights_are_an_upper_bound(tmp_path):
    report = report_on(write_build(tmp_path / "llama", layers=3))
    found, weights = values(report), 3 * BLOCK_WEIGHTS + 2 * EMBEDDING
    names = ("nets", "weight_bytes", "declared_bytes", "io_bytes", "total_bytes")
    assert [found[name] for name in names] == [
        9,
        weights,
        ACTIVATIONS,
        3 * CACHE,
        weights + ACTIVATIONS + 3 * CACHE,
    ]
    section = report.sections[0]
    assert bounds(report) == {"total_bytes": "at_most", "weight_bytes": "at_most"}
    assert section.breakdowns["device_memory"].only == "at_most"
    assert section.breakdowns["device_memory"].values == {
        "weights": weights,
        "activations": ACTIVATIONS,
        "I/O region": 3 * CACHE,
    }
    assert sum(section.breakdowns["io_tensors"].values.values()) == 3 * CACHE
    assert weights * 0.9 < sum(section.breakdowns["layer_weights"].values.values()) <= weights
    assert [(each["name"], each.get("alike", ())) for each in section.data["modules"]][:2] == [
        ("block_0", ["block_1", "block_2"]),
        ("block_cache_0", ["block_cache_1", "block_cache_2"]),
    ]
    html = check_page(report)
    assert (
        "The device needs at most 3.93 MiB" in html and "upper bound" in html and "block_cache_{0–2}" in html
    )


@pytest.mark.parametrize("level", ["beside the nets", "above them"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_log_gives_the_weights(build, level, encoding):
    log = (build if level == "beside the nets" else build.parent) / "model.log"
    log.write_bytes(log_of(build).replace("\n", "\r\n").encode(encoding))
    for folder in (build, build.parent):
        report = report_on(folder)
        assert values(report)["total_bytes"] == BLOCK_WEIGHTS + EMBEDDING + ACTIVATIONS + CACHE
        assert report.sections[0].conditions["size of the weights"] == "model.log" and not bounds(report)
    assert "at most" not in report.html().partition('id="m--modules"')[2][:400]
    assert "Instructions take 2 KiB more" in report.html()


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("[lm_head]", "[vit]", "it does not list `lm_head`"),
        ("net 4: [lm_head]", "", "it does not list `lm_head`"),
        ("[1, 256, 2, 64]", "[1, 512, 2, 64]", "other input shapes for `block_cache_0`"),
        ("BM1684X", "BM1688", "for the chip `bm1688`"),
        ("weight: ", "weight: 9", "does not fit"),
        (f"weight: {BLOCK_WEIGHTS + EMBEDDING}", f"weight: {EMBEDDING - 1}", "does not fit"),
        ("device mem size", "device me", "no line `device mem size`"),
        ("bmodel", "\0\0\0\0\0\0", "cannot be read as text"),
    ],
)
def test_a_log_of_another_build_is_not_believed(build, old, new, why):
    (build / "model.log").write_text(log_of(build).replace(old, new), encoding="utf-8")
    report = report_on(build)
    assert why in only(report.sections[0], "mlir.model_log").message
    assert values(report)["weight_bytes"] == BLOCK_WEIGHTS + 2 * EMBEDDING
    check_evidence(report)


def test_quick_makes_one_section_of_each_build_and_leaves_other_files_apart(build, tmp_path):
    write_build(tmp_path / "other")
    for name in ("a", "b"):
        (tmp_path / "zoo" / name).mkdir(parents=True)
        shutil.copy(EXAMPLES / "segmenter_final.mlir", tmp_path / "zoo" / name / f"{name}_final.mlir")
    sections = discover([str(tmp_path)], tmp_path)
    assert [(each["id"], each["path"]) for each in sections] == [
        ("mlir", "other"),
        ("mlir-2", "out/tiny_w4bf16"),
        ("mlir-3", ["zoo/a/a_final.mlir"]),
        ("mlir-4", ["zoo/b/b_final.mlir"]),
    ]


@pytest.mark.parametrize("typed", [".", "../tiny_w4bf16", "..", "*/*_final.mlir"])
def test_quick_finds_the_build_from_any_working_folder(build, monkeypatch, typed):
    (build.parent / "model.log").write_text(log_of(build), encoding="utf-8")
    monkeypatch.chdir(build)
    (section,) = discover([typed], build)
    built = build_section(section | {"search_steps": 0}, base=build)
    assert (built.metrics["nets"].value, built.metrics["weight_bytes"].value) == (
        5,
        BLOCK_WEIGHTS + EMBEDDING,
    )


def test_nets_in_one_folder_are_one_build_but_variants_of_a_net_are_not(tmp_path):
    assert [len(each["path"]) for each in discover([str(NETS)], NETS)] == [5, 1]
    for variant in ("w4", "w8"):
        shutil.copy(NETS / "cache_4096.mlir", tmp_path / f"block_cache_0_bm1684x_{variant}_final.mlir")
    assert len(discover([str(tmp_path)], tmp_path)) == 2


def test_packed_nets_are_read(build):
    for path in list(build.rglob("*.mlir")):
        path.with_suffix(".mlir.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    (section,) = discover([str(build)], build.parent)
    assert build_section(section, base=build.parent).metrics["nets"].value == 5


@pytest.mark.parametrize("damage", ["cut off", "not compiled"])
def test_a_net_that_is_damaged_or_did_not_compile_is_an_error(build, damage):
    if damage == "cut off":
        (build / "lm_head" / "lm_head" / "final.mlir").write_text("module @lm_h", encoding="utf-8")
    else:
        shutil.rmtree(build / "lm_head")
        (build / "lm_head").mkdir()
        shutil.copy(COMPILED / "lstm_topk_top.mlir", build / "lm_head" / "lm_head.mlir")
    (section,) = discover([str(build)], build.parent)
    report = build_report(section, base=build.parent)
    ((code, subject),) = errors(report.sections[0])
    assert code == "mlir.unreadable" and "lm_head" in subject
    # The other copy of a net that was cut off still gives its figures.
    assert ("total_bytes" in values(report)) == (damage == "cut off")
    check_evidence(report)


@pytest.mark.parametrize(
    "gone", [["block_1", "block_cache_1"], ["block_cache_2"], ["embedding"], ["lm_head"]]
)
def test_with_a_net_missing_the_total_is_too_low_and_without_a_log_unknown(tmp_path, gone):
    build = write_build(tmp_path / "llama", layers=3)
    weights = 3 * BLOCK_WEIGHTS + EMBEDDING
    log = log_of(build, weights)
    remove(build, *gone)
    report = report_on(build)
    assert all(f"`{net}`" in only(report.sections[0], "mlir.missing_net").message for net in gone)
    assert not {"total_bytes", "weight_bytes", "saving_bytes"} & values(report).keys()
    assert bounds(report)["io_bytes"] == bounds(report)["overlaps"] == "at_least"
    assert "What the device needs is unknown" in report.html()
    check_evidence(report)

    (build / "model.log").write_text(log, encoding="utf-8")
    report = report_on(build)
    caches = 3 - sum("cache" in net for net in gone)
    assert values(report)["total_bytes"] == weights + ACTIVATIONS + caches * CACHE
    assert bounds(report)["total_bytes"] == "at_least" and "weight_bytes" not in bounds(report)
    assert f"`{gone[0]}`" in report.sections[0].metrics["total_bytes"].only_because
    assert "The device needs at least" in check_page(report)
    assert {each.only for each in report.sections[0].breakdowns.values()} == {"at_least"}


def test_the_final_norm_shows_that_the_last_layer_is_missing(tmp_path):
    build = write_build(tmp_path / "llama", layers=2)
    for path in [*build.glob("block_0/**/*.mlir"), *build.glob("block_cache_0/**/*.mlir")]:
        text = path.read_text(encoding="utf-8")
        path.write_text(text.replace("model.norm", "model.layers.0.norm"), encoding="utf-8")
    remove(build, "embedding", "embedding_cache")  # As with `--embedding_disk`.
    assert "mlir.missing_net" not in codes(report_on(build).sections[0])
    remove(build, "block_1", "block_cache_1")
    assert "every layer after layer 0" in only(report_on(build).sections[0], "mlir.missing_net").message
    remove(other := write_build(tmp_path / "other"), "block_0", "block_cache_0")
    assert "lacks every layer," in only(report_on(other).sections[0], "mlir.missing_net").message


def test_the_log_of_a_heavier_build_is_not_believed_when_a_layer_is_missing(tmp_path):
    build = write_build(tmp_path / "llama", layers=3)
    (build / "model.log").write_text(log_of(build, 7 * BLOCK_WEIGHTS + 3 * EMBEDDING), encoding="utf-8")
    remove(build, "block_1")
    assert {"mlir.model_log", "mlir.missing_net"} <= set(codes(report_on(build).sections[0]))


def test_an_unreadable_file_among_other_models_makes_the_figures_too_low(tmp_path):
    (tmp_path / "zoo").mkdir()
    shutil.copy(EXAMPLES / "segmenter_final.mlir", tmp_path / "zoo")
    (tmp_path / "zoo" / "cut_final.mlir").write_text("module @cu", encoding="utf-8")
    found = bounds(report_on(tmp_path / "zoo"))
    assert found["total_bytes"] == found["weight_bytes"] == found["peak_live_bytes"] == "at_least"


def test_device_memory_says_whether_the_build_fits(build):
    def verdict(size):
        report = report_on(build, device_memory=size)
        check_evidence(report)
        return [(each.severity, each.code) for each in report.sections[0].findings if "fit" in each.code]

    need = BLOCK_WEIGHTS + EMBEDDING + ACTIVATIONS + CACHE
    too_small, unknown = [("error", "mlir.does_not_fit")], [("warning", "mlir.may_not_fit")]
    # Only the log tells whether `lm_head` is tied to the embedding.
    assert [verdict(size) for size in (need - 1, need, need + EMBEDDING)] == [too_small, unknown, []]
    (build / "model.log").write_text(log_of(build), encoding="utf-8")
    assert [verdict(size) for size in (need + 2047, need + 2048)] == [too_small, []]
    assert (
        "The build fits in the device, which holds 4 MiB: it needs 2.31 MiB."
        in report_on(build, device_memory="4 MiB").html()
    )
    remove(build, "block_cache_0")
    assert verdict("8 GiB") == unknown


@pytest.mark.parametrize("name", ["segmenter_final.mlir", "segmenter.mlir"])
def test_loose_files_beside_a_build_are_not_dropped(build, name):
    for folder in (build.parent, build):
        loose = shutil.copy(EXAMPLES / "segmenter_final.mlir", folder / name)
        assert values(report_on(folder))["nets"] == 6
        (folder / "accuracy_results.json").write_text('{"accuracy": 0.75}', encoding="utf-8")
        (build / "lm_head" / "lm_head.bmodel.json").write_text('{"flops": 5}', encoding="utf-8")
        sections = build_report(*discover([str(folder)], folder), base=folder).sections
        found = [(each.collector, each.metrics.get("nets")) for each in sections]
        assert sorted((kind, nets and nets.value) for kind, nets in found) == [
            ("metrics", None),
            ("mlir", 1),
            ("mlir", 5),
        ]
        loose.unlink()


def test_a_folder_of_several_builds_asks_which(build):
    write_build(build.with_name("tiny_w8bf16"))
    assert "several builds, such as tiny_w4bf16 and tiny_w8bf16" in report_on(build.parent).sections[0].error


def test_a_net_with_a_fault_is_not_folded_into_its_likes(tmp_path):
    build = write_build(tmp_path / "llama", layers=3)
    for path in (build / "block_cache_2").rglob("*.mlir"):
        text = path.read_text(encoding="utf-8")
        path.write_text(text.replace("neuron_size = 20480", "neuron_size = 16384"), encoding="utf-8")
    report = report_on(build, capacity=20_000)
    found = errors(report.sections[0])
    assert {subject.partition(":")[0] for code, subject in found if code == "mlir.out_of_region"} == {
        "block_cache_2"
    }
    assert ("mlir.capacity", "block_1: activations") in found
    for finding in report.sections[0].findings:
        if finding.severity == "error" and not finding.stands_for:
            assert finding.message.startswith(f"In `{finding.subject.partition(':')[0]}`: ")
    check_evidence(report)


def test_same_addr_can_name_its_nets(build):
    for path in (build / "block_cache_0").rglob("*.mlir"):
        text = path.read_text(encoding="utf-8")
        source = re.search(r'"top.Input".*-> tensor<1x1x256xbf16, (\d+)', text)[1]
        output = re.search(r"-> \(tensor<1x1x256xbf16, (\d+)", text)[1]
        path.write_text(text.replace(output, source), encoding="utf-8")

    def found(**options):
        section = report_on(build, **options).sections[0]
        return section.error or [
            code for code in codes(section) if code in ("mlir.same_addr", "mlir.input_overwritten")
        ]

    assert found() == found(same_addr={"lm_head": "0:0"}) == ["mlir.same_addr"]
    assert found(same_addr={"block_cache_*": "0:0"}) == found(same_addr="0:0,3:1") == []
    assert found(same_addr={"block_cache_*": ""}) == ["mlir.input_overwritten"]
    assert 'no net is named "lm_haed"; did you mean "lm_head"' in found(same_addr={"lm_haed": "0:0"})
    assert "no input 1 or no output 0" in found(same_addr={"lm_head": "1:0"})
    assert "no input 0 or no output 1" in found(same_addr={"lm_head": "0:1"})


def test_a_cache_that_grows_shows_in_a_diff(tmp_path):
    old = report_of(next(NETS.glob("block_cache_0*"))).save(tmp_path / "old.html")
    new = report_of(NETS / "cache_4096.mlir").save(tmp_path / "new.html")
    shown = " ".join(run_cli("diff", old, new).stdout.split())
    assert re.search(r"152 KiB → 2\.03 MiB \S+ I/O region", shown) and "history_k" in shown


def test_the_io_region_and_l2_have_figures_only_where_they_exist():
    cache = read(NETS / "cache_4096.mlir")
    assert cache.breakdowns["io_tensors"].values["history_k"] == 4096 * 2 * 64 * 2
    assert (cache.metrics["l2_bytes"], cache.metrics["total_bytes"]) == (None, 1_413_120 + 20_480 + 2_129_920)
    path = COMPILED / "views_bm1690.mlir"
    found = read(path)
    ends = [
        int(address) + int(bits) // 8 * math.prod(map(int, shape.split("x")))
        for shape, bits, address in re.findall(
            r"<([\dx]+)xf(\d+), (334\d{11}) ", path.read_text(encoding="utf-8")
        )
    ]
    assert (found.metrics["io_bytes"], found.metrics["l2_bytes"]) == (None, max(ends) - 0x1E6980000000)
    assert (
        sum(found.breakdowns["l2_tensors"].values.values())
        == found.facts.modules[0].regions[1].peak_live_bytes
    )
    assert 'id="m--m0-l2-chart"' in check_page(report_of(path))
    assert 'id="m--m0-io-chart"' in check_page(report_of(NETS / "cache_4096.mlir"))


def test_the_52_nets_of_a_real_build_make_a_small_page(shared):
    folder = shared / "mlir" / "public" / "qwen3.5_2b"
    report = build_report(*discover([str(folder)], folder.parent), base=folder.parent)
    (section,) = report.sections
    assert len(report.html().encode()) < 2_000_000 and codes(section) == ["mlir.same_addr"]
    assert section.metrics["total_bytes"].value == 2_404_388_864 + 95_645_696 + 35_733_504
    assert "block_{0–2, 4–6, 8–10, 12–14, 16–18, 20–22}" in report.html()


def test_without_its_log_the_real_build_gives_the_upper_bound(shared, tmp_path):
    for path in (shared / "mlir" / "public" / "qwen3.5_2b").glob("*/"):
        if path.is_dir():
            (tmp_path / path.name).symlink_to(path)
    assert values(report_on(tmp_path))["weight_bytes"] == 3_421_507_584


@pytest.mark.parametrize("layer", [7, 23])
def test_a_missing_layer_of_the_real_build_is_noticed_without_its_log(shared, tmp_path, layer):
    for path in (shared / "mlir" / "public" / "qwen3.5_2b").glob("*/"):
        if path.is_dir() and not path.name.endswith(f"_{layer}"):
            (tmp_path / path.name).symlink_to(path)
    report = report_on(tmp_path)
    assert "total_bytes" not in values(report) and "mlir.missing_net" in codes(report.sections[0])
