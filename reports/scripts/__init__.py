"""Findings as standalone scripts."""
