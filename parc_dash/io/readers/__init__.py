"""Opening each kind of file as tables. Nothing is unpickled or evaluated."""
