"""A machine with the given cards on its PCI bus, as a tree for ENVDOCTOR_SYSROOT."""

import os

from support.capped import run_capped
from support.nvidia_stand_in import simulated_machine
from support.probing import write_files

# File modes bind root too, once it has given up the capabilities to pass them.
WITHOUT_PRIVILEGE = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()


def pci_host(folder, cards, files=None, nvidia=()):
    """`cards` are (vendor, device, class, kernel driver), at the addresses a0:00.0, a1:00.0 and so on."""
    absent = {} if nvidia else {"driver": None, "nvml": None}
    env = simulated_machine(folder, gpus=nvidia, files=files, **absent)
    bus = folder / "machine/sys/bus/pci"
    for slot, (vendor, device, device_class, driver) in enumerate(cards):
        card = bus / f"devices/0000:a{slot}:00.0"
        write_files(
            card, {"vendor": f"{vendor:#06x}\n", "device": f"{device:#06x}\n", "class": f"{device_class:#08x}\n"}
        )
        if driver:
            (bus / "drivers" / driver).mkdir(parents=True, exist_ok=True)
            (card / "driver").symlink_to(f"../../drivers/{driver}")
    return env


def check_without_privilege(environment, env):
    return run_capped(
        "check", "--quick", "--python", environment.python, "--format", "json", env=env, wrapper=WITHOUT_PRIVILEGE
    )


def commands(finding):
    return "\n".join(command for fix in finding["fixes"] for command in fix["commands"])
