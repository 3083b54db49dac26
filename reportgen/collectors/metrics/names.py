"""What the words in a name say about a number: its good direction, its unit, and what kind of number it is."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from reportgen.core.text import one_line
from reportgen.core.units import is_timed
from reportgen.model import Better

_ERRORS = {
    "loss",
    "nll",
    "perplexity",
    "ppl",
    "error",
    "err",
    "errors",
    "mse",
    "rmse",
    "mae",
    "wer",
    "cer",
    "fid",
}
_SCORES = {
    *("accuracy", "acc", "top1", "top5", "f1", "precision", "recall", "auc", "auroc", "map", "iou", "miou"),
    *("bleu", "rouge", "rouge1", "rouge2", "psnr", "ssim", "reward"),
}
_TIMES = {"latency", "time", "runtime", "duration", "ms", "us", "ns", "seconds", "ttft", "tpot", "itl"}
_SPEEDS = {"speedup", "throughput", "mfu", "qps", "fps", "tps", "tflops", "bandwidth"}
_LOWER = {*_ERRORS, *_TIMES, "memory", "bytes"}
_HIGHER = _SCORES | _SPEEDS
# `loss_scale`, `acc_std` and `free_memory` are not a loss, an accuracy and a use of memory.
_NEITHER = {
    *("std", "stdev", "stddev", "stderr", "var", "variance", "scale", "weight", "coef", "steps", "count"),
    *("free", "saved", "gap", "drop", "delta", "diff", "mixed", "limit", "interval", "threshold"),
}
_STATISTIC = re.compile(r"mean|avg|median|min|max|values?|p\d+|\d+")
_SPREAD = re.compile(r"std|stdev|stddev|stderr|sem")
# `whisper_s` is no rate. A slash also parts a group from a name, so `ops/ms` is one, and `kernels/ms` is not.
_RATE = re.compile(
    r"(((?<![a-z])per[ _-]?|per(?=sec)|/)(s|sec|second)"
    r"|((?<![a-z])per[ _-]|((?<![a-z])ops|flops|tokens|items|images|requests|bytes)/)[mun]s)(?![a-z])"
)
# `Time/s` and `train/sec_per_step` only look like rates.
_TIME_AFTER_SLASH = re.compile(
    r"(time|timings|latency|duration) ?/([mun]?s|sec|second)\W*$|/([mun]?s|sec|second)([ _-]per[ _-]|/(it|step))"
)
_SHARE_RIGHT = re.compile(r"exact[ _-]match|pass(@|_at_)")
_SAMPLES = {
    *(
        "samples",
        "seeds",
        "runs",
        "repeats",
        "trials",
        "folds",
        "lens",
        "latencies",
        "timings",
        "elapsed",
        "speed",
    ),
    *(f"{time}s" for time in _TIMES),
}

_UNIT_SPELLINGS = {
    **{unit: unit for unit in ("percent", "ratio", "bytes", "us", "count", "flops")},
    **dict.fromkeys(["%", "pct"], "percent"),
    **dict.fromkeys(["x", "×"], "ratio"),
    **dict.fromkeys(["b", "byte"], "bytes"),
    **dict.fromkeys(["sec", "secs", "second", "seconds"], "s"),
    **dict.fromkeys(["msec", "millisecond", "milliseconds"], "ms"),
    **dict.fromkeys(["µs", "μs", "usec", "microsecond", "microseconds"], "us"),
    **dict.fromkeys(["nsec", "nanosecond", "nanoseconds"], "ns"),
    **dict.fromkeys(["minute", "minutes"], "min"),
}
# `min` is more often a minimum, and `b` a billion.
_UNITS_IN_NAMES = {
    **{
        word: unit
        for word, unit in _UNIT_SPELLINGS.items()
        if unit in ("s", "ms", "us", "ns", "min", "percent")
    },
    **{unit.lower(): unit for unit in ("s", "ms", "ns", "kB", "MB", "GB", "KiB", "MiB", "GiB")},
    **dict.fromkeys(["byte", "bytes"], "bytes"),
}

LOAD_SETTINGS = (
    *("max_concurrency", "request_rate", "burstiness", "num_prompts"),
    *("random_input_len", "random_output_len", "random_range_ratio", "sharegpt_output_len"),
)
"""What the serving benchmarks of vLLM and SGLang were told to do."""
_SETTINGS = (
    *LOAD_SETTINGS,
    *("lr", "learning_rate", "weight_decay", "momentum", "dropout", "hidden_size", "num_layers"),
    *("batch_size", "seq_len", "sequence_length", "threads", "num_threads", "gpus", "world_size"),
    *("max_steps", "num_train_epochs", "logging_steps", "save_steps", "eval_steps", "warmup_steps"),
)
_SETTING = re.compile(rf"((train|eval|val|test|global|micro|per_device|base)_)*({'|'.join(_SETTINGS)})")
# Lightning logs `lr-Adam/pg1`. Transformers keeps the options of its callbacks under `args`.
_RATE_OF_A_GROUP = re.compile(r"(^|[./])lr[-/][^.]*$")
_AMONG_SETTINGS = re.compile(r"(^|\.)(config|args|hparams|hyperparameters|settings)\.(?!.*seed)")
_CLOCK = re.compile(r"(wall|unix|start|end|date)_?times?|timestamps?|date|created_at")


def tidy(text: str) -> str:
    """Without the invisible differences that copying and pasting leaves."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "")
    return " ".join(text.split())


def joined(*parts: object) -> str:
    """A name from its parts, with dots between them."""
    return ".".join(text for part in parts if (text := tidy(str(part))))


