"""floodmark metadata backup|restore"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

import click

from floodmark.broker.process import new_store
from floodmark.cli.options import OUTPUT_FILE, override_option
from floodmark.cli.output import say
from floodmark.config.broker import BrokerConfig
from floodmark.config.sources import load_broker_config
from floodmark.errors import FloodmarkError
from floodmark.host.files import replace_file
from floodmark.host.interface import Host
from floodmark.host.system import system_host
from floodmark.metadata import backup as backups
from floodmark.metadata.image import Image
from floodmark.metadata.stores.interface import MetadataStore, StoreUnavailableError

T = TypeVar("T")

_properties = click.argument("properties", type=click.Path(path_type=Path))


@click.group()
def metadata() -> None:
    """Copy the metadata store to a file, and back. PROPERTIES are those of any broker."""


@metadata.command()
@_properties
@click.argument("file", type=OUTPUT_FILE)
@override_option
def backup(properties: Path, file: Path, overrides: dict[str, str]) -> None:
    """Save topics, replicas, settings, users, ACLs and the ledger. Brokers may be running."""
    config = load_broker_config(properties, overrides)
    if not (config.zookeeper_connect or os.path.exists(config.metadata_file)):
        raise FloodmarkError(f"There is no {config.metadata_file}. Check metadata.store.")
    image = _with_store(config, backups.read_image)
    if not image.topics and not image.brokers:
        raise FloodmarkError("The store holds no cluster. Check the settings that name it.")
    os.umask(0o077)  # It holds what is kept of passwords.
    try:
        replace_file(system_host().disk, file.absolute(), image.to_snapshot())
    except OSError as error:
        raise click.FileError(str(file), error.strerror) from None
    say(f"Saved {_contents(image)} to {file}.")


@metadata.command()
@_properties
@click.argument("file", type=click.File("rb"))
@override_option
def restore(properties: Path, file: BinaryIO, overrides: dict[str, str]) -> None:
    """Fill an empty store from a backup. Stop all brokers first, and start them afterwards."""
    config = load_broker_config(properties, overrides)
    try:
        image = Image.from_snapshot(file.read())
    except FloodmarkError as error:
        if not error.__cause__:
            raise
        raise FloodmarkError(
            f"{file.name} is no whole backup ({error.__cause__}). Name a file that `floodmark "
            "metadata backup` wrote."
        ) from None
    _with_store(config, lambda host, store: backups.restore(host, store, image))
    say(f"Restored {_contents(image)}. Now start every broker.")


def _contents(image: Image) -> str:
    return (
        f"cluster {image.cluster_id} with {len(image.topics)} topic(s), "
        f"{len(image.access.users)} user(s) and {len(image.access.acls)} ACL(s)"
    )


def _with_store(config: BrokerConfig, work: Callable[[Host, MetadataStore], Awaitable[T]]) -> T:
    async def run() -> T:
        store = new_store(config)
        try:
            return await work(system_host(), store)
        except StoreUnavailableError as error:
            raise FloodmarkError(f"The {store.location} failed: {error}. Try again.") from None
        finally:
            await store.close()

    return asyncio.run(run())
