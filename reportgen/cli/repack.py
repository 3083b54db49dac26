"""`reportgen repack`."""

import gzip
import shlex
from pathlib import Path

import click

from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.repack import repack
from reportgen.core.limits import default_limits
from reportgen.core.text import printable
from reportgen.core.units import exact, human
from reportgen.files import check_targets, write_atomically

_DEFAULTS = MlirOptions(path=("final.mlir",))


@click.command("repack")
@click.argument("source", metavar="FINAL_MLIR", type=click.Path(readable=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The copy to write.",
)
@click.option(
    "--search-steps",
    type=click.IntRange(1, 10_000_000),
    default=_DEFAULTS.search_steps,
    show_default=True,
    help="The effort spent on a better placement.",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=_DEFAULTS.seed, help="The seed of that search."
)
def command(source: Path, output: Path, search_steps: int, seed: int) -> None:
    """Write a copy of FINAL_MLIR in which the activations need less memory.

    Only addresses and neuron_size change. If no smaller placement is proven, or this kind of build was not
    checked on the compiler's simulator, nothing is written and the exit code is 3.
    """
    check_targets([output], {source: "the input"})
    options = MlirOptions(path=(str(source),), search_steps=search_steps, seed=seed)
    done = repack(source, options, default_limits())
    content = done.text.encode()
    write_atomically(output, gzip.compress(content, mtime=0) if output.suffix == ".gz" else content)
    saving = done.old_bytes - done.new_bytes
    codegen = shlex.quote(f"--codegen=model_file={done.model_file} model_version=latest")
    lines = [
        f"Wrote {output}. Activations take {exact(done.new_bytes, 'bytes')} instead of "
        f"{exact(done.old_bytes, 'bytes')}, which saves {human(saving, 'bytes')} "
        f"({human(100 * saving / done.old_bytes, 'percent')}).",
        f"To make the model, run this in the folder that holds {done.weight_file or 'its weight file'}:",
        f"  tpuc-opt {shlex.quote(str(output.absolute()).removesuffix('.gz'))} {codegen} -o /dev/null",
    ]
    click.echo(printable("\n".join(lines)))
