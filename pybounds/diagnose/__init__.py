"""Estimates and explanations. They may withhold a pass or advise, and never grant one or blame a kernel."""
