"""These steps of a scenario damage a broker's files or the store, or change them by hand."""

from functools import partial
from pathlib import PurePath

from floodmark.config.setting import quoted
from floodmark.sim import mistakes, restores
from floodmark.sim.scenario.script import StepError, broker_ids, one_of, whole
from floodmark.sim.scenario.stage import TOPIC, Stage
from floodmark.sim.world.disk import ProcessDisk
from floodmark.sim.world.machine import DATA, Harm, Machine
from floodmark.sim.world.store import Contents

MAX_DIRECTORIES = 9


def _stopped(stage: Stage, brokers: str) -> list[Machine]:
    machines = stage.machines(brokers)
    if running := [machine.id for machine in machines if machine.run]:
        raise StepError(f"broker {running[0]} is running; stop it first")
    return machines


def _folder(stage: Stage, machine: Machine) -> PurePath:
    copy = stage.truth.copies.get(machine.id)
    return copy.folder if copy else DATA / f"{TOPIC}-0"


def _damage_tail(machine: Machine, folder: PurePath) -> None:
    disk = ProcessDisk(machine.files)
    if disk.exists(folder):
        file = disk.open(folder / max(machine.files.files_in(folder, ".log")))
        file.write(max(file.size() - 2, 0), b"\xff")
    machine.files.write_back()


def damage(stage: Stage, brokers: str, what: str, /) -> None:
    what = one_of(what, "folder", "tail", "oldest-segment")
    for machine in _stopped(stage, brokers):
        folder = _folder(stage, machine)
        if what == "folder":
            mistakes.remove(stage.cluster, machine, folder)
        elif what == "tail":
            act = partial(_damage_tail, machine, folder)
            stage.cluster.harm_disk(machine, act, Harm.LOST_FILES)
        elif mistakes.removable_segment(machine, stage.truth):
            mistakes.remove_oldest_segment(machine, stage.truth)
        else:
            raise StepError(f"broker {machine.id} has no committed segment before its last")


def rot(stage: Stage, brokers: str, offset: str, /) -> None:
    for machine in stage.machines(brokers):
        is_rottable = whole(offset) in mistakes.rottable_offsets(machine, stage.truth)
        if not (is_rottable and mistakes.rot(stage.cluster, machine, stage.truth, whole(offset))):
            raise StepError(
                f"broker {machine.id} has no committed, fsynced batch at offset {offset} that is "
                "over a second old, or its log is damaged already"
            )


def spoil(stage: Stage, brokers: str, ending: str, how: str, /) -> None:
    how = one_of(how, *mistakes.SPOILINGS)
    for machine in _stopped(stage, brokers):
        files = mistakes.side_files(machine, _folder(stage, machine))
        if ending != "all":
            files += mistakes.directory_files(machine, _folder(stage, machine).parent)
        chosen = [path for path in files if ending == "all" or path.name.endswith(ending)]
        if not chosen:
            names = ", ".join(path.name for path in files)
            raise StepError(f"no file ends in {quoted(ending)}; broker {machine.id} has {names}")
        for path in chosen:
            mistakes.spoil(stage.cluster, machine, path, how)


def add_file(stage: Stage, brokers: str, name: str, /) -> None:
    if "/" in name.removesuffix("/") or not name.strip("./"):
        raise StepError(f"{quoted(name)} is no name for a file; only a folder's ends in a slash")
    for machine in stage.machines(brokers):
        mistakes.add_foreign_file(machine, DATA, name)


def copy_dirs(stage: Stage, brokers: str, /) -> None:
    for machine in stage.machines(brokers):
        stage.copied_dirs[machine.id] = mistakes.copy_log_dirs(machine)


def put_back_dirs(stage: Stage, brokers: str, /) -> None:
    for machine in _stopped(stage, brokers):
        if machine.id not in stage.copied_dirs:
            raise StepError(f"there is no copy of broker {machine.id}; use copy-dirs first")
        mistakes.put_back_log_dirs(stage.cluster, machine, stage.copied_dirs[machine.id])


def log_dirs(stage: Stage, brokers: str, count: str, /) -> None:
    for id in broker_ids(brokers):
        stage.cluster.machine(id).use_directories(whole(count, 1, MAX_DIRECTORIES))


def fail_dir(stage: Stage, brokers: str, number: str, /) -> None:
    for machine in stage.machines(brokers):
        machine.fail_directory(machine.log_dirs[whole(number, 1, len(machine.log_dirs)) - 1])


def copy_store(stage: Stage, /) -> None:
    stage.copied_store = stage.cluster.store.contents()


def back_up(stage: Stage, /) -> None:
    stage.backup_file = stage.cluster.checker.image.to_snapshot()


def _replace_store(stage: Stage, contents: Contents) -> None:
    if any(machine.run for machine in stage.cluster.machines.values()):
        raise StepError("a broker is running; stop them all first")
    restores.replace_store(stage.cluster, contents)


def lose_store(stage: Stage, /) -> None:
    _replace_store(stage, Contents())


def put_back_store(stage: Stage, /) -> None:
    if stage.copied_store is None:
        raise StepError("there is no copy of the store; use copy-store first")
    _replace_store(stage, stage.copied_store)


def restore(stage: Stage, brokers: str, /) -> None:
    """Restore the metadata from the backup, if there is one, and from these brokers' disks."""
    copies = restores.copies_on(_stopped(stage, brokers), stage.backup_file)
    stage.command(None, lambda _: restores.restore(stage.cluster, copies))


MISTAKE_STEPS = (
    *(damage, rot, spoil, add_file, copy_dirs, put_back_dirs, log_dirs, fail_dir),
    *(copy_store, put_back_store, back_up, lose_store, restore),
)
