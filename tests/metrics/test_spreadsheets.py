"""CSV as programs and spreadsheets save it gives the same numbers, or a message that names the cause."""

import pytest

from reportgen import InputError
from tests.metrics.reading import codes, values
from tests.support import check_evidence

CLEAN = "step,loss,speed\n100,2.5,11250.5\n1200,0.875,12400.75\n"
GERMAN = "step;loss;speed\r\n100;2,5;11250,5\r\n1200;0,875;12400,75\r\n"
SAVED_AS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs in UTF-16": GERMAN.replace(";", "\t").encode("utf-16"),
    "a byte order mark": "\ufeff" + CLEAN,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "a separator line": "sep=;\r\n" + GERMAN,
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "a title": "Nightly results, January;;\r\nExported;2026;\r\n;;\r\n" + GERMAN,
    "a title with commas": "Results, nightly\nRun 7, seed 1, day 3\n" + GERMAN,
    "a comment": "# written by train.py\n" + CLEAN,
    "a header that numpy wrote": "# " + CLEAN,
    "thousands with points": "step;loss;speed\n100;2,5;11.250,5\n1.200;0,875;12.400,75\n",
    "thousands with commas": 'step,loss,speed\n100,2.5,"11,250.5"\n"1,200",0.875,"12,400.75"\n',
    "thousands with spaces": "step;loss;speed\n100;2,5;11\u202f250,5\n1\u00a0200;0,875;12 400,75\n",
    "quoted decimal commas": 'step,loss,speed\n100,"2,5","11250,5"\n1200,"0,875","12400,75"\n',
    "exponents": "step;loss;speed\n1E+02;2,5E+00;1,12505E+04\n1200;8,75E-01;1,240075E+04\n",
    "spaces": " Step , loss , speed \n 100 , 2.5 , 11250.5 \n 1200 , 0.875 , 12400.75 \n",
    "an index from pandas": ",step,loss,speed\n0,100,2.5,11250.5\n1,1200,0.875,12400.75\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "a total": CLEAN + "Total,3.375,23651.25\n",
    "a remark below": CLEAN + "\nMeasured on Friday\n",
    "the header again": "step,loss,speed\n100,2.5,11250.5\nstep,loss,speed\n1200,0.875,12400.75\n",
    "the newest row first": "step,loss,speed\n1200,0.875,12400.75\n100,2.5,11250.5\n",
    "a clock and a note": "time,step,loss,speed,note\n10:05,100,2.5,11250.5,a\n10:06,1200,0.875,12400.75,b\n",
    "names and values": "step,metric,value\n100,loss,2.5\n100,speed,11250.5\n1200,loss,0.875\n1200,speed,12400.75\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_gives_the_same_curves_however_it_was_saved(read, content):
    report = read("log.csv", content)
    assert values(report) == {"loss": 0.875, "speed": 12400.75}
    curve = report.sections[0].curves["speed"]
    assert (curve.x, curve.y) == ((100, 1200), (11250.5, 12400.75))
    assert codes(report) == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("acc,loss\n0.9,0.2\n", {"acc": 0.9, "loss": 0.2}),
        ("acc,0.9\nloss,0.2\n", {"acc": 0.9, "loss": 0.2}),
        ("Results\nacc;0,9\nloss;0,2\n", {"acc": 0.9, "loss": 0.2}),
        ("Metric;Value\nacc;0,9\nloss;0,2\n", {"acc": 0.9, "loss": 0.2}),
        ("model,about,acc\n7B,small,0.5\n13B,large,0.75\n", {"7B.acc": 0.5, "13B.acc": 0.75}),
        ("model,acc\na,0.5\nb,0.25\na,1.0\n", {"a.acc": 0.75, "b.acc": 0.25}),
        ("name,value\nmodel,resnet\nacc,0.5\nloss,2\n", {"acc": 0.5, "loss": 2}),
        ("Run,Nightly\nmodel,acc\na,0.5\nb,1\n", {"a.acc": 0.5, "b.acc": 1}),
        ("step,rank,loss\n1,0,2\n1,1,4\n2,0,1\n2,1,3\n", {"rank=0.loss": 1, "rank=1.loss": 3}),
        ("step,batch_size,loss\n1,8,2\n2,16,1\n", {"loss": 1}),
        ("batch_size,ms\n1,2.5\n8,4\n", {"batch_size=1.ms": 2.5, "batch_size=8.ms": 4}),
        ("seed,acc\n-,-\n1,0.5\n2,1.0\n", {"acc": 0.75}),
        ("seed,acc\n1,0.5\n2,1.0\nMean,0.75\n", {"acc": 0.75}),
        ("step,split,loss\n1,train,3\n1,test,4\n2,train,1\n2,test,2\n", {"train.loss": 1, "test.loss": 2}),
        ("epoch,step,a,b\n0,9,1,\n0,9,,5\n1,19,2,\n1,19,N/A,6\n", {"a": 2, "b": 6}),
        ("acc;latency;gain\n91,5 %;1,5 s;(2)\n92,5 %;500 ms;−4\n", {"acc": 92, "latency": 1e6, "gain": -3}),
    ],
)
def test_rows_without_steps_are_named_by_their_text_or_are_repeats(read, content, expected):
    report = read("r.csv", content)
    assert (values(report), codes(report)) == (expected, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("step;tokens\n1;1,250\n", 'r.csv:2: in "1,250" the comma could be .*`decimal: comma`'),
        ("step;tokens\n1;1.250\n", 'r.csv:2: in "1.250" the point could be'),
        ("step,loss\n1,0,5\n", 'r.csv:2: the value "5" has no column name'),
        ("loss\n0,5\n0,25\n", "`decimal: comma` if this is one column"),
        ("1,0.5,3\n2,0.4,3\n", "r.csv:1: no row above the values has a name for each column"),
        ("loss,loss\n1,2\n", 'r.csv:1: 2 columns are named "loss"'),
        ("name,value,Unit\ntime,900,ms\ntime,1.5,MB\n", "the rows of `time` have the units `ms` and `MB`"),
        ("step;Güte\n1;0,5\n".encode("cp1252"), "save the file as UTF-8"),
        ("step,loss\n", "holds no number"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read("r.csv", content)


@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ("step;x\n1;1,250\n", "comma", 1.25),
        ("step;x\n1;1,250\n", "point", 1250),
        ("x\n0,5\n1,5\n", "comma", 1),
    ],
)
def test_the_config_settles_the_decimal_mark(read, content, decimal, expected):
    assert values(read("r.csv", content, decimal=decimal)) == {"x": expected}


