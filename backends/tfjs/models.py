"""Whole models on TensorFlow.js, through its own loaders."""

from typing import Any

from ..base import Backend


class TfjsModels(Backend):
    def call(self, command: str, **arguments: Any) -> Any:
        """Run a command of js/runtime.mjs."""
        raise NotImplementedError
