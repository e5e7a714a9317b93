"""Makes Linux look like the system in $SIMULATED_SYSTEM, `darwin` or `win32`, to Spantune's code in any process.

Our modules get copies of `os`, `signal` and the like without what that system lacks, and their calls on files fail as
they would there. Libraries still see Linux, because they are its builds. Paths stay those of Linux.
"""

import builtins
import errno
import fcntl
import mimetypes
import os
import runpy
import sys
import sysconfig
from collections import namedtuple
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace

SYSTEM = os.environ["SIMULATED_SYSTEM"]
ROOT = Path(__file__).parents[3]
OURS = tuple(f"{ROOT / name}/" for name in ("pipeline", "search_spaces", "spantune", "trainables"))
STANDARD = sysconfig.get_path("stdlib")
OpenFile = namedtuple("OpenFile", "path fd")


def is_our_call():
    """Whether the nearest caller outside the standard library is Spantune."""
    frame = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and ("site-packages" in file or not file.startswith((STANDARD, "<"))):
            return file.startswith(OURS)
        frame = frame.f_back
    return False


def copy_of(module, lacks, changes):
    def get(name):
        if name in lacks.split():
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}' on {SYSTEM}")
        return getattr(module, name)

    copy = ModuleType(module.__name__)
    vars(copy).update(changes, __getattr__=get)
    return copy


def import_for_us(name, scope=None, *arguments, real=builtins.__import__, **options):
    is_ours = str((scope or {}).get("__file__")).startswith(OURS)
    if is_ours and name in MISSING_MODULES:
        raise ModuleNotFoundError(f"No module named '{name}'")
    module = real(name, scope, *arguments, **options)
    if is_ours and name == "psutil":
        imitate_psutil(module)
    if is_ours and (name in LACKS or name in CHANGES):
        return copy_of(module, LACKS.get(name, ""), CHANGES.get(name, {}))
    return module


def imitate_psutil(psutil):
    """Open files have no mode, and the first process cannot be looked at, in the way of psutil 7.2.2 on macOS."""
    if hasattr(psutil, "is_imitated"):
        return
    psutil.is_imitated, open_files, cmdline = True, psutil.Process.open_files, psutil.Process.cmdline

    def guarded_cmdline(process):
        if process.pid == 1 and is_our_call():
            raise SystemError("<built-in function proc_cmdline> returned a result with an exception set")
        return cmdline(process)

    psutil.Process.open_files = lambda process: [OpenFile(*file[:2]) for file in open_files(process)]
    psutil.Process.cmdline = guarded_cmdline


def hide_linux(path):
    if str(path).startswith(("/proc/", "/sys/")) and is_our_call():
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)


def stat(path, *, real=os.stat, **options):
    hide_linux(path)
    return real(path, **options)


def files_in_use():
    """The files that this process has open or mapped."""
    IS_LOOKING.append(True)
    try:
        found = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                found.add(str(descriptor.readlink()))
    finally:
        IS_LOOKING.pop()
    return {path for path in found if Path(path).is_file()}


def audit(event, arguments):
    if event == "open" and not IS_LOOKING:
        hide_linux(arguments[0])
    if SYSTEM != "win32" or event not in ("os.symlink", "os.remove", "os.rename", "shutil.rmtree") or not is_our_call():
        return
    if event == "os.symlink":
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if any(Path(file).is_relative_to(Path(path).absolute()) for file in files_in_use()):
            raise PermissionError(errno.EACCES, "The file is being used by another process", path)


def fsync_as_windows(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")


def open_as_windows(path, *arguments):
    if Path(path).is_dir():
        raise PermissionError(errno.EACCES, "Permission denied", path)
    return os.open(path, *arguments)


def load_as_windows(name):
    raise TypeError(f"argument of type '{type(name).__name__}' is not iterable")


IS_LOOKING, MISSING_MODULES = [], []
LACKS = {"os": "sched_getaffinity sched_setaffinity posix_fadvise posix_fallocate fdatasync O_TMPFILE O_DIRECT"}
CHANGES = {
    "sys": {"platform": SYSTEM},
    "platform": {"system": lambda: {"darwin": "Darwin", "win32": "Windows"}[SYSTEM]},
    "ctypes": {"CDLL": lambda _: SimpleNamespace()},
}
if SYSTEM == "win32":
    MISSING_MODULES = ["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"]
    LACKS["os"] += " chown fork getegid geteuid getgid getloadavg getpgid getuid killpg mkfifo nice setsid statvfs"
    LACKS["os"] += " sysconf uname O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK"
    LACKS["signal"] = "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGURG SIGUSR1 SIGUSR2 alarm pthread_kill"
    LACKS["socket"] = "AF_UNIX SO_REUSEPORT"
    CHANGES |= {"os": {"fsync": fsync_as_windows, "open": open_as_windows}, "ctypes": {"CDLL": load_as_windows}}
    for suffix in (".css", ".js"):  # Programs leave such entries in the registry.
        mimetypes.add_type("text/plain", suffix)

builtins.__import__, os.stat = import_for_us, stat
sys.addaudithook(audit)
runpy.run_path(str(ROOT / "tests" / "support" / "startup" / "sitecustomize.py"))