def plain_name(name: str) -> str:
    """`Global Step`, `global-step` and `_global_step` all become `global_step`."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def named(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Those that have one of the wanted plain names, in the order of `wanted`."""
    by_plain_name = {plain_name(name): name for name in names}
    return [by_plain_name[name] for name in wanted if name in by_plain_name]


def is_statistic(word: str) -> bool:
    return bool(_STATISTIC.fullmatch(word) or _SPREAD.fullmatch(word))


def _last_part(name: str) -> str:
    """The last part decides: `loss.mean` is a loss, but `loss.grad_norm` is not."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower()
    return next((part for part in reversed(spaced.split(".")) if not _STATISTIC.fullmatch(part)), "")


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    """`acc1` and `map50` are an `acc` and a `map`."""
    part = _last_part(name)
    return frozenset([*re.findall(r"[a-z0-9]+", part), *re.findall(r"[a-z]+", part)])


def direction_of(name: str) -> Better:
    part, words = _last_part(name), _words(name)
    if (_RATE.search(part) and not _TIME_AFTER_SLASH.search(part)) or _SHARE_RIGHT.search(part):
        return None if words & (_NEITHER - {"steps"} | {"errors", "error"}) else "higher"
    if words & _NEITHER:
        return None
    if words & _LOWER and not words & (_HIGHER - {"top1", "top5"}):
        return "lower"
    return "higher" if words & _HIGHER and not words & _LOWER else None


def is_quality(name: str) -> bool:
    """It says how good a model is, as a loss or an accuracy does."""
    return bool(_words(name) & (_ERRORS | _SCORES) or _SHARE_RIGHT.search(_last_part(name)))


def is_training_loss(name: str) -> bool:
    return _words(name) - {"train", "training", "step", "epoch"} == {"loss"}


def is_loss(name: str) -> bool:
    """The loss of a model, and no part or option of it such as `aux_loss` or `config.loss`."""
    stages = {"train", "training", "step", "epoch", "final", "val", "valid", "validation", "eval", "test"}
    return _words(name) - stages == {"loss"} and not _AMONG_SETTINGS.search(name)


def is_sampled(name: str) -> bool:
    """Several values under this name are samples of one quantity. Times and speeds differ by chance."""
    words = _words(name)
    is_clocked = bool(words & (_TIMES | _SPEEDS) or _RATE.search(_last_part(name))) and not is_quality(name)
    return is_clocked or bool(words & _SAMPLES)


def is_best_so_far(name: str) -> bool:
    """It starts as infinite, and may be logged only when it improves."""
    return "best" in _words(name)


def is_gradient_norm(name: str) -> bool:
    return bool(re.search(r"grad\w*[\W_].*norm|gradnorm|(?<![a-z])gnorm", name.lower()))


def is_clock(name: str) -> bool:
    """It tells when something was measured, so it is no measurement."""
    is_from_wandb = name.endswith("_wandb.runtime") or name.rpartition(".")[2] == "_runtime"
    return is_from_wandb or bool(_CLOCK.fullmatch(plain_name(name.rpartition(".")[2])))


def is_setting(name: str) -> bool:
    """It was chosen, not measured. In `{"accuracy": {"lr": 0.9}}`, `lr` is the name of a model."""
    parent, last = ["", *re.split(r"[./]| - ", re.sub(r"(\.\d+)+$", "", name))][-2:]
    if direction_of(name) or direction_of(parent):
        return False
    return bool(
        _SETTING.fullmatch(plain_name(last)) or _RATE_OF_A_GROUP.search(name) or _AMONG_SETTINGS.search(name)
    )


def unit_in(name: str) -> str:
    """The unit that ends a name, as in `mean_ttft_ms`, `Memory (MiB)` or `latency_ms.p95`."""
    part = next((each for each in reversed(name.lower().split(".")) if not is_statistic(each)), "")
    # A time per step is a time, but bytes per second are no size.
    amount, *per = re.split(r"[\W_]per[\W_]|/(?=\w+\W*$)(?=s\b|sec|ms\b|it\b|iter\b|step\b|op\b)", part)
    words = [word for word in re.findall(r"[^\W_]+|%", amount) if not is_statistic(word)]
    unit = _UNITS_IN_NAMES.get(words[-1], "") if words else ""
    if not unit or (per and plain_name(per[0]).partition("_")[0] in _UNITS_IN_NAMES):
        return ""
    if unit == "s" and words[-1] != "seconds" and not {*words[:-1]} & {*_TIMES, "elapsed"}:
        # `tokens_s` is a rate.
        return unit if re.search(rf"[(\[]{words[-1]}[)\]]", part) else ""
    # In `acc_en_us` and `bleu_ms` the last word is a language.
    return "" if unit != "percent" and is_quality(name) else unit


def spelled(unit: str) -> str:
    """The one spelling of a unit that a file or a config names."""
    return _UNIT_SPELLINGS.get(unit.strip().lower(), one_line(unit.strip(), 20))


def is_known_unit(text: str) -> bool:
    return text.lower() in (*_UNIT_SPELLINGS, *_UNITS_IN_NAMES, "min") or is_timed(text)


def is_unit_of(key: str, name: str) -> bool:
    """Whether `key` holds the unit of its neighbour: `time_unit` that of `real_time`, and `unit` that of `mean`."""
    (key_parent, _, key_last), (parent, _, last) = key.rpartition("."), name.rpartition(".")
    if not (found := re.fullmatch(r"(.*?)_?units?", plain_name(key_last))) or key_parent != parent:
        return False
    own = plain_name(last)
    return found[1] in (own, *own.split("_")) if found[1] else is_statistic(own) or own == "samples"
