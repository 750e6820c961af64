"""The update rule, its schedule, the jitted step and the loop around it."""
