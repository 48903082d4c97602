"""A machine's /proc, /sys and /dev, as a tree of plain files and links."""

import shlex

T4 = "0, GPU-a, Tesla T4, 15360, 70.00, 1590, 5001, 550.54.15, 00000000:3B:00.0"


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

    def card(self, number, *, driver="i915", pci_id="0x56c0", tiles=0, lmem=None, vendor="0x8086"):
        """Its render node is numbered downwards, as nothing ties that to the card's number."""
        name, render = f"card{number}", f"renderD{190 - number}"
        address = f"0000:{number:02x}:00.0"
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

    def nvidia_smi(self, output, *, status=0):
        """A program that prints this."""
        script = f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(output)}\nexit {status}"
        path = self.write("bin/nvidia-smi", script)
        path.chmod(0o755)
        return str(path)

    def _link(self, relative, target):
        (self.root / relative).parent.mkdir(parents=True, exist_ok=True)
        (self.root / relative).symlink_to(target)
