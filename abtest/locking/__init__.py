"""Pin an experiment, and refuse confounds."""
