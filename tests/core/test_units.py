import pytest

from reportgen.core.text import one_line, stored_name
from reportgen.core.units import conversion, exact, human, parse_quantity, signed


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0, "bytes", "0 B"),
        (1536, "bytes", "1.5 KiB"),
        (2**20 - 1, "bytes", "1 MiB"),
        (6_995_968, "bytes", "6.67 MiB"),
        (0, "us", "0 µs"),
        (0.25, "us", "250 ns"),
        (999.7, "us", "1 ms"),
        (40_200, "us", "40.2 ms"),
        (-1500, "us", "-1.5 ms"),
        (312e12, "flops/s", "312 TFLOP/s"),
        (12_480, "count", "12,480"),
        (25_557_032, "count", "25.6 M"),
        (3.24, "percent", "3.2%"),
        (0.001, "percent", "<0.01%"),
        (0.85, "percent", "0.85%"),
        (0, "percent", "0%"),
        (100, "percent", "100%"),
        (2.5, "ratio", "2.5×"),
        (4096, "address", "0x1000"),
        (None, "us", "unknown"),
        (float("nan"), "bytes", "unknown"),
    ],
)
def test_numbers_are_humanised(value, unit, text):
    assert human(value, unit) == text


def test_exact_values_keep_every_digit_and_changes_their_sign():
    assert exact(2**60 + 1, "bytes") == "1,152,921,504,606,846,977 bytes"
    assert exact(1234.0625, "us") == "1,234.0625 µs"
    assert [signed(value, "us") for value in (1500, -1500, 0)] == ["+1.5 ms", "−1.5 ms", "0 µs"]


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("512 MiB", "bytes", 536_870_912),
        ("512MB", "bytes", 512_000_000),
        ("1_000", "bytes", 1000),
        ("1.1 ms", "us", 1100),
        (".5 s", "us", 500_000),
        ("2e3", "count", 2000),
        ("5 %", "percent", 5),
        ("312 TFLOP/s", "flops/s", 312 * 10**12),
    ],
)
def test_typed_quantities(text, unit, value):
    assert parse_quantity(text, unit) == value


@pytest.mark.parametrize("text", ["", "MiB", "512 M", "5 ms", "1,5 MiB", "nan", "1e999", "1..2"])
def test_what_is_no_size_is_refused_rather_than_guessed(text):
    with pytest.raises(ValueError, match="is not a"):
        parse_quantity(text, "bytes")


def test_control_characters_are_spelt_out():
    assert one_line("a\x1b[2J\u202eb\r\nc\ud800") == "a\\x1b[2J\\u202eb\\r\\nc\\ud800"


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = {stored_name("x" * 5000 + middle + "y" * 5000) for middle in "ab"}
    assert [len(name) for name in names] == [1000, 1000]


def test_bits_a_second_are_not_read_as_bytes():
    assert parse_quantity("400 gb/s", "bytes/s") == parse_quantity("400 GB/s", "bytes/s") == 400e9
    assert parse_quantity("500 Mb/s", "Gb/s") == conversion("Mb/s", "Gb/s") * 500 == 0.5
    assert conversion("Gb/s", "GB/s") is None
    for text, unit in (("400 Gb/s", "bytes/s"), ("50 GB/s", "Gb/s")):
        with pytest.raises(ValueError, match="means bits"):
            parse_quantity(text, unit)
