"""The types shared by all tasks, attacks and defences."""
