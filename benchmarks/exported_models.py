"""Verdict, time and memory of the bare `kernelproof check` on real models, as `.pt2` files.

python benchmarks/exported_models.py [--models FOLDER] [--backend NAME]... [MODEL]...

The models take 1 GB in FOLDER, where those that are there already are used again. Exporting them
needs transformers and torchvision: `tox -e exported` installs them.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from check_model import measure
from tabulate import tabulate

BACKENDS = ("torch", "inductor", "torch-onnx", "executorch", "executorch-xnnpack")
PICTURE = (1, 3, 224, 224)
# The repository of each, and the shape of its input. Two axes are tokens.
MODELS = {
    "resnet18": ("timm/resnet18.a1_in1k", PICTURE),
    "dinov2": ("facebook/dinov2-small", PICTURE),
    "distilbert": ("distilbert/distilbert-base-uncased", (1, 16)),
    "whisper": ("openai/whisper-tiny", (1, 80, 3000)),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", (1, 8)),
}


def export(name: str, path: Path) -> None:
    import torch
    import torchvision
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: torch.nn.Module, **options: bool) -> None:
            super().__init__()
            self.model, self.options = model, options

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.model(x, **self.options)[0]

    repository, shape = MODELS[name]
    if name == "resnet18":
        model = torchvision.models.resnet18()
        model.load_state_dict(load_file(hf_hub_download(repository, "model.safetensors")))
    elif name == "smollm2":
        decoder = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
        model = FirstOutput(decoder, use_cache=False)
    else:
        whole = transformers.AutoModel.from_pretrained(repository)
        model = FirstOutput(whole.encoder if name == "whisper" else whole)
    torch.manual_seed(0)
    example = torch.randint(1000, 20_000, shape) if len(shape) == 2 else torch.randn(shape)
    torch.export.save(torch.export.export(model.eval(), (example,)), path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="keep the models here")
    parser.add_argument("--backend", action="append", choices=BACKENDS)
    parser.add_argument("--out", type=Path, help="keep the reports here")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or MODELS:
            if not (path := (options.models or Path(scratch)) / f"{name}.pt2").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                export(name, path)
            for backend in options.backend or BACKENDS:
                out = (options.out or Path(scratch)) / f"{name}-{backend}"
                rows.append(measure(path, backend, out))
                print(rows[-1], file=sys.stderr, flush=True)
    print(tabulate(rows, "keys", floatfmt=".0f"))
    return int(any(not row.verdict.startswith(("pass", "fail")) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
