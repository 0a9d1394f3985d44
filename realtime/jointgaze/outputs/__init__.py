"""Where results go: pictures, files and sockets."""
