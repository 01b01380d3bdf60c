"""File systems that fill up."""

import contextlib
import subprocess

import pytest


@contextlib.contextmanager
def small_mount(path, size):
    """A tmpfs of its own, whose options the block may change."""

    def mount(options):
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", path]
        return subprocess.run(command, capture_output=True).returncode == 0

    path.mkdir()
    if not mount(f"size={size}"):
        pytest.skip("cannot mount a tmpfs")
    try:
        yield lambda options: mount(f"remount,{options}") or pytest.fail(options)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
