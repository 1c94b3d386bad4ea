"""Finds how a device, or any matrix product, adds; and which profile describes it."""
