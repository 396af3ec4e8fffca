from datetime import datetime

import click
import msgspec

from dra_store.cli.events import EVENT_HEADING, event_fields, event_line
from dra_store.cli.findings import finding_fields, note_limits, print_finding
from dra_store.cli.options import Target, at_option, now, output_option, target_options
from dra_store.cli.output import Output, moment_of, print_structured, say, state_moment
from dra_store.forensics.evidence import blind_spots, evidence_for
from dra_store.forensics.why import Story, story_of
from dra_store.log.moments import At


@click.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@target_options
@at_option
@output_option
def command(pod: str, target: Target, at: At, output: Output) -> None:
    """Tell a pod's story, and what it waits for.

    The pod can also be given by its name alone, its UID, or the start of either.
    """
    with target.open() as history:
        reading = history.read(at, now())
        story, last = story_of(history, reading, pod), reading.state.sequence
        gaps = history.gaps_between(story.events[0].sequence + 1 if story.events else last, last, now())
        findings = [finding_fields(each, evidence_for(history, each, last)) for each in story.findings]
    if output != "table":
        shown = {"findings": findings, "events": [event_fields(record) for record in story.events]}
        notes = {"gaps_in_story": gaps, "notes": blind_spots(reading.state)}
        print_structured({**moment_of(reading), **msgspec.structs.asdict(story), **shown, **notes}, output)
        return
    _print(story, reading.now)
    state_moment(reading)
    note_limits(reading.state, [gap for gap in gaps if gap not in reading.gaps])


def _print(story: Story, moment: datetime) -> None:
    say(f"Pod {story.pod} {story.status}." + ("" if story.waits else " It waits for no claim and no resize."))
    for wait in story.waits:
        say(f"It waits for {wait.summary}.")
        if wait.error:
            say(f"  {'Reason' if wait.step == 'resize' else 'Last error'}: {wait.error}")
    for line in story.holds:
        say(f"It has {line}.")
    if story.namesakes:
        say(f"This is {story.pod.uid}. Earlier pods of that name: {', '.join(story.namesakes)}.")
    for finding in story.findings:
        say()
        print_finding(finding, moment)
    say()
    say(EVENT_HEADING)
    if story.events_left_out:
        say(f"({story.events_left_out} earlier events: see `dra-store log --pod {story.pod.uid}`)")
    for record in story.events:
        say(event_line(record))
