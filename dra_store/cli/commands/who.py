import click

from dra_store.cli.findings import note_limits, since_option
from dra_store.cli.options import Target, at_option, now, output_option, target_options
from dra_store.cli.output import Output, Row, moment_of, print_structured, print_table, say, state_moment
from dra_store.forensics.holders import Holding, holders_at, holders_between
from dra_store.log.moments import At
from dra_store.log.names import matching, names_in_state, resolve
from dra_store.model.times import format_second

_COLUMNS = ("DEVICE", "CLAIM", "PODS", "FROM", "UNTIL", "WITNESSES", "EVENTS")


@click.command()
@click.argument("device")
@target_options
@at_option
@since_option
@output_option
def command(device: str, target: Target, at: At, since: At, output: Output) -> None:
    """Say which claims and pods held a device, at a moment or over a period.

    DEVICE is its name, DRIVER/POOL/NAME, a hardware id, or the start of one of these.
    """
    with target.open() as history:
        reading = history.read(at, now())
        state, gaps = reading.state, []
        devices = matching("device", device, names_in_state(state, "device"), by_prefix=False)
        devices = devices or resolve(history, "device", device, history.extent.head)
        if since is None:
            holdings = holders_at(state, devices)
        else:
            first = history.first_since(since, now())
            holdings = holders_between(history, devices, first, state.sequence)
            gaps = history.gaps_between(first, state.sequence, now())
    if output != "table":
        print_structured({**moment_of(reading), "devices": devices, "gaps_in_period": gaps, "items": holdings}, output)
        return
    if holdings:
        print_table(_COLUMNS, map(_row, holdings))
    else:
        say(f"No claim held {', '.join(devices)} {'at that moment' if since is None else 'in that period'}.")
    state_moment(reading)
    note_limits(state, [gap for gap in gaps if gap not in reading.gaps])


def _row(each: Holding) -> Row:
    claim = f"{each.claim}(admin)" if each.admin_access else each.claim
    until = format_second(each.until) if each.until else "(still held)"
    return each.device, claim, each.pods, format_second(each.since), until, each.witnesses, each.evidence
