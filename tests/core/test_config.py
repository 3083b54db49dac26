import codecs

import jsonschema
import pytest
import yaml

from reportgen import ConfigError
from reportgen.config import load_config
from reportgen.config.schema import config_schema
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("probe")

PLAIN = """\
title: Nächtlich
fail_on: warning
sections:
  - id: one
    collector: probe
    size: 512 MiB
    flag: true
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_config(content):
        path = tmp_path.joinpath("config.yaml")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path.relative_to(tmp_path))

    return read_config


@pytest.fixture
def mistakes(read):
    def read_mistakes(content):
        with pytest.raises(ConfigError) as caught:
            read(content)
        return list(caught.value.mistakes)

    return read_mistakes


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.encode("utf-16-le"),
        PLAIN.encode("utf-16-be"),
        PLAIN.encode("utf-32"),
        PLAIN.replace("\n", " \t\n"),
        PLAIN.replace(": ", ":\t"),
        PLAIN.replace(" ", "\u00a0"),
        PLAIN.replace("probe", "Probe").replace("warning", "WARNING"),
        PLAIN.replace("512 MiB", "512MiB"),
        PLAIN.replace("512 MiB", "0.5 gib"),
        PLAIN.replace("512 MiB", "536,870,912"),
        PLAIN.replace("fail_on", "Fail-On").replace("true", "yes"),
        "---\n" + PLAIN + "...\n",
    ],
    ids=lambda content: "",
)
def test_a_config_reads_the_same_however_it_was_saved_or_typed(read, content):
    config = read(content)
    (section,) = config.sections
    assert (config.settings.title, config.settings.fail_on) == ("Nächtlich", "warning")
    assert (section.collector_name, section.options.size, section.options.flag) == ("probe", 2**29, True)


def test_every_mistake_is_reported_at_once_with_its_line(mistakes):
    found = mistakes(
        "titel: x\n"
        "fail_on: eror\n"
        "fail_on: never\n"
        "sections:\n"
        "  - {id: a, collector: kinteo}\n"
        "  - {id: b, collector: probe, sise: 1}\n"
        "  - {id: b, collector: probe}\n"
        "  - {id: c, collector: probe, size: 3 parsecs, count: -1}\n"
        "  - {id: d, collector: mlir}\n"
        "  - {id: e, collector: probe, beside: bb}\n"
    )
    wanted = [
        (1, 'unknown key "titel"; did you mean "title"?'),
        (2, 'did you mean "error"?'),
        (3, 'duplicate key "fail_on" (first on line 2)'),
        (5, 'unknown collector "kinteo"; did you mean "kineto"?'),
        (6, 'did you mean "size"?'),
        (7, 'duplicate section id "b" (first at config.yaml:6)'),
        (8, '"3 parsecs" is not a quantity of bytes'),
        (8, "must be at least 0"),
        (9, '"path" is missing'),
        (10, 'no probe section has the id "bb"; did you mean "b"?'),
    ]
    assert len(found) == len(wanted), found
    for mistake, (line, words) in zip(found, wanted, strict=True):
        assert mistake.startswith(f"config.yaml:{line}: ") and words in mistake


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "config.yaml:1: the config is empty"),
        ("title: x\n", '"sections" must list at least one'),
        ("- a\n- b\n", "must be `key: value` pairs"),
        ("sections:\n\t- {collector: probe}\n", "indent with spaces, not tabs"),
        ("sections:\n  - collector: probe\n    path: *.json\n", "starts with * in quotes"),
        ('output: "C:\\out\\report.html"\n', "single quotes"),
        (f"```yaml\n{PLAIN}```\n", "remove the ``` lines"),
        ("title: a: b\n", "config.yaml:1: not valid YAML"),
        ("title: caf\xe9\n".encode("latin-1"), "config.yaml:1: this is not UTF-8"),
        ("title: \x07\n", "U+0007"),
        (b"\x1f\x8b\x08\x00", "reportgen quick"),
        ('{"traceEvents": []}', "this is a trace, not a config"),
        ("accent: #ff0000\n" + PLAIN, "put the colour in quotes"),
        (PLAIN.replace("512 MiB", "1,5 MiB"), "write decimals with a point"),
        (PLAIN.replace("id: one", "id: a.b"), "write something like train-step"),
        ("logo: absent.png\n" + PLAIN, "logo: absent.png: no such file"),
        ("templates: absent\n" + PLAIN, "absent is not a folder"),
    ],
)
def test_a_wrong_config_is_told_what_to_do(mistakes, content, words):
    assert any(words in mistake for mistake in mistakes(content))


def test_yaml_tags_run_nothing(mistakes, tmp_path):
    found = mistakes("note: !!python/object/apply:os.mkdir [made]\n" + PLAIN)
    assert "YAML tags are not supported" in found[0]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("typed", ["1.10", "no", "007", "2026-01-31", "1e3", "12:30"])
def test_text_that_yaml_would_convert_stays_text(read, typed):
    assert read(PLAIN.replace("Nächtlich", typed)).settings.title == typed


def test_environment_variables_fill_in_with_defaults(read, monkeypatch):
    monkeypatch.setenv("WHO", "a: [b, #c")
    monkeypatch.setenv("BLANK", "")
    monkeypatch.setenv("N", "7")
    config = read(
        "title: ${WHO} ${NOT_SET:-local} ${BLANK:-filled} <${BLANK-kept}> $${WHO} $WHO\n"
        "sections: [{collector: probe, count: ${N}, size: ${NOT_SET:-1 KiB}}]\n"
    )
    assert config.settings.title == "a: [b, #c local filled <> ${WHO} $WHO"
    assert (config.sections[0].options.count, config.sections[0].options.size) == (7, 1024)


def test_an_unset_variable_is_a_mistake_but_not_in_a_comment(mistakes):
    (mistake,) = mistakes("# ${NOR_THIS}\n" + PLAIN.replace("Nächtlich", "${NOT_SET}"))
    assert mistake.startswith("config.yaml:2: title: the environment variable NOT_SET is not set")


def test_anchors_and_merges_share_options(read):
    config = read(
        "x-common: &common {collector: probe, count: 3}\n"
        "sections:\n  - {<<: *common, id: a}\n  - {<<: *common, id: b, count: 4}\n"
    )
    assert [(each.id, each.options.count) for each in config.sections] == [("a", 3), ("b", 4)]


def test_an_alias_that_contains_itself_is_refused(mistakes):
    assert "exceeds the limit nesting" in mistakes("x-a: &a [*a]\n" + PLAIN)[0]


def test_the_config_wins_over_the_environment_for_a_limit(read, monkeypatch):
    monkeypatch.setenv("REPORTGEN_MAX_LOADED_BYTES", "1 GiB")
    monkeypatch.setenv("REPORTGEN_MAX_ITEMS", "5")
    limits = read("limits: {items: 9}\n" + PLAIN).limits
    assert (limits.loaded_bytes, limits.items) == (2**30, 9)


@pytest.mark.parametrize(("typed", "nesting"), [("{nesting: 100}", 100), ("{nesting: }", 20), ("", 20)])
def test_a_limit_at_its_default_still_wins_over_the_environment(read, monkeypatch, typed, nesting):
    monkeypatch.setenv("REPORTGEN_MAX_NESTING", "20")
    assert read(f"limits: {typed}\n" + PLAIN).limits.nesting == nesting


def test_a_huge_config_is_refused_without_reading_all_of_it(mistakes):
    # The rest of the file is not valid YAML, which a reader that went on would have reported.
    (mistake,) = mistakes("x-a:\n" + "- 1\n" * 200_000 + "]")
    assert mistake.startswith("config.yaml:99999: ") and "REPORTGEN_MAX_CONFIG_NODES" in mistake


def test_a_file_that_is_no_config_gets_a_bounded_list_of_mistakes(mistakes):
    found = mistakes("".join(f"key_{number}: {number}\n" for number in range(45_000)))
    assert len(found) == 101 and "stopped after 100 mistakes" in found[-1]


def test_a_long_config_reads_like_a_short_one(read, mistakes):
    comments = "# A comment that makes the file long.\n" * 2000
    assert read(comments + PLAIN).sections[0].options == read(PLAIN).sections[0].options
    assert mistakes(comments + PLAIN.replace("flag", "flga"))[0].startswith("config.yaml:2007: ")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_passes_the_reader_and_the_schema(path):
    assert load_config(path).sections
    jsonschema.validate(yaml.safe_load(path.read_bytes()), config_schema())


@pytest.mark.parametrize(
    "wrong", [("fail_on", "fail_in"), ("warning", "sometimes"), ("size:", "sise:"), ("probe", "kinteo")]
)
def test_the_schema_refuses_what_the_reader_refuses(wrong):
    schema = config_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(yaml.safe_load(PLAIN), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(PLAIN.replace(*wrong)), schema)


@pytest.mark.parametrize(("given", "title"), [({}, "c/x"), ({"B": "b"}, "b/x"), ({"A": "a", "B": "b"}, "a")])
def test_a_default_can_hold_a_variable(read, monkeypatch, given, title):
    monkeypatch.setattr("os.environ", given)
    assert read(PLAIN.replace("Nächtlich", "${A:-${B:-c}/x}")).settings.title == title


def test_a_variable_without_braces_is_not_taken_for_a_first_night(mistakes):
    assert "write ${PREVIOUS}" in str(mistakes(PLAIN + "baseline: $PREVIOUS/report.html\n"))
