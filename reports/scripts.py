from ..core.results import Finding, Result, Run


def standalone_script(run: Run, result: Result, finding: Finding) -> tuple[str, str] | None:
    return None
