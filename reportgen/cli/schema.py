"""`reportgen schema`."""

import json

import click

from reportgen.config.schema import config_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a config, with the options of every installed collector."""
    click.echo(json.dumps(config_schema(), indent=2))
