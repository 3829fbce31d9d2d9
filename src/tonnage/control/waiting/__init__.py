"""What the scheduler remembers between slices, so that each looks only at what may have changed."""
