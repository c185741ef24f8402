"""The state that a server's clients share: models, the disk cache and the job scheduler."""
