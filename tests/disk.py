"""What a power cut does to real files, markers and versions: it takes back unflushed changes.

tests/disk.c notes the changes. Each page of a file, each file's size and ctime, and each
directory's entries go back to some moment since their last flush, independently of one another.
"""

import contextlib
import math
import os
import random
import shutil
import struct
import uuid
from pathlib import Path

PAGE = 4096

# By seed, as for a store's lines: the chance that an unflushed change has reached the medium.
KEPT = [0.5, 0, 0.5, 0.875]


class Disk:
    """The file system below `root`. The notes lie beside it, where they can link to its files."""

    def __init__(self, root):
        self.root = root
        self.notes = Path(f"{root}-notes")
        self.is_held = False

    def watch(self, env, library, noting):
        """Makes a command with this environment see earlier cuts, and perhaps note its changes."""
        self.notes.mkdir(exist_ok=True)
        env.update(TEST_DISK=str(self.notes), LD_PRELOAD=f"{env['LD_PRELOAD']}:{library}")
        if noting:
            env["TEST_DISK_ROOT"] = str(self.root)

    @contextlib.contextmanager
    def stays_on(self):
        """Jobs that end within the block are only killed. The next cut takes their changes too."""
        self.is_held = True
        yield
        self.is_held = False

    def unflushed(self):
        """The notes that no flush covers, newest first: on names, and on each inode's data."""
        flushed, names, data = set(), [], {}
        for note in sorted(self.notes.glob("note-*"), reverse=True):
            with note.open("rb") as file:
                kind, subject, *words = os.fsdecode(file.readline()[:-1]).split("\t")
                if kind.startswith("flush"):
                    flushed.add(subject)
                elif kind in ("write", "resize"):
                    if subject not in flushed:
                        change = (kind, *map(int, words), file.read())
                        data.setdefault(int(subject), []).append(change)
                elif os.path.dirname(subject) not in flushed:
                    names.append((kind, Path(subject), *words))
        return names, data

    def cut(self, seed):
        if self.is_held or not any(self.notes.glob("note-*")):
            return
        chance = random.Random(seed)

        def survives():
            return chance.random() < KEPT[seed % 4]

        names, data = self.unflushed()
        ctimes = {inode: self.ctime(path) for inode, path in self.files().items()}
        self.undo_names(names, survives)
        files = self.files()
        for inode, changes in data.items():
            if inode in files:
                ctimes[inode] = undo_data(files[inode], changes, survives) or ctimes[inode]
        for note in [*self.notes.glob("note-*"), *self.notes.glob("grave-*")]:
            note.unlink()
        for inode, path in self.files().items():
            if inode in ctimes:
                stamp = struct.pack("qq", path.stat().st_ctime_ns, ctimes[inode])
                (self.notes / f"ctime-{inode}").write_bytes(stamp)
        (self.notes / "boot").write_text(f"{uuid.uuid4()}\n")

    def files(self):
        paths = [*self.notes.glob("grave-*"), *self.root.rglob("*")]
        return {path.stat().st_ino: path for path in paths if path.is_file()}

    def ctime(self, path):
        """As the library sees it."""
        status = path.stat()
        with contextlib.suppress(FileNotFoundError):
            real, shown = struct.unpack("qq", (self.notes / f"ctime-{status.st_ino}").read_bytes())
            if real == status.st_ctime_ns:
                return shown
        return status.st_ctime_ns

    def undo_names(self, changes, survives):
        settled = set()
        for kind, path, *words in changes:
            if path.parent in settled or not path.parent.is_dir() or survives():
                settled.add(path.parent)
            elif kind == "make":
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            else:
                grave, source = words
                if source and not os.path.lexists(source):
                    path.rename(source)
                if grave and not path.exists():
                    (self.notes / grave).rename(path)
                elif not grave and not source:
                    path.mkdir(exist_ok=True)


def undo_data(path, changes, survives):
    """Returns the ctime that the file went back to, or None."""
    status = path.stat()
    size, ctime = status.st_size, None
    inode_settled, settled = False, set()
    limit = math.inf  # a change of size that has survived hides all earlier bytes beyond it
    path.chmod(0o600)
    with path.open("r+b", buffering=0) as file:
        for kind, old_ctime, old_size, offset, length, old in changes:
            inode_settled = inode_settled or survives()
            if not inode_settled:
                size, ctime = old_size, old_ctime
            if kind == "resize" and inode_settled:
                limit = min(limit, offset)
            end = min(old_size if kind == "resize" else offset + length, limit)
            while offset < end:
                page, count = offset // PAGE, min(end - offset, PAGE - offset % PAGE)
                if page in settled or (kind == "write" and survives()):
                    settled.add(page)
                else:
                    os.pwrite(file.fileno(), bytes(old[:count]).ljust(count, b"\0"), offset)
                offset, old = offset + count, memoryview(old)[count:]
        file.truncate(size)
    path.chmod(status.st_mode)
    return ctime
