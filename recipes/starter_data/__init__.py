"""Builds the starter's chats, everyday lines and test questions. See docs/starter.md."""
