"""A damaged archive is either read and drawn, or refused with a message."""

import random
from contextlib import suppress

import msgspec

from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.errors import InputError
from reportgen.model import Document, Section
from reportgen.views.fusion.page import view
from reportgen.views.kit import Page
from tests.fusion.building import collected, exported, random_model, rewritten

ODD = [
    None,
    -1,
    0,
    1,
    2**62,
    10**30,
    1.5,
    "",
    "x",
    "torch.ops.aten.conv2d.default",
    "torch.ops.aten.add_.Tensor",
    True,
    [],
    {},
    {"as_int": 0},
    {"as_int": 2**20},
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def read_and_draw(path):
    with suppress(InputError):
        facts = msgspec.json.decode(
            msgspec.json.encode(collected(path, strategy="epilogue").facts), type=FusionFacts
        )
        section = Section("s", "fusion", "ok", (), {}, (), {})
        return view(facts, Page(Document(1, "", "", "", None, None, "pass", (section,)), section))


def test_changed_values(resnet_archive, tmp_path, fuzz_seeds):
    archives = [resnet_archive, exported(tmp_path / "random.pt2", *random_model(3, steps=12))]
    drawn = 0
    for seed in fuzz_seeds:
        rng = random.Random(seed)

        def change(program, rng=rng):
            found = list(places(program["graph_module"]))
            for holder, key in rng.sample(found, rng.randint(1, 3)):
                twins = [
                    other[key]
                    for other, other_key in found
                    if other_key == key and isinstance(other[key], str | int)
                ]
                holder[key] = rng.choice(twins if twins and rng.random() < 0.5 else ODD)

        drawn += bool(read_and_draw(rewritten(rng.choice(archives), tmp_path / "fuzzed.pt2", change)))
    assert 0 < drawn < len(fuzz_seeds)


def test_changed_bytes(resnet_archive, tmp_path, fuzz_seeds):
    whole = rewritten(resnet_archive, tmp_path / "packed.pt2", lambda program: None).read_bytes()
    refused = 0
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 12)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        (tmp_path / "fuzzed.pt2").write_bytes(damaged)
        refused += not read_and_draw(tmp_path / "fuzzed.pt2")
    assert refused > 0