@pytest.mark.parametrize(
    ("content", "subject", "words"),
    [
        ("step,loss\n1,2.5\n2,1.5\n3,OOM\n", "loss", "`loss` on line 4 of `r.csv` is `OOM`"),
        ("step,loss\n1,2.5\n2,OOM\n3,OOM\n", "loss", "1 more cell"),
        ("step,tokens\n1,1200\n2,OOM\n3,CUDA out of memory\n", "tokens", "1 more cell"),
        ("step,loss,tokens_per_s\n1,2.5,OOM\n2,1.5,OOM\n", "tokens_per_s", "1 more cell"),
        ("model,acc\na,failed\nb,0.5\nc,0.6\n", "a.acc", "is `failed`"),
        ("model,score\na,0.5\nb,error\nc,0.6\n", "b.score", "is `error`"),
        ("step,time\n1,2 ms\n2,3\n", "time", "lacks the unit"),
        ("step,loss,acc\n1,2.5,0.5\n2,1.", "r.csv", "ends in the middle of line 3"),
    ],
)
def test_a_value_that_is_lost_is_an_error(read, content, subject, words):
    report = read("r.csv", content)
    assert (codes(report), report.verdict) == ([("unreadable", subject)], "fail")
    assert words in report.sections[0].findings[0].message
    check_evidence(report)


def test_the_config_can_name_the_step_and_the_labels(read):
    content = "tokens,lr,loss\n10,0.1,3\n10,0.5,4\n20,0.1,1\n20,0.5,2\n"
    assert values(read("r.csv", content, step="Tokens", by="lr")) == {"lr=0.1.loss": 1, "lr=0.5.loss": 2}
    with pytest.raises(InputError, match=r'`step` names the column "token".*did you mean "tokens"'):
        read("r.csv", content, step="token")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("precision,ms\n32,3\nbf16,2\nfp8,1\n", ["precision=32.ms", "bf16.ms", "fp8.ms"]),
        ("loss,ms\nsquared_error,3\nMeanAbsoluteError,2\n", ["squared_error.ms", "MeanAbsoluteError.ms"]),
        ("model,ms,error\na,3,\nb,2,OOM\nc,1,OOM\n", ["a.ms", "b.ms", "c.ms"]),
    ],
)
def test_words_that_are_no_failed_measurements_are_no_error(read, content, names):
    report = read("r.csv", content)
    assert (list(values(report)), codes(report)) == (names, [])
