"""A machine's /proc, /sys and /dev, as a tree of plain files and links."""

import shlex
from subprocess import CalledProcessError

T4 = "0, GPU-a, Tesla T4, 15360, 70.00, 1590, 5001, 550.54.15, 00000000:3B:00.0"

SOUND = {
    "name": "Tesla T4",
    "memory.total": "15360",
    "power.limit": "70.00",
    "clocks.max.sm": "1590",
    "clocks.max.memory": "5001",
    "driver_version": "580.65",
    "temperature.gpu": "31",
    "pstate": "P8",
    "utilization.gpu": "0",
    "compute_mode": "Default",
    "mig.mode.current": "[N/A]",
    "reset_status.reset_required": "[Requested functionality has been deprecated]",
    "gpu_recovery_action": "None",
}


def answering(*cards, unknown=()):
    """A stand-in for nvidia-smi. Card N is GPU-Nf at bus N, and differs from SOUND as given."""

    def run(command, timeout):
        options = dict(each.split("=") for each in command[1:])
        columns = options["--query-gpu"].split(",")
        for column in (each for each in columns if each in unknown):
            raise CalledProcessError(2, command, f'Field "{column}" is not a valid field to query.')
        lines = []
        for n, card in enumerate(cards):
            own = {"index": str(n), "uuid": f"GPU-{n}f", "pci.bus_id": f"00000000:0{n}:00.0"}
            if options.get("--id", "") in own["pci.bus_id"]:
                lines.append(", ".join((SOUND | own | card)[each] for each in columns))
        return "\n".join(lines)

    return run


class Machine:
    def __init__(self, root):
        self.root = root
        self.write("proc/sys/kernel/hostname", "box")
        self.write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 1 kB")
        cores = (f"processor\t: {n}\nmodel name\t: Chip\ncpu MHz\t\t: 2500.004\n" for n in range(4))
        self.write("proc/cpuinfo", "\n".join(cores))

    def write(self, relative, text=""):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        return path

    def card(
        self,
        number,
        *,
        driver="i915",
        pci_id="0x56c0",
        tiles=0,
        lmem=None,
        vendor="0x8086",
        address=None,
    ):
        """Its render node is numbered downwards, as nothing ties that to the card's number."""
        name, render = f"card{number}", f"renderD{190 - number}"
        address = address or f"0000:{number:02x}:00.0"
        device = f"sys/devices/pci0000:f0/0000:f0:01.0/{address}"
        self.write(f"{device}/vendor", vendor)
        self.write(f"{device}/device", pci_id)
        for each in (name, render, f"controlD{64 + number}"):
            (self.root / device / "drm" / each).mkdir(parents=True)
            self.write(f"dev/dri/{each}")
        self._link(f"{device}/drm/{name}/device", "../..")
        self._link(f"sys/class/drm/{name}", f"../../../{device}/drm/{name}")
        self._link(f"dev/dri/by-path/pci-{address}-card", f"../{name}")
        self._link(f"dev/dri/by-path/pci-{address}-render", f"../{render}")
        if driver:
            self._link(f"{device}/driver", f"../../bus/pci/drivers/{driver}")
        entry = self.root / "sys/class/drm" / name
        for tile in range(tiles):
            (entry / (f"device/tile{tile}" if driver == "xe" else f"gt/gt{tile}")).mkdir(
                parents=True
            )
        if lmem is not None:
            self.write(entry / "lmem_total_bytes", lmem)
        return entry

    def nvidia_driver(self, *uuids):
        """What the kernel's driver says of its cards, of which the Nth is at bus N."""
        for n, uuid in enumerate(uuids):
            text = f"Model: \t\t Tesla T4\nIRQ:   \t\t 40\nGPU UUID: \t {uuid}\nBus Type: \t PCIe"
            self.write(f"proc/driver/nvidia/gpus/0000:0{n}:00.0/information", text)

    def nvidia_smi(self, output, *, status=0):
        """A program that prints this."""
        script = f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(output)}\nexit {status}"
        path = self.write("bin/nvidia-smi", script)
        path.chmod(0o755)
        return str(path)

    def _link(self, relative, target):
        (self.root / relative).parent.mkdir(parents=True, exist_ok=True)
        (self.root / relative).symlink_to(target)
