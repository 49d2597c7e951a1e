"""Ray: place arms, drive them, submit jobs."""
