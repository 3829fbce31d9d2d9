"""What every controller runs on: the view, the clock, the journal and the supervisor."""
