import ipaddress
from contextlib import suppress

import psutil


class Watch:
    """Samples a command's processes and sockets."""

    def __init__(self, process):
        self.root, self.processes, self.commands, self.addresses = psutil.Process(process.pid), set(), set(), set()

    def look(self):
        with suppress(psutil.Error):
            self.processes.update(self.root.children(recursive=True))
        pids = set()
        for process in (self.root, *self.processes):
            with suppress(psutil.Error):
                self.commands.add(" ".join(process.cmdline()))
                pids.add(process.pid)
        # Asking each process would read the kernel's whole table of sockets for each.
        sockets = [each for each in psutil.net_connections() if each.pid in pids]
        self.addresses.update(end.ip for each in sockets for end in (each.laddr, each.raddr) if end)

    def assert_loopback_only(self):
        assert self.addresses
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in self.addresses)

    def all_gone(self):
        return not any(is_alive(process.pid) and process.is_running() for process in self.processes)


def is_alive(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
