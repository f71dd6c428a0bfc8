"""What every acceptance test asserts: equal bytes, and tensors that were found and delta-coded."""

import contextlib
import hashlib
import shutil
import sqlite3

ROOT_INODE = 1


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def digests(folder, leave_out=()):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file() and path.name not in leave_out
    }


def pack_and_compare(mount, plain, differing=()):
    """After packing and a remount, the mount must equal `plain`.

    Files named in `differing` hold a path or a time. They must equal what was read before packing.
    """
    before = digests(mount.path)
    mount.remount()
    status = mount.status()
    assert (status["pending_bytes"], status["errors"]) == (0, [])
    assert digests(mount.path) == before
    assert digests(mount.path, differing) == digests(plain, differing) != {}


def tensors_found(file):
    return {name.removesuffix(".npy") for name in names_in(file.parent / ".params" / file.name)}


@contextlib.contextmanager
def _index_of(mount):
    """A copy, since the daemon locks its own. It is whole only right after a remount."""
    copy = shutil.copy(mount.store / "index.sqlite", mount.store.parent / "index-copy.sqlite")
    with contextlib.closing(sqlite3.connect(copy)) as index:
        yield index


def _content_of(index, name):
    inode = ROOT_INODE
    for part in name.split("/"):
        query = "SELECT inode FROM entries WHERE parent = ? AND name = ?"
        (inode,) = index.execute(query, (inode, part)).fetchone()
    query = """SELECT content, predecessor FROM inodes JOIN contents ON contents.id = content
               WHERE inodes.id = ?"""
    return index.execute(query, (inode,)).fetchone()


def assert_follows(mount, file, base):
    """`file` has tensors, and the store chose `base` to code them against."""
    assert tensors_found(mount.path / file), file
    with _index_of(mount) as index:
        assert _content_of(index, file)[1] == _content_of(index, base)[0], f"the base of {file}"


def assert_tag_follows(mount, tag, base, *patterns):
    for pattern in patterns:
        files = list((mount.path / tag).glob(pattern))
        assert files, pattern
        for file in files:
            assert_follows(mount, f"{tag}/{file.name}", f"{base}/{file.name}")


def assert_deltas(mount, at_least):
    """That share of the distinct tensor bytes in the store is kept as deltas, which save space."""
    with _index_of(mount) as index:
        (total,) = index.execute("SELECT total(size) FROM blocks WHERE dtype != 0").fetchone()
        query = "SELECT total(size), total(stored) FROM blocks WHERE dtype != 0 AND base != 0"
        size, stored = index.execute(query).fetchone()
    assert size >= at_least * total > 0, f"{size / total:.0%} are deltas"
    assert stored < 0.8 * size


def delta_bits_per_value(mount, values):
    """The size of all tensor deltas and their factors, spread over so many values."""
    with _index_of(mount) as index:
        query = """SELECT total(size), total(stored) FROM blocks WHERE dtype != 0
                   AND (base != 0 OR id IN (SELECT extra FROM blocks))"""
        size, stored = index.execute(query).fetchone()
    assert size >= 2 * values, "some changed tensors have no base"
    return 8 * stored / values
