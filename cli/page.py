"""`kernelproof page`."""

import argparse
import shlex
import sys
from pathlib import Path

from ..core.errors import Exit, UsageError
from ..core.settings.options import Settings, positive
from ..core.text import one_line
from .common import settings_from
from .model_options import by_input, declare_input_options


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a TensorFlow.js model.json, or its folder")
    add("--out", required=True, metavar="DIR", help="the folder to host")
    declare_input_options(parser, "an input from a file, which the page then publishes")
    add("--tfjs", metavar="DIR", help="a folder whose node_modules holds the TensorFlow.js to use")
    add(
        "--timeout",
        type=positive(float),
        metavar="SECONDS",
        help=f"the deadline for each step on the device (default: {Settings.timeout:g})",
    )


def _not_for_browsers(model: str) -> UsageError:
    return UsageError(
        f"{model}: a page runs TensorFlow.js models only; give a model.json, "
        "or test this model with `kernelproof check`"
    )


def execute(arguments: argparse.Namespace) -> Exit:
    from ..backends.tfjs.install import find_install
    from ..harness.checks.models.reference_run import ModelCase
    from ..models.inputs import make_inputs
    from ..models.reading import read_model
    from ..reports.device_page.bundles import LOADERS, find_bundles
    from ..reports.device_page.folder import require_free, write_folder
    from ..reports.device_page.site import build_site, code_files

    settings, location, out = settings_from(arguments), Path(arguments.model), Path(arguments.out)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    if location.suffix.lower() == ".onnx":  # reading it would first ask for the onnx package
        raise _not_for_browsers(arguments.model)
    model = read_model(arguments.model)
    if model.source.format not in LOADERS:
        raise _not_for_browsers(arguments.model)
    bundles = find_bundles(find_install(settings.tfjs), model.source.format)
    feeds = make_inputs(model, settings.seed, shapes, inputs)
    require_free(out, code_files())  # before the slow part

    # The name is published, so it leaves out where the developer keeps things.
    subject = location.name if location.is_absolute() else arguments.model
    site = build_site(ModelCase(subject, model, feeds, settings.seed), bundles, settings.timeout)
    write_folder(out, site.files)

    megabytes = sum(map(len, site.files.values())) / 2**20
    lines = [
        f"Wrote {out} ({megabytes:.1f} MiB): {subject} on TensorFlow.js {bundles.release}, "
        f"with {', '.join(bundles.packages)}",
        *(f"Left out {name}: {why}" for name, why in bundles.absent.items()),
        "Host the folder and send its address. To try it here, at http://127.0.0.1:8000/, run:",
    ]
    print(*(one_line(line, 1000) for line in lines), sep="\n")
    print(f"  python3 -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out))}")
    if site.blind:
        print(
            "kernelproof: on these inputs the outputs are zeros, or change with rounding, so the "
            f"page cannot confirm the answers of {', '.join(site.blind)}; pass a real --input",
            file=sys.stderr,
        )
    return Exit.OK
