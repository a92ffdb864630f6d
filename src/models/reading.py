"""From a path to a model. The one place that picks a reader."""

import re
from pathlib import Path

from ..core.errors import UsageError, unknown
from ..core.text import first_few
from ..reference.family import Family, resolved
from ..reference.registry import families, model_formats
from .files import head_of, refuse_other_format, refuse_stand_in
from .model import Model

BUILT_IN = "built-in:"


def built_in_models() -> dict[str, Family]:
    """Return the family of each model that the installed packages can build."""
    return {name: family for family in families() for name in family.built_in_models}


def built_in(name: str, seed: int = 0) -> Model:
    if not (family := built_in_models().get(name)):
        raise unknown("built-in model", name, built_in_models())
    model: Model = resolved(family.built_in_models[name])(BUILT_IN + name, seed)
    return model


def read_model(location: str | Path) -> Model:
    """Read a file, a folder that holds one model, or `built-in:NAME`."""
    if str(location).startswith(BUILT_IN):
        return built_in(str(location).removeprefix(BUILT_IN))
    if "://" in str(location):
        raise UsageError(f"{location}: a URL; download the model and give its path")
    path = Path(location)
    try:
        path = _only_model(path) if path.is_dir() else path
    except OSError as error:
        raise UsageError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    if not (head := head_of(path)):
        raise UsageError(f"{path}: the file is empty; download or export it again")
    refuse_stand_in(path, head)
    formats = model_formats()
    by_name = [each for each in formats if path.suffix.lower() == each.suffix]
    by_content = [each for each in formats if each.magic and re.match(each.magic, head, re.DOTALL)]
    # A file's start outranks its name, unless the format of that name has no known start.
    fitting = [each for each in by_name if not each.magic or each in by_content] + by_content
    if not fitting:
        refuse_other_format(path, head)
    for each in fitting or by_name:
        model: Model = resolved(each.read)(path)
        return model
    raise UsageError(f"{path}: not a model in a format that kernelproof reads; give {_wanted()}")


def _wanted() -> str:
    return " or ".join(each.description for each in model_formats())


def _only_model(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    tests = {each.suffix: each.is_model for each in model_formats()}
    found = [path for path in files if (test := tests.get(path.suffix.lower())) and test(path)]
    if len(found) > 1:
        names = first_few([path.name for path in found], 3)
        raise UsageError(f"{folder}: holds {len(found)} models ({names}); name one of them")
    if not found:
        if (saved := folder / "saved_model.pb") in files:
            refuse_other_format(saved, b"")
        raise UsageError(f"{folder}: holds no model; give {_wanted()}, or its folder")
    return found[0]
