"""What keeps a cluster going in a process that stays, such as the server."""
