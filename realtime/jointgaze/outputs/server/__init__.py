"""The WebSocket server, the viewer and the other HTTP paths."""
