"""These steps of a scenario damage a broker's files or the store, or change them by hand."""

from functools import partial
from pathlib import PurePath

from floodmark.config.setting import quoted
from floodmark.sim import mistakes, restores
from floodmark.sim.scenario.context import TOPIC, ScenarioContext
from floodmark.sim.scenario.script import StepError, broker_ids, integer, one_of
from floodmark.sim.world.disk import ProcessDisk
from floodmark.sim.world.machine import DATA, DiskLoss, Machine
from floodmark.sim.world.store import StoreContents

MAX_DIRECTORIES = 9


def _stopped(ctx: ScenarioContext, brokers: str) -> list[Machine]:
    machines = ctx.machines(brokers)
    if running := [machine.id for machine in machines if machine.run]:
        raise StepError(f"broker {running[0]} is running; stop it first")
    return machines


def _folder(ctx: ScenarioContext, machine: Machine) -> PurePath:
    copy = ctx.model.copies.get(machine.id)
    return copy.folder if copy else DATA / f"{TOPIC}-0"


def _damage_tail(machine: Machine, folder: PurePath) -> None:
    disk = ProcessDisk(machine.files)
    if disk.exists(folder):
        file = disk.open(folder / max(machine.files.files_in(folder, ".log")))
        file.write(max(file.size() - 2, 0), b"\xff")
    machine.files.write_back()


def damage(ctx: ScenarioContext, brokers: str, what: str, /) -> None:
    what = one_of(what, "folder", "tail", "oldest-segment")
    for machine in _stopped(ctx, brokers):
        folder = _folder(ctx, machine)
        if what == "folder":
            mistakes.remove(ctx.cluster, machine, folder)
        elif what == "tail":
            act = partial(_damage_tail, machine, folder)
            ctx.cluster.apply_disk_loss(machine, act, DiskLoss.LOST_FILES)
        elif not mistakes.remove_oldest_segment(machine, ctx.model):
            raise StepError(f"broker {machine.id} has no committed segment before its last")


def rot(ctx: ScenarioContext, brokers: str, offset: str, /) -> None:
    for machine in ctx.machines(brokers):
        at = integer(offset)
        is_corruptible = at in mistakes.corruptible_offsets(machine, ctx.model)
        if not (is_corruptible and mistakes.corrupt_batch(ctx.cluster, machine, ctx.model, at)):
            raise StepError(
                f"broker {machine.id} has no committed, fsynced batch at offset {offset} that is "
                "over a second old, or its log is damaged already"
            )


def spoil(ctx: ScenarioContext, brokers: str, ending: str, how: str, /) -> None:
    how = one_of(how, *mistakes.SPOILINGS)
    for machine in _stopped(ctx, brokers):
        files = mistakes.side_files(machine, _folder(ctx, machine))
        if ending != "all":
            files += mistakes.directory_files(machine, _folder(ctx, machine).parent)
        chosen = [path for path in files if ending == "all" or path.name.endswith(ending)]
        if not chosen:
            names = ", ".join(path.name for path in files)
            raise StepError(f"no file ends in {quoted(ending)}; broker {machine.id} has {names}")
        for path in chosen:
            mistakes.spoil(ctx.cluster, machine, path, how)


def add_file(ctx: ScenarioContext, brokers: str, name: str, /) -> None:
    if "/" in name.removesuffix("/") or not name.strip("./"):
        raise StepError(f"{quoted(name)} is no name for a file; only a folder's ends in a slash")
    for machine in ctx.machines(brokers):
        mistakes.add_foreign_file(machine, DATA, name)


def copy_dirs(ctx: ScenarioContext, brokers: str, /) -> None:
    for machine in ctx.machines(brokers):
        ctx.copied_dirs[machine.id] = mistakes.copy_log_dirs(machine)


def put_back_dirs(ctx: ScenarioContext, brokers: str, /) -> None:
    for machine in _stopped(ctx, brokers):
        if machine.id not in ctx.copied_dirs:
            raise StepError(f"there is no copy of broker {machine.id}; use copy-dirs first")
        mistakes.put_back_log_dirs(ctx.cluster, machine, ctx.copied_dirs[machine.id])


def log_dirs(ctx: ScenarioContext, brokers: str, count: str, /) -> None:
    for id in broker_ids(brokers):
        ctx.cluster.machine(id).use_directories(integer(count, 1, MAX_DIRECTORIES))


def fail_dir(ctx: ScenarioContext, brokers: str, number: str, /) -> None:
    for machine in ctx.machines(brokers):
        machine.fail_directory(machine.log_dirs[integer(number, 1, len(machine.log_dirs)) - 1])


def copy_store(ctx: ScenarioContext, /) -> None:
    ctx.copied_store = ctx.cluster.store.contents()


def back_up(ctx: ScenarioContext, /) -> None:
    ctx.backup_file = ctx.cluster.checker.image.to_snapshot()


def _replace_store(ctx: ScenarioContext, contents: StoreContents) -> None:
    if any(machine.run for machine in ctx.cluster.machines.values()):
        raise StepError("a broker is running; stop them all first")
    restores.replace_store(ctx.cluster, contents)


def lose_store(ctx: ScenarioContext, /) -> None:
    _replace_store(ctx, StoreContents())


def put_back_store(ctx: ScenarioContext, /) -> None:
    if ctx.copied_store is None:
        raise StepError("there is no copy of the store; use copy-store first")
    _replace_store(ctx, ctx.copied_store)


def restore(ctx: ScenarioContext, brokers: str, /) -> None:
    """Restore the metadata from the backup, if there is one, and from these brokers' disks."""
    copies = restores.copies_on(_stopped(ctx, brokers), ctx.backup_file)
    ctx.command(None, lambda _: restores.restore(ctx.cluster, copies))


MISTAKE_STEPS = (
    *(damage, rot, spoil, add_file, copy_dirs, put_back_dirs, log_dirs, fail_dir),
    *(copy_store, put_back_store, back_up, lose_store, restore),
)
