"""What a run learns, apart from how its steps are taken."""
