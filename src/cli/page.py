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
    add("model", metavar="MODEL", help="a .onnx file, or a TensorFlow.js model.json or its folder")
    add("--out", required=True, metavar="DIR", help="the folder to host")
    declare_input_options(parser, "an input from a file, which the page then publishes")
    add("--tfjs", metavar="DIR", help="a folder whose node_modules holds the TensorFlow.js to use")
    add("--ortweb", metavar="DIR", help="the same for onnxruntime-web")
    add(
        "--webgpu",
        choices=("jsep", "native"),
        default="jsep",
        help="which of onnxruntime-web's implementations the app uses (default: %(default)s)",
    )
    add(
        "--timeout",
        type=positive(float),
        metavar="SECONDS",
        help=f"the deadline for each step on the device (default: {Settings.timeout:g})",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.checks.models.subjects import prepare
    from ..harness.checks.models.trace.inputs import on_backend
    from ..harness.checks.models.trace.opinions import OpaqueFailed, OpaqueMissing
    from ..harness.session import Session
    from ..reports.device_page.bundles import ortweb_bundles, tfjs_bundles
    from ..reports.device_page.site import build_site, code_files
    from ..reports.ledger import Ledger, Writer

    settings, location, out = settings_from(arguments), Path(arguments.model), Path(arguments.out)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    Ledger(out, Writer.PAGE).require_free(code_files())  # before the slow part
    case = prepare(arguments.model, settings.seed, shapes, inputs, whole_outputs=True)
    source = case.model.source
    for name in sorted(source.structured):
        raise UsageError(
            f"{location}: onnxruntime-web returns only tensors; remove the output {name}"
        )
    if source.format == "onnx":
        bundles = ortweb_bundles(settings.ortweb, arguments.webgpu)
    elif source.format.startswith("tfjs"):
        bundles = tfjs_bundles(settings.tfjs, source.format)
    else:
        raise UsageError(f"{location}: no browser runs this format; give ONNX or TensorFlow.js")

    # The name is published, so it leaves out where the developer keeps things.
    case.subject = subject = location.name if location.is_absolute() else arguments.model
    # It starts only if a node has no reference, to choose among the second opinions on that node.
    with Session(Settings(backends=("ortweb-wasm",), ortweb=settings.ortweb)) as session:
        try:
            case = on_backend(case, session.runners[0])
        except (OpaqueFailed, OpaqueMissing) as error:
            raise UsageError(
                f"{location}: ortweb-wasm can't run it ({error}); try `check`"
            ) from None
        site = build_site(case, bundles, settings.timeout)
    Ledger(out, Writer.PAGE).replace_all(site.files)

    megabytes = sum(map(len, site.files.values())) / 2**20
    lines = [
        f"Wrote {out} ({megabytes:.1f} MiB): {subject} on {bundles.runtime.title} "
        f"{bundles.release}, with {', '.join(bundles.builds)}",
        *(f"Left out {name}: {why}" for name, why in bundles.absent.items()),
        "Host the folder and send its address. To try it here, at http://127.0.0.1:8000/, run:",
    ]
    print(*(one_line(line, 1000) for line in lines), sep="\n")
    print(f"  python3 -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out))}")
    if lacking := case.opinions.lacking if case.opinions else []:
        print(
            f"kernelproof: no reference or other runtime computes the node {one_line(lacking[0])}, "
            "so the page cannot confirm any answer; `pip install openvino` may give it one",
            file=sys.stderr,
        )
    elif site.blind:
        print(
            "kernelproof: on these inputs the outputs are zeros, or change with rounding, so the "
            f"page cannot confirm the answers of {', '.join(site.blind)}; pass a real --input",
            file=sys.stderr,
        )
    return Exit.OK
