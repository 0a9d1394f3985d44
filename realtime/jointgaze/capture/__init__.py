"""Files, folders, cameras and network streams, as frames."""
