"""Where and how work runs: devices, threads, processes, limits on memory, and progress."""
