"""An OpenAI-compatible HTTP server, with a chat page."""
