"""The multi-user runtime: configuration, access control, storage, cache and job queue."""
