"""Advice on installing a program, in the words of the user's own package manager."""

import os
import shutil

_COMMANDS = {
    "apt-get": "apt-get install",
    "dnf": "dnf install",
    "pacman": "pacman -S",
    "apk": "apk add",
    "brew": "brew install",
    "winget": "winget install",
}
_AS_USER = ("brew", "winget")
# What it is, and then its packages for each of those in turn; none where there are none.
_PACKAGES = {
    "node": ("Node.js and npm", *["nodejs npm"] * 4, "node", "OpenJS.NodeJS"),
    "chromium": ("Chromium or Chrome", *["chromium"] * 4, "--cask google-chrome", "Google.Chrome"),
    "pocl": ("PoCL", "pocl-opencl-icd", "pocl", "pocl", "", "pocl"),
    "linker": (
        "binutils, gcc and libc's development files",
        *("binutils libc6-dev gcc", "binutils glibc-devel gcc", "binutils gcc", "build-base"),
    ),
    "vulkan": (
        "Vulkan's loader and Chromium",
        *("libvulkan1 chromium", "vulkan-loader chromium", "vulkan-icd-loader chromium"),
        "vulkan-loader chromium-swiftshader",
    ),
    "egl": (
        "Mesa's EGL and OpenGL drivers",
        *("libegl1 libgl1 libgl1-mesa-dri", "mesa-libEGL mesa-libGL mesa-dri-drivers"),
        *("mesa", "mesa-egl mesa-gl mesa-dri-gallium"),
    ),
}


def install_advice(need: str) -> str:
    """Return words such as "run `sudo dnf install nodejs npm`"."""
    title, *packages = _PACKAGES[need]
    for (manager, command), names in zip(_COMMANDS.items(), packages, strict=False):
        if names and shutil.which(manager, path=_system_path()):
            needs_root = manager not in _AS_USER and os.geteuid() != 0
            return f"run `{'sudo ' if needs_root else ''}{command} {names}`"
    return f"install {title}"


def _system_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", ""), os.defpath])
