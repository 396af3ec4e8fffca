import sys
from datetime import timedelta

import click

from dra_store.cli.findings import finding_fields, grace_option, note_limits, print_finding, since_option
from dra_store.cli.options import Target, at_option, now, output_option, target_options
from dra_store.cli.output import NEGATIVE_ANSWER, Output, print_structured, progress, say, state_moment
from dra_store.forensics.evidence import evidence_for
from dra_store.forensics.finding import RULES
from dra_store.forensics.judge import findings_at
from dra_store.forensics.period import FindingsOverTime, walk
from dra_store.log.moments import At
from dra_store.simulate.cel.selectors import Selectors


@click.command()
@target_options
@at_option
@since_option
@grace_option
@click.option("--rule", "rules", multiple=True, type=click.Choice(RULES), metavar="RULE", help="Only this rule.")
@output_option
def command(target: Target, at: At, since: At, grace: timedelta, rules: tuple[str, ...], output: Output) -> None:
    """Look for the known kinds of incident. Exits 1 on a warning or an error."""
    with target.open() as history, Selectors() as selectors:
        reading = history.read(at, now())
        last, gaps = reading.state.sequence, []
        if since is None:
            findings = findings_at(reading, grace, selectors)
        else:
            first = history.first_since(since, now())
            gaps = history.gaps_between(first, last, now())
            over_time = FindingsOverTime(history.gaps(now()), grace, selectors)
            with progress("Checking", last - first) as advance:
                for step in walk(history, first, last):
                    over_time.take(step)
                    advance(max(0, step.state.sequence - first))
            findings = over_time.findings(reading.now)
        proven = [(each, evidence_for(history, each, last)) for each in findings if each.rule in (rules or RULES)]
    if output != "table":
        print_structured([finding_fields(*each) for each in proven], output)
    else:
        for finding, evidence in proven:
            print_finding(finding, reading.now, evidence)
            say()
        if not proven:
            say("No findings.")
    state_moment(reading)
    note_limits(reading.state, [gap for gap in gaps if gap not in reading.gaps])
    sys.exit(NEGATIVE_ANSWER if any(finding.severity != "info" for finding, _ in proven) else 0)
