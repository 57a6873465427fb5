"""The bridge between a chat engine and one conversation."""
