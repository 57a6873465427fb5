"""The adapter, its conversations and their turns."""
