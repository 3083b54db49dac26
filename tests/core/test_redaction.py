"""Home folders, passwords and tokens are removed from all stored text, and nothing else is."""

import base64
import json
import random

import pytest

import reportgen
from reportgen.core.redaction import redacted, redacted_text
from reportgen.core.stored import to_json
from reportgen.core.text import shorten
from reportgen.model import Finding

# In pieces, so that no scanner takes them for real ones.
HF = "hf_" + "aB3dE6gH9j" * 3 + "kLmN"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9.eyJ" + "zdWIiOiIxMjM0NTY3ODkwIn0.dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("/home/ann/data/val.csv", "~/data/val.csv"),
        ("results./home/ann.lee/ckpt.accuracy", "results.~/ckpt.accuracy"),
        ("/home/ann.accuracy", "~.accuracy"),
        ("test_load[/Users/Ann Lee/a.bin]", "test_load[~/a.bin]"),
        ("from /Users/ann and src/x", "from ~ and src/x"),
        (r"C:\Users\ann\a.bin", r"~\a.bin"),
        (r'["C:\\Users\\ann\\a.bin"]', r'["~\\a.bin"]'),
        ("/root/.cache/x", "~/.cache/x"),
        ("/mnt/nfs/home/ann/x:/data/users/bob/y", "~/x:~/y"),
        ("/mnt/c/Users/ann/x", "~/x"),
        ("file:///home/ann/x", "file://~/x"),
        ("../../home/ann/x", "~/x"),
        ("cc -I/home/ann/include", "cc -I~/include"),
        ("/tmp/pytest-of-ann/pytest-3/a", "/tmp/pytest-of-user/pytest-3/a"),
        ("postgres://ann:p@ss@db.example/x", "postgres://db.example/x"),
        ("s3://id:se/cret@bucket/x", "s3://bucket/x"),
        ("redis://:hunter2@cache.example:6379", "redis://cache.example:6379"),
        ("https://abc123@git.example/a.git", "https://git.example/a.git"),
        ("https://a.example/x?n=1&token=abc.latency", "https://a.example/x?n=1&token=REDACTED.latency"),
        (
            "https://a.example/x?X-Amz-Signature=0a1b2c&n=1",
            "https://a.example/x?X-Amz-Signature=REDACTED&n=1",
        ),
        ("serve --api-key hunter --port 80", "serve --api-key REDACTED --port 80"),
        ("HF_TOKEN=abcdef python a.py", "HF_TOKEN=REDACTED python a.py"),
        ("fetch token=hunter2", "fetch token=REDACTED"),
        ('{"password": "two words", "n": 1}', '{"password": "REDACTED", "n": 1}'),
        ("apiKey: a1b2c3", "apiKey: REDACTED"),
        ("key password=hunter", "key password=REDACTED"),
        (f"load[{HF}].time", "load[REDACTED].time"),
        (f"Authorization: Bearer {JWT}", "Authorization: Bearer REDACTED"),
        ("Authorization: Basic YW5uOmh1bnRlcg==", "Authorization: Basic REDACTED"),
        ("id AKIA" + "ABCDEFGH12345678", "id REDACTED"),
    ],
)
def test_what_is_private_is_removed_once(text, clean):
    assert (redacted_text(text), redacted_text(clean)) == (clean, clean)


@pytest.mark.parametrize(
    "text",
    [
        "void at::native::vectorized_elementwise_kernel<4, float*, Array<char*, 3> >(int, key=3)",
        "ampere_sgemm_128x64_tn",
        "tokens_per_second=1200, max_new_tokens=128, ms_per_token=12.5ms, time_to_first_token: 31ms",
        "eos_token=</s> pad_token=[PAD] token=5 use_auth_token=True hf_token=None",
        "signature={0: '*fp32'} key=layer12 sort_key=self_cpu_time_total",
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "hf_GPT2_large, hf_distil_whisper, task-classification-with-a-very-long-name, sk-learn",
        "https://example.org/home/index.html http://localhost:8000/v1/users/me@x",
        "ssh://git@example.org/a.git docker://image:tag@sha256:0a1b pass@1",
        "GET /api/users/42, /encoder/layer.0/MatMul, /level2/root/conv, ./home/page, src/home/view.py",
        "the secret is that the password: see the wiki; a bearer of news; --token --verbose",
    ],
)
def test_innocent_text_stays(text):
    assert redacted_text(text) == text


