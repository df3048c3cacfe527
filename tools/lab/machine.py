"""One guest's virtual hardware and initramfs."""

import lzma
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lanebench.errors import UnavailableError, UsageError
from lanebench.tools.lab.provision import Assets, program, siw_module
from lanebench.transports.rdma.health import LAB_MARK
from lanebench.units import MIB

NAMES = ("lab0", "lab1")
ADDRESSES = ("10.77.0.1", "10.77.0.2")
PYVERBS_PATH = "/run/lanebench/python"
_MODULES = (
    "virtio_pci virtio_net virtio_console 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm"
)
#: The software RDMA drivers that a guest can have, and the further modules that each needs.
DRIVERS = {"rxe": "", "siw": "crc32c_generic libcrc32c"}
#: The timer check fails by chance on a loaded host. The kernel's hardening is slow to emulate, and
#: a guest is no sandbox.
_KERNEL_FLAGS = (
    "console=ttyS0 quiet panic=-1 no_timer_check "
    f"mitigations=off norandmaps init_on_alloc=0 {LAB_MARK}"
)


@dataclass(frozen=True)
class Topology:
    """A guest's CPUs. Each socket is a NUMA node, and SMT siblings have adjacent numbers."""

    sockets: int = 1
    cores: int = 2
    threads: int = 1

    def __post_init__(self) -> None:
        if min(self.sockets, self.cores, self.threads) < 1 or self.cpus > 64:
            raise UsageError(f"a guest cannot have {self}.", "Give it 1 to 64 CPUs.")

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores * self.threads


@dataclass(frozen=True)
class Machine:
    """What the guests of one lab have in common."""

    assets: Assets
    shared: Path
    topology: Topology
    memory_bytes: int
    accel: str
    driver: str

    def command(
        self, index: int, initramfs_fd: int, agent_fd: int, wire_fd: int | None
    ) -> list[str]:
        wire = (
            f"stream,server=off,addr.type=fd,addr.str={wire_fd}" if wire_fd else "hubport,hubid=0"
        )
        share = "local,security_model=none,multidevs=remap"
        options = [
            ("-accel", self.accel),
            ("-cpu", self._cpu()),
            *self._layout(),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", str(self.assets.kernel)),
            ("-initrd", f"/proc/self/fd/{initramfs_fd}"),
            ("-append", _KERNEL_FLAGS),
            ("-virtfs", f"{share},mount_tag=host,readonly=on,path=/"),
            ("-virtfs", f"{share},mount_tag=shared,path={str(self.shared).replace(',', ',,')}"),
            ("-netdev", f"{wire},id=wire"),
            ("-device", f"virtio-net-pci,netdev=wire,romfile=,mac=52:54:00:77:00:0{index + 1}"),
            ("-chardev", f"socket,id=agent,fd={agent_fd}"),
            ("-device", "virtio-serial-pci"),
            ("-device", "virtserialport,chardev=agent"),
        ]
        words = [word for option in options for word in option]
        return [program("qemu-system-x86_64"), "-nodefaults", "-no-reboot", *words]

    def _cpu(self) -> str:
        if self.accel != "tcg":
            return "max"
        # These features are slow to emulate: byte-wise string copies, five-level page tables, and
        # checks on the kernel's access to user memory.
        cpu = "max,-erms,-la57,-smap,-smep,-pku"
        # The emulator shows SMT siblings only in an Intel CPU's way.
        return f"{cpu},vendor=GenuineIntel" if self.topology.threads > 1 else cpu

    def _layout(self) -> list[tuple[str, str]]:
        shape = self.topology
        node_mib, node_cpus = self.memory_bytes // MIB // shape.sockets, shape.cores * shape.threads
        options = [
            ("-smp", f"sockets={shape.sockets},cores={shape.cores},threads={shape.threads}"),
            ("-m", f"{node_mib * shape.sockets}M"),
        ]
        for node in range(shape.sockets):
            cpus = f"{node * node_cpus}-{(node + 1) * node_cpus - 1}"
            options += [
                ("-object", f"memory-backend-ram,id=ram{node},size={node_mib}M"),
                ("-numa", f"node,nodeid={node},memdev=ram{node},cpus={cpus}"),
            ]
        return options

    def initramfs(self, index: int) -> bytes:
        settings = {
            "NAME": NAMES[index],
            "ADDRESS": ADDRESSES[index],
            "HOSTS": "\n".join(map(" ".join, zip(ADDRESSES, NAMES, strict=True))),
            "SHARED": self.shared,
            "MODULES": self.assets.modules,
            "PYVERBS": self.assets.pyverbs,
            "PYTHON": sys.executable,
            "RDMA": program("rdma"),
            "DRIVER": self.driver,
        }
        script = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
        files = {
            "init": Path(__file__).with_name("init.sh").read_bytes(),
            "agent.py": Path(__file__).with_name("agent.py").read_bytes(),
            "busybox": Path(program("busybox")).read_bytes(),
            "settings": script.encode(errors="surrogateescape"),
        }
        for order, module in enumerate(self._modules()):
            data = module.read_bytes()
            files[f"module-{order:02}.ko"] = (
                lzma.decompress(data) if module.suffix == ".xz" else data
            )
        return _cpio(files)

    def _modules(self) -> list[Path]:
        """In loading order. A module that this kernel has built in, or has dropped, is left out."""
        folder = self.assets.modules
        where = ["-C", "/dev/null", "-d", str(folder.parents[2]), "-S", folder.name]
        names = f"{_MODULES} {DRIVERS[self.driver]}".split()
        command = [program("modprobe"), *where, "--show-depends", "--all", *names]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        lines = [line for line in done.stdout.splitlines() if line.startswith("insmod ")]
        if not any("rdma_rxe" in line for line in lines):
            raise UnavailableError(
                f"the lab's kernel has no Soft-RoCE module: {done.stderr.strip()}",
                f"Delete {folder.parents[2]}, then run `lanebench lab setup`.",
            )
        found = [Path(line.removeprefix("insmod ").strip()) for line in dict.fromkeys(lines)]
        return [*found, siw_module(self.assets)] if self.driver == "siw" else found


def _cpio(files: dict[str, bytes]) -> bytes:
    """A flat archive of executable files, in the kernel's "newc" format."""
    archive = bytearray()
    for inode, (name, data) in enumerate((files | {"TRAILER!!!": b""}).items(), 1):
        fields = (inode, 0o100755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)
