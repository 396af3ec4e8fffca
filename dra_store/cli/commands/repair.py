import sys
from pathlib import Path

import click

from dra_store.cli.options import now, output_option
from dra_store.cli.output import NEGATIVE_ANSWER, Output, print_structured, progress, say
from dra_store.log.repair import Loss, Repair, repair

_LOSSES_SHOWN = 20


@click.command()
@click.option(
    "--data", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True, help="The data directory."
)
@click.option("--write", is_flag=True, help="Do it. Without this, nothing is changed.")
@output_option
def command(data: Path, write: bool, output: Output) -> None:
    """Save every record that still verifies from a damaged log. Stop the store first.

    The original is kept. Exits 1 if the log is damaged and --write was not given.
    """
    with progress("Repairing") as advance:
        done = repair(data, now(), write=write, on_progress=advance)
    if output != "table":
        print_structured(done, output)
    elif done.is_damaged:
        _print(done)
    else:
        say("The log is sound, and needs no repair.")
    sys.exit(NEGATIVE_ANSWER if done.is_damaged and not write else 0)


def _words(loss: Loss) -> str:
    if loss.last is None:
        return f"any records from {loss.first} on"
    return f"record {loss.first}" if loss.first == loss.last else f"records {loss.first} to {loss.last}"


def _print(done: Repair) -> None:
    verb = "were" if done.kept_in else "can be"
    say(f"{done.records_saved} records from sequence {done.first_sequence} on {verb} saved.")
    for loss in done.losses[:_LOSSES_SHOWN]:
        say(f"  Lost: {_words(loss)}")
    if len(done.losses) > _LOSSES_SHOWN:
        say(f"  and {len(done.losses) - _LOSSES_SHOWN} more stretches")
    if done.losses:
        say("The repaired log has a new id. It grants no device to a driver until that has declared its claims.")
    else:
        say("The state is whole, and the log keeps its id.")
    if done.kept_in:
        say(f"The log is now {done.log_id}. The original is in {done.kept_in}: delete it when you no longer need it.")
    else:
        say("Nothing was changed. To do it, add --write.")