def test_any_mixture_is_cleaned_once_and_for_all(fuzz_seeds):
    pieces = [
        "/home/ann",
        "/",
        "~",
        ".",
        " ",
        "=",
        '"',
        "?token",
        "key",
        "password",
        "https://",
        "a:b@",
        "x1",
        HF,
    ]
    for seed in fuzz_seeds:
        clean = redacted_text("".join(random.Random(seed).choices(pieces, k=8)))
        assert redacted_text(clean) == clean, seed
    assert redacted_text("key=" * 3000) == "key=" * 3000


def test_packed_columns_stay():
    packed = [base64.b64encode(random.Random(seed).randbytes(30_000)).decode() for seed in range(20)]
    assert redacted(packed) is packed


def test_a_home_in_an_unusual_place_is_known_to_its_user(monkeypatch):
    monkeypatch.setenv("HOME", "/vol/ann")
    assert redacted_text("/vol/ann/x /vol/anna/x") == "~/x /vol/anna/x"


def test_a_secret_is_known_by_its_key_and_only_there():
    data = {"api_key": "abcdef", "name": "abcdef", "eos_token": "</s>", "token": 5}
    assert redacted(data) == data | {"api_key": "REDACTED"}


def test_names_stay_distinct_and_keep_their_number_everywhere():
    values = {"/home/bob/x": 1, "/home/ann/x": 2, "~/x (2)": 3}
    clean = redacted((values, Finding("info", "a.b", "/home/bob/x", "")))
    assert clean == ({"~/x (3)": 1, "~/x": 2, "~/x (2)": 3}, Finding("info", "a.b", "~/x (3)", ""))
    assert redacted(clean) is clean


def test_cutting_a_long_name_does_not_hide_its_password():
    assert "hun" not in shorten("https://ann:hunter2hunter2@db.example/" + "x" * 40, 24)


def test_no_part_of_a_report_keeps_them(tmp_path):
    event = {"ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": 50}
    events = [
        event | {"cat": "user_annotation", "name": "load /home/ann/shard.bin"},
        event | {"cat": "cpu_op", "name": "aten::mm", "dur": 9, "args": {"from": "s3://ann:hunter2@b/x"}},
        event | {"cat": "cpu_op", "name": "aten::add", "ts": 20, "dur": 9, "args": {"api_key": "hunter2"}},
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
    report = reportgen.quick(
        tmp_path / "trace.json",
        {"/home/ann/a": {"loss": float("nan")}, f"https://b.example/?token={HF}": 1},
        title="Run of /home/ann/a",
        note="See https://ann:hunter2@b.example",
        budgets=[{"metric": "metrics./home/ann/gone", "max": 1}],
        ignore=[{"code": "metrics.not_finite", "subject": "/home/ann/*", "reason": "/home/ann/notes"}],
    )
    everything = to_json(report.document).decode() + report.html()
    assert [word for word in ("/ann", "hunter2", HF) if word in everything] == []
    assert "load ~/shard.bin" in everything
    assert [each.ignored for each in report.section("metrics").findings] == ["~/notes"]


def test_two_users_runs_pair_and_a_budget_may_spell_the_name_as_the_file_does():
    report = reportgen.quick(
        {"/home/ann/val": {"loss": 9}},
        baseline={"/Users/bob/val": {"loss": 1}},
        budgets=[{"metric": "metrics./home/ann/val.loss", "max_increase": "5%"}],
    )
    (result,) = report.document.budgets
    assert (result.status, result.change.old, result.budget.metric) == ("broken", 1, "~/val.loss")


def test_a_baseline_that_was_stored_with_its_home_folder_still_pairs(tmp_path):
    old = reportgen.quick({"HERE/val": 1}).save(tmp_path / "old.json")
    old.write_text(old.read_text("utf-8").replace("HERE", "/home/bob"), encoding="utf-8")
    new = {"/home/ann/val": 2}
    for report in (reportgen.quick(new, baseline=old), reportgen.diff(old, new), reportgen.diff(new, old)):
        assert report.document.changes("metrics").metrics["~/val"].old in (1, 2)
        assert b"bob" not in to_json(report.document)
