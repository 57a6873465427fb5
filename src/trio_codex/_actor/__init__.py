"""The one owner of the connection. It never awaits a conversation or runs caller code."""
