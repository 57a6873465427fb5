"""Codex as a coding agent: its own tools, the user's configuration and stored threads."""
