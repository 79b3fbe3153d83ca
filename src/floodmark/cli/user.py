"""floodmark user set|list|delete"""

import sys

import click

from floodmark.admin import access
from floodmark.admin.client import Target
from floodmark.cli.options import USER, confirm, json_option, yes_option
from floodmark.cli.output import print_json, print_table, say
from floodmark.cli.remote import talks_to_cluster

MAX_PASSWORD_LENGTH = 1024


@click.group()
def user() -> None:
    """Manage who may log in with SASL."""


@user.command("set")
@click.argument("name", type=USER)
@talks_to_cluster()
def set_password(target: Target, name: str) -> None:
    """Create a user, or change its password, which is asked for or read from a pipe."""
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        line = sys.stdin.buffer.readline(8 * MAX_PASSWORD_LENGTH)
        password = line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if not (password.isprintable() and 0 < len(password) <= MAX_PASSWORD_LENGTH):
        raise click.ClickException(
            f"Give a password of 1 to {MAX_PASSWORD_LENGTH} printable characters, in UTF-8."
        )
    target.run(lambda admin: access.set_password(admin, name, password))
    say(f"Set the password of {name}.")


@user.command("list")
@json_option
@talks_to_cluster()
def list_users(target: Target, as_json: bool) -> None:
    """Show each user and its mechanisms."""
    users = target.run(access.list_users)
    if as_json:
        print_json(users)
    else:
        print_table(["USER", "MECHANISMS"], [[each.name, each.mechanisms] for each in users])


@user.command()
@click.argument("name", type=USER)
@yes_option
@talks_to_cluster()
def delete(target: Target, name: str, yes: bool) -> None:
    """Delete a user. Its ACLs and its open connections stay."""
    confirm(f"Delete user {name}?", yes=yes)
    target.run(lambda admin: access.delete_user(admin, name))
    say(f"Deleted user {name}.")
