"""Hosts for a runtime that is written in JavaScript: Node, and a tab of Chromium."""
