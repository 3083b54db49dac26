"""Decodes one trace in several processes, which take its batches in turns.

Each process decompresses and cuts the whole file, because that costs less than sending it the text.
Threads gain little here, because too much of the work holds Python's lock.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING

from reportgen.collectors.kineto.read.columns import Batch, read_pieces
from reportgen.collectors.kineto.read.pieces import Pieces, Stream
from reportgen.core.processes import in_order, start_method

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

MOST_DECODERS = 4
"""With more, each spends most of its time on decompressing."""
PIECES_ALONE = {"fork": 30, "spawn": 400}
"""A shorter trace is decoded in less time than other processes take to start."""
_PIECES_A_BATCH = 8
_BATCHES_AHEAD = 8


def decoded(pieces: Pieces, stream: Stream, cores: int) -> Generator[tuple[list[bytes], Batch], None, None]:
    """Each with its text, in order. If another process fails, this one does its share, and so meets any error."""
    batches = _batches(pieces)
    if not (first := next(batches, None)):
        return
    expected = len(first) * stream.file_bytes / max(stream.read_bytes, 1)
    processes = min(cores, MOST_DECODERS) if expected >= PIECES_ALONE[start_method()] else 1
    with ExitStack() as running:
        others = [_start(stream, turn, processes, running) for turn in range(1, processes)]
        for texts, other in zip(chain([first], batches), cycle([None, *others])):
            yield texts, (other and _received(other, texts)) or read_pieces(texts)


def _batches(pieces: Pieces) -> Iterator[list[bytes]]:
    texts = iter(pieces)
    return iter(lambda: list(islice(texts, _PIECES_A_BATCH)), [])


def _start(stream: Stream, turn: int, processes: int, running: ExitStack) -> "Connection | None":
    from multiprocessing import get_context

    context = get_context(start_method())
    try:
        receiving, sending = context.Pipe(duplex=False)
        running.callback(receiving.close)
        with sending:
            share = (Stream(stream.path, stream.name, stream.limits), turn, processes, sending)
            process = context.Process(target=_decode_share, args=share, daemon=True)  # type: ignore[attr-defined]
            process.start()
    except OSError:
        return None
    running.callback(process.join)
    running.callback(process.kill)
    return receiving


def _received(other: "Connection", texts: list[bytes]) -> Batch | None:
    with suppress(EOFError, OSError):
        sizes, batch = other.recv()
        if isinstance(batch, Batch) and sizes == [*map(len, texts)]:
            return batch
    return None


def _decode_share(stream: Stream, turn: int, processes: int, sending: "Connection") -> None:
    from concurrent.futures import ThreadPoolExecutor

    own = islice(_batches(Pieces(stream)), turn, None, processes)
    answers = (([*map(len, texts)], read_pieces(texts)) for texts in own)
    # A thread waits for the receiver, so that this one can decode the next batch.
    with suppress(Exception), ThreadPoolExecutor(1) as sender:
        for _ in in_order(lambda answer: sender.submit(sending.send, answer), answers, _BATCHES_AHEAD):
            pass
