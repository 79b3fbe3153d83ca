"""floodmark audit"""

import click

from floodmark.admin.client import Target
from floodmark.cli.options import json_option
from floodmark.cli.output import print_json, say
from floodmark.cli.remote import talks_to_cluster
from floodmark.tools import audit as auditor

_NAMED_AT_MOST = 10


@click.command()
@click.option(
    "--ignore",
    multiple=True,
    metavar="CHECK[:TOPIC]",
    help="Leave out what you chose on purpose, such as unclean-election:clicks. May be repeated.",
)
@json_option
@talks_to_cluster()
def audit(target: Target, ignore: tuple[str, ...], as_json: bool) -> None:
    """Find weak settings and present trouble in a live cluster, each with its cure.

    It only reads, and works on Apache Kafka too. Exits 1 on a serious finding.
    """
    ignored = [(check.lower(), topic) for check, _, topic in (i.partition(":") for i in ignore)]
    if any(check not in auditor.CHECKS for check, _ in ignored):
        raise click.UsageError(f"--ignore takes one of {', '.join(auditor.CHECKS)}.")
    findings = [
        each
        for each in target.run(auditor.audit)
        if (each.check, "") not in ignored and (each.check, each.topic) not in ignored
    ]
    serious = sum(each.severity == "serious" for each in findings)
    if as_json:
        print_json(findings)
    else:
        for each in findings:
            say(f"{each.severity.upper():7}  {each.check}  {_subject(each)}")
            say(f"  {each.problem}")
            say(f"  Cure: {each.cure}")
            say()
        say(f"{serious} serious finding(s), {len(findings) - serious} warning(s).")
    if serious:
        raise click.exceptions.Exit(1)


def _subject(finding: auditor.Finding) -> str:
    if not finding.partitions:
        return finding.topic or "the cluster"
    more = ",..." if len(finding.partitions) > _NAMED_AT_MOST else ""
    numbers = ",".join(map(str, finding.partitions[:_NAMED_AT_MOST]))
    return f"{finding.topic}, partition {numbers}{more}"
